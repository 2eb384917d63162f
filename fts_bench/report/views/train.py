"""The result of `train`."""

import math
from dataclasses import asdict
from statistics import fmean
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.core.metric import LOSS, Metric
from fts_bench.core.records import RunRecord, milestones
from fts_bench.report.blocks import Block, Table
from fts_bench.report.views.curves import averaging_note, curve_figure, curves, measures_of
from fts_bench.report.views.study_result import StudyResult, mean_and_spread
from fts_bench.studies.column import Column
from fts_bench.util.phrases import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TrainResult(StudyResult):
    def _tables(self) -> list[Block]:
        tables: list[Block] = []
        for column, activation, runs in self.cells():
            if runs:
                tables.append(self._epochs(column, activation, runs))
            if runs and all(run.layers for run in runs):
                tables.append(self._layers(column, activation, runs))
        return tables

    def _table_for_print(self) -> Table:
        """One cell's epochs, or where several end."""
        cells = self.cells()
        if len(cells) == 1 and cells[0][2]:
            return self._epochs(*cells[0])
        records = []
        for column, row, runs in cells:
            record = {"Model": column.label} if self.study.columns[1:] else {}
            record["Activation"] = row.label
            for measure, heading in measures_of(column.metric).items():
                record[heading] = "diverged" if runs else "failed"
                if self.study.values(column, row):
                    ends = curves(runs, measure)[1][-1].tolist()
                    record[heading] = mean_and_spread(ends, column.metric.spell)
            records.append(record)
        title = "After training" + ", mean ± standard deviation" * (len(self.study.seeds) > 1)
        return Table.of(title, records, ("Model", "Activation"), [averaging_note(self.runs)])

    @property
    def conclusion(self) -> str:
        study = self.study

        def end(column: Column, row: Activation, runs: list[RunRecord]) -> str:
            if not (values := study.values(column, row)):
                return f"{row.label} {'diverged' if runs else 'failed'}"
            level = column.metric.with_unit(fmean(values.values()))
            return (
                f"{row.label} ends at a test {column.metric.name} of {level}"
                + " (not learned)" * (not study.has_learned(column, row))
            )

        findings = (
            f"with {column.label}, {listing([end(*c) for c in self.cells() if c[0] is column])}"
            for column in study.columns
        )
        return "" if study.smoke else self.concluded("; ".join(findings))

    def _epochs(self, column: Column, activation: Activation, runs: list[RunRecord]) -> Table:
        epochs, shown = curves(runs, "train_loss")[0], milestones(runs[0].protocol.epochs)
        measures = _measures(column.metric)
        series = (curves(runs, measure)[1].tolist() for measure in measures)
        rows = [
            [
                f"{epoch:.{0 if epoch.is_integer() else 2}f}",
                mean_and_spread(losses, LOSS.spell),
                *(mean_and_spread(v, column.metric.spell) for v in others),
            ]
            for epoch, losses, *others in zip(epochs, *series, strict=True)
            if math.ceil(epoch) in shown
        ]
        if ends := [run.diverged_at for run in runs if run.diverged_at is not None]:
            rows.append([str(math.ceil(min(ends))), "diverged", *[""] * (len(measures) - 1)])
        title, header = f"{activation.label} on {column.label}", ["Epoch", *measures.values()]
        return Table(title, header, rows, prose=(), legend=[averaging_note(runs)])

    def _layers(self, column: Column, activation: Activation, runs: list[RunRecord]) -> Table:
        rows = [
            [
                str(number),
                mean_and_spread([layer.mean_activation for layer in seeds], "{:.3f}".format),
                mean_and_spread([layer.dead_units for layer in seeds], "{:.1f}".format),
                mean_and_spread([layer.zero_gradients for layer in seeds], "{:.1f}".format),
            ]
            for number, seeds in enumerate(zip(*(r.layers or () for r in runs), strict=False), 1)
        ]
        subject = activation.label + f" on {column.label}" * (len(self.study.columns) > 1)
        title = f"Layers of {subject} after training, on the test set"
        title += " without dropout" * bool(runs[0].protocol.dropout)
        header = ["Layer", "Mean activation", "Dead units (%)", "Zero gradients (%)"]
        return Table(title, header, rows, prose=())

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
        return curve_figure(self, "Learning curves", _measures)


def _measures(metric: Metric) -> dict[str, str]:
    return {LOSS.key("train"): "Training loss"} | measures_of(metric)
