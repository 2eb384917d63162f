"""Learning curves, averaged over seeds."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fts_bench.core.metric import Metric, Part
from fts_bench.core.records import RunRecord
from fts_bench.report.views.study_result import StudyResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PARTS: tuple[Part, ...] = ("train", "test")


def averaging_note(runs: Sequence[RunRecord]) -> str:
    dropped = any(run.protocol.dropout for run in runs)
    return f"Training values are batch averages{', with dropout on' * dropped}."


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


def curve_figure(
    result: StudyResult, title: str, measured: Callable[[Metric], dict[str, str]], zoom: bool
) -> "Figure":
    from fts_bench.report.plots import Line, Panel, line_chart

    study, panels = result.study, []
    several = len(study.seeds) > 1
    for column in study.columns:
        measures = measured(column.metric)
        for measure in measures:
            lines = []
            for activation in study.activations:
                epochs, values = curves(study.runs(column, activation), measure)
                mean = np.array([row.mean() for row in values])
                spread = np.array([row.std(ddof=several) for row in values])
                lines.append(Line(activation.label, epochs, mean, (mean - spread, mean + spread)))
            bottom = zoomed_floor([line.y for line in lines], column.metric) if zoom else None
            panels.append(Panel(column.label, "Epoch", measures[measure], lines, bottom))
    title += ", mean ± standard deviation" * several
    caption = result.figure_caption(f"{title}. {averaging_note(study.records)}")
    return line_chart(panels, caption, min(len(measured(metric)) for metric in study.metrics))
