"""The options of `runs list`, `runs merge` and `runs delete`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from fts_bench.api.requests.base import Request
from fts_bench.core.options import option
from fts_bench.core.settings import Machine
from fts_bench.util.errors import require
from fts_bench.util.files import PathLike

Names = str | Iterable[str] | None
Paths = PathLike | Iterable[PathLike]


@dataclass(frozen=True, kw_only=True)
class WithStore(Request):
    store: PathLike | None = option(
        None, "FILE", "The database of finished runs.", env_var="FTS_BENCH_STORE"
    )

    def __post_init__(self) -> None:
        # In a script, `--store "$UNSET"` must not fall back to the user's own store.
        require(self.store != "", "store", "empty", "a file's name")
        super().__post_init__()

    @property
    def store_path(self) -> Path:
        return Machine(store=self.store).store_path


@dataclass(frozen=True)
class ListRuns(WithStore):
    """Show what the store holds."""

    command_name = "list"
    activation: Names = option(
        None,
        "NAME",
        "Only this activation. fts matches every T, and fts:-0.2 only that one. Repeatable.",
        short="-a",
    )
    model: Names | Iterable[int] = option(None, "NAME", "Only this model. Repeatable.", short="-m")
    _: KW_ONLY
    dataset: Paths | None = option(None, "NAME|PATH", "Only this data set. Repeatable.")
    seed: int | Iterable[int] | None = option(
        None, "S", "Only this seed. Repeatable.", within=(0, 2**63)
    )
    engine: Names = option(
        None,
        "NAME",
        "Only this engine: cpu, cuda, fused, reference, trainer or command. Repeatable.",
    )
    details: bool = option(False, "", "Show each run, however many there are.")

    @property
    def filters(self) -> dict[str, object]:
        """The value of each option that selects runs."""
        names = ("activation", "model", "dataset", "seed", "engine")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class DeleteRuns(ListRuns):
    """Show the runs that match, ask, and delete them."""

    command_name = "delete"
    _: KW_ONLY
    yes: bool = option(False, "", "Do not ask first.", short="-y")


@dataclass(frozen=True)
class MergeRuns(WithStore):
    """Add the runs of other stores. If an error occurs, nothing is added."""

    command_name = "merge"
    files: Paths = option((), "FILE", "Other stores. They are only read.", is_argument=True)
