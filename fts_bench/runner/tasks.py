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
from fts_bench.runner.identity import code_identities, run_key
from fts_bench.spec import MAX_WEIGHTS, Model, Run

Planner = Callable[[Model, Activation], Plan]


@dataclass(frozen=True)
class Task:
    run: Run
    backend: Backend
    plan: Plan
    key: str | None  # None for a run that is not to be stored
    weights: int  # in the whole network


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
    shapes = [(rows, width) for model in models for width in model.hidden]
    # A formula's trace is kept on disk, so it vouches for the formula without importing torch.
    traced = [
        _trace(row, shapes) if fast or (_is_formula(row) and not row.entry) else (None, "")
        for row in activations
    ]
    seeds = range(options.seed, options.seed + options.seeds)
    cells, unidentified = [], {}
    for model in sorted(models, key=lambda model: -model.weight_count(data)):
        for activation, (program, why_not) in zip(activations, traced, strict=True):
            run = Run(model, activation, 0, options.protocol(model, options.rates[0]), program)
            backend = best.for_run(run, why_not)
            weights = _checked_size(run, data, backend)
            codes = {} if options.no_cache else code_identities(run, data, backend, seeds)
            if not codes and not options.no_cache:
                unidentified[model.name if model.build else activation.family] = True
            cells.append((run, backend, codes, weights))
    if unidentified:
        listener.warn(
            f"Runs of {', '.join(unidentified)} are not stored or reused: a trace cannot show all "
            "that the code computes, so an edit could go unnoticed."
        )
    tasks = []
    for seed in seeds:
        for cell, backend, codes, weights in cells:
            for rate in options.rates:
                run = replace(cell, seed=seed, protocol=replace(cell.protocol, lr=rate))
                key = run_key(run, data, backend, codes[seed]) if codes else None
                tasks.append(Task(run, backend, planner(run.model, run.activation), key, weights))
    return tasks


def _trace(activation: Activation, shapes: list[tuple[int, int]]) -> tuple[Program | None, str]:
    try:
        return program_of(activation, shapes), ""
    except NotElementwise as reason:
        return None, str(reason)


def _is_formula(activation: Activation) -> bool:
    return isinstance(activation.definition, str)


def _checked_size(run: Run, data: Dataset, backend: Backend) -> int:
    """The number of weights, after trying whatever code no trace has vouched for."""
    row = run.activation
    vouched = row.entry or (run.program and (_is_formula(row) or backend.engine != "reference"))
    if vouched and not run.model.build:
        return run.model.weight_count(data)
    from fts_bench.engines.user_code import check_network

    weights = check_network(run, data)
    _require_size(run.model, weights)
    return weights


def _require_size(model: Model, weights: int) -> None:
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"{model.name} has {weights:,} weights, about {weights * 4 / 1e9:,.0f} GB. "
            f"Use a model with at most {MAX_WEIGHTS:,}."
        )
