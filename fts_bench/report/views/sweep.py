"""The result of `sweep`: the paper's Table 5, and the best setting."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import Block, Table
from fts_bench.report.views.compare import ROOM_FOR_SPREAD, CompareResult
from fts_bench.studies.column import Column
from fts_bench.studies.selection import Best, best_setting
from fts_bench.studies.study import Study
from fts_bench.util.phrases import count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FLATTERS = "Picking on the test set flatters the best setting"


class SweepResult(CompareResult):
    """`best` has each swept activation's best setting per model, then over all the models."""

    def __init__(
        self,
        study: Study,
        baselines: Sequence[Activation],
        margin: float | None,
        swept: list[list[Activation]],
    ) -> None:
        varied = {row.name for rows in swept for row in rows} - {row.name for row in baselines}
        super().__init__(
            study, baselines, margin, [row for row in study.activations if row.name not in varied]
        )
        self.swept = swept
        # A mean over the columns needs them all in one unit.
        self._pooled = len(study.columns) > len(study.metrics) == 1
        scopes = [[column] for column in study.columns] + [study.columns] * self._pooled
        found = [best_setting(study, scope, rows) for rows in swept for scope in scopes]
        self.best: list[Best] = [best for best in found if best]

    def _tables(self) -> list[Block]:
        spread = self.details or len(self.study.columns) <= ROOM_FOR_SPREAD
        return [self.main_table(spread, scored=True)]

    def _table_for_print(self, scored: bool = True) -> Table:
        return super()._table_for_print(scored)

    def _further_tables(self) -> list[Block]:
        return [*self._best_table(), *super()._further_tables()]

    def _explains_faults(self) -> bool:
        """Some settings of a sweep are expected to break down, and the table marks them."""
        names = {row.name for row in self.baselines}
        return not all(cell.has_learned for cell in self.table if cell.activation in names)

    @property
    def _picked_on_test(self) -> bool:
        return any(best.picked_on == "test" for best in self.best)

    def _remarks(self, in_full: bool) -> list[str]:
        advice = f"{_FLATTERS}: --validation N avoids that."
        return [*super()._remarks(in_full), *[advice] * self._picked_on_test]

    def for_print(self) -> list[Block]:
        return [*super().for_print(), *[f"{_FLATTERS}."] * self._picked_on_test]

    def _best_table(self) -> list[Block]:
        if not self.best:
            return []
        settings = {row.name: row.setting for rows in self.swept for row in rows}
        rows = [
            [
                column.label if (column := self._column_of(best)) else "Mean of all",
                self.labels[best.activation],
                self._value(best),
                "untested with one seed"
                if best.indistinguishable is None
                else ", ".join(settings[name] for name in best.indistinguishable) or "none",
            ]
            for best in self.best
        ]
        metric, *others = self.study.metrics
        header = [
            "Model",
            "Best",
            "Test" + f" ({metric.unit.strip()})" * (not others),
            "Cannot be told apart",
        ]
        where = "the test set as in the paper" if self._picked_on_test else "held-out examples"
        return [Table(f"Best setting, picked on {where}", header, rows, prose=(0, 1, 3))]

    def _column_of(self, best: Best) -> Column | None:
        """None for the mean over the columns."""
        return next((column for column in self.study.columns if column.holds(best)), None)

    def _value(self, best: Best) -> str:
        metric = (self._column_of(best) or self.study.columns[0]).metric
        return (metric.with_unit if len(self.study.metrics) > 1 else metric.spell)(metric.of(best))

    def _findings(self) -> list[str]:
        findings, several = [], len(self.study.columns) > 1
        for best in self.best:
            column = self._column_of(best)
            if not (column and self._pooled):
                metric = (column or self.study.columns[0]).metric
                where = f" on {column.label}" * several if column else " over the models"
                others = count(len(best.indistinguishable or ()), "other setting")
                findings.append(
                    f"{self.labels[best.activation]} has the best mean {best.picked_on} "
                    f"{metric.name}{where}, and {others} cannot be told from it"
                )
        return findings + super()._findings()

    def rows(self) -> list[dict[str, Any]]:
        # Of several parameters, only a swept one is the row's.
        single = [row for row in self.study.activations if len(row.parameters) == 1]
        parameters = {row.name: row.parameter for row in chain(single, *self.swept)}
        return [
            row
            | {
                "parameter": parameters.get(name := row["activation"]),
                "score": self.scores.get(name),
            }
            for row in super().rows()
        ]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"best": list(map(asdict, self.best)), "scores": self.scores}

    def _figure(self) -> "Figure":
        from fts_bench.report.plots import Line, Panel, colour_of, line_chart

        panels = []
        for column in self.study.columns:
            cells = {cell.activation: cell for cell in self.table if column.holds(cell)}
            lines = []
            for rows in self.swept:
                mean = np.array([cells[row.name].mean for row in rows], float)
                spread = np.array([cells[row.name].std or 0 for row in rows])
                label = rows[0].at(rows[0].swept, None).label
                x = [row.parameter for row in rows]
                lines.append(
                    Line(label, colour_of(rows[0]), x, mean, (mean - spread, mean + spread))
                )
            for rival in self.rivals:
                cell = cells[rival.name]
                if cell.mean is not None and (cell.best_rival or rival in self.baselines):
                    lines.append(Line(rival.label, colour_of(rival), None, cell.mean, level=True))
            symbols = " or ".join(dict.fromkeys(rows[0].symbol for rows in self.swept))
            name = column.label * (len(self.study.columns) > 1)
            panels.append(Panel(name, symbols, column.metric.heading(), lines))
        title = "Mean ± standard deviation; level lines are the baseline"
        title += " and the best rival" * any(cell.best_rival for cell in self.table)
        return self.captioned_figure(line_chart(panels, 3), f"{title}.")
