"""Refuses a table that has some scores as fractions and others as percentages."""

from collections.abc import Sequence
from statistics import median

from fts_bench.data.readers.verbatim import TextTable
from fts_bench.data.run_table.columns import ScoreColumn
from fts_bench.data.run_table.headings import has_word
from fts_bench.data.run_table.rows import ScoredRun
from fts_bench.util.errors import InputError

_SHARES = r"acc|accuracy|top\d*|f1|auc|precision|recall|m?iou"
_NEVER_SHARES = r"loss|r?mse|mae|l1|l2|residual"
# The factor between the two groups of scores that suggests two units. A score of unknown kind
# may really differ tenfold, so it has to be nearer to 100.
_FACTORS_FOR_A_SHARE = (5, 300)
_FACTORS_FOR_OTHERS = (50, 200)


def require_one_unit(table: TextTable, score: ScoreColumn, runs: Sequence[ScoredRun]) -> None:
    """Refuse one task's scores if they fall into a group up to 1 and a far higher one up to 100."""
    rows = {run.score: run.row for run in runs if run.score}
    fractions = [value for value in rows if 0 < value <= 1]
    percentages = [value for value in rows if 1 < value <= 100]
    if not fractions or not percentages or len(fractions) + len(percentages) < len(rows):
        return
    low, high = max(fractions), min(percentages)
    states_its_unit = table.rows[rows[low]][score.column].endswith("%")
    if states_its_unit or has_word(_NEVER_SHARES, score.name):
        return
    least, most = _FACTORS_FOR_A_SHARE if has_word(_SHARES, score.name) else _FACTORS_FOR_OTHERS
    has_a_gap = high / low >= _FACTORS_FOR_A_SHARE[0]
    if has_a_gap and least <= median(percentages) / median(fractions) <= most:
        raise InputError(
            f"The {score.name} in {table.source} seems to mix fractions with percentages: "
            f"{table.line_word} {table.lines[rows[low]]} has {low:g}, and {table.line_word} "
            f"{table.lines[rows[high]]} has {high:g}. Write all scores in one unit. If they are "
            "already, divide them all by 100."
        )
