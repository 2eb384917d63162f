"""The figure of `compare` on several sizes of a network: each difference against the weights.

It has a panel for each baseline and each series of sizes. Matplotlib is imported late, so that a
command without a figure does not wait for it.
"""

from typing import TYPE_CHECKING

from fts_bench.core.activation import Activation
from fts_bench.data.named import title_of
from fts_bench.report.findings import Findings
from fts_bench.report.views.difference_plot import differences_caption, dot_for
from fts_bench.studies.sizes import weights_of
from fts_bench.studies.task import StudyTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fts_bench.report.render.by_size import SizePanel


def compares_sizes(findings: Findings) -> bool:
    """Whether there are differences to draw, and every task is one of a series of sizes."""
    study = findings.study
    tasks_in_series = sum(len(series) for series in study.size_series)
    return bool(findings.tests) and not study.smoke and tasks_in_series == len(study.tasks)


def size_figure(findings: Findings) -> tuple["Figure", str]:
    """Return the figure and the start of its caption."""
    from fts_bench.report.render.by_size import size_chart

    panels = [
        _panel(findings, series, baseline)
        for series in findings.study.size_series
        for baseline in findings.baselines
    ]
    return size_chart(panels), differences_caption(findings)


def _panel(findings: Findings, series: list[StudyTask], baseline: Activation) -> "SizePanel":
    from fts_bench.report.render.by_size import SizePanel

    study, metric = findings.study, series[0].metric
    weights = [weights_of(task, study.records) for task in series]
    dots = {}
    for candidate in findings.overall:
        label = findings.labels[candidate.activation]
        tests = [findings.test(task, candidate.activation, baseline.name) for task in series]
        dots[label] = [dot_for(findings, test, label) for test in tests]
    return SizePanel(
        title=f"Against {baseline.label}, on {title_of(series[0].data)}",
        y_label=f"Difference in test {metric.name} ({metric.gap_unit})",
        names=[task.model.size_label for task in series],
        weights=weights,
        dots=dots,
        lower_is_better=metric.is_loss,
    )
