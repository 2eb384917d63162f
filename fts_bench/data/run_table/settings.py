"""Looks in a table's other columns for settings that changed along with the activation."""

from collections.abc import Mapping, Sequence

from fts_bench.data.readers.verbatim import TextTable
from fts_bench.data.run_table.cells import text_of
from fts_bench.data.run_table.columns import Columns, ScoreColumn, is_setting, other_columns
from fts_bench.util.phrases import abridged

_MOST_NAMED = 3
_RUNS_THAT_SHOW_A_CONSTANT = 3  # in fewer, a second score may repeat by luck


def settings_that_differ(
    table: TextTable, columns: Columns, score: ScoreColumn, first: int, second: int
) -> list[str]:
    """Return how two rows differ, as in "lr (0.1 and 0.01)": in known settings, if in any."""
    differences = {}
    for index in _besides_the_score(table, columns, score):
        one, other = _value(table, first, index), _value(table, second, index)
        if one != other:
            heading = table.headings[index]
            differences[heading] = f"{heading} ({one or 'empty':.30} and {other or 'empty':.30})"
    known = [text for heading, text in differences.items() if is_setting(heading)]
    return known or list(differences.values())


def unequal_settings(
    table: TextTable, columns: Columns, score: ScoreColumn, rows: Mapping[str, Sequence[int]]
) -> list[str]:
    """Return warnings of settings that vary on one task. `rows` are its runs, by activation."""
    between, within = [], []
    for index in _besides_the_score(table, columns, score):
        heading = table.headings[index]
        values = {
            activation: {_value(table, row, index) for row in own_rows} - {""}
            for activation, own_rows in rows.items()
        }
        if any(len(own) > 1 for own in values.values()):
            if is_setting(heading):
                within.append(heading)
            continue
        constants = {activation: min(own) for activation, own in values.items() if own}
        is_constant = (
            is_setting(heading) or max(map(len, rows.values())) >= _RUNS_THAT_SHOW_A_CONSTANT
        )
        if is_constant and len(set(constants.values())) > 1:
            between.append(_with_two_values(heading, constants))

    warnings = []
    if between:
        warnings.append(
            f"The activations also differ in {abridged(between, _MOST_NAMED)}. "
            "That may explain a difference between them."
        )
    if within:
        warnings.append(
            f"The runs of one activation differ in {abridged(within, _MOST_NAMED)}. "
            "The tests take them for independent repeats of one setting."
        )
    return warnings


def _with_two_values(heading: str, constants: Mapping[str, str]) -> str:
    """Return an example of the difference: "lr (0.1 for relu, 0.01 for gelu)"."""
    first_with_value: dict[str, str] = {}
    for activation, value in constants.items():
        first_with_value.setdefault(value, activation)
    examples = [f"{value:.30} for {activation}" for value, activation in first_with_value.items()]
    return f"{heading} ({', '.join(examples[:2])})"


def _besides_the_score(table: TextTable, columns: Columns, score: ScoreColumn) -> list[int]:
    return [index for index in other_columns(table, columns) if index != score.column]


def _value(table: TextTable, row: int, column: int) -> str:
    """Return the cell in one spelling for `0.001` and `1e-3`."""
    cell = text_of(table.rows[row][column])
    try:
        return f"{float(cell):.12g}"
    except ValueError:
        return cell
