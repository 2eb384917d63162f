"""Parses the cells of a table of runs: names, seeds, scores and states."""

import math
import re

import numpy as np

from fts_bench.data.labels import GAPS, plain_word
from fts_bench.data.readers.verbatim import TextTable
from fts_bench.data.tabular.cells import as_numbers
from fts_bench.util.errors import InputError

FINISHED = "finished"
DIVERGED = "diverged"
# The states of Weights & Biases and MLflow, our own, and a few that people type.
_FINISHED_STATES = {FINISHED, "ok", "completed", "complete", "done", "success", "succeeded"}
ONGOING_STATES = {"running", "pending", "scheduled", "queued"}
_BROKEN_STATES = {"crashed", "failed", "killed", "preempted", "cancelled", "error", "timeout"}
# What `run_rows()` gives as the status of a row that was left out for its cells.
_LACKING = re.compile(r"no (score|seed|activation|model|dataset)")

_EMPTY = GAPS | {"-", "–", "—"}  # Weights & Biases shows a dash
_NOT_FINITE = re.compile(r"[-+−]?(nan|inf|infinity|∞)|diverged", re.IGNORECASE)
# MLflow's database holds infinity as the largest float, and a variance of such scores overflows.
_AS_GOOD_AS_INFINITE = 1e100
_LOOKS_LIKE_A_NUMBER = re.compile(r"'?[-+−]?[.,]?\d[\d.,\s]*(e[-+]?\d+)?\s?%?", re.IGNORECASE)
_CELLS_SAMPLED = 200


def text_of(cell: str) -> str:
    """Return the cell's text, or "" for any way of writing that there is none."""
    if cell.lower() in _EMPTY:
        return ""
    # MLflow, like us, puts a quote before what a spreadsheet would take for a formula.
    return cell[1:] if cell.startswith(("'-", "'+", "'=", "'@")) else cell


def value_in(table: TextTable, row: int, column: int) -> str:
    """Return the cell in one spelling for `0.001` and `1e-3`."""
    cell = text_of(table.rows[row][column])
    try:
        return f"{float(cell):.12g}"
    except ValueError:
        return cell


def holds_numbers(table: TextTable, column: int) -> bool:
    """Whether most of the column's first filled cells are numbers."""
    numbers = filled = 0
    for row in table.rows:
        if cell := text_of(row[column]):
            filled += 1
            numbers += bool(_LOOKS_LIKE_A_NUMBER.fullmatch(cell) or _NOT_FINITE.fullmatch(cell))
        if filled == _CELLS_SAMPLED:
            break
    return 2 * numbers > filled


def names_in(table: TextTable, column: int) -> list[str]:
    """Return each row's name, in the spelling that came first: `ReLU` and `relu` are one."""
    spellings: dict[str, str] = {}
    names = (" ".join(text_of(cell).split()) for cell in table.column(column))
    return [spellings.setdefault(plain_word(name), name) for name in names]


def seed_in(table: TextTable, row: int, column: int) -> int | None:
    """Return the row's seed, or None if its cell is empty."""
    cell = text_of(table.rows[row][column])
    if not cell or cell == "None":  # MLflow logs every parameter as text
        return None
    # A column with gaps comes out of pandas as 1.0, 2.0 and so on.
    whole = re.fullmatch(r"([-+]?\d{1,40})([.,]0{1,2})?", cell)
    if whole:
        return int(whole[1])
    # `numpy.savetxt` writes 3.0e+00. A long seed in that form may have lost digits.
    if re.fullmatch(r"\d(\.\d+)?e\+?0?[0-4]", cell, re.IGNORECASE) and float(cell).is_integer():
        return int(float(cell))
    raise _bad_cell(table, row, column, "is not a whole number. Correct it, or remove the row")


def state_in(table: TextTable, row: int, column: int) -> str:
    """Return `FINISHED`, `DIVERGED`, or the tracker's word for a run that did not finish."""
    state = text_of(table.rows[row][column]).lower()
    if not state or state in _FINISHED_STATES or _LACKING.fullmatch(state):
        return FINISHED
    if state == DIVERGED or state in ONGOING_STATES or state in _BROKEN_STATES:
        return state
    problem = "is not a known state. Write finished, running or failed, or rename the column"
    raise _bad_cell(table, row, column, problem)


def scores_in(table: TextTable, rows: list[int], column: int) -> list[float | None]:
    """Return the rows' scores: NaN for NaN or infinity, and None for an empty cell."""
    scores: dict[int, float | None] = {}
    to_parse = {}
    for row in rows:
        written = table.rows[row][column]
        if _NOT_FINITE.fullmatch(written.removeprefix("'")):
            scores[row] = math.nan
        elif cell := text_of(written):
            to_parse[row] = plain_word(cell)

    words = list(to_parse.values())
    decimal = None if any("," in word for word in words) else "."
    numbers, is_ambiguous = as_numbers(np.array(words, object), words, decimal)
    for row, number, ambiguous in zip(to_parse, numbers.tolist(), is_ambiguous, strict=True):
        if math.isnan(number):
            problem = "is not a number like the others. Correct it, or write nan if it diverged"
            raise _bad_cell(table, row, column, problem)
        if ambiguous:
            problem = "has two readings: the mark may group thousands. Save it with a decimal point"
            raise _bad_cell(table, row, column, problem)
        if to_parse[row].endswith("%") != words[0].endswith("%"):
            problem = "mixes percentages with plain numbers. Write all scores in one way"
            raise _bad_cell(table, row, column, problem)
        scores[row] = number if abs(number) < _AS_GOOD_AS_INFINITE else math.nan
    return [scores.get(row) for row in rows]


def _bad_cell(table: TextTable, row: int, column: int, problem: str) -> InputError:
    heading, cell = table.headings[column], table.rows[row][column]
    return InputError(f"In {table.place(row)}, column '{heading}': '{cell:.40}' {problem}.")
