"""Whether a column's cells are numbers or text."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fts_bench.data.labels import GAPS, plain_word
from fts_bench.data.raw import Column

_ORNAMENTS = re.compile(r"[$€£¥%]|(?<=\d)[\s'’](?=\d{3}(?!\d))")
_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{decimal}]\d*)?|[{decimal}]\d+)"
        r"(e[-+]?\d+)?|[-+]?inf"
    )
    for decimal, group in (".,", ",.")
}
_FEW_NUMBERS = 10
_RECURS = 5  # times: a word seen so often is no slip
_TRUTH = {"false": 0.0, "true": 1.0}


def typed(column: Column, decimal: str | None, place: Callable[[int], str]) -> Column:
    """`column` holds cells as they were read, and `place` says where a row is in its file."""
    import pandas as pd

    if column.values.dtype != object:
        return column
    codes, distinct = pd.factorize(column.values)  # a gap gets -1, and so the NaN appended below
    words = [plain_word(str(cell)) for cell in distinct]
    filled = np.array([word not in GAPS for word in words], bool)
    numbers, unclear = _as_numbers(distinct, words, decimal)
    strays = filled & (np.isnan(numbers) | unclear)
    if not strays.any():
        return replace(column, values=np.append(numbers, np.nan)[codes])

    # pandas reads a long file in chunks, and one cell may be `2` in one and `2.0` in another.
    words = [w if np.isnan(n) else f"{n:.15g}" for w, n in zip(words, numbers, strict=True)]
    vocabulary = sorted(set(words) - GAPS)
    places = {word: place for place, word in enumerate(vocabulary)}
    values = np.array([*(places.get(word, np.nan) for word in words), np.nan], np.float32)[codes]
    column = replace(column, values=values, words=tuple(vocabulary))

    sizes = np.bincount(codes[codes >= 0])
    if (filled & ~strays).sum() > _FEW_NUMBERS:  # measurements, beside "unknown" or "<0.1"
        is_text = strays.sum() > 3 and 10 * sizes[strays].sum() > sizes[filled].sum()
    else:  # categories such as 0, 1, 2 and "3+", unless the word is a slip
        is_text = 10 * sizes[strays].sum() > sizes[filled].sum() or sizes[strays].min() >= _RECURS
    if is_text and (strays & ~unclear).any():
        return column
    stray = int(strays.argmax())
    problem, remedy = "is not a number, as the column's other cells are", "Correct or empty it"
    if unclear[stray]:
        problem = "is not a number with one reading: the mark may group thousands"
        remedy = "Save the numbers with one decimal mark and no grouping"
    where = place(int((codes == stray).argmax()))
    return replace(
        column, fault=f"{where}, {column}: '{distinct[stray]!s:.40}' {problem}. {remedy}"
    )


def _as_numbers(
    cells: np.ndarray, words: list[str], decimal: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell as a number or NaN, and which of them could as well be another number."""
    if set(words) - GAPS <= set(_TRUTH):
        return np.array([_TRUTH.get(word, np.nan) for word in words]), np.zeros(len(words), bool)
    bare = [_ORNAMENTS.sub("", word).strip().replace("−", "-") for word in words]
    point, comma = (
        np.array([_number(cell, text, mark) for cell, text in zip(cells, bare, strict=True)])
        for mark in ".,"
    )
    lead = np.isnan(comma).sum() - np.isnan(point).sum()
    unclear = (lead == 0 and decimal != ".") & (np.abs(point - comma) > 0)
    return point if lead >= 0 else comma, unclear


def _number(cell: object, text: str, decimal: str) -> float:
    if isinstance(cell, float):  # pandas has read it already
        return cell
    if not _NUMBERS[decimal].fullmatch(text):
        return np.nan
    return float(text.replace("," if decimal == "." else ".", "").replace(",", "."))
