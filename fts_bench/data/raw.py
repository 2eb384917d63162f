"""Examples as a reader hands them over: not yet split or scaled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fts_bench.util.errors import InputError
from fts_bench.util.memory import require_memory

MAX_VALUES = 20_000_000_000
_BLOCK_VALUES = 4_000_000


@dataclass(frozen=True, eq=False)
class Column:
    number: int  # its place in the file, from 1
    heading: str  # empty if it has none
    values: np.ndarray  # numbers, or places in `words`; NaN is a gap
    words: tuple[str, ...] = ()  # sorted, so that the order of the rows does not reach the values
    fault: str = ""  # why it is not plainly numbers or text. That matters only in an input
    in_index: bool = False  # of a pandas frame, where it names the rows
    is_categorical: bool = False  # as its frame declares, even if it holds numbers

    @property
    def is_nominal(self) -> bool:
        return self.is_categorical or bool(self.words)

    def __str__(self) -> str:
        return f"column '{self.heading}'" if self.heading else f"column {self.number}"

    def __getitem__(self, rows: slice) -> "Column":
        return replace(self, values=self.values[rows])

    def filled(self) -> np.ndarray:
        return (
            self.values if self.values.dtype.kind in "iu" else self.values[~np.isnan(self.values)]
        )


@dataclass
class Part:
    source: str  # the file, for messages
    inputs: np.ndarray | list[Column]
    labels: np.ndarray


@dataclass
class Raw:
    train: Part
    test: Part | None = None
    label: Column | None = None  # where the labels came from, in a table
    label_names: tuple[str, ...] = ()  # what pandas calls labels that were given apart

    @property
    def label_headings(self) -> tuple[str, ...]:
        names = (self.label.heading,) if self.label else self.label_names
        return tuple(name.lower() for name in names if name)


def row_blocks(columns: list[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
    """The columns side by side, a few rows at a time, so that no whole wide copy is ever made."""
    step = max(1, _BLOCK_VALUES // len(columns))
    for start in range(0, len(columns[0]), step):
        rows = slice(start, start + step)
        yield rows, np.array([column[rows] for column in columns]).T


def require_room(source: object, values: int, item_bytes: int) -> None:
    if values > MAX_VALUES:
        raise InputError(
            f"{source} holds {values:,} values. Use a subset of at most {MAX_VALUES:,}."
        )
    copies = item_bytes + (2 if item_bytes == 1 else 8)
    require_memory(values * copies, f"Reading {source}", "Use a subset of it.")
