"""The result of the `sweep` command, which compares values of an activation's parameter.

A *setting* is the activation at one value, such as FTS with T = -0.2. A *task* is a network with
its data. The result is a comparison of all settings with the baselines, and the best setting.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import Block, Cell, Table
from fts_bench.report.numbers import mean_cell
from fts_bench.report.tables.means import means_table
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.study_result import captioned_figure
from fts_bench.report.wording import conclusion
from fts_bench.studies.analysis.selection import Best, best_setting, mean_over_tasks
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.phrases import count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fts_bench.report.render.plots import Panel

_FLATTERS = "The best setting was picked on the test set, which flatters it."
_FLATTERS_A_SCORE = "The best setting was picked by the judged score, which flatters it."


class SweepResult(CompareResult):
    """`best` has each swept activation's best setting on each task, and then over all of them."""

    def __init__(
        self,
        study: Study,
        baselines: Sequence[Activation],
        margin: float | None,
        swept: list[list[Activation]],
    ) -> None:
        """`swept` has a list of settings for each activation that was swept."""
        varied = {setting.name for setting in chain(*swept)}
        varied -= {baseline.name for baseline in baselines}
        rivals = [activation for activation in study.activations if activation.name not in varied]
        super().__init__(study, baselines, margin, rivals)
        self.swept = swept
        scopes = [[task] for task in study.tasks]
        # A mean over the tasks needs them all in one unit.
        self._pooled = len(study.tasks) > 1 and len(study.metrics) == 1
        if self._pooled:
            scopes.append(study.tasks)
        found = [best_setting(study, scope, settings) for settings in swept for scope in scopes]
        self.best: list[Best] = [best for best in found if best]

    def main_table(self) -> Table:
        return means_table(self.study, self.table, self.scores)

    def _table_for_each_candidate(self) -> bool:
        return False

    def tables(self, in_full: bool) -> list[Block]:
        tables = super().tables(in_full)
        return [*tables, self.best_table()] if in_full and self.best else tables

    def _explains_faults(self) -> bool:
        """Only if a baseline did not learn. Some settings are expected not to."""
        names = {baseline.name for baseline in self.baselines}
        return not all(summary.has_learned for summary in self.table if summary.activation in names)

    @property
    def _picked_on_test(self) -> bool:
        return any(best.picked_on == "test" for best in self.best)

    def _advice(self) -> list[str]:
        advice = conclusion.advice(self.findings)
        task = self.study.tasks[0]
        if self._picked_on_test and task.is_external:
            advice.append(
                f"{_FLATTERS_A_SCORE} Return validation_{task.metric.name} to avoid that."
            )
        elif self._picked_on_test:
            advice.append(f"{_FLATTERS} --validation N avoids that.")
        return advice

    def _notes_for_print(self) -> list[str]:
        notes = super()._notes_for_print()
        if not self._picked_on_test:
            return notes
        return [*notes, _FLATTERS_A_SCORE if self.study.tasks[0].is_external else _FLATTERS]

    def _tasks_of(self, best: Best) -> list[StudyTask]:
        """Return the one task on which it is best, or all of them if it is best on average."""
        return [task for task in self.study.tasks if task.holds(best)] or self.study.tasks

    def best_table(self) -> Table:
        """Return each best setting, with the settings that are not clearly behind it."""
        study, rows = self.study, []
        for best in self.best:
            tasks, winner = self._tasks_of(best), study.activation(best.activation)
            metric = self.findings.metrics[tasks[0]]
            mean = mean_cell((mean_over_tasks(study, tasks, winner) or {}).values(), metric.spell)
            if len(study.metrics) > 1:
                mean = replace(mean, note=metric.title)
            tied = "untested with one seed"
            if best.indistinguishable is not None:
                settings = (study.activation(name).setting for name in best.indistinguishable)
                tied = ", ".join(settings) or "none"
            where = tasks[0].label if len(tasks) == 1 else "Mean of all"
            rows.append([Cell(where), Cell(winner.label), mean, Cell(tied)])
        measure = study.metrics[0].heading() if len(study.metrics) == 1 else "Test result"
        header = ["Task", "Best", measure, "Not clearly behind"]
        where = "the test set as in the paper" if self._picked_on_test else "held-out examples"
        if study.tasks[0].is_external:
            where = f"the {study.metrics[0].phrase(self.best[0].picked_on)}"
        return Table(f"Best setting, picked on {where}", header, rows, prose=(0, 1, 3))

    def _verdict_lines(self) -> list[str]:
        headline = [best for best in self.best if len(self._tasks_of(best)) > 1 or not self._pooled]
        lines = [line for best in headline for line in self._on_best(best)]
        winners = {best.activation for best in headline}
        for candidate in self.overall:
            if candidate.activation in winners:
                lines += conclusion.on_candidate(self.findings, candidate)
        return lines + self._tallies() + conclusion.doubts(self.findings)

    def _on_best(self, best: Best) -> list[str]:
        tasks, winner = self._tasks_of(best), self.study.activation(best.activation)
        where = ""
        if len(self.study.tasks) > 1:
            where = f" on {tasks[0].label}" if len(tasks) == 1 else f" over {len(tasks)} tasks"
        measure = tasks[0].metric.phrase(best.picked_on)
        line = f"The best setting is {winner.label_with_values}, by mean {measure}{where}."
        if best.indistinguishable:
            others = count(len(best.indistinguishable), "other setting")
            line += f" It is not clearly ahead of {others}."
        if not best.edge:
            return [line]
        option = "a lower --t-min" if best.edge == "lowest" else "a higher --t-max"
        return [line, f"That is at the edge of the range, so try {option}."]

    def _tallies(self) -> list[str]:
        """How many settings get each verdict, against each baseline."""
        settings = [setting for setting in self.overall if setting.activation in self.scores]
        lines = []
        for index, baseline in enumerate(self.baselines if settings else []):
            found = Counter(setting.against[index].verdict for setting in settings)
            opening = "Overall, of" if self.findings.several_tasks else "Of"
            lines.append(
                f"{opening} {count(len(settings), 'setting')}, {_how_many(found['better'])} "
                f"better than {baseline.label}, and {_how_many(found['worse'])} worse."
            )
        if broken := sum(bool(setting.fault) for setting in settings):
            lines.append(f"Of those settings, {broken} diverged or did not learn on some task.")
        return lines

    def rows(self) -> list[dict[str, Any]]:
        # Of several parameters, only a swept one is given.
        single = [
            activation for activation in self.study.activations if len(activation.parameters) == 1
        ]
        parameters = {
            activation.name: activation.parameter for activation in chain(single, *self.swept)
        }
        rows = super().rows()
        for row in rows:
            row["parameter"] = parameters.get(row["activation"])
            row["score"] = self.scores.get(row["activation"])
        return rows

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"best": list(map(asdict, self.best)), "scores": self.scores}

    def _figure(self) -> "Figure":
        from fts_bench.report.render.plots import line_chart

        figure = line_chart([self._panel(task) for task in self.study.tasks], across=3)
        levels = "the baseline"
        if any(summary.best_rival for summary in self.table):
            levels += " and the best existing activation"
        title = f"Means, with a band of one standard deviation. Level lines are {levels}."
        return captioned_figure(self.study, figure, title)

    def _panel(self, task: StudyTask) -> "Panel":
        from fts_bench.report.render.plots import Line, Panel, colour_of

        summaries = {summary.activation: summary for summary in self.table if task.holds(summary)}
        lines = []
        for settings in self.swept:
            first = settings[0]
            mean = np.array([summaries[setting.name].mean for setting in settings], float)
            spread = np.array([summaries[setting.name].std or 0 for setting in settings])
            label, values = (
                first.at(first.swept, None).label,
                [setting.parameter for setting in settings],
            )
            lines.append(
                Line(label, colour_of(first), values, mean, (mean - spread, mean + spread))
            )
        for rival in self.rivals:
            summary = summaries[rival.name]
            if summary.mean is not None and (summary.best_rival or rival in self.baselines):
                lines.append(Line(rival.label, colour_of(rival), None, summary.mean, level=True))
        symbols = " or ".join(dict.fromkeys(settings[0].symbol for settings in self.swept))
        title = task.label if len(self.study.tasks) > 1 else ""
        return Panel(title, symbols, task.metric.heading(), lines)


def _how_many(number: int) -> str:
    if number == 0:
        return "none is"
    return "1 is" if number == 1 else f"{number} are"
