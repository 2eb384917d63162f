"""Sentences that only `judge` needs: its source, the rows that it left out, and its tests.

A run is *lost* if it ended without a score, and was not run again.
"""

from collections import defaultdict
from collections.abc import Sequence

from fts_bench.core.external.table import TableReading
from fts_bench.report.findings import Findings
from fts_bench.report.wording.names import about, briefly
from fts_bench.studies.analysis.comparison import Comparison
from fts_bench.studies.study import Study
from fts_bench.util.phrases import abridged, count, listing

_MOST_LINES_NAMED = 5
_MOST_ROWS_DESCRIBED = 6
# With fewer runs than this on one side, and more on the other, Welch's test errs too often.
_FEW_FOR_WELCH = 4


def caption(study: Study, table: TableReading) -> str:
    """Return the caption: the file, the runs of each activation, and any unusual headings."""
    parts = [f"Table: {table.source}", _runs_each(study)]
    if not table.has_seeds:
        parts.append("no seeds given")
    for role in ("activation", "seed"):
        if table.columns.get(role, role).lower() != role:
            parts.append(f"{role}s from '{table.columns[role]}'")
    return " · ".join(parts)


def _runs_each(study: Study) -> str:
    counts = [len(runs) for _, _, runs in study.cells() if runs]
    runs = count(max(counts), "run")
    if min(counts) < max(counts):
        runs = f"{min(counts):,} to {runs}"
    where = " on a task" if len(study.tasks) > 1 else ""
    return f"{runs} of each activation{where}"


def methods(study: Study, table: TableReading) -> list[str]:
    """Return the methods' sentences on the runs. We know nothing of how they were trained."""
    names = listing([activation.label for activation in study.activations])
    sentences = [f"We compared the activations {names}, from the runs listed in {table.source}."]
    if len(study.tasks) > 1:
        sentences.append(f"The tasks were {listing([task.label for task in study.tasks])}.")
    for metric in study.metrics:
        better = "lower" if metric.lower_is_better else "higher"
        labels = [task.label for task in study.tasks if task.metric == metric]
        where = f" on {listing(labels)}" if len(study.metrics) > 1 else ""
        sentences.append(f"The measure{where} was the {metric.name}; {better} is better.")
    sentences.append(f"We used {_runs_each(study)}.")
    if not table.has_seeds:
        sentences.append("The table gave no seeds, so each row was taken for an independent run.")
    return sentences + _left_out_in_brief(table)


def _left_out_in_brief(table: TableReading) -> list[str]:
    reasons: dict[str, int] = defaultdict(int)
    for run in table.left_out:
        reasons[run.reason] += 1
    if not reasons:
        return []
    counted = []
    for reason, number in reasons.items():
        is_a_state = not reason.startswith("no ")
        counted.append(
            count(number, f"{reason} run")
            if is_a_state
            else f"{count(number, 'row')} with {reason}"
        )
    return [f"We left out {listing(counted)}."]


def left_out_rows(table: TableReading) -> list[str]:
    """Return a sentence for each activation and reason, with the lines that were left out."""
    lines = defaultdict(list)
    for run in table.left_out:
        lines[run.activation, run.reason].append(str(run.line))
    notes = []
    for (activation, reason), numbers in lines.items():
        word = table.line_word if len(numbers) == 1 else f"{table.line_word}s"
        why = ", ".join(filter(None, [activation, reason]))
        notes.append(f"Left out {word} {abridged(numbers, _MOST_LINES_NAMED)} ({why}).")
    if len(notes) > _MOST_ROWS_DESCRIBED:
        return [*notes[:_MOST_ROWS_DESCRIBED], "More were left out: --format json lists them all."]
    return notes


def limits(study: Study, table: TableReading) -> list[str]:
    """Return the caveats on rows that were left out, and on settings that were not equal."""
    lost = [
        (task, activation)
        for task, activation, runs in study.cells()
        if runs and study.lost_runs(task, activation)
    ]
    notes = _left_out_in_brief(table)
    if sentences := about(study, lost, "Some runs of {who} ended without a score{where}."):
        notes.append(" ".join([*sentences, "If those went badly, the rest look too good."]))
    return [*notes, *table.warnings]


def tests_used(tests: Sequence[Comparison]) -> str:
    """Return the methods' name for the test, or for both with the rule that chose between them."""
    kinds = {test.test for test in tests}
    paired = "a two-sided paired t test over the seeds that both had"
    welch = "Welch's two-sided t test for independent runs"
    if "welch" not in kinds:
        return paired
    if "paired" not in kinds:
        return welch
    return f"{paired} or, where too few seeds were shared, by {welch}"


def pairing_notes(findings: Findings, tests: Sequence[Comparison]) -> list[str]:
    """Return notes for a table of these comparisons, wherever not all their runs were paired."""
    study = findings.study
    if not study.table:
        return []
    unpaired, partly_paired, lopsided = [], [], False
    for test in tests:
        if test.p_value is None:
            continue
        task = study.task_of(test)
        pair = [study.activation(name) for name in (test.activation, test.baseline)]
        fewer, more = sorted(len(study.runs(task, activation)) for activation in pair)
        subject = findings.labels[test.activation]
        if len(findings.baselines) > 1:
            subject += f" against {findings.labels[test.baseline]}"
        if findings.several_tasks:
            subject += f" on {task.label}"
        if test.test == "welch":
            unpaired.append(subject)
            lopsided |= fewer < _FEW_FOR_WELCH and more > fewer
        elif test.seeds < more:
            partly_paired.append(subject)

    notes = []
    if unpaired and not study.table.has_seeds:
        notes.append("The table gives no seeds, so Welch's test was used, with all runs unpaired.")
    elif unpaired:
        notes.append(
            f"Too few seeds are shared to pair {briefly(unpaired, 10)}. Welch's test was used "
            "there, on all runs."
        )
    if lopsided:
        notes.append(
            f"With under {_FEW_FOR_WELCH} runs on one side and more on the other, Welch's test "
            "can give more than 5% of false verdicts."
        )
    if partly_paired:
        notes.append(
            f"The test of {briefly(partly_paired, 10)} uses only the seeds that it shares with "
            "the baseline. Each mean is over all its runs."
        )
    return notes
