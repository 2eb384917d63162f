"""The result of `train`."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fts_bench.activations.activation import Activation
from fts_bench.records import RunRecord, milestones
from fts_bench.report.blocks import Block, Table
from fts_bench.results.curves import DROPOUT_NOTE, MEASURES, curve_figure, curves
from fts_bench.results.trained import StudyResult, mean_and_spread
from fts_bench.spec import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TrainResult(StudyResult):
    def blocks(self) -> list[Block]:
        tables: list[Block] = []
        for model, activation, runs in self.cells():
            if runs:
                tables.append(self._epochs(model, activation, runs))
            if runs and all(run.layers for run in runs):
                tables.append(self._layers(model, activation, runs))
        return [*tables, *self.details(), *self.ending()]

    def _epochs(self, model: Model, activation: Activation, runs: list[RunRecord]) -> Table:
        epochs, shown = curves(runs, "train_loss")[0], milestones(self.study.epochs)
        columns = (curves(runs, measure)[1].tolist() for measure in MEASURES)
        rows = [
            [f"{epoch:.0f}", _loss(losses), *map(mean_and_spread, accuracies)]
            for epoch, losses, *accuracies in zip(epochs, *columns, strict=True)
            if epoch in shown
        ]
        if ends := [run.diverged_at for run in runs if run.diverged_at is not None]:
            rows.append([str(math.ceil(min(ends))), "diverged", "", ""])
        title = self.titled(f"{activation.label} on {model.label}")
        return Table(
            title, ["Epoch", *MEASURES.values()], rows, self.setting([model]), (), DROPOUT_NOTE
        )

    def _layers(self, model: Model, activation: Activation, runs: list[RunRecord]) -> Table:
        rows = [
            [
                str(number),
                mean_and_spread([layer.mean_activation for layer in seeds], 3),
                mean_and_spread([layer.dead_units for layer in seeds], 1),
                mean_and_spread([layer.zero_gradients for layer in seeds], 1),
            ]
            for number, seeds in enumerate(zip(*(r.layers or () for r in runs), strict=False), 1)
        ]
        title = f"Layers of {activation.label} after training, on the test set without dropout"
        header = ["Layer", "Mean activation", "Dead units (%)", "Zero gradients (%)"]
        return Table(self.titled(title), header, rows, self.setting([model]), ())

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for model, activation, runs in self.cells():
            for run in runs:
                start = self.row_start(model, activation)
                start |= {"seed": run.seed, "status": run.status, "diverged_at": run.diverged_at}
                rows += [start | asdict(point) for point in run.history] or [start]
                for number, layer in enumerate(run.layers or (), 1):
                    rows[-1] |= {f"layer_{number}_{k}": v for k, v in asdict(layer).items()}
        return rows

    def _figure(self) -> "Figure":
        return curve_figure(self, "Learning curves", list(MEASURES), zoom=False)


def _loss(values: list[float]) -> str:
    return mean_and_spread(values, 4) if max(values) < 1e6 else f"{sum(values) / len(values):.2e}"
