"""Tables of verdicts: a list of comparisons, one candidate on each task, and a matrix of many.

A *candidate* is an activation that is compared with a *baseline*, such as ReLU. A *task* is a
network with its data. A `Comparison`, called `test` here, is one candidate against one baseline on
one task. An `Overall` is one candidate's verdicts over all tasks.
"""

from collections.abc import Sequence
from dataclasses import replace

from fts_bench.data.named import title_of
from fts_bench.report.blocks import Cell, Table
from fts_bench.report.findings import Findings, held_back_by_holm
from fts_bench.report.numbers import p_value
from fts_bench.report.tables.means import key_to_marks, summary_cell
from fts_bench.report.wording.setting import margins
from fts_bench.report.wording.table import pairing_notes
from fts_bench.studies.analysis.comparison import Comparison
from fts_bench.studies.analysis.overall import Overall
from fts_bench.studies.analysis.summaries import Summary
from fts_bench.studies.task import StudyTask
from fts_bench.util.phrases import count, listing

HELD_BACK_NOTE = "After Holm's adjustment, an interval that leaves out 0 can be inconclusive."
_PROSE_HEADINGS = ("Activation", "Against", "Verdict")
_LONGEST_HEADING = 16  # characters of a candidate's label, over its means
_COUNTED_VERDICTS = ("better", "worse", "equivalent", "inconclusive")


def verdict_cell(findings: Findings, test: Comparison) -> Cell:
    """Return the verdict, with a note if only one of the two activations learned the task."""
    note = ""
    if {test.has_learned, test.baseline_has_learned} == {True, False}:
        note = "baseline did not learn" if test.has_learned else "did not learn"
    return Cell(verdict=findings.verdict(test), note=note)


def difference(findings: Findings, test: Comparison) -> str:
    """Return the candidate's mean minus the baseline's, with its sign, or "" if unknown."""
    return "" if test.difference is None else findings.metric(test).spell(test.difference, "+")


def comparisons_table(findings: Findings, task: StudyTask, in_full: bool) -> Table:
    """Each comparison on one task, with its interval. `in_full` adds the seeds won."""
    records = []
    for candidate in findings.overall:
        name = {"Activation": Cell(findings.labels[candidate.activation])}
        for test in findings.on(task, candidate.activation):
            records.append(name | _numbers(findings, test) | _evidence(findings, test))
    metric = task.metric
    unit = metric.phrase()
    if metric.is_loss:
        unit = f"test {metric.title}"
    elif metric.gap_unit:
        unit = f"{metric.gap_unit} of {unit}"
    title = f"Difference from {_baselines(findings)} on {task.label}, in {unit}"
    notes = _notes_on_intervals(findings, [task])

    def without(*headings: str) -> Table:
        kept = []
        for record in records:
            kept.append({name: cell for name, cell in record.items() if name not in headings})
        return replace(Table.of(title, kept, _PROSE_HEADINGS), notes=notes)

    if in_full:
        return without()
    return replace(without("Seeds won"), compact=without("p", "Seeds won", "Adjusted p"))


def comparisons_with_means(findings: Findings, summaries: Sequence[Summary]) -> Table:
    """For a paper: each activation's mean, and beside it its comparisons."""
    study, records, means = findings.study, [], []
    candidates = {candidate.activation for candidate in findings.overall}
    heading = study.metrics[0].heading() if len(study.metrics) == 1 else "Test result"
    for summary in summaries:
        task = study.task_of(summary)
        means.append(summary_cell(summary, findings.metrics[task]))
        start = {"Activation": Cell(findings.labels[summary.activation]), heading: means[-1]}
        if len(study.tasks) > 1 and summary.activation == study.activations[0].name:
            name = task.label if len(study.metrics) == 1 else f"{task.label}, {task.metric.title}"
            records.append({"Activation": Cell(name, bold=True)})
        if summary.activation not in candidates:
            records.append(start)
            continue
        for test in findings.on(task, summary.activation):
            records.append(start | _numbers(findings, test))
            records[-1]["Verdict"] = Cell(verdict=findings.verdict(test))
            start = {}  # the name and the mean go only in the first baseline's row
    title = f"Mean ± standard deviation, and the difference from {_baselines(findings)}"
    notes = _notes_on_intervals(findings, study.tasks)
    return replace(
        Table.of(title, records, _PROSE_HEADINGS), key=key_to_marks(study, means), notes=notes
    )


def candidate_table(findings: Findings, candidate: Overall, summaries: Sequence[Summary]) -> Table:
    """One candidate: a row for each task, and a column for each baseline."""
    study, label = findings.study, findings.labels[candidate.activation]
    rows, means = [], []
    for summary in summaries:
        if summary.activation != candidate.activation:
            continue
        task = study.task_of(summary)
        measure = task.metric.title
        if task.metric.lower_is_better:
            measure = f"{task.metric.name}, lower is better"
        unranked = replace(summary, best_rival=False, beats_best_rival=False)
        means.append(summary_cell(unranked, findings.metrics[task]))
        name = ", ".join(filter(None, [task.model.label, title_of(task.data)]))
        row = [Cell(name, note=measure), means[-1]]
        for test in findings.on(task, candidate.activation):
            cell = verdict_cell(findings, test)
            row.append(replace(cell, value=difference(findings, test)))
        rows.append(row)

    header = ["Task", label if len(label) <= _LONGEST_HEADING else "Mean"]
    header += [f"vs {baseline.label}" for baseline in findings.baselines]
    overall = [Cell(verdict=against.verdict or "") for against in candidate.against]
    notes = [
        "Test results are mean ± standard deviation, then the difference from a baseline.",
        *_notes_on_verdicts(findings, study.tasks),
    ]
    return Table(
        f"{label} on {count(len(study.tasks), 'task')}",
        header,
        rows,
        prose=tuple(column for column in range(len(header)) if column != 1),
        key=key_to_marks(study, means),
        notes=notes,
        footer=[Cell("Overall"), Cell(), *overall],
    )


