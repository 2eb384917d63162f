"""Encodes a table's columns as a network's inputs.

`fit` picks an `Encoder` for each column from the training rows alone, and `encoded` applies them.
An argument called `parts` has the training part's columns, and then the test part's if there is
one. A *gap* is a missing value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fts_bench.data.raw import Column, has_fractions, row_blocks
from fts_bench.data.splitting import FEW_VALUES
from fts_bench.util.errors import InputError
from fts_bench.util.memory import require_memory

_LIMIT = 8  # standard deviations: no scaled input lies further out
_RANKS = 1000  # the most points on a column's curve of ranks


@dataclass(frozen=True)
class Encoder:
    """How one column becomes inputs. `kind` is one of:

    text      one-hot
    flag      two distinct values, as 0 and 1
    tick      one value and gaps, as 1 where it is filled and 0 elsewhere
    constant  always 0
    standard  minus the mean, over the standard deviation
    rank      by rank onto a normal distribution, for a column with extreme values
    """

    kind: Literal["text", "flag", "tick", "constant", "standard", "rank"]
    width: int  # the number of inputs that it makes
    filler: float  # the value that replaces a gap
    encode: Callable[[np.ndarray], np.ndarray]  # [example] to [example] or [example, width]


def comparable(parts: list[list[Column]]) -> list[list[np.ndarray]]:
    """Return each part's columns in a form that survives conversion to fp32.

    Otherwise two timestamps or two barcodes could round to the same value.
    """
    narrowed_parts: list[list[np.ndarray]] = [[] for _ in parts]
    for in_each_part in zip(*parts, strict=True):  # one column, in each part
        narrowed = (
            _numbered(in_each_part) if in_each_part[0].is_categorical else _near_zero(in_each_part)
        )
        for part, values in zip(narrowed_parts, narrowed, strict=True):
            part.append(values)
    return narrowed_parts


def _numbered(in_each_part: tuple[Column, ...]) -> list[np.ndarray]:
    """Return one column's category codes in each part, renumbered from 0."""
    codes = np.unique(np.concatenate([column.filled() for column in in_each_part]))
    numbered = []
    for column in in_each_part:
        places = np.where(np.isnan(column.values), np.nan, codes.searchsorted(column.values))
        numbered.append(places.astype(np.float32))
    return numbered


def _near_zero(in_each_part: tuple[Column, ...]) -> list[np.ndarray]:
    """Return one column's values in each part, shifted to start at 0 if their range is tiny."""
    known = in_each_part[0].filled()
    low, high = float(known.min()), float(known.max())
    if not in_each_part[0].words and 0 < 1000 * (high - low) < abs(low):
        return [column.values.astype(float) - low for column in in_each_part]
    return [column.values for column in in_each_part]


def side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    """Return the columns as [example, column] in fp32, where equal examples have equal bytes."""
    table = np.empty((len(columns[0]), len(columns)), np.float32)
    for rows, block in row_blocks(columns):
        # Adding 0 turns -0.0 into 0.0.
        table[rows] = np.where(np.isnan(block), np.nan, block.astype(np.float32) + np.float32(0))
    return table


def unchanged(source: str, parts: list[list[Column]]) -> list[np.ndarray]:
    """Return each part as unscaled [example, feature], for a network that looks up ids.

    The type is int64 if all values are whole numbers.
    """
    columns = [column for part in parts for column in part]
    for column in columns:
        if column.words or np.isnan(column.values).any():
            raise InputError(
                f"The network takes its inputs as ids, unchanged, but {column} of {source} has "
                f"{'text' if column.words else 'gaps'}. Put a number in each cell, or leave it "
                "out with --drop-column."
            )
    whole = all(_fits_int64(column.values) for column in columns)
    require_memory(16 * sum(len(c.values) for c in columns), "Holding the ids", "Use fewer rows.")
    dtype = np.int64 if whole else np.float32
    return [np.stack([c.values.astype(dtype) for c in part], axis=1) for part in parts]


def _fits_int64(values: np.ndarray) -> bool:
    return not has_fractions(values) and float(np.abs(values).max()) < 2**63


def fit(values: np.ndarray, is_text: bool) -> Encoder:
    """Return the encoder for a column, given its training values."""
    values = values.astype(np.float32)
    known = values[~np.isnan(values)].astype(float)
    distinct, counts = np.unique(known, return_counts=True)
    if len(distinct) < 2:
        if 0 < len(known) < len(values):  # ticks and blanks: filling the gaps would erase them
            return Encoder("tick", 1, np.nan, lambda x: ~np.isnan(x))
        return Encoder("constant", 1, 0, np.zeros_like)
    if is_text:
        return _one_hot(distinct, counts)
    median = float(distinct[np.searchsorted(np.cumsum(counts), len(known) / 2)])
    if len(distinct) == 2:
        low, span = distinct[0], distinct[1] - distinct[0]
        return Encoder("flag", 1, median, lambda x: ((x - low) / span).clip(-_LIMIT, _LIMIT))
    mean, deviation = known.mean(), known.std()
    # Over distinct values, a sentinel such as -999 counts once, however many rows have it.
    usual_spread = np.median(np.abs(distinct - np.median(distinct)))
    if deviation <= 3 * usual_spread and np.abs(distinct - mean).max() <= _LIMIT * deviation:
        return Encoder(
            "standard", 1, median, lambda x: ((x - mean) / deviation).clip(-_LIMIT, _LIMIT)
        )
    return _normal_scores(distinct, counts, median)


def _normal_scores(distinct: np.ndarray, counts: np.ndarray, median: float) -> Encoder:
    """Maps each value to where its rank would lie in a normal distribution."""
    from scipy.special import ndtri

    scores = ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
    knots = np.unique(np.searchsorted(scores, np.linspace(scores[0], scores[-1], _RANKS)))
    points, heights = distinct[knots], scores[knots]
    return Encoder("rank", 1, median, lambda x: np.interp(x, points, heights))


def _one_hot(distinct: np.ndarray, counts: np.ndarray) -> Encoder:
    """Makes an input for each of the commonest words, and one for all the others if any."""
    common = np.sort(distinct[np.argsort(-counts, kind="stable")[:FEW_VALUES]])
    pooled = len(distinct) > FEW_VALUES

    def encode(values: np.ndarray) -> np.ndarray:
        flags = values[:, None] == common
        return np.column_stack([flags, ~flags.any(axis=1)]) if pooled else flags

    width = len(common) + 1 if pooled else len(common)
    return Encoder("text", width, float(distinct[counts.argmax()]), encode)


def encoded(columns: list[np.ndarray], rows: np.ndarray, encoders: list[Encoder]) -> np.ndarray:
    """Return those rows, with gaps filled and each column encoded, as [example, feature]."""
    width = sum(encoder.width for encoder in encoders)
    require_memory(4 * len(rows) * width, "Encoding the inputs", "Use fewer rows or columns.")
    inputs, start = np.empty((len(rows), width), np.float32), 0
    for column, encoder in zip(columns, encoders, strict=True):
        values = column[rows].astype(np.float32).astype(float) + 0  # and -0.0 becomes 0.0
        values[np.isnan(values)] = encoder.filler
        inputs[:, start : start + encoder.width] = encoder.encode(values).reshape(len(rows), -1)
        start += encoder.width
    return inputs
