"""The result of `train`."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.core.metric import LOSS, Metric
from fts_bench.core.records import RunRecord, milestones
from fts_bench.report.blocks import Block, Table
from fts_bench.report.views.curves import averaging_note, curve_figure, curves, measures_of
from fts_bench.report.views.study_result import StudyResult, mean_and_spread
from fts_bench.studies.column import Column

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TrainResult(StudyResult):
    def blocks(self) -> list[Block]:
        tables: list[Block] = []
        for column, activation, runs in self.cells():
            if runs:
                tables.append(self._epochs(column, activation, runs))
            if runs and all(run.layers for run in runs):
                tables.append(self._layers(column, activation, runs))
        return [*tables, *self.details(), *self.ending()]

    def _epochs(self, column: Column, activation: Activation, runs: list[RunRecord]) -> Table:
        epochs, shown = curves(runs, "train_loss")[0], milestones(runs[0].protocol.epochs)
        measures = _measures(column.metric)
        series = (curves(runs, measure)[1].tolist() for measure in measures)
        rows = [
            [
                f"{epoch:.{0 if epoch.is_integer() else 2}f}",
                _loss(losses),
                *(mean_and_spread(v, column.metric.digits) for v in others),
            ]
            for epoch, losses, *others in zip(epochs, *series, strict=True)
            if math.ceil(epoch) in shown
        ]
        if ends := [run.diverged_at for run in runs if run.diverged_at is not None]:
            rows.append([str(math.ceil(min(ends))), "diverged", *[""] * (len(measures) - 1)])
        title = self.titled(f"{activation.label} on {column.label}")
        return Table(
            title,
            ["Epoch", *measures.values()],
            rows,
            self.setting([column]),
            (),
            [averaging_note(runs)],
        )

    def _layers(self, column: Column, activation: Activation, runs: list[RunRecord]) -> Table:
        rows = [
            [
                str(number),
                mean_and_spread([layer.mean_activation for layer in seeds], 3),
                mean_and_spread([layer.dead_units for layer in seeds], 1),
                mean_and_spread([layer.zero_gradients for layer in seeds], 1),
            ]
            for number, seeds in enumerate(zip(*(r.layers or () for r in runs), strict=False), 1)
        ]
        subject = activation.label + f" on {column.label}" * (len(self.study.columns) > 1)
        title = f"Layers of {subject} after training, on the test set without dropout"
        header = ["Layer", "Mean activation", "Dead units (%)", "Zero gradients (%)"]
        return Table(self.titled(title), header, rows, self.setting([column]), ())

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for column, activation, runs in self.cells():
            for run in runs:
                start = self.row_start(column, activation)
                start |= {"seed": run.seed, "status": run.status, "diverged_at": run.diverged_at}
                rows += [start | asdict(point) for point in run.history] or [start]
                for number, layer in enumerate(run.layers or (), 1):
                    rows[-1] |= {f"layer_{number}_{k}": v for k, v in asdict(layer).items()}
        return rows

    def _figure(self) -> "Figure":
        return curve_figure(self, "Learning curves", _measures, zoom=False)


def _measures(metric: Metric) -> dict[str, str]:
    return {LOSS.key("train"): "Training loss"} | measures_of(metric)


def _loss(values: list[float]) -> str:
    return mean_and_spread(values, 4) if max(values) < 1e6 else f"{sum(values) / len(values):.2e}"
