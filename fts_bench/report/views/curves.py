"""Learning curves, averaged over seeds."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fts_bench.core.metric import LOSS, Metric, Part
from fts_bench.core.records import RunRecord
from fts_bench.report.views.study_result import StudyResult
from fts_bench.studies.convergence import Arrival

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
    result: StudyResult,
    title: str,
    measured: Callable[[Metric], dict[str, str]],
    arrivals: Sequence[Arrival] = (),
) -> "Figure":
    from fts_bench.report.plots import Line, Panel, colour_of, line_chart

    study, panels = result.study, []
    several = len(study.seeds) > 1
    for column in study.columns:
        for measure, heading in measured(column.metric).items():
            timed = [a for a in arrivals if column.holds(a) and measure == column.metric.key()]
            lines = []
            for row in study.activations:
                epochs, values = curves(study.runs(column, row), measure)
                mean = np.array([seeds.mean() for seeds in values])
                spread = np.array([seeds.std(ddof=several) for seeds in values])
                own = (a for a in timed if a.activation == row.name)
                reached = [(a.median_epochs, a.target) for a in own if a.median_epochs]
                band = mean - spread, mean + spread
                lines.append(Line(row.label, colour_of(row), epochs, mean, band, arrivals=reached))
            targets = {a.target: a.headline for a in sorted(timed, key=lambda a: a.headline)}
            metric = column.metric if measure.endswith(column.metric.name) else LOSS
            name = column.label * (len(study.columns) > 1)
            panels.append(Panel(name, "Epoch", heading, lines, metric, targets))
    title += ", mean ± standard deviation" * several
    title += ". A wide range is on a log scale of the error. "
    figure = line_chart(panels, min(len(measured(metric)) for metric in study.metrics))
    return result.captioned_figure(figure, title + averaging_note(study.records))
