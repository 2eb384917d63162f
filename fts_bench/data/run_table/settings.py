"""Looks in a table's other columns for settings that changed along with the activation."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

from fts_bench.data.readers.verbatim import TextTable
from fts_bench.data.run_table import headings
from fts_bench.data.run_table.cells import value_in
from fts_bench.data.run_table.columns import Columns, ScoreColumn, other_columns
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import abridged

_MOST_NAMED = 3
# Counts of steps or weights within this factor are alike. A gated block's weights differ by 2%.
_SAME_AMOUNT = 1.05
# Activations with the same values still differ if a value's shares of their runs are so far apart.
_UNEQUAL_SHARE = 0.5

Rows = Mapping[str, Sequence[int]]  # one task's runs, by activation
Values = dict[str, list[str]]  # one column's filled cells, by activation


def settings_that_differ(
    table: TextTable, columns: Columns, score: ScoreColumn, first: int, second: int
) -> dict[str, str]:
    """Return how two rows differ, by heading: "lr (0.1 and 0.01)". In known settings, if in any."""
    differences = {}
    for index in _besides_the_score(table, columns, score):
        heading = table.headings[index]
        one, other = value_in(table, first, index), value_in(table, second, index)
        if one != other and not headings.is_bookkeeping(heading):
            differences[heading] = f"{heading} ({one or 'empty':.30} and {other or 'empty':.30})"
    known = {name: text for name, text in differences.items() if headings.is_setting(name)}
    return known or differences


def require_equal_training(
    table: TextTable, columns: Columns, score: ScoreColumn, rows: Rows
) -> None:
    """Refuse a task whose columns show that its activations were not trained alike."""
    if all(len(own) < 2 for own in rows.values()):  # nothing will be tested
        return
    examples, could_be_tasks = {}, []
    for index in _besides_the_score(table, columns, score):
        heading, values = table.headings[index], _values(table, index, rows)
        pair = _unequal_pair(heading, values)
        if pair and not _follows_the_seed(table, columns, index, rows):
            examples[heading] = _example(heading, values, pair)
            if set(values[pair[0]]) & set(values[pair[1]]):
                could_be_tasks.append(heading)
    if not examples:
        return

    remedy = "Keep only runs that were trained alike."
    if could_be_tasks:
        option = f"--task-column {shlex.quote(could_be_tasks[0])}"
        remedy = f"To judge each value as a task of its own, add {option}."
    ignoring = " ".join(f"--ignore-column {shlex.quote(heading)}" for heading in examples)
    raise InputError(
        f"The activations in {table.source} differ in "
        f"{abridged(list(examples.values()), _MOST_NAMED)}. That could decide the verdict. "
        f"{remedy} If it is a result, or does not matter, add {ignoring}."
    )


def setting_warnings(
    table: TextTable, columns: Columns, score: ScoreColumn, rows: Rows
) -> list[str]:
    """Return warnings of the settings that may vary on a task, such as a tuned learning rate."""
    between, within = [], []
    for index in _besides_the_score(table, columns, score):
        heading = table.headings[index]
        if not headings.is_setting(heading):
            continue
        values = _values(table, index, rows)
        if any(len(set(own)) > 1 for own in values.values()):
            within.append(heading)
        elif pair := _pair_with_other_values(values):
            between.append(_example(heading, values, pair))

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


def _unequal_pair(heading: str, values: Values) -> tuple[str, str] | None:
    """Return two activations that this column shows to have been trained differently, if any."""
    is_amount = headings.counts_steps(heading) or headings.counts_weights(heading)
    if is_amount and (ranges := _ranges(values)):
        return _pair_with_other_amounts(ranges)
    if headings.is_learning_rate(heading) and all(len(set(own)) == 1 for own in values.values()):
        return None  # each activation has its own, as after tuning
    if headings.is_setting(heading):
        return _pair_with_other_values(values)
    if headings.is_bookkeeping(heading) or headings.is_result(heading):
        return None
    # Under any other name, a setting repeats from run to run, and a result does not.
    cells = [value for own in values.values() for value in own]
    has_few_values = 2 * len(set(cells)) <= len(cells)
    return _pair_with_other_values(values) if has_few_values else None


def _pair_with_other_values(values: Values) -> tuple[str, str] | None:
    """Return two activations with different values, or with very different shares of them."""
    shares = {}
    for activation, own in values.items():
        counts = Counter(_without_name(value, activation) for value in own)
        shares[activation] = {value: number / len(own) for value, number in counts.items()}
    for (first, ours), (second, theirs) in combinations(shares.items(), 2):
        if ours.keys() != theirs.keys():
            return first, second
        if any(abs(ours[value] - theirs[value]) >= _UNEQUAL_SHARE for value in ours):
            return first, second
    return None


def _pair_with_other_amounts(ranges: Mapping[str, tuple[float, float]]) -> tuple[str, str] | None:
    """Return two activations whose ranges lie apart, or of which only one has a fixed amount.

    Ranges that both vary and overlap are what early stopping gives.
    """
    for first, second in combinations(ranges, 2):
        lows, highs = zip(ranges[first], ranges[second], strict=True)
        if max(highs) <= _SAME_AMOUNT * min(lows):
            continue
        lie_apart = max(lows) > min(highs)
        one_is_fixed = any(low == high for low, high in (ranges[first], ranges[second]))
        if lie_apart or one_is_fixed:
            return first, second
    return None


def _ranges(values: Values) -> dict[str, tuple[float, float]]:
    """Return each activation's lowest and highest value. It is empty unless all are numbers."""
    try:
        numbers = {activation: list(map(float, own)) for activation, own in values.items()}
    except ValueError:
        return {}
    return {activation: (min(own), max(own)) for activation, own in numbers.items()}


