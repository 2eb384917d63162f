"""What `judge` keeps of a table of runs that were trained elsewhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fts_bench.core.external.record import ExternalRecord


@dataclass(frozen=True, kw_only=True)
class TableRecord(ExternalRecord):
    """A row that has a score, or that diverged. It is never stored."""

    line: int  # in the file; for a DataFrame, its row from 1
    # False if the table gives no seeds. `seed` is then the line, so that no two runs are paired.
    has_seed: bool

    def to_json(self) -> dict[str, Any]:
        seed = self.seed if self.has_seed else None
        return super().to_json() | {"seed": seed, "line": self.line}


@dataclass(frozen=True)
class LeftOutRun:
    """A row that could not be judged. Its fields are JSON's `left_out[]`."""

    dataset: str
    model: str
    activation: str
    seed: int | None
    line: int
    reason: str  # its state, such as "crashed", or what it lacks, such as "no score"
    # It ended without a score and was not run again, so it may have been a bad run.
    lost: bool = False


@dataclass(frozen=True)
class TableReading:
    """How a table was read, and what a reader of the verdicts has to know about it."""

    source: str  # the file's name, or "the DataFrame"
    line_word: str  # "line" in a text file, and otherwise "row"
    columns: Mapping[str, str]  # the heading that was used, by role, such as "seed"
    left_out: Sequence[LeftOutRun]
    warnings: Sequence[str]  # sentences on what may make the comparison unfair

    @property
    def has_seeds(self) -> bool:
        return "seed" in self.columns

    @cached_property
    def lost(self) -> Counter[tuple[str, str, str]]:
        """The number of lost runs, by the names of data set, model and activation."""
        return Counter(
            (run.dataset, run.model, run.activation) for run in self.left_out if run.lost
        )
