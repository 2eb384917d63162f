"""The Python functions that list, merge and delete stored runs. docs/store.md shows their use.

The store can hold one run in several rows, one for each set of measurements that was taken along
it. Users see runs, so the counts here are of runs and not of rows.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from fts_bench.api.requests.base import takes_options_of
from fts_bench.api.requests.stored_runs import DeleteRuns, ListRuns, MergeRuns
from fts_bench.core.options import as_list
from fts_bench.execution.store import maintenance
from fts_bench.execution.store.stored_run import StoredRun
from fts_bench.report.progress import Display
from fts_bench.report.render.terminal import show
from fts_bench.report.views.runs import RunsResult
from fts_bench.studies.filters import Filters
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

RowId = tuple[str, str, str]  # the run's key, its measurement plan, and a checksum

_warn = Display(quiet=False).warn


@takes_options_of(ListRuns)
def list_runs(request: ListRuns) -> RunsResult:
    """Return the stored runs that match every filter. It never creates or changes a store."""
    filters, path = Filters(request.filters), request.store_path
    stored = _one_for_each_run(maintenance.read_runs(path).values())
    if not stored:
        return RunsResult(path, [], _describe_empty_store(path))
    for message in filters.misses(stored):
        _warn(message)
    matching = list(filter(filters.match, stored))
    return RunsResult(path, matching, f"{_count_of(matching, stored)} in {path}", request.details)


@takes_options_of(MergeRuns)
def merge_runs(request: MergeRuns) -> RunsResult:
    """Add the runs of other stores, and return the new ones. After an error, nothing is added."""
    path = request.store_path
    sources = [Path(file).expanduser() for file in as_list(request.files)]
    _require_stores(sources)
    # Everything is read and checked before the user's store is created or locked.
    incoming: list[tuple[RowId, StoredRun]] = []
    for source in sources:
        incoming += maintenance.read_runs(source, thorough=True).items()
    rows_before = maintenance.read_runs(path, thorough=True)
    maintenance.merge_stores(path, sources)

    old_runs = {run.key: run for run in rows_before.values()}
    new_runs: dict[str, StoredRun] = {}
    for _, run in incoming:
        if run.key not in old_runs:
            new_runs.setdefault(run.key, run)
    all_runs = old_runs | new_runs
    if conflicts := {run.key for _, run in incoming if run.contradicts(all_runs[run.key])}:
        _warn(
            f"The stores hold different results for {count(len(conflicts), 'run')}. "
            "Studies will use the one that this store had first."
        )

    headline = f"Added {count(len(new_runs), 'run')} to {path}."
    if already_had := {run.key for _, run in incoming if run.key in old_runs}:
        headline += f" It already had {len(already_had):,}."
    old_measurements = {(key, plan) for key, plan, _ in rows_before}
    newly_measured = {key for (key, plan, _), _ in incoming if (key, plan) not in old_measurements}
    if extended := newly_measured & already_had:
        headline += f" Of those, {len(extended):,} gained other measurements."
    return RunsResult(path, new_runs.values(), headline, tabled=False)


@takes_options_of(DeleteRuns)
def delete_runs(request: DeleteRuns) -> RunsResult:
    """Show the runs that `list_runs` would return, ask unless `yes`, and delete exactly those."""
    filters, path = Filters(request.filters), request.store_path
    rows = maintenance.read_runs(path, thorough=True)
    stored = _one_for_each_run(rows.values())
    problems = filters.misses(stored) if stored else [_describe_empty_store(path)]
    if problems:
        raise InputError(" ".join([*problems, "Nothing was deleted."]))

    rows_to_delete = {row: run for row, run in rows.items() if filters.match(run)}
    runs = _one_for_each_run(rows_to_delete.values())
    title = f"To delete: {_count_of(runs, stored)} in {path}"
    preview = RunsResult(path, runs, title, request.details, whole=True)
    show(preview.blocks(), Console(stderr=True))
    if not request.yes and not _user_confirms(f"Delete {count(len(runs), 'run')} for good?"):
        return RunsResult(path, [], "Nothing was deleted.")
    maintenance.delete_rows(path, rows_to_delete)
    return RunsResult(path, runs, f"Deleted {count(len(runs), 'run')} from {path}.", tabled=False)


def _require_stores(sources: list[Path]) -> None:
    if not sources:
        raise InputError("There is nothing to merge. Name at least one store.")
    for source in sources:
        is_empty_file = source.is_file() and source.stat().st_size == 0
        if is_empty_file or not source.exists():
            raise InputError(f"There is no store in {source}. Check the path. Nothing was changed.")


def _one_for_each_run(rows: Iterable[StoredRun]) -> list[StoredRun]:
    """Keep each run's last row: an earlier one may be in an older format that recorded less."""
    return list({run.identity: run for run in rows}.values())


def _describe_empty_store(path: Path) -> str:
    return f"The store {path} has no runs." if path.exists() else f"There is no store at {path}."


def _count_of(selected: list[StoredRun], stored: list[StoredRun]) -> str:
    """Return `3 of 10 runs`, or `10 runs` if all are selected."""
    total = count(len(stored), "run")
    return f"{len(selected):,} of {total}" if len(selected) < len(stored) else total


def _user_confirms(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(
            "Nothing was deleted, since there is no terminal to ask in. To delete these runs, add "
            "--yes, or in Python yes=True."
        )
    print(f"\n{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
