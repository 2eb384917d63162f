"""From rows, models and seeds to the runs that they stand for, each with its engine and key."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fts_bench.activations.activation import Activation
from fts_bench.activations.program import NotElementwise, Program, program_of
from fts_bench.data.dataset import Dataset
from fts_bench.engines.backend import Backend
from fts_bench.errors import InputError
from fts_bench.listener import Listener
from fts_bench.options import Options
from fts_bench.records import Plan
from fts_bench.runner.identity import code_identity, run_key
from fts_bench.spec import MAX_WEIGHTS, Model, Run

Planner = Callable[[Model, Activation], Plan]


@dataclass(frozen=True)
class Task:
    run: Run
    backend: Backend
    plan: Plan
    key: str | None  # None for a run that is not to be stored


def list_tasks(
    models: Sequence[Model],
    activations: Sequence[Activation],
    planner: Planner,
    data: Dataset,
    options: Options,
    best: Backend,
    listener: Listener,
) -> list[Task]:
    """Seed by seed, so that a whole table exists early. Large models first, to fill the cores."""
    for model in models:
        _require_size(model, model.weight_count(data))
    fast = best.engine != "reference" and not all(model.build for model in models)
    rows = min(options.batch_size, len(data.train), 512)
    shapes = {(rows, width) for model in models for width in model.hidden}
    traced = [_trace(activation, shapes) if fast else (None, "") for activation in activations]
    cells, unidentified = [], {}
    for model in sorted(models, key=lambda model: -model.weight_count(data)):
        for activation, (program, why_not) in zip(activations, traced, strict=True):
            run = Run(model, activation, 0, options.protocol(model, options.rates[0]), program)
            backend = best.for_run(run, why_not)
            if backend.engine == "reference":
                _try_user_code(run, data)
            code = None if options.no_cache else code_identity(run, data, backend)
            if not code and not options.no_cache:
                unidentified[model.name if model.build else activation.family] = True
            cells.append((run, backend, code))
    if unidentified:
        listener.warn(
            f"Runs of {', '.join(unidentified)} are not stored or reused: a trace cannot show all "
            "that the code computes, so an edit could go unnoticed."
        )
    tasks = []
    for seed in range(options.seed, options.seed + options.seeds):
        for cell, backend, code in cells:
            for rate in options.rates:
                run = replace(cell, seed=seed, protocol=replace(cell.protocol, lr=rate))
                key = run_key(run, data, backend, code) if code else None
                tasks.append(Task(run, backend, planner(run.model, run.activation), key))
    return tasks


def _trace(activation: Activation, shapes: set[tuple[int, int]]) -> tuple[Program | None, str]:
    try:
        return program_of(activation, shapes), ""
    except NotElementwise as reason:
        return None, str(reason)


def _try_user_code(run: Run, data: Dataset) -> None:
    if run.model.build or not run.activation.entry:
        from fts_bench.engines.user_code import check_network

        _require_size(run.model, check_network(run, data))


def _require_size(model: Model, weights: int) -> None:
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"{model.name} has {weights:,} weights, about {weights * 4 / 1e9:,.0f} GB. "
            f"Use a model with at most {MAX_WEIGHTS:,}."
        )
