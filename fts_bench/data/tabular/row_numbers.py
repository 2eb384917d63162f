"""Recognises columns that only name or number a table's rows, and so are not real inputs.

Only the values are used, never their order, so shuffling a file changes nothing.
"""

import numpy as np

from fts_bench.data.raw import Column, has_fractions, sample_rows

_ENOUGH_VALUES = 10  # fewer could match by coincidence


def looks_like_row_names(column: Column) -> bool:
    """Whether it is text with so many different values that few rows share one."""
    if not column.words or column.fault:
        return False
    values = column.filled()
    distinct = len(np.unique(values))
    share = 0.5 if distinct >= _ENOUGH_VALUES else 0.9
    return distinct > share * max(len(values), 2)


def looks_like_row_numbers(column: Column, table: list[Column]) -> bool:
    """Whether it holds whole numbers that never repeat, though a measurement this dense would.

    `table` has all the columns.
    """
    if column.is_nominal or has_fractions(column.values):
        return False
    values = column.filled()
    distinct = np.unique(values).astype(float)
    if len(distinct) < _ENOUGH_VALUES or np.abs(distinct).max() > 2**53:
        return False
    steps = np.diff(distinct).astype(np.int64)
    median_step = np.median(steps) / np.gcd.reduce(steps)
    # A measurement whose values lay this close together would repeat about so many of them.
    expected_repeats = len(distinct) / (3 * median_step)
    is_evenly_spaced = steps.min() == steps.max()
    if expected_repeats < 10 and not is_evenly_spaced:
        return False
    if len(values) - len(distinct) <= expected_repeats / 20:
        return True
    # The sample usually settles it, which saves a wide table many passes.
    passes = (sample_rows(len(column.values)), slice(None))
    return all(_repeats_only_in_copies(column, table, rows) for rows in passes)


def _repeats_only_in_copies(column: Column, table: list[Column], rows: slice) -> bool:
    """Whether rows with the same number are the same throughout, as after oversampling."""
    if len(table) <= 2:  # too few columns for that to be remarkable
        return False
    _, first, indices = np.unique(column.values[rows], return_index=True, return_inverse=True)
    first_with_same_number = first[indices]
    for other in table:
        values = other.values[rows]
        if not np.array_equal(values[first_with_same_number], values, equal_nan=True):
            return False
    return True
