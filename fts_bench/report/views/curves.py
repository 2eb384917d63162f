"""Learning curves, averaged over seeds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fts_bench.core.metric import Metric, Part
from fts_bench.core.records import RunRecord
from fts_bench.report.views.study_result import StudyResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PARTS: tuple[Part, ...] = ("train", "test")
DROPOUT_NOTE = "Training values are batch averages, with dropout on."


def measures_of(metric: Metric) -> dict[str, str]:
    """Their names in a run's history, and their headings."""
    return {metric.key(part): metric.heading(part) for part in _PARTS}


def curves(runs: list[RunRecord], measure: str) -> tuple[list[float], np.ndarray]:
    """The epochs, and the values as [epoch, seed]. They end where the first run diverges."""
    shared = list(zip(*(run.history for run in runs), strict=False))
    values = np.array([[getattr(point, measure) for point in points] for points in shared], float)
    return [points[0].epoch for points in shared], values


def zoomed_floor(means: list[Sequence[float]], metric: Metric) -> float | None:
    """Where an axis should start: the first climb from chance would squeeze all that follows."""
    long = [values for values in means if len(values) >= 32 and metric.direction > 0]
    return min((values[len(values) // 16] for values in long), default=None)


def curve_figure(result: StudyResult, title: str, measures: dict[str, str], zoom: bool) -> "Figure":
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
            bottom = zoomed_floor([line.y for line in lines], study.metric) if zoom else None
            panels.append(Panel(model.label, "Epoch", measures[measure], lines, bottom))
    title += ", mean ± standard deviation" * several
    return line_chart(panels, result.figure_caption(f"{title}. {DROPOUT_NOTE}"), len(measures))
