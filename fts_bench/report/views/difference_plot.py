"""The figure of `compare` and `suite`: a forest plot of each difference from a baseline.

It has a panel for each metric. Matplotlib is imported late, so that a command without a figure does
not wait for it.
"""

from statistics import fmean
from typing import TYPE_CHECKING

from fts_bench.core.metric import Metric
from fts_bench.report.findings import Findings, held_back_by_holm
from fts_bench.report.numbers import mean_cell
from fts_bench.report.tables.verdicts import HELD_BACK_NOTE, difference, verdict_cell
from fts_bench.report.wording.names import capitalised
from fts_bench.report.wording.table import pairing_notes
from fts_bench.studies.analysis.comparison import Comparison

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fts_bench.report.render.forest import Dot, Scale


def gap_figure(findings: Findings) -> tuple["Figure", str]:
    """Return the figure and the start of its caption.

    A smoke run (on a small bundled sample), or a study without comparisons, shows only means.
    """
    from fts_bench.report.render.forest import forest

    study = findings.study
    if study.smoke or not findings.tests:
        return forest(
            [_means(findings, metric) for metric in study.metrics]
        ), "Means over the seeds."
    panels = [_differences(findings, metric) for metric in study.metrics]
    return forest(panels), differences_caption(findings)


def differences_caption(findings: Findings) -> str:
    """Return the start of the caption for a figure of differences."""
    differences = "Differences" if findings.study.table else "Paired differences"
    caption = f"{differences}."
    if findings.study.testable:
        caption = f"{differences} with 95% intervals. A hollow dot is inconclusive."
    caption = " ".join([caption, *pairing_notes(findings, findings.tests)])
    if any(map(held_back_by_holm, findings.tests)):
        caption += f" {HELD_BACK_NOTE}"
    return caption


def _means(findings: Findings, metric: Metric) -> "Scale":
    """Return a panel of each activation's mean, on the tasks that have this metric."""
    from fts_bench.report.render.forest import Dot, Scale
    from fts_bench.report.render.plots import colour_of

    study, groups = findings.study, {}
    for task in (task for task in study.tasks if task.metric == metric):
        dots = []
        for activation in study.activations:
            value, remark = None, "no result"
            if by_seed := study.values(task, activation):
                value = fmean(by_seed.values())
                remark = mean_cell(by_seed.values(), findings.metrics[task].spell).number
            dots.append(Dot(activation.label, colour_of(activation), value, remark))
        groups[task.label if len(study.tasks) > 1 else ""] = dots
    return Scale(metric.heading(), groups, metric.lower_is_better)


def _differences(findings: Findings, metric: Metric) -> "Scale":
    """Return a panel of the comparisons on the tasks that have this metric."""
    from fts_bench.report.render.forest import Scale

    study, labels = findings.study, findings.labels
    several_tasks, several_baselines = len(study.tasks) > 1, len(findings.baselines) > 1
    axis_names_candidate = several_tasks and len(findings.overall) == 1
    groups: dict[str, list[Dot]] = {}
    for task in (task for task in study.tasks if task.metric == metric):
        for candidate in findings.overall:
            for test in findings.on(task, candidate.activation):
                words = [] if axis_names_candidate else [labels[test.activation]]
                if several_baselines:
                    words.append(f"vs {labels[test.baseline]}")
                heading = task.label if several_tasks and words else ""
                dot = dot_for(findings, test, " ".join(words) or task.label)
                groups.setdefault(heading, []).append(dot)
    subject = f" of {labels[findings.overall[0].activation]}" if axis_names_candidate else ""
    other = "the baseline" if several_baselines else findings.baselines[0].label
    axis = f"{capitalised(metric.phrase())}{subject} minus that of {other}"
    remarks = [metric.gap_unit, "95% intervals" if study.testable else ""]
    if any(remarks):
        axis += f" ({', '.join(filter(None, remarks))})"
    return Scale(axis, groups, metric.lower_is_better)


def dot_for(findings: Findings, test: Comparison, label: str) -> "Dot":
    """Return a comparison as a dot with its interval, which is hollow if it is inconclusive."""
    from fts_bench.report.render.forest import Dot
    from fts_bench.report.render.plots import colour_of

    study, cell = findings.study, verdict_cell(findings, test)
    colour = colour_of(study.activation(test.activation))
    if test.has_learned is False and test.baseline_has_learned is False:
        return Dot(label, colour, None, "not learned", margin=test.margin)
    verdict = f"{cell.verdict} ({cell.note})" if cell.note else cell.verdict
    if not study.testable:
        verdict = "one seed: no verdict"
    remark = f"{difference(findings, test)} {verdict}".strip()
    undecided = ("inconclusive", "runs missing", "too few runs")
    decided = study.testable and cell.verdict not in undecided
    return Dot(label, colour, test.difference, remark, test.ci, test.margin, decided)
