"""The user's say in how a table is read."""

from dataclasses import dataclass

from fts_bench.core.dataset import TaskName
from fts_bench.util.errors import InputError


@dataclass(frozen=True)
class ColumnChoices:
    """What the user said of a table's columns, each by its heading or its number from 1."""

    label: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    task: TaskName | None = None  # what the labels are, if the user said

    def refuse(self, source: str, only_label: bool = False) -> None:
        """For data that is no table, or with `only_label`, whose labels are in no column."""
        given = {"label": self.label is not None}
        if not only_label:
            given |= {"drop": bool(self.drop), "keep": bool(self.keep)}
        for verb in filter(given.get, given):
            problem = "has its labels apart from its inputs" if only_label else "is not a table"
            raise InputError(f"{source} {problem}, so --{verb}-column does not apply. Remove it.")
