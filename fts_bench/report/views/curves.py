"""Learning curves averaged over seeds, for the `train` and `converge` commands.

A *measure* is a field of a run's history, such as `test_accuracy`. A *task* is a network with its
data.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fts_bench.core.metric import LOSS, Metric, Part
from fts_bench.core.records import RunRecord
from fts_bench.report.numbers import counts_steps
from fts_bench.report.views.study_result import captioned_figure
from fts_bench.studies.analysis.convergence import Arrival
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.phrases import count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fts_bench.report.render.plots import Panel

_PARTS: tuple[Part, ...] = ("train", "test")


def averaging_note(runs: Sequence[RunRecord]) -> str:
    """Return the note that says how training values were measured."""
    if any(run.protocol.dropout for run in runs):
        return "Training values are averages over batches, with dropout on."
    return "Training values are averages over batches."


def subset_notes(runs: Sequence[RunRecord]) -> list[str]:
    """Return a note for each size of subset that stood in for the test set along these curves."""
    sizes = sorted({run.test_subset for run in runs if run.test_subset})
    return [
        f"Test values before the end are on a fixed subset of {count(size, 'example')}. "
        "The final ones are on the whole test set."
        for size in sizes
    ]


def measures_of(metric: Metric) -> dict[str, str]:
    """Return the metric's training and test measures, each with its heading."""
    return {metric.key(part): metric.heading(part) for part in _PARTS}


def time_unit(study: Study, task: StudyTask) -> tuple[str, int]:
    """Return the unit of the time axis, "step" or "epoch", and how many make an epoch."""
    runs = [run for run in study.records if task.holds(run)]
    if runs and counts_steps(task, any(len(run.checkpoints) > 1 for run in runs)):
        return "step", runs[0].steps_per_epoch
    return "epoch", 1


def curves(runs: list[RunRecord], measure: str) -> tuple[np.ndarray, np.ndarray]:
    """The epochs, and the values as [epoch, seed]. They end where the first run diverges."""
    shared = list(zip(*(run.history for run in runs), strict=False))
    values = [[getattr(point, measure) for point in points] for points in shared]
    epochs = np.array([points[0].epoch for points in shared])
    return epochs, np.array(values, float).reshape(len(shared), len(runs))


def points_on_subset(runs: list[RunRecord], measure: str) -> list[int]:
    """Return the indices of the points of `curves` that were scored on part of the test set."""
    if not measure.startswith("test_"):
        return []
    shared = zip(*(run.history for run in runs), strict=False)
    return [index for index, points in enumerate(shared) if any(p.test_subset for p in points)]


def curve_figure(
    study: Study,
    title: str,
    measured: Callable[[Metric], dict[str, str]],
    arrivals: Sequence[Arrival] = (),
) -> "Figure":
    """Return a figure with a panel for each task and measure.

    `measured` gives the measures to plot for a metric. `arrivals` adds the targets of `converge`,
    and when each was reached.
    """
    from fts_bench.report.render.plots import line_chart

    panels = []
    for task in study.tasks:
        for measure, heading in measured(task.metric).items():
            timed = [
                arrival
                for arrival in arrivals
                if task.holds(arrival) and measure == task.metric.key()
            ]
            panels.append(_panel(study, task, measure, heading, timed))
    figure = line_chart(panels, across=min(len(measured(metric)) for metric in study.metrics))
    if len(study.seeds) > 1:
        title += ", mean ± standard deviation"
    scale = "A wide range is on a log scale of the error."
    notes = [scale, averaging_note(study.records), *subset_notes(study.records)]
    return captioned_figure(study, figure, f"{title}. {' '.join(notes)}")


def _panel(
    study: Study, task: StudyTask, measure: str, heading: str, arrivals: Sequence[Arrival]
) -> "Panel":
    from fts_bench.report.render.plots import Line, Panel, colour_of

    unit, per_epoch = time_unit(study, task)
    lines = []
    for activation in study.activations:
        epochs, values = curves(study.runs(task, activation), measure)
        mean = np.array([by_seed.mean() for by_seed in values])
        spread = np.array([by_seed.std(ddof=1) if len(by_seed) > 1 else 0 for by_seed in values])
        reached = [
            (arrival.median_epochs * per_epoch, arrival.target)
            for arrival in arrivals
            if arrival.activation == activation.name and arrival.median_epochs
        ]
        label, colour = activation.label, colour_of(activation)
        band = mean - spread, mean + spread
        on_subset = points_on_subset(study.runs(task, activation), measure)
        times = epochs * per_epoch
        lines.append(Line(label, colour, times, mean, band, arrivals=reached, on_subset=on_subset))
    headlines = {arrival.target for arrival in arrivals if arrival.headline}
    targets = {arrival.target: arrival.target in headlines for arrival in arrivals}
    metric = task.metric if measure in measures_of(task.metric) else LOSS
    title = task.label if len(study.tasks) > 1 else ""
    return Panel(title, unit.capitalize(), heading, lines, metric, targets)
