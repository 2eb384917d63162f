"""Decides whether a column holds numbers or text, and parses its cells accordingly.

Numbers may have a currency sign, grouped thousands or a decimal comma. A *stray* is a filled cell
that is not clearly a number. If a column of numbers has strays, it gets a `fault`, and the user is
asked about it.
"""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fts_bench.data.labels import GAPS, plain_word
from fts_bench.data.raw import Column, sample_rows
from fts_bench.data.splitting import FEW_VALUES

# Currency and percent signs, and a space or an apostrophe that groups thousands.
_ORNAMENTS = re.compile(r"[$€£¥%]|(?<=\d)[\s'’](?=\d{3}(?!\d))")
_GROUPING_MARK = {".": ",", ",": "."}  # for each decimal mark
_NUMBER = {
    decimal: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{grouping}]\d{{3}})+|\d+)([{decimal}]\d*)?|[{decimal}]\d+)"
        r"(e[-+]?\d+)?|[-+]?inf"
    )
    for decimal, grouping in _GROUPING_MARK.items()
}
# Such as "12.5 kg", or an accountant's "(1.06)" and "1.06-".
_NUMBER_WITH_UNIT = re.compile(r"\W{0,2}\d+([.,]\d{3})*([.,]\d+)?\D{1,8}")
_TRUTH = {"false": 0.0, "true": 1.0}
_FEW_NUMBERS = 10  # so many different ones may be categories
_FEW_WORDS = 3  # so many different ones may be ways to write "unknown"
_RECURS = 5  # a word that is seen so often is no typing error


def typed(column: Column, decimal: str | None, place: Callable[[int], str]) -> Column:
    """Return the column with its cells parsed, as numbers or as indices into its words.

    `decimal` is the file's decimal mark if that is known, and `place` says where a row is in it.
    """
    import pandas as pd

    if column.values.dtype != object:
        return column
    # Work on the distinct cells. A gap has the code -1, which picks the NaN that is appended.
    codes, cells = pd.factorize(column.values)
    words = [plain_word(str(cell)) for cell in cells]
    is_filled = np.array([word not in GAPS for word in words], bool)
    numbers, is_ambiguous = as_numbers(cells, words, decimal)
    is_stray = is_filled & (np.isnan(numbers) | is_ambiguous)
    if not is_stray.any():
        return replace(column, values=np.append(numbers, np.nan)[codes])

    # pandas reads a long file in chunks, and one cell may be `2` in one and `2.0` in another.
    for index in np.flatnonzero(~np.isnan(numbers)):
        words[index] = f"{numbers[index]:.15g}"
    vocabulary = sorted(set(words) - GAPS)
    index_of = {word: index for index, word in enumerate(vocabulary)}
    indices = np.array([*(index_of.get(word, np.nan) for word in words), np.nan], np.float32)
    column = replace(column, values=indices[codes], words=tuple(vocabulary))

    counts = np.bincount(codes[codes >= 0])
    has_words = (is_stray & ~is_ambiguous).any()
    stray = int(is_stray.argmax())
    if has_words and _are_numbers_with_units(cells[is_stray], len(cells), len(codes)):
        problem = "has other characters around its number, as many cells there have"
        remedy = "Save them as plain numbers"
    elif has_words and _is_text(counts[is_stray], counts[is_filled & ~is_stray]):
        return column
    elif is_ambiguous[stray]:
        problem = "is not a number with one reading: the mark may group thousands"
        remedy = "Save the numbers with one decimal mark and no grouping"
    else:
        problem = "is not a number, as the column's other cells are"
        remedy = "Correct or empty it"
    first_row = int((codes == stray).argmax())
    where = f"{place(first_row)}, {column}"
    return replace(column, fault=f"In {where}: '{cells[stray]!s:.40}' {problem}. {remedy}.")


def _are_numbers_with_units(strays: np.ndarray, distinct: int, rows: int) -> bool:
    """Whether a column is measurements with a unit or the like, which would be lost as text."""
    has_many_values = distinct > max(_FEW_NUMBERS, min(FEW_VALUES, rows / 2))
    if not has_many_values or len(strays) <= _FEW_WORDS:
        return False
    sample = strays[sample_rows(len(strays))]
    with_units = sum(bool(_NUMBER_WITH_UNIT.fullmatch(str(cell))) for cell in sample)
    return with_units >= 0.9 * len(sample)


def _is_text(word_counts: np.ndarray, number_counts: np.ndarray) -> bool:
    """Whether a mix of words and numbers is text, given how often each distinct cell occurs."""
    words_are_common = 10 * word_counts.sum() > word_counts.sum() + number_counts.sum()
    if len(number_counts) > _FEW_NUMBERS:  # measurements, unless there is more than "unknown"
        return words_are_common and len(word_counts) > _FEW_WORDS
    return words_are_common or word_counts.min() >= _RECURS  # such as 0, 1, 2 and "3+"


def as_numbers(
    cells: np.ndarray, words: list[str], decimal: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell as a number or NaN, and a mask of the ambiguous ones, such as `1,234`."""
    none_ambiguous = np.zeros(len(words), bool)
    if set(words) - GAPS <= set(_TRUTH):
        return np.array([_TRUTH.get(word, np.nan) for word in words]), none_ambiguous
    bare = [_ORNAMENTS.sub("", word).strip().replace("−", "-") for word in words]

    def read_with(mark: str) -> np.ndarray:
        return np.array([_number(*pair, mark) for pair in zip(cells, bare, strict=True)])

    # The decimal mark under which more cells are numbers is the column's.
    with_point, with_comma = read_with("."), read_with(",")
    point_failures, comma_failures = np.isnan(with_point).sum(), np.isnan(with_comma).sum()
    if comma_failures < point_failures:
        return with_comma, none_ambiguous
    if point_failures < comma_failures or decimal == ".":
        return with_point, none_ambiguous
    return with_point, np.abs(with_point - with_comma) > 0


def _number(cell: object, text: str, decimal: str) -> float:
    if isinstance(cell, float):  # pandas has read it already
        return cell
    if not _NUMBER[decimal].fullmatch(text):
        return np.nan
    return float(text.replace(_GROUPING_MARK[decimal], "").replace(decimal, "."))
