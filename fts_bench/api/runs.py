"""List, merge and delete stored runs. docs/store.md has more."""

import sys
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from fts_bench.core.options import as_list
from fts_bench.core.settings import Machine
from fts_bench.execution.store import maintenance
from fts_bench.execution.store.stored_run import StoredRun
from fts_bench.report.progress import Display
from fts_bench.report.render.terminal import show
from fts_bench.report.views.runs import RunsResult
from fts_bench.studies.filters import Filters
from fts_bench.util.errors import InputError, require
from fts_bench.util.files import PathLike
from fts_bench.util.phrases import count

Names = str | Iterable[str] | None
Paths = PathLike | Iterable[PathLike]
Seeds = int | Iterable[int] | None

_warn = Display(quiet=False).warn


def list_runs(
    activation: Names = None,
    model: Names | Iterable[int] = None,
    *,
    dataset: Paths | None = None,
    seed: Seeds = None,
    engine: Names = None,
    store: PathLike | None = None,
    details: bool = False,
) -> RunsResult:
    """The stored runs that match one value of each filter. It never makes or changes a store."""
    filters, path = _filters(activation, model, dataset, seed, engine), _path(store)
    if not (stored := _distinct(maintenance.read_runs(path).values())):
        return RunsResult(path, [], _nothing_in(path))
    for miss in filters.misses(stored):
        _warn(miss)
    runs = list(filter(filters.match, stored))
    return RunsResult(path, runs, f"{_share(runs, stored)} in {path}", details)


def merge_runs(files: Paths, *, store: PathLike | None = None) -> RunsResult:
    """Add the runs of other stores: all, or after any fault none. The result has the new ones."""
    path, sources = _path(store), [Path(file).expanduser() for file in as_list(files)]
    if not sources:
        raise InputError("There is nothing to merge. Name at least one store.")
    for source in sources:
        if not source.exists() or (source.is_file() and not source.stat().st_size):
            raise InputError(f"There is no store in {source}. Check the path. Nothing was changed.")
    # All is checked before the store is made or locked.
    offered = [pair for source in sources for pair in maintenance.read_runs(source, True).items()]
    before = maintenance.read_runs(path, True)
    maintenance.merge_stores(path, sources)
    own, plans = {run.key: run for run in before.values()}, {row[:2] for row in before}
    new = {run.key: run for _, run in reversed(offered) if run.key not in own}
    kept = own | new
    differing = {run.key for _, run in offered if run.contradicts(kept[run.key])}
    if differing:
        _warn(
            f"The stores hold different results for {count(len(differing), 'run')}. "
            "Studies will use the one that this store had first."
        )
    shared = {run.key for _, run in offered} & own.keys()
    richer = {run.key for row, run in offered if row[:2] not in plans} & shared
    headline = f"Added {count(len(new), 'run')} to {path}."
    if shared:
        headline += f" It already had {len(shared):,}."
    if richer:
        headline += f" Of those, {len(richer):,} gained other measurements."
    return RunsResult(path, new.values(), headline, tabled=False)


def delete_runs(
    activation: Names = None,
    model: Names | Iterable[int] = None,
    *,
    dataset: Paths | None = None,
    seed: Seeds = None,
    engine: Names = None,
    store: PathLike | None = None,
    details: bool = False,
    yes: bool = False,
) -> RunsResult:
    """Show the runs that `list_runs` would, ask unless `yes`, and delete exactly those."""
    filters, path = _filters(activation, model, dataset, seed, engine), _path(store)
    require(isinstance(yes, bool), "yes", repr(yes), "True or False")
    contents = maintenance.read_runs(path, thorough=True)
    stored = _distinct(contents.values())
    if misses := filters.misses(stored) if stored else [_nothing_in(path)]:
        raise InputError(" ".join([*misses, "Nothing was deleted."]))
    doomed = {row: run for row, run in contents.items() if filters.match(run)}
    runs = _distinct(doomed.values())
    title = f"To delete: {_share(runs, stored)} in {path}"
    show(RunsResult(path, runs, title, details, whole=True).blocks(), Console(stderr=True))
    if not (yes or _agrees(f"Delete {count(len(runs), 'run')} for good?")):
        return RunsResult(path, [], "Nothing was deleted.")
    maintenance.delete_rows(path, doomed)
    return RunsResult(path, runs, f"Deleted {count(len(runs), 'run')} from {path}.", tabled=False)


def _filters(*values: object) -> Filters:
    fields = "activation", "model", "dataset", "seed", "engine"
    return Filters(dict(zip(fields, values, strict=True)))


def _path(store: PathLike | None) -> Path:
    # An unset variable in a script must not stand for the user's own store.
    require(store != "", "store", "empty", "a file's name")
    return Machine(store=store).store_path


def _distinct(runs: Iterable[StoredRun]) -> list[StoredRun]:
    """Of a run's rows, the last: an earlier one may be of a format that kept less."""
    return list({run.identity: run for run in runs}.values())


def _nothing_in(path: Path) -> str:
    return f"The store {path} has no runs." if path.exists() else f"There is no store at {path}."


def _share(runs: list[StoredRun], stored: list[StoredRun]) -> str:
    whole = count(len(stored), "run")
    return f"{len(runs):,} of {whole}" if len(runs) < len(stored) else whole


def _agrees(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(
            "Nothing was deleted, since there is no terminal to ask in. To delete these runs, add "
            "--yes, or in Python yes=True."
        )
    print(f"\n{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
