"""The result of `converge`: the paper's Fig. 7, with "twice as fast" measured."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import NOT_LEARNED_MARK, Block, Bold, Curves, Table
from fts_bench.report.views import caveats
from fts_bench.report.views.curves import (
    averaging_note,
    curve_figure,
    curves,
    measures_of,
    zoomed_floor,
)
from fts_bench.report.views.study_result import StudyResult
from fts_bench.studies.column import Column
from fts_bench.studies.convergence import Arrival, arrivals, reach
from fts_bench.studies.study import Study
from fts_bench.util.phrases import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ConvergeResult(StudyResult):
    """`arrivals` has each row's time to each target, and its speed-up over the baseline."""

    def __init__(self, study: Study, baseline: Activation, targets: Sequence[float]) -> None:
        super().__init__(study)
        self.baseline = baseline
        self.arrivals = [
            row for column in study.columns for row in arrivals(study, column, baseline, targets)
        ]

    @property
    def _subject(self) -> str:
        return f"Convergence of {super()._subject}"

    def _tables(self) -> list[Block]:
        columns = self.study.columns
        drawings = [each for column in columns for each in self._drawings(column)]
        timed = [column for column in columns if any(map(column.holds, self.arrivals))]
        note = [averaging_note(self.runs)] * self.details
        return [*drawings, *note, *(self._table([column]) for column in timed)]

    def _table_for_print(self) -> Table:
        return self._table(self.study.columns)

    def _remarks(self, in_full: bool) -> list[str]:
        advice = "`converge --evals-per-epoch` looks more often, to time what ≤ only bounds."
        early = any(row.too_early for row in self.arrivals)
        return [*[advice] * early, *super()._remarks(in_full)]

    def _drawings(self, column: Column) -> list[Curves]:
        drawings = []
        for measure, heading in measures_of(column.metric).items():
            lines = {}
            for activation in self.study.activations:
                epochs, values = curves(self.study.runs(column, activation), measure)
                if epochs:
                    lines[activation.label] = epochs, values.mean(axis=1).tolist()
            title = f"{heading} by epoch on {column.label}, mean over seeds"
            bottom = zoomed_floor([values for _, values in lines.values()], column.metric)
            if lines and (self.details or measure == column.metric.key()):
                drawings.append(Curves(title, lines, bottom))
        return drawings

    def _table(self, columns: list[Column]) -> Table:
        study, several, records = self.study, len(columns) > 1, list[dict[str, str]]()
        unlearned = {(column, row.name) for column, row in caveats.not_learned(study)}
        rows = [row for row in self.arrivals if study.column_of(row) in columns]
        for row in rows:
            column = study.column_of(row)
            mark = NOT_LEARNED_MARK * ((column, row.activation) in unlearned)
            if several and row is next(filter(column.holds, rows)):
                records.append({"Activation": Bold(column.label)})
            record = {
                "Activation": self.labels[row.activation] + mark,
                "Target": column.metric.spell(row.target) + "*" * row.headline,
                "Reached": f"{row.reached} of {row.runs}",
                "Epochs": _time(row.median_epochs, row),
                "Seconds": _time(row.median_seconds, row),
            }
            record |= {"Speed-up": f"{row.speedup:.2f}×"} if row.speedup else {}
            record |= {"95% interval": f"{row.ci[0]:.2f} to {row.ci[1]:.2f}"} if row.ci else {}
            records.append(record)
        metrics = list(dict.fromkeys(column.metric for column in columns))
        title = f"Time to reach a test {' or '.join(metric.title for metric in metrics)}"
        legend = ["Epochs and training seconds are medians."]
        legend += [" The speed-up is in epochs."] * any(row.speedup for row in rows)
        if any(row.headline for row in rows):
            top = " or ".join(dict.fromkeys(f"{metric.top} {metric.name}" for metric in metrics))
            legend.append(
                f" An asterisk marks a row's headline target: the {top} that all its runs and all "
                f"those of {self.baseline.label} reach."
            )
        if any(row.too_early for row in rows):
            legend.append(" ≤ means that a run was there by its first evaluation.")
        legend += caveats.not_learned_key(study)
        title += f" on {columns[0].label}" * (not several)
        return Table.of(title, records, ["Activation"], legend)

    @property
    def conclusion(self) -> str:
        """What each row's headline target shows, and how far that holds."""
        study = self.study
        rows = [row for row in study.activations if row.name != self.baseline.name]
        clauses = [self._finding(column, row) for column in study.columns for row in rows]
        return self.concluded("; ".join(clauses), "within") if rows and not study.smoke else ""

    def _finding(self, column: Column, activation: Activation) -> str:
        pair, subject = [activation, self.baseline], f"{activation.label} on {column.label}"
        headlines = {r.activation: r for r in self.arrivals if r.headline and column.holds(r)}
        if not (row := headlines.get(activation.name)):
            return f"{subject} has no headline target, since {self._obstacle(column, pair)}"
        start = f"{subject} reaches {column.metric.with_unit(row.target)}"
        # The weaker row sets the target, so a row can be first there and yet end far behind.
        ours, theirs = (
            fmean(map(column.metric.of, self.study.runs(column, side))) for side in pair
        )
        end = f"ends at {column.metric.with_unit(ours)} against {column.metric.with_unit(theirs)}"
        if not row.speedup:
            return f"{start}, but some run was there too early to be timed, and it {end}"
        certainty = "one seed, so no interval"
        if row.ci:
            certainty = f"95% interval {row.ci[0]:.2f} to {row.ci[1]:.2f}"
            certainty += ", so no clear difference" * (row.ci[0] <= 1 <= row.ci[1])
        speed = f"{row.speedup:.2f}× as fast as {self.baseline.label} in epochs"
        return f"{start} {speed} ({certainty}), and {end}"

    def _obstacle(self, column: Column, pair: list[Activation]) -> str:
        study, trivial = self.study, column.trivial
        runs = {row.label: study.runs(column, row) for row in pair}
        if broken := [label for label in runs if reach(runs[label], column.metric) is None]:
            return f"{listing(broken)} diverged or failed"
        if unlearned := [row.label for row in pair if not study.has_learned(column, row)]:
            return f"{listing(unlearned)} {'has' if len(unlearned) == 1 else 'have'} not learned"
        stuck = [
            label for label in runs if not trivial.beaten_by(reach(runs[label], column.metric) or 0)
        ]
        return f"some runs of {listing(stuck)} never beat {trivial.name}"

    def rows(self) -> list[dict[str, Any]]:
        starts = {(c, a.name): self.row_start(c, a) for c, a, _ in self.cells()}
        rows = []
        for arrival in self.arrivals:
            row = starts[self.study.column_of(arrival), arrival.activation] | asdict(arrival)
            low, high = row.pop("ci") or (None, None)
            rows.append(row | {"baseline": self.baseline.name, "ci_low": low, "ci_high": high})
        return rows

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "convergence": [
                asdict(row) | {"baseline": self.baseline.name} for row in self.arrivals
            ],
        }

    def _figure(self) -> "Figure":
        names = " or ".join(dict.fromkeys(metric.name for metric in self.study.metrics))
        return curve_figure(self, f"Training and test {names}", measures_of, self.arrivals)


def _time(value: float | None, row: Arrival) -> str:
    if value is None:
        return "never"
    if row.too_early:
        return f"≤{math.ceil(value * 100) / 100:.2f}"
    return f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"