def verdict_matrix(findings: Findings, baseline_index: int) -> Table:
    """Each candidate on each task, against one of the baselines.

    Its compact form, for a narrow screen, counts the tasks that have each verdict.
    """
    study, baseline = findings.study, findings.baselines[baseline_index]
    rows, counts = [], []
    for candidate in findings.overall:
        against, name = (
            candidate.against[baseline_index],
            Cell(findings.labels[candidate.activation]),
        )
        tests = [findings.test(task, candidate.activation, baseline.name) for task in study.tasks]
        cells = [Cell(verdict=findings.verdict(test)) for test in tests]
        overall = Cell(verdict=against.verdict or "")
        rows.append([name, *cells, overall])
        counts.append(
            [name, *(Cell(str(getattr(against, word))) for word in _COUNTED_VERDICTS), overall]
        )

    notes = _notes_on_verdicts(findings, study.tasks)
    compact = Table(
        f"Verdicts against {baseline.label}, as numbers of tasks (--details names the tasks)",
        ["Activation", *(word.capitalize() for word in _COUNTED_VERDICTS), "Overall"],
        counts,
        prose=(0, len(_COUNTED_VERDICTS) + 1),
        notes=notes,
    )
    header = ["Activation", *(task.label for task in study.tasks), "Overall"]
    title, prose = f"Verdicts against {baseline.label}", tuple(range(len(header)))
    return Table(title, header, rows, prose, notes=notes, compact=compact)


def _baselines(findings: Findings) -> str:
    return listing([baseline.label for baseline in findings.baselines])


def _numbers(findings: Findings, test: Comparison) -> dict[str, Cell]:
    """Return a comparison's cells for the difference and its interval, by heading."""
    cells = {}
    if len(findings.baselines) > 1:
        cells["Against"] = Cell(findings.labels[test.baseline])
    ends = [findings.metric(test).spell(end, "+") for end in test.ci or ()]
    cells["Difference"] = Cell(difference(findings, test))
    cells["95% interval"] = Cell(" to ".join(ends))
    if findings.study.design.max_seeds:
        cells["Seeds"] = Cell(str(test.seeds))
    return cells


def _evidence(findings: Findings, test: Comparison) -> dict[str, Cell]:
    """Return a comparison's cells for the verdict and what supports it, by heading."""
    won = "" if test.seeds_won is None else f"{test.seeds_won} of {test.seeds}"
    p_heading = "Adjusted p" if findings.comparisons_per_task > 1 else "p"
    return {
        "Verdict": verdict_cell(findings, test),
        p_heading: Cell(p_value(test.p_adjusted)),
        "Seeds won": Cell(won),
    }


def _notes_on_intervals(findings: Findings, tasks: Sequence[StudyTask]) -> list[str]:
    notes = []
    for name in dict.fromkeys(task.metric.name for task in tasks if task.metric.lower_is_better):
        notes.append(f"A negative difference is a lower {name}, which is better.")
    if findings.study.table and not findings.study.table.has_seeds:
        notes.append("Intervals cover the variation between runs.")
    elif tasks[0].is_external:
        notes.append("Intervals cover the variation between seeds.")
    elif any(task.objective.own_data for task in tasks):
        notes.append("Intervals cover the variation between seeds and between test examples.")
    else:
        notes.append("Intervals cover the variation between seeds, on this test set.")
    if any(task.tuning_objective for task in tasks):
        notes.append("They also allow for error in the tuned learning rates.")
    notes += _notes_on_verdicts(findings, tasks)
    tests = [test for test in findings.tests if findings.study.task_of(test) in tasks]
    if any(map(held_back_by_holm, tests)):
        notes.append(HELD_BACK_NOTE)
    return notes


def _notes_on_verdicts(findings: Findings, tasks: Sequence[StudyTask]) -> list[str]:
    tests = [test for test in findings.tests if findings.study.task_of(test) in tasks]
    found = {test.verdict for test in tests}
    notes = pairing_notes(findings, tests)
    if "equivalent" in found:
        margin = margins(findings, "equivalent")
        notes.append(f"Equivalent: by its 90% interval, the difference is under {margin}.")
    if "inconclusive" in found:
        notes.append("Inconclusive: shown neither to differ nor to be equivalent.")
    if (per_task := findings.comparisons_per_task) > 1:
        notes.append(f"Better and worse are adjusted for {per_task} comparisons on a task (Holm).")
    return notes
