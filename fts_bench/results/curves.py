"""Learning curves, averaged over seeds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fts_bench.records import RunRecord
from fts_bench.results.trained import StudyResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DROPOUT_NOTE = "Training values are batch averages, with dropout on."
MEASURES = {
    "train_loss": "Training loss",
    "train_accuracy": "Training accuracy (%)",
    "test_accuracy": "Test accuracy (%)",
}


def curves(runs: list[RunRecord], measure: str) -> tuple[list[float], np.ndarray]:
    """The epochs, and the values as [epoch, seed]. They end where the first run diverges."""
    shared = list(zip(*(run.history for run in runs), strict=False))
    values = np.array([[getattr(point, measure) for point in points] for points in shared])
    return [points[0].epoch for points in shared], values


def zoomed_floor(means: list[Sequence[float]]) -> float | None:
    """Where an axis should start: the first climb from chance would squeeze all that follows."""
    long = [values for values in means if len(values) >= 32]
    return min((values[len(values) // 16] for values in long), default=None)


def curve_figure(result: StudyResult, title: str, measures: list[str], zoom: bool) -> "Figure":
    from fts_bench.report.plots import Line, Panel, line_chart

    study, panels = result.study, []
    several = len(study.seeds) > 1
    for model in study.models:
        for measure in measures:
            lines = []
            for activation in study.activations:
                epochs, values = curves(study.runs(model, activation), measure)
                mean = np.array([row.mean() for row in values])
                spread = np.array([row.std(ddof=several) for row in values])
                lines.append(Line(activation.label, epochs, mean, (mean - spread, mean + spread)))
            bottom = zoomed_floor([line.y for line in lines]) if zoom else None
            panels.append(Panel(model.label, "Epoch", MEASURES[measure], lines, bottom))
    title += ", mean ± standard deviation" * several
    return line_chart(panels, result.figure_caption(f"{title}. {DROPOUT_NOTE}"), len(measures))
