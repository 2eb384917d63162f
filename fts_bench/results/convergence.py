"""The result of `converge`: the paper's Fig. 7, with "twice as fast" measured."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fts_bench.activations.activation import Activation
from fts_bench.analysis.convergence import Arrival, arrivals
from fts_bench.phrases import count
from fts_bench.report.blocks import Block, Curves, Table
from fts_bench.results.curves import DROPOUT_NOTE, MEASURES, curve_figure, curves, zoomed_floor
from fts_bench.results.trained import StudyResult
from fts_bench.spec import Model
from fts_bench.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ACCURACIES = ["train_accuracy", "test_accuracy"]


class ConvergeResult(StudyResult):
    """`arrivals` has each row's time to each target, and its speed-up over the baseline."""

    def __init__(self, study: Study, baseline: Activation, targets: Sequence[float]) -> None:
        super().__init__(study)
        self.baseline = baseline
        self.arrivals = [
            row for model in study.models for row in arrivals(study, model, baseline, targets)
        ]

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for model in self.study.models:
            blocks += [*self._drawings(model), self._table(model)]
        blocks.append(DROPOUT_NOTE)
        if any(row.headline for row in self.arrivals):
            blocks.append(
                "Epochs and training seconds are medians. The asterisk marks the headline target: "
                f"the highest accuracy that every run of {self.baseline.label} reaches."
            )
        if any(row.too_early for row in self.arrivals):
            blocks.append(
                "≤ means that a run was there by its first evaluation, so the time is only a "
                "bound. `converge --evals-per-epoch` looks more often."
            )
        return [*blocks, *self.details(), *self.ending(self.conclusion)]

    def _drawings(self, model: Model) -> list[Curves]:
        drawings = []
        for measure in _ACCURACIES:
            lines = {}
            for activation in self.study.activations:
                epochs, values = curves(self.study.runs(model, activation), measure)
                if epochs:
                    lines[activation.label] = epochs, values.mean(axis=1).tolist()
            title = f"{MEASURES[measure]} by epoch on {model.label}, mean over seeds"
            bottom = zoomed_floor([values for _, values in lines.values()])
            drawings += [Curves(self.titled(title), lines, bottom)] if lines else []
        return drawings

    def _table(self, model: Model) -> Table:
        def time(value: float | None, row: Arrival) -> str:
            if value is None:
                return "never"
            return f"≤{math.ceil(value * 100) / 100:.2f}" if row.too_early else f"{value:.2f}"

        header = [
            "Activation",
            "Target",
            "Reached",
            "Epochs",
            "Seconds",
            "Speed-up",
            "95% interval",
        ]
        rows = [
            [
                self.labels[row.activation],
                f"{row.target:.2f}{'*' * row.headline}",
                f"{row.reached} of {row.runs}",
                time(row.median_epochs, row),
                time(row.median_seconds, row),
                f"{row.speedup:.2f}×" if row.speedup else "",
                f"{row.ci[0]:.2f} to {row.ci[1]:.2f}" if row.ci else "",
            ]
            for row in self.arrivals
            if row.model == model.name
        ]
        shown = 5 if self.study.smoke else len(header)
        title = self.titled(f"Time to reach a test accuracy (%) on {model.label}")
        return Table(title, header[:shown], [row[:shown] for row in rows], self.setting([model]))

    @property
    def conclusion(self) -> str:
        """One sentence on the headline target."""
        if self.study.smoke:
            return ""
        clauses = []
        for model in self.study.models:
            rows = {r.activation: r for r in self.arrivals if r.headline and r.model == model.name}
            if rows.pop(self.baseline.name, None):
                clauses += [self._finding(model, row) for row in rows.values()]
            else:
                clauses.append(
                    f"{self.baseline.label} on {model.label} diverged or failed, which leaves no "
                    "headline target"
                )
        return f"{self.scope('within')}, {'; '.join(clauses)}." if clauses else ""

    def _finding(self, model: Model, row: Arrival) -> str:
        start = f"{self.labels[row.activation]} on {model.label} reaches {row.target:.2f}%"
        if row.reached < row.runs:
            activation = next(a for a in self.study.activations if a.name == row.activation)
            diverged = sum(run.status != "ok" for run in self.study.runs(model, activation))
            reason = f" ({diverged} diverged)" * bool(diverged)
            return f"{start} in only {row.reached} of {count(row.runs, 'run')}{reason}"
        if not row.speedup:
            return f"{start}, but some run was there too early to be timed"
        certainty = "one seed, so no interval"
        if row.ci:
            certainty = f"95% interval {row.ci[0]:.2f} to {row.ci[1]:.2f}"
        return (
            f"{start} {row.speedup:.2f}× as fast as {self.baseline.label} in epochs ({certainty})"
        )

    def rows(self) -> list[dict[str, Any]]:
        starts = {(m.name, a.name): self.row_start(m, a) for m, a, _ in self.cells()}
        rows = []
        for arrival in self.arrivals:
            row = starts[arrival.model, arrival.activation] | asdict(arrival)
            low, high = row.pop("ci") or (None, None)
            rows.append(row | {"baseline": self.baseline.name, "ci_low": low, "ci_high": high})
        return rows

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "convergence": [
                asdict(row) | {"baseline": self.baseline.name} for row in self.arrivals
            ],
            "conclusion": self.conclusion or None,
        }

    def _figure(self, title: str = "Training and test accuracy") -> "Figure":
        return curve_figure(self, title, _ACCURACIES, zoom=True)
