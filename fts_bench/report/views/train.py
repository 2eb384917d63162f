"""The result of the `train` command: each activation's learning curves, with no comparison.

A *task* is a network with its data. A *measure* is a field of a run's history, such as
`test_accuracy`.
"""

import math
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.core.metric import LOSS, Metric
from fts_bench.core.records import RunRecord, milestones
from fts_bench.report.blocks import Block, Cell, Table
from fts_bench.report.numbers import mean_cell, shown_metrics
from fts_bench.report.tables.layers import MeanLayers, mean_layers
from fts_bench.report.views import records
from fts_bench.report.views.curves import (
    averaging_note,
    curve_figure,
    curves,
    measures_of,
    subset_notes,
    time_unit,
)
from fts_bench.report.views.layers import layer_columns, layers_figure
from fts_bench.report.views.study_result import StudyResult
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUBSET_MARK = "~"


class TrainResult(StudyResult):
    """A table of progress for each activation and task."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._metrics = shown_metrics(study)

    def tables(self, in_full: bool) -> list[Block]:
        tables: list[Block] = []
        for task, activation, runs in self.study.cells():
            if runs:
                tables.append(self._progress(task, activation, runs))
            if in_full and runs and all(run.layers for run in runs):
                tables.append(self._exact_zeros(task, activation, runs))
        return tables

    def _tables_for_print(self) -> list[Table]:
        """Return one activation's progress or, if there are several, their final results."""
        study, cells = self.study, self.study.cells()
        if len(cells) == 1 and cells[0][2]:
            return [self._progress(*cells[0])]
        lines = []
        for task, activation, runs in cells:
            line = {"Task": Cell(task.label)} if len(study.tasks) > 1 else {}
            line["Activation"] = Cell(activation.label)
            for measure, heading in measures_of(task.metric).items():
                line[heading] = Cell("diverged" if runs else "failed")
                if study.values(task, activation):
                    _, values = curves(runs, measure)
                    line[heading] = mean_cell(values[-1].tolist(), self._metrics[task].spell)
            lines.append(line)
        table = Table.of(self._with_spread("After training"), lines, ("Task", "Activation"))
        return [replace(table, notes=[averaging_note(self.runs)])]

    def _with_spread(self, title: str) -> str:
        return f"{title}, mean ± standard deviation" if len(self.study.seeds) > 1 else title

    def answer(self) -> list[str]:
        lines = []
        for task, activation, _ in self.study.cells():
            if values := self.study.values(task, activation):
                metric = self._metrics[task]
                level = mean_cell(values.values(), metric.spell).number + metric.unit
                lines.append(
                    f"{activation.label} ends at a test {metric.name} of {level} on {task.label}."
                )
        return lines

    def _progress(self, task: StudyTask, activation: Activation, runs: list[RunRecord]) -> Table:
        """The measures at up to 20 points of the training."""
        unit, per_epoch = time_unit(self.study, task)
        measures, shown = _measures(task.metric), milestones(runs[0].protocol.epochs)
        series = {measure: curves(runs, measure)[1].tolist() for measure in measures}
        histories = [run.history for run in runs]
        rows = []
        for point, epoch in enumerate(curves(runs, LOSS.key("train"))[0]):
            if math.ceil(epoch) not in shown:
                continue
            row = [Cell(f"{epoch * per_epoch:,.0f}")]
            on_subset = any(history[point].test_subset for history in histories)
            for measure, values in series.items():
                metric = self._metrics[task] if measure in measures_of(task.metric) else LOSS
                cell = mean_cell(values[point], metric.spell)
                if on_subset and measure == task.metric.key("test"):
                    cell = replace(cell, marks=_SUBSET_MARK)
                row.append(cell)
            rows.append(row)
        if ends := [run.diverged_at for run in runs if run.diverged_at is not None]:
            when = math.ceil(round(min(ends) * per_epoch, 6))
            blanks = [Cell()] * (len(measures) - 1)
            rows.append([Cell(f"{when:,}"), Cell("diverged"), *blanks])
        title = self._with_spread(f"{activation.label} on {task.label}")
        header = [unit.capitalize(), *measures.values()]
        on_subsets = subset_notes(runs)
        key = {_SUBSET_MARK: "on part of the test set"} if on_subsets else {}
        notes = [*on_subsets, averaging_note(runs)]
        return Table(title, header, rows, prose=(), key=key, notes=notes)

    def _exact_zeros(self, task: StudyTask, activation: Activation, runs: list[RunRecord]) -> Table:
        """Return each layer's mean activation, dead units and zero gradients after training."""
        rows = []
        by_layer = zip(*(run.layers or () for run in runs), strict=False)
        for number, by_seed in enumerate(by_layer, 1):
            mean = mean_cell((layer.mean_activation for layer in by_seed), "{:.3f}".format)
            dead = mean_cell((layer.dead_units for layer in by_seed), "{:.1f}".format)
            zeros = mean_cell((layer.zero_gradients for layer in by_seed), "{:.1f}".format)
            rows.append([Cell(str(number)), mean, dead, zeros])
        where = f" on {task.label}" if len(self.study.tasks) > 1 else ""
        title = f"Layers of {activation.label}{where} after training, on the test set"
        if runs[0].protocol.dropout:
            title += " without dropout"
        header = ["Layer", "Mean activation", "Dead units (%)", "Zero gradients (%)"]
        return Table(title, header, rows, prose=())

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for task, activation, runs in self.study.cells():
            for run in runs:
                start = records.of_activation(self.study, task, activation)
                start |= {"seed": run.seed, "status": run.status, "diverged_at": run.diverged_at}
                rows += [start | asdict(point) for point in run.history] or [start]
                for number, layer in enumerate(run.layers or (), 1):
                    rows[-1] |= {f"layer_{number}_{k}": v for k, v in asdict(layer).items()}
                if run.layer_history:
                    rows[-1] |= layer_columns(MeanLayers(activation, [run], seeds=1))
        return rows

    def _layer_figures(self) -> list["Figure"]:
        return [layers_figure(self.study, _measures)] if mean_layers(self.study) else []

    def _figure(self) -> "Figure":
        return curve_figure(self.study, "Learning curves", _measures)


def _measures(metric: Metric) -> dict[str, str]:
    return {LOSS.key("train"): "Training loss"} | measures_of(metric)
