"""Tables with a row for each activation and a column for each task (a network with its data).

They show mean test results, errors in the target's units, numbers of weights, or tuned learning
rates. The marks follow the FTS paper (Chieng et al.): `*` on the best existing activation, and bold
on any that beats it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fts_bench.core.activation import Activation
from fts_bench.core.metric import ACCURACY, Metric
from fts_bench.report.blocks import BEST_MARK, BOLD_MARK, NOT_LEARNED_MARK, Cell, Table
from fts_bench.report.numbers import mean_cell, shown_metrics
from fts_bench.studies.analysis.summaries import Summary
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask


def summary_cell(summary: Summary, metric: Metric) -> Cell:
    """Return an activation's mean on a task with its marks, or why it has no mean."""
    if not summary.seeds:
        return Cell("no runs")
    if summary.mean is None:
        diverged = f"diverged {summary.diverged}/{summary.seeds}"
        return Cell(diverged if summary.diverged else "failed")
    marks = BEST_MARK if summary.best_rival else ""
    if summary.has_learned is False:
        marks = NOT_LEARNED_MARK
    spread = "" if summary.std is None else metric.spell(summary.std)
    return Cell(metric.spell(summary.mean), spread, marks, bold=summary.beats_best_rival)


def key_to_marks(study: Study, cells: Sequence[Cell], scored: bool = False) -> dict[str, str]:
    """Return the meaning of each mark that these cells use. `scored` is for a Score column."""
    key = {}
    if any(cell.marks == BEST_MARK for cell in cells):
        key[BEST_MARK] = "best existing activation"
    if any(cell.bold for cell in cells):
        ways = {"lower" if metric.lower_is_better else "higher" for metric in study.metrics}
        way = ways.pop() if len(ways) == 1 else "better"
        key[BOLD_MARK] = f"{way} mean than it (not a significance test)"
        if scored:
            key[BOLD_MARK] = f"{way} mean than it (not a test), counted in Score"
    if any(cell.marks == NOT_LEARNED_MARK for cell in cells):
        key[NOT_LEARNED_MARK] = "did not learn"
    return key


def means_table(
    study: Study, summaries: Sequence[Summary], scores: Mapping[str, int] | None = None
) -> Table:
    """Return the table of mean test results. `scores` adds a Score column, by activation.

    Its compact form, for a narrow screen, has no standard deviations.
    """
    metrics, mixed = shown_metrics(study), len(study.metrics) > 1
    header = ["Activation"]
    for task in study.tasks:
        header.append(f"{task.label}, {task.metric.title}" if mixed else task.label)
    rows = {activation.name: [Cell(activation.label)] for activation in study.activations}
    for summary in summaries:
        rows[summary.activation].append(summary_cell(summary, metrics[study.task_of(summary)]))
    if scores:
        header.append("Score")
        for name, row in rows.items():
            row.append(Cell(str(scores.get(name, ""))))

    notes = []
    for name in dict.fromkeys(metric.name for metric in study.metrics if metric.lower_is_better):
        notes.append(f"A lower {name} is better.")
    if study.design.max_seeds and len({summary.seeds for summary in summaries}) > 1:
        notes.append("Each mean is over all its seeds. Comparisons use the seeds that both have.")
    key = key_to_marks(study, [cell for row in rows.values() for cell in row], bool(scores))
    title = "Test results" if mixed else study.metrics[0].heading()
    table = Table(title, header, list(rows.values()), key=key, notes=notes)
    if len(study.seeds) == 1 or (study.table and not study.testable):
        return table
    compact = replace(
        table,
        title=f"{title}, mean (--details adds the standard deviations)",
        rows=[[replace(cell, spread="") for cell in row] for row in table.rows],
    )
    return replace(table, title=f"{title}, mean ± standard deviation", compact=compact)


def errors_in_target_units(study: Study) -> list[Table]:
    """Return a table of root mean square errors, or none if no task is a regression.

    The loss itself is on standardised targets, which says little to a user.
    """
    scales = {task: task.data.target_std for task in study.tasks if task.data.target_std}
    if not scales:
        return []
    rows = [[Cell(activation.label)] for activation in study.activations]
    for task, scale in scales.items():
        losses = [
            (study.values(task, activation) or {}).values() for activation in study.activations
        ]
        errors = [[scale * math.sqrt(loss) for loss in by_seed] for by_seed in losses]
        smallest = min((error for by_seed in errors for error in by_seed if error), default=1)
        decimals = max(2 - math.floor(math.log10(smallest)), 0)  # for three figures
        spell = replace(task.metric, digits=decimals).spell
        for row, by_seed in zip(rows, errors, strict=True):
            row.append(mean_cell(by_seed, spell) if by_seed else Cell("no result"))
    title = "Test error in the target's own units (root mean square)"
    return [Table(title, ["Activation", *(task.label for task in scales)], rows)]


def accuracies(study: Study) -> list[Table]:
    """Return a table of test accuracies, or none unless a classifier is judged by its loss."""
    tasks = [task for task in study.tasks if task.data.task == "classify" and task.metric.is_loss]
    if not tasks or study.tasks[0].is_external:
        return []
    rows = []
    for activation in study.activations:
        row = [Cell(activation.label)]
        for task in tasks:
            by_seed = [ACCURACY.of(run) for run in study.runs(task, activation)]
            has_mean = by_seed and None not in by_seed
            row.append(mean_cell(by_seed, ACCURACY.spell) if has_mean else Cell("no result"))
        rows.append(row)
    title = "Test accuracy (%), where the verdicts go by the loss"
    return [Table(title, ["Activation", *(task.label for task in tasks)], rows)]


def weight_counts(study: Study) -> list[Table]:
    """Return a table of the numbers of weights, or none if the caption already gives them."""
    if study.tasks[0].is_external:
        return []
    has_sizes_of_own_network = any(series[0].model.user_supplied for series in study.size_series)
    if not study.has_gated_activations and not has_sizes_of_own_network:
        return []
    rows = []
    for activation in study.activations:
        counts = [study.weights(task, activation) for task in study.tasks]
        cells = [Cell(f"{weights:,}" if weights else "failed") for weights in counts]
        rows.append([Cell(activation.label), *cells])
    notes = []
    if study.has_gated_activations:
        notes.append(
            "A gated block has three matrices, not two, and is narrower to make up for it."
        )
    header = ["Activation", *(task.label for task in study.tasks)]
    return [Table("Number of weights", header, rows, notes=notes)]


def learning_rates(study: Study) -> list[Table]:
    """Return a table of the tuned learning rates, or none if none were tuned."""
    tasks = [task for task in study.tasks if task.tuning_objective]
    if not tasks:
        return []

    def cell(task: StudyTask, activation: Activation) -> Cell:
        lr = study.learning_rate(task, activation)
        edge = study.learning_rate_edge(task, activation)
        if not lr:
            return Cell("failed")
        return Cell(f"{lr:g} ({edge} tried)" if edge else f"{lr:g}")

    rows = []
    for activation in study.activations:
        rows.append([Cell(activation.label), *(cell(task, activation) for task in tasks)])
    header = ["Activation", *(task.label for task in tasks)]
    where = "separate seeds" if tasks[0].is_external else "held-out training examples"
    return [Table(f"Learning rates, tuned on {where}", header, rows)]
