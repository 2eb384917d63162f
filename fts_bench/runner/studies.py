"""Carry out a study, from the options to the records."""

from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from fts_bench.activations.activation import Activation
from fts_bench.data.dataset import ColumnChoices, Dataset
from fts_bench.data.load import load_dataset
from fts_bench.data.prepare import with_validation
from fts_bench.engines.backend import Backend
from fts_bench.engines.contract import EngineFault
from fts_bench.errors import Incomplete, InputError, Interrupted
from fts_bench.listener import Listener
from fts_bench.options import Options, as_list
from fts_bench.phrases import listing
from fts_bench.runner.dispatch import Dispatcher
from fts_bench.runner.local import LocalWorkers
from fts_bench.runner.tasks import Planner, list_tasks
from fts_bench.runner.workers import Workers
from fts_bench.spec import LEAST_STEPS, MAX_RUNS, Model, Protocol, Run
from fts_bench.store import Store
from fts_bench.study import Failure, Study, recipe_epochs

_USUAL_HELD_OUT_SHARE = 0.1


def run_study(
    models: list[Model],
    activations: list[Activation],
    planner: Planner,
    options: Options,
    listener: Listener,
) -> Study:
    """If it is stopped, the exception holds the study of the seeds that are complete."""
    count = len(models) * len(activations) * len(options.rates) * options.seeds
    if count > MAX_RUNS:
        raise InputError(
            f"This study has {count:,} runs, and the limit is {MAX_RUNS:,}. "
            "Use fewer seeds, rows, models or rates."
        )
    with ExitStack() as stack:
        workers = stack.enter_context(closing(_workers(options, listener)))
        backend = workers.backend()  # a missing device is refused before any download
        store = None
        if file := options.store_file:
            store = stack.enter_context(closing(Store(file, listener.warn)))
        data = _load(options, listener)
        if _take_ids(models, activations[0], data, options):
            data = _load(options, listener, as_ids=True)
        budgeted = _with_epochs(options, data, listener)

        def planned(backend: Backend) -> Dispatcher:
            tasks = list_tasks(models, activations, planner, data, budgeted, backend, listener)
            return Dispatcher(tasks, data, store, listener)

        dispatcher = planned(backend)
        try:
            try:
                dispatcher.train(workers)
            except EngineFault as fault:
                # All of the study moves, since a table never mixes devices or precisions.
                assert backend.fallback
                workers.cancel()
                dispatcher = planned(replace(backend.fallback, reason=str(fault)))
                dispatcher.train(workers)
        except (KeyboardInterrupt, CancelledError) as stop:
            study = _gather(models, activations, options, dispatcher)
            kept = store and store.saved_all and all(task.key for task in dispatcher.tasks)
            state = f"with {len(dispatcher.records):,} of {count:,} runs done. " + (
                "Finished runs are stored: run the same command again to go on."
                if kept
                else "Not all could be stored, so the same command will train those again."
            )
            partial = study if study.records else None
            if isinstance(stop, CancelledError):
                raise Incomplete(f"The Dask scheduler was lost {state}", partial) from None
            raise Interrupted(f"Stopped {state}", partial) from None
    return _gather(models, activations, options, dispatcher)


def _workers(options: Options, listener: Listener) -> Workers:
    if options.scheduler is None:
        return LocalWorkers(options)
    try:
        from fts_bench.runner.cluster import ClusterWorkers
    except ModuleNotFoundError:
        raise InputError(
            "--scheduler needs Dask. Install fts-bench with its [cluster] extra."
        ) from None
    return ClusterWorkers(options, listener)


def _load(options: Options, listener: Listener, as_ids: bool = False) -> Dataset:
    data = load_dataset(
        options.dataset,
        options.data_folder,
        options.stays_offline,
        options.mirror,
        ColumnChoices(
            None if options.label_column is None else str(options.label_column),
            tuple(map(str, as_list(options.drop_column))),
            tuple(map(str, as_list(options.keep_column))),
        ),
        listener,
        as_ids,
    )
    if options.validation is not None:
        return with_validation(data, options.validation)
    if len(options.rates) > 1:
        return with_validation(data, max(1, round(_USUAL_HELD_OUT_SHARE * len(data.train))))
    return data


def _take_ids(models: list[Model], row: Activation, data: Dataset, options: Options) -> bool:
    """Whether the networks look their inputs up, as an embedding does, so that none may change."""
    if not data.given_shape or not any(model.build for model in models):
        return False
    from fts_bench.data.lookups import looks_up_inputs
    from fts_bench.engines.networks import Network
    from fts_bench.engines.reference import on_cpu

    takers = []
    for model in (model for model in models if model.build):
        run = Run(model, row, 0, options.protocol(model, options.rates[0]))
        # A network that cannot be built is refused later, with the cause.
        with on_cpu(run), suppress(Exception, SystemExit):
            body = Network(run, replace(data, shape=data.given_shape)).body
            takers += [model.label] * looks_up_inputs(body.eval(), data.given_shape)
    if takers and (others := [model.label for model in models if model.label not in takers]):
        raise InputError(
            f"The inputs must be unchanged ids for {listing(takers)}, but scaled numbers for "
            f"{listing(others)}. Run a command for each kind of network."
        )
    return bool(takers)


def _with_epochs(options: Options, data: Dataset, listener: Listener) -> Options:
    if options.epochs is not None:
        return options
    epochs = recipe_epochs(data, options.batch_size)
    if epochs > Protocol.epochs:
        listener.note(
            f"Each run takes {epochs:,} epochs, to make at least {LEAST_STEPS:,} steps. "
            "--epochs sets another number."
        )
    return replace(options, epochs=epochs)


def _gather(
    models: list[Model], activations: list[Activation], options: Options, dispatcher: Dispatcher
) -> Study:
    runs = [task.run for task in dispatcher.tasks]
    ended = dispatcher.records.keys() | dispatcher.failures.keys()
    unfinished = {run.seed for number, run in enumerate(runs) if number not in ended}
    model_order = {model.name: place for place, model in enumerate(models)}
    row_order = {activation.name: place for place, activation in enumerate(activations)}
    records = [record for record in dispatcher.records.values() if record.seed not in unfinished]
    records.sort(
        key=lambda r: (model_order[r.model], row_order[r.activation], r.protocol.lr, r.seed)
    )
    failures = [
        Failure(runs[number].model.name, runs[number].activation.name, runs[number].seed, error)
        for number, error in sorted(dispatcher.failures.items())
        if runs[number].seed not in unfinished
    ]
    seeds = sorted({run.seed for run in runs} - unfinished)
    return Study(
        options, dispatcher.data, models, activations, seeds, records, failures, bool(unfinished)
    )
