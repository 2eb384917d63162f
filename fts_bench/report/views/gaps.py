"""The figure of `compare` and `suite`: every gap to a baseline, on one scale for each metric."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fts_bench.report.views.verdicts import Verdicts
from fts_bench.studies.comparison import Comparison, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def gap_figure(verdicts: Verdicts, table: Sequence[Summary]) -> tuple["Figure", str]:
    """With the start of its caption. A smoke run, or a table of baselines, shows only means."""
    from fts_bench.report.forest import Dot, Scale, forest
    from fts_bench.report.plots import colour_of

    study = verdicts.study
    colours = {row.name: colour_of(row) for row in study.activations}
    gaps = bool(verdicts.tests) and not study.smoke
    several = len(study.columns) > 1
    alone = gaps and several and len(verdicts.overall) == 1  # so the axis can name it

    def gap(test: Comparison) -> Dot:
        column, outcome = study.column_of(test), verdicts.outcome(test) * study.testable
        name = verdicts.label(test.activation) * (not alone)
        name += f" vs. {verdicts.label(test.baseline)}" * (len(verdicts.baselines) > 1)
        value = test.difference
        if test.has_learned is test.baseline_has_learned is False:
            value, outcome = None, "not learned"
        elif not study.testable:
            outcome = "one seed: no verdict"
        remark = f"{verdicts.numbers(test)['Diff.'] * (value is not None)} {outcome}".strip()
        decided = study.testable and verdicts.finding(test) != "inconclusive"
        name = name.strip() or column.label
        return Dot(name, colours[test.activation], value, test.ci, remark, decided)

    def mean(cell: Summary) -> Dot:
        remark = "no result" if cell.mean is None else study.column_of(cell).metric.spell(cell.mean)
        name = cell.activation
        return Dot(verdicts.label(name), colours[name], cell.mean, None, remark)

    headed, scales = several and not (alone and len(verdicts.baselines) == 1), []
    for metric in study.metrics:
        groups: dict[str, list[Dot]] = {}
        columns = [column for column in study.columns if column.metric == metric]
        for column in columns:
            tests = [t for row in study.activations for t in verdicts.of(column, row.name)]
            dots = map(gap, tests) if gaps else map(mean, filter(column.holds, table))
            groups.setdefault(column.label * headed, []).extend(dots)
        if not gaps:
            scales.append(Scale(metric.heading(), groups))
            continue
        subject = f" of {verdicts.label(verdicts.overall[0].activation)}" * alone
        other = "the baseline" if verdicts.baselines[1:] else verdicts.against
        axis = f"Test {metric.name}{subject} minus {other} ({metric.gap_unit})"
        axis += "; lower is better" * (metric.direction < 0)
        scales.append(Scale(axis, groups, verdicts.margins[columns[0]]))
    if not gaps:
        return forest(scales), "Means over the seeds."
    about = " with uncorrected 95% intervals; a hollow dot is inconclusive" * study.testable
    return forest(scales), f"Paired differences{about}."
