"""Give each run its engine, size and key, after trying whatever code the user brought."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Size
from fts_bench.core.program import NotElementwise, Program
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend
from fts_bench.engines.registry import backend_for
from fts_bench.execution.keys import code_identities, run_key
from fts_bench.user_code.activations.programs import program_of
from fts_bench.util.errors import InputError
from fts_bench.util.listener import Listener

MAX_WEIGHTS = 1_000_000_000
_MOST_ROWS_TRACED = 512
Shapes = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class PlannedRun:
    run: RunSpec
    backend: Backend
    size: Size
    key: str | None  # None for a run that is not to be stored


@dataclass
class _Cell:
    """What holds for a model and a row at any seed and rate."""

    run: RunSpec
    backend: Backend
    size: Size
    codes: dict[int, object] = field(default_factory=dict)  # by seed; None if it cannot be told


class Planner:
    """Remembers what it has tried, so that asking for more seeds costs little."""

    def __init__(self, best: Backend, keyed: bool, listener: Listener) -> None:
        self.best, self.keyed, self.listener = best, keyed, listener
        # By the objects' ids, as a user's code need not be hashable. The values keep them alive.
        self._cells: dict[Hashable, _Cell] = {}
        self._traces: dict[Hashable, tuple[Activation, Program | None, str]] = {}
        self._unidentified: set[str] = set()

    @property
    def has_keyed_all(self) -> bool:
        """Whether every run planned so far can be stored."""
        return self.keyed and not self._unidentified

    def plan(self, runs: Sequence[RunSpec]) -> list[PlannedRun]:
        groups = defaultdict(list)
        for run in runs:
            groups[_cell_of(run)].append(run)
        samples = [group[0] for group in groups.values()]
        for run in samples:
            _require_size(run, run.model.size(run.task))
        shapes = _hidden_shapes(samples)
        for name, group in groups.items():
            if name not in self._cells:
                self._cells[name] = self._tried(group[0], shapes)
        if self.keyed:
            self._identify([(self._cells[name], group) for name, group in groups.items()])
        return [_planned(run, self._cells[_cell_of(run)]) for run in runs]

    def _tried(self, run: RunSpec, shapes: Shapes) -> _Cell:
        row, engine, why_not = run.activation, self.best.engine, ""
        # A formula's trace is kept on disk, so it vouches for the formula without importing torch.
        if engine.trains_programs or engine.uses_programs or (row.is_formula and not row.entry):
            program, why_not = self._trace(row, shapes if run.dense_widths else ())
            run = replace(run, program=program)
        backend = backend_for(run, self.best, why_not)
        vouched = row.entry or (run.program and (row.is_formula or backend.engine.trains_programs))
        if not (size := run.model.size(run.task)) or not vouched:
            from fts_bench.user_code.checks.trial_run import check_network

            size = check_network(run)
            _require_size(run, size)
        return _Cell(run, backend, size)

    def _trace(self, row: Activation, shapes: Shapes) -> tuple[Program | None, str]:
        if (name := (id(row), shapes)) not in self._traces:
            try:
                self._traces[name] = row, program_of(row, shapes), ""
            except NotElementwise as reason:
                self._traces[name] = row, None, str(reason)
        return self._traces[name][1:]

    def _identify(self, cells: list[tuple[_Cell, list[RunSpec]]]) -> None:
        unidentified: dict[str, int] = {}
        for cell, runs in cells:
            if seeds := sorted({run.seed for run in runs} - cell.codes.keys()):
                codes = code_identities(cell.run, cell.backend, seeds)
                cell.codes |= {seed: codes.get(seed) for seed in seeds}
                model, row = cell.run.model, cell.run.activation
                unidentified |= (
                    {} if codes else {model.name if model.user_supplied else row.family: 0}
                )
        if names := [name for name in unidentified if name not in self._unidentified]:
            self._unidentified.update(names)
            self.listener.warn(
                f"Runs of {', '.join(names)} are not stored or reused, because an edit could go "
                "unnoticed. The code holds an iterator, changes from one build to the next, or "
                "calls a compiled extension."
            )


def _cell_of(run: RunSpec) -> Hashable:
    return id(run.model), id(run.activation), run.task, *(vars(run.recipe) | {"lr": 0}).values()


def _planned(run: RunSpec, cell: _Cell) -> PlannedRun:
    run, code = replace(run, program=cell.run.program), cell.codes.get(run.seed)
    if run.program and run.program.starts_vary and cell.backend.engine.trains_programs:
        from fts_bench.engines.inspection import parameter_starts

        starts = parameter_starts(run)
        run = replace(run, program=replace(run.program, by_layer=starts))
        code = code and (code, starts)
    return PlannedRun(
        run, cell.backend, cell.size, run_key(run, cell.backend, code) if code else None
    )


def _hidden_shapes(runs: list[RunSpec]) -> Shapes:
    """Of the inputs that an activation will meet, layer by layer and model by model."""
    models = {(id(run.model), run.batch_size): run for run in runs}.values()
    return tuple(
        (min(run.batch_size, _MOST_ROWS_TRACED), width)
        for run in models
        for width in run.dense_widths[1:-1]
    )


def _require_size(run: RunSpec, size: Size | None) -> None:
    if size and size.weights > MAX_WEIGHTS:
        raise InputError(
            f"{run.model.name} has {size.weights:,} weights, about "
            f"{size.weights * 4 / 1e9:,.0f} GB. Use a model with at most {MAX_WEIGHTS:,}."
        )