def _without_name(value: str, activation: str) -> str:
    """Blank out the activation's name, so that the groups gpt_relu and gpt_gelu are alike."""
    name = activation.casefold().removesuffix("()")
    if not re.search("[a-z]", name):  # an activation called 1 is not the 1 in another column
        return value.casefold()
    return re.sub(rf"(?<![a-z]){re.escape(name)}(?![a-z])", "*", value.casefold())


def _follows_the_seed(table: TextTable, columns: Columns, index: int, rows: Rows) -> bool:
    """Whether the column has a value of its own for each seed, as a fold or a data seed does."""
    if columns.seed is None:
        return False
    pairs = {
        (value_in(table, row, columns.seed), value_in(table, row, index))
        for own_rows in rows.values()
        for row in own_rows
    }
    seeds, values = map(set, zip(*pairs, strict=True))
    seeds_are_shared = len(seeds) < sum(map(len, rows.values()))
    return seeds_are_shared and len(seeds) == len(values) == len(pairs)


def _example(heading: str, values: Values, pair: tuple[str, str]) -> str:
    """Return the difference in words: "lr (0.1 for relu, 0.01 for gelu)"."""
    same_values = set(values[pair[0]]) == set(values[pair[1]])
    parts = []
    for activation in pair:
        counts = Counter(values[activation])
        if same_values:
            shown = [f"{number} × {value:.30}" for value, number in counts.items()]
        else:
            shown = [f"{value:.30}" for value in counts]
        parts.append(f"{abridged(shown, _MOST_NAMED)} for {activation}")
    return f"{heading} ({', '.join(parts)})"


def _values(table: TextTable, column: int, rows: Rows) -> Values:
    """Leaves out an activation with no filled cell, since a setting may apply only to others."""
    values = {}
    for activation, own_rows in rows.items():
        cells = (value_in(table, row, column) for row in own_rows)
        if filled := [cell for cell in cells if cell]:
            values[activation] = filled
    return values


def _besides_the_score(table: TextTable, columns: Columns, score: ScoreColumn) -> list[int]:
    return [index for index in other_columns(table, columns) if index != score.column]
