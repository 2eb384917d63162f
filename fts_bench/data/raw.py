"""The types in which a reader returns examples, before they are split or scaled.

A `Raw` data set has one or two `Part`s, for training and for testing. A table's inputs are a list
of `Column`s. A *gap* is a missing value.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fts_bench.util.errors import InputError
from fts_bench.util.memory import require_memory
from fts_bench.util.phrases import abridged

MAX_VALUES = 20_000_000_000
_BLOCK_VALUES = 4_000_000
_SAMPLE_ROWS = 1000
_MOST_NAMES = 6  # of columns, in one sentence


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table, which holds either numbers or words."""

    number: int  # its place in the file, from 1
    heading: str  # empty if it has none
    values: np.ndarray  # numbers, or indices into `words`; NaN is a gap
    words: tuple[str, ...] = ()  # sorted, so that `values` does not depend on the rows' order
    fault: str = ""  # a message for the user, if its cells are a doubtful mix of numbers and text
    in_index: bool = False  # whether it was part of a DataFrame's index
    is_categorical: bool = False  # whether its DataFrame declares it so, even if it holds numbers

    @property
    def is_nominal(self) -> bool:
        """Whether its values name categories, as opposed to measuring something."""
        return self.is_categorical or bool(self.words)

    @property
    def argument(self) -> str | int:
        """The value that names it in an option such as --keep-column: its heading or number."""
        return self.heading if self.heading and self.heading.isprintable() else self.number

    def __str__(self) -> str:
        return f"column '{self.heading}'" if self.heading else f"column {self.number}"

    def __getitem__(self, rows: slice | np.ndarray) -> "Column":
        return replace(self, values=self.values[rows])

    def filled(self) -> np.ndarray:
        """Return its values without the gaps."""
        if self.values.dtype.kind in "iu":
            return self.values
        return self.values[~np.isnan(self.values)]


@dataclass
class Part:
    """The training examples, or the test examples."""

    source: str  # the file, for messages
    inputs: np.ndarray | list[Column]
    labels: np.ndarray
    declares_classes: bool = False  # as one-hot labels, folders and a pandas Categorical do
    may_lack_labels: bool = True  # False where a label such as "na" is a class, and no gap


@dataclass
class Raw:
    """A data set as it was read. Without a test part, one is split off later."""

    train: Part
    test: Part | None = None
    label: Column | None = None  # where the labels came from, in a table
    label_names: tuple[str, ...] = ()  # the pandas names of labels that were passed separately

    @property
    def parts(self) -> list[Part]:
        return [self.train, self.test] if self.test else [self.train]

    @property
    def label_headings(self) -> tuple[str, ...]:
        """The labels' headings in lower case. Only one-hot labels have several."""
        names = (self.label.heading,) if self.label else self.label_names
        return tuple(name.lower() for name in names if name)


def column_names(columns: list[Column]) -> str:
    """Return a phrase such as "columns 'age' and 'fare'"."""
    names = [f"'{column.heading}'" if column.heading else str(column.number) for column in columns]
    noun = "column" if len(names) == 1 else "columns"
    return f"{noun} {abridged(names, _MOST_NAMES)}"


def has_fractions(values: np.ndarray) -> bool:
    """Whether any value is not a whole number."""
    if values.dtype.kind != "f":
        return False
    # The sample usually settles it, which saves a pass over a long column.
    candidates = (values[sample_rows(len(values))], values)
    return any((np.floor(numbers) < numbers).any() for numbers in candidates)


def sample_rows(rows: int) -> slice:
    """Return a slice that picks up to a thousand of so many rows, evenly spread."""
    return slice(None, None, 1 + rows // _SAMPLE_ROWS)


def row_blocks(columns: list[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of rows with their values as [row, column], without copying the whole table."""
    step = max(1, _BLOCK_VALUES // len(columns))
    for start in range(0, len(columns[0]), step):
        rows = slice(start, start + step)
        yield rows, np.array([column[rows] for column in columns]).T


def require_room(
    source: object, values: int, item_bytes: int, remedy: str = "Use a subset of it."
) -> None:
    """Raise if reading and preparing so many values would exceed the limit or the memory."""
    if values > MAX_VALUES:
        raise InputError(
            f"{source} holds {values:,} values, and at most {MAX_VALUES:,} are read. {remedy}"
        )
    # Preparing makes two more copies: as bytes for pixels, and otherwise as float32.
    copy_bytes = 1 if item_bytes == 1 else 4
    require_memory(values * (item_bytes + 2 * copy_bytes), f"Reading {source}", remedy)
