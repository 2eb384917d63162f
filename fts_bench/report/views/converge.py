"""The result of the `converge` command: how soon each activation reaches a target score.

An `Arrival` is one activation's time to one target on one task (a network with its data). Its
*headline* target is the best one that all of its runs and all of the baseline's reach.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import BEST_MARK, NOT_LEARNED_MARK, Block, Cell, Curves, Notes, Table
from fts_bench.report.numbers import mean_cell, shown_metrics
from fts_bench.report.views import records
from fts_bench.report.views.curves import (
    averaging_note,
    curve_figure,
    curves,
    measures_of,
    time_unit,
)
from fts_bench.report.views.study_result import StudyResult
from fts_bench.studies.analysis.convergence import Arrival, arrivals, best_common_level
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.phrases import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONG_CURVE = 32  # with so many points, the y axis starts at the value a sixteenth of the way in


class ConvergeResult(StudyResult):
    """`arrivals` has each activation's time to each target, and its speed-up over the baseline."""

    def __init__(self, study: Study, baseline: Activation, targets: Sequence[float]) -> None:
        super().__init__(study)
        self.baseline = baseline
        self.arrivals: list[Arrival] = []
        for task in study.tasks:
            self.arrivals += arrivals(study, task, baseline, targets)
        self._metrics = shown_metrics(study)
        # A stored run's seconds may be another machine's, or from a busier hour.
        self._timed_now = not any(run.cached for run in self.runs)

    @property
    def _subject(self) -> str:
        return f"Convergence of {super()._subject}"

    def tables(self, in_full: bool) -> list[Block]:
        blocks: list[Block] = []
        for task in self.study.tasks:
            for measure, heading in measures_of(task.metric).items():
                if in_full or measure == task.metric.key():
                    blocks += self._drawing(task, measure, heading)
        if in_full:
            blocks.append(Notes([averaging_note(self.runs)]))
        return [*blocks, *self.timing_tables()]

    def _tables_for_print(self) -> list[Table]:
        return self.timing_tables()

    def _advice(self) -> list[str]:
        advice = super()._advice()
        if any(arrival.too_early for arrival in self.arrivals):
            advice.append("To time the targets marked ≤, raise --evals-per-epoch.")
        if not self._timed_now:
            advice.append("Seconds are left out, since runs were reused. --no-cache times them.")
        return advice

    def _analysis(self) -> list[str]:
        return [
            "A run reached a target at the first evaluation that was at least as good.",
            f"The speed-up is the geometric mean over seeds of {self.baseline.label}'s steps "
            "divided by the activation's, with a 95% t interval on the logarithms.",
        ]

    def _drawing(self, task: StudyTask, measure: str, heading: str) -> list[Curves]:
        """Return a terminal plot of one measure on one task, or none if there are no curves."""
        unit, per_epoch = time_unit(self.study, task)
        lines = {}
        for activation in self.study.activations:
            epochs, values = curves(self.study.runs(task, activation), measure)
            if len(epochs):
                means = values.mean(axis=1)
                lines[activation.label] = (epochs * per_epoch).tolist(), means.tolist()
        if not lines:
            return []
        bottom = None
        if not task.metric.is_loss:  # the first steep climb would squeeze the rest flat
            long = [means for _, means in lines.values() if len(means) >= _LONG_CURVE]
            bottom = min((means[len(means) // 16] for means in long), default=None)
        return [Curves(f"{heading} by {unit} on {task.label}, mean over seeds", lines, bottom)]

    def timing_tables(self) -> list[Table]:
        """Return a table of the times to each target, for each task that has runs."""
        tasks = [task for task in self.study.tasks if any(map(task.holds, self.arrivals))]
        return [self._timing_table(task) for task in tasks]

    def _timing_table(self, task: StudyTask) -> Table:
        study, on_task = self.study, [arrival for arrival in self.arrivals if task.holds(arrival)]
        unit, per_epoch = time_unit(study, task)
        baseline, lines, key = self.baseline.label, [], {}
        for arrival in on_task:
            activation = study.activation(arrival.activation)
            name, target = Cell(activation.label), Cell(self._metrics[task].spell(arrival.target))
            if arrival.headline:
                target = replace(target, marks=BEST_MARK)
                key[BEST_MARK] = f"best target met by all runs of that activation and of {baseline}"
            if study.has_learned(task, activation) is False:
                name = replace(name, marks=NOT_LEARNED_MARK)
                key[NOT_LEARNED_MARK] = "did not learn"
            if arrival.too_early:
                key["≤"] = "reached by the first evaluation"
            line = {"Activation": name, "Target": target}
            line["Reached"] = Cell(f"{arrival.reached} of {arrival.runs}")
            line[f"{unit.capitalize()}s"] = _time(arrival.median_epochs, arrival, per_epoch)
            if self._timed_now:
                line["Seconds"] = _time(arrival.median_seconds, arrival)
            if arrival.speedup:
                line["Speed-up"] = Cell(f"{arrival.speedup:.2f}×")
            if arrival.ci:
                line["95% interval"] = Cell(f"{arrival.ci[0]:.2f} to {arrival.ci[1]:.2f}")
            lines.append(line)

        notes = [f"Reached counts the runs that got there. {unit.capitalize()}s are medians."]
        if any(arrival.speedup for arrival in on_task):
            notes.append(
                f"The speed-up over {baseline} is the geometric mean of each seed's ratio."
            )
        if any(arrival.reached < arrival.runs for arrival in on_task):
            notes.append("A target that some run missed has no speed-up.")
        title = f"Time to reach a test {task.metric.title} on {task.label}"
        return replace(Table.of(title, lines, ["Activation"]), key=key, notes=notes)

    def answer(self) -> list[str]:
        candidates = [
            activation
            for activation in self.study.activations
            if activation.name != self.baseline.name
        ]
        return [
            self._finding(task, activation)
            for task in self.study.tasks
            for activation in candidates
        ]

    def _finding(self, task: StudyTask, activation: Activation) -> str:
        """Return the sentences on how soon the activation reaches its headline target."""
        study, metric, baseline = self.study, self._metrics[task], self.baseline.label
        where = f" on {task.label}" if len(study.tasks) > 1 else ""
        on_task = filter(task.holds, self.arrivals)
        its_arrivals = [arrival for arrival in on_task if arrival.activation == activation.name]
        arrival = next((arrival for arrival in its_arrivals if arrival.headline), None)
        if not arrival:
            obstacle = self._obstacle(task, [activation, self.baseline])
            return f"{activation.label} cannot be timed against {baseline}{where}. {obstacle}."

        target = f"{metric.with_unit(arrival.target)} test {metric.name}{where}"
        if not arrival.speedup:
            speed = (
                f"{activation.label} reaches {target}. Some run was there too early to be timed."
            )
        else:
            unit, _ = time_unit(study, task)
            doubt = "one seed, so no interval"
            if arrival.ci:
                doubt = f"95% interval {arrival.ci[0]:.2f} to {arrival.ci[1]:.2f}"
            speed = (
                f"{activation.label} reaches {target} {_how_soon(arrival)} {baseline}. "
                f"It is {arrival.speedup:.2f}× as fast in {unit}s ({doubt})."
            )
        slower = [metric.with_unit(other.target) for other in its_arrivals if _is_slower(other)]
        if slower and not _is_slower(arrival):
            speed += f" It is slower to reach {listing(slower)}."
        # The weaker of the two sets the target, so one can be first there and yet end far behind.
        ours, theirs = (
            mean_cell(map(metric.of, study.runs(task, side)), metric.spell).number + metric.unit
            for side in (activation, self.baseline)
        )
        return f"{speed} It ends at {ours}, and {baseline} at {theirs}."

    def _obstacle(self, task: StudyTask, pair: list[Activation]) -> str:
        """Why these two have no target in common."""
        study, trivial = self.study, task.trivial
        reached = {
            side.label: best_common_level(study.runs(task, side), task.metric) for side in pair
        }
        if broken := [label for label, level in reached.items() if level is None]:
            return f"Runs of {listing(broken)} diverged or failed"
        if unlearned := [side.label for side in pair if not study.has_learned(task, side)]:
            return f"The runs of {listing(unlearned)} end no better than {trivial.doing}"
        stuck = [label for label, level in reached.items() if not trivial.beaten_by(level or 0)]
        return f"Some runs of {listing(stuck)} never beat {trivial.doing}"

    def rows(self) -> list[dict[str, Any]]:
        study, rows = self.study, []
        starts = {(t, a.name): records.of_activation(study, t, a) for t, a, _ in study.cells()}
        for arrival in self.arrivals:
            row = starts[study.task_of(arrival), arrival.activation] | asdict(arrival)
            low, high = row.pop("ci") or (None, None)
            rows.append(row | {"baseline": self.baseline.name, "ci_low": low, "ci_high": high})
        return rows

    def arrival_records(self) -> list[dict[str, Any]]:
        return [asdict(arrival) | {"baseline": self.baseline.name} for arrival in self.arrivals]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"convergence": self.arrival_records()}

    def _figure(self) -> "Figure":
        names = " or ".join(dict.fromkeys(metric.name for metric in self.study.metrics))
        return curve_figure(self.study, f"Training and test {names}", measures_of, self.arrivals)


def _is_slower(arrival: Arrival) -> bool:
    """Whether the whole interval of its speed-up is below 1."""
    return arrival.ci is not None and arrival.ci[1] < 1


def _how_soon(arrival: Arrival) -> str:
    if not arrival.ci:
        return "as does"
    low, high = arrival.ci
    if low > 1:
        return "sooner than"
    return "later than" if high < 1 else "neither clearly sooner nor later than"


def _time(median: float | None, arrival: Arrival, scale: int = 1) -> Cell:
    """Return a median time, marked ≤ if it came before the first evaluation.

    `scale` turns epochs into steps.
    """
    if median is None:
        return Cell("never")
    bound = "≤" if arrival.too_early else ""
    if scale > 1:
        return Cell(f"{bound}{median * scale:,.0f}")
    if arrival.too_early:
        return Cell(f"≤{math.ceil(median * 100) / 100:.2f}")
    return Cell(f"{median:.2f}" if median >= 0.1 else f"{median:.2g}")
