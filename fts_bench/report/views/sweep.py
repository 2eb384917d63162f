"""The result of `sweep`: the paper's Table 5, and the best setting."""

from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import Block, Table
from fts_bench.report.views.compare import CompareResult
from fts_bench.studies.selection import Best, best_setting
from fts_bench.studies.study import Study
from fts_bench.util.phrases import count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROOM_FOR_SPREAD = 3  # models; with more, the table would not fit 80 columns


class SweepResult(CompareResult):
    """`best` has each swept activation's best setting per model, then over all the models."""

    def __init__(
        self, study: Study, baseline: Activation, margin: float, swept: list[list[Activation]]
    ) -> None:
        varied = {row.name for rows in swept for row in rows} - {baseline.name}
        super().__init__(
            study, baseline, margin, [row for row in study.activations if row.name not in varied]
        )
        self.swept = swept
        scopes = [[model] for model in study.models] + [study.models] * (len(study.models) > 1)
        found = [best_setting(study, scope, rows) for rows in swept for scope in scopes]
        self.best: list[Best] = [best for best in found if best]

    def blocks(self) -> list[Block]:
        spread = len(self.study.models) <= _ROOM_FOR_SPREAD
        return [
            self.main_table(spread=spread, scored=True),
            *self.verdicts(),
            *self.best_table(),
            *self.details(),
            *self.ending(self.conclusion),
        ]

    def best_table(self) -> list[Block]:
        if not self.best:
            return []
        settings = {row.name: row.setting for rows in self.swept for row in rows}
        rows = [
            [
                self.model_labels.get(best.model, "Mean of all"),
                self.labels[best.activation],
                self.metric.spell(self.metric.of(best)),
                "untested with one seed"
                if best.indistinguishable is None
                else ", ".join(settings[name] for name in best.indistinguishable) or "none",
            ]
            for best in self.best
        ]
        header = ["Model", "Best", f"Test ({self.metric.unit.strip()})", "Cannot be told apart"]
        if self.study.data.validation:
            title, notes = "Best setting, picked on held-out training examples", []
        else:
            title = "Best setting, picked on the test set as in the paper"
            notes = ["That flatters the winner. --validation N picks on held-out examples instead."]
        return [Table(self.titled(title), header, rows, self.setting(), (0, 1, 3)), *notes]

    def _findings(self) -> list[str]:
        scope = self.study.models[0].name if len(self.study.models) == 1 else "all"
        return [
            f"{self.labels[best.activation]} has the best mean {best.picked_on} {self.metric.name}"
            f"{' over the models' * (scope == 'all')}, and "
            f"{count(len(best.indistinguishable or ()), 'other setting')} cannot be told from it"
            for best in self.best
            if best.model == scope
        ] + super()._findings()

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
        from fts_bench.report.plots import Line, Panel, line_chart

        panels = []
        for model in self.study.models:
            cells = {cell.activation: cell for cell in self.table if cell.model == model.name}
            lines = []
            for rows in self.swept:
                mean = np.array([cells[row.name].mean for row in rows], float)
                spread = np.array([cells[row.name].std or 0 for row in rows])
                label = rows[0].at(rows[0].swept, None).label
                x = [row.parameter for row in rows]
                lines.append(Line(label, x, mean, (mean - spread, mean + spread)))
            for rival in self.rivals:
                cell = cells[rival.name]
                if cell.mean is not None and (cell.best_rival or rival.name == self.baseline.name):
                    lines.append(Line(rival.label, None, cell.mean, level=True))
            symbols = " or ".join(dict.fromkeys(rows[0].symbol for rows in self.swept))
            panels.append(Panel(model.label, symbols, self.metric.heading(), lines))
        title = "Mean ± standard deviation; level lines are the baseline"
        title += " and the best rival" * any(cell.best_rival for cell in self.table)
        return line_chart(panels, self.figure_caption(title), 3)
