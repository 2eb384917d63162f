"""The runner, through which a study trains: it takes run specs and returns their records.

It ties together the rest of this package:

1. `planning.py` chooses each run's engine, and computes the key under which the run is stored.
2. `submission.py` looks the runs up in the store (`store/`), sends the missing ones to the workers
   (`workers/`), and saves them as they finish.
"""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache

from fts_bench.core.records import Failure, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.core.settings import Machine
from fts_bench.engines.contract import Backend, EngineFault, KernelFault
from fts_bench.engines.registry import REFERENCE
from fts_bench.execution.planning import Planner
from fts_bench.execution.stacks import make_job
from fts_bench.execution.store.run_store import Store
from fts_bench.execution.submission import FindRun, FinishedRuns, Submission
from fts_bench.execution.workers.interface import Workers
from fts_bench.execution.workers.local import LocalWorkers
from fts_bench.util.errors import Incomplete, InputError, Interrupted
from fts_bench.util.listener import Listener


class Runner:
    """Holds the store and the workers for one study. Call `run` any number of times, then `close`.

    `planner` is replaced whenever the runner has to change to another engine.
    """

    def __init__(self, machine: Machine, listener: Listener) -> None:
        self._listener = listener
        self._note_once = cache(listener.note)
        self._store: Store | None = None
        # Asked before the store. `suite` sets it, to use the runs that ship with the package.
        self.find_reference_run: FindRun = lambda planned: None
        with ExitStack() as resources:  # closes what is already open if a later step fails
            self._workers = resources.enter_context(closing(_open_workers(machine, listener)))
            best_backend = self._workers.best_backend()
            if machine.store_file:
                self._store = Store(machine.store_file, listener.warn)
                resources.callback(self._store.close)
            self.planner = self._make_planner(best_backend)
            self._resources = resources.pop_all()

    @property
    def has_store(self) -> bool:
        """False with --no-cache."""
        return self._store is not None

    def close(self) -> None:
        """Write any unsaved runs, and release the workers."""
        self._resources.close()

    def run(
        self, runs: Sequence[RunSpec], title: str = "", *, use_store: bool = True
    ) -> FinishedRuns:
        """Return a record or a failure for each run. They are trained in roughly the order given.

        A `title` labels the progress bar, and turns off the messages that count the runs. With
        `use_store=False`, every run is trained afresh and none is saved.

        Raises Interrupted on Ctrl-C, and Incomplete if the cluster is lost. Both carry the results
        so far.
        """
        store = self._store if use_store else None
        submission = self._submit(runs, store)
        try:
            try:
                submission.train(self._workers, title, self._note_once)
            except EngineFault as fault:
                # Start again with all the runs, so that no table mixes devices or precisions.
                self._change_engine(fault)
                submission = self._submit(runs, store)
                submission.train(self._workers, title, self._note_once)
        except CancelledError:
            finished = submission.finished()
            message = self._stop_message("The Dask scheduler was lost", finished, title)
            raise Incomplete(message, finished) from None
        except KeyboardInterrupt:
            finished = submission.finished()
            raise Interrupted(self._stop_message("Stopped", finished, title), finished) from None
        return submission.finished()

    def are_stored(self, runs: Sequence[RunSpec]) -> list[bool]:
        """Return, for each run, whether `run` would find it in the store. Trains nothing."""
        results = self._submit(runs, self._store).finished().results
        return [result is not None for result in results]

    def stored_results(self, runs: Sequence[RunSpec]) -> list[RunResult]:
        """Returns the records of those runs that are in the store. Trains nothing."""
        return list(filter(None, self._submit(runs, self._store).finished().results))

    def refusals(self, runs: Sequence[RunSpec]) -> list[Failure | None]:
        """Returns `refusal` for each run. Tracing thousands of formulas takes a while."""
        refusals = []
        with self._listener.task("Checking the candidates") as show_progress:
            for run in runs:
                refusals.append(self.refusal(run))
                show_progress(len(refusals) / len(runs))
        return refusals

    def refusal(self, run: RunSpec) -> Failure | None:
        """Returns a failure if the checks before training refuse the run, and otherwise None."""
        try:
            self.planner.plan([run])
        except InputError as error:
            names = run.data.name, run.model.name, run.activation.name
            return Failure(*names, run.seed, str(error).rstrip("."))
        return None

    def runs_at_once(self, run: RunSpec) -> int:
        """Return how many runs like this one the workers can train in about the time of one."""
        job = make_job(self.planner.plan([run]))
        engine = job.backend.engine
        # A GPU engine trains a stack of runs as one job. Further runs are nearly free until their
        # arithmetic takes longer than launching the kernels does.
        seconds_per_run, launch_seconds = engine.estimate_seconds(job)
        if seconds_per_run:
            runs_per_job = max(int(launch_seconds / seconds_per_run), 1)
        elif engine.stack_key(run) is None:  # the engine does not stack runs
            runs_per_job = 1
        else:  # it does, but has no estimate of their time
            runs_per_job = engine.largest_stack
        return self._workers.jobs_at_once(job.backend) * runs_per_job

    def save_after_stop(self) -> str:
        """Write any unsaved runs. Returns a sentence that tells the user what a rerun will do."""
        all_saved = self._store is not None and self._store.flush(in_a_hurry=True)
        if all_saved and self.planner.all_runs_have_keys:
            how = "again with --resume" if self.planner.has_loop_runs else "again"
            return f"Finished runs are stored: run the same command {how} to go on."
        return "Some runs could not be stored, so the same command will train them again."

    def _make_planner(self, best_backend: Backend) -> Planner:
        return Planner(best_backend, self._store, self._listener)

    def _submit(self, runs: Sequence[RunSpec], store: Store | None) -> Submission:
        return Submission(self.planner.plan(runs), store, self.find_reference_run, self._listener)

    def _change_engine(self, fault: EngineFault) -> None:
        """Give up an engine that cannot run on this machine, for the rest of the study."""
        failed = self.planner.best_backend
        if isinstance(fault, KernelFault):
            # Only our kernels failed. Plain PyTorch can go on using the same device.
            fallback = replace(failed, engine=REFERENCE)
        else:
            assert failed.fallback
            fallback = failed.fallback
        self._workers.cancel()
        self.planner = self._make_planner(replace(fallback, reason=str(fault)))

    def _stop_message(self, event: str, finished: FinishedRuns, title: str) -> str:
        """Save the finished runs, and say what happened and how to go on."""
        if not title:
            event += f" with {len(finished.records):,} of {len(finished.results):,} runs done"
        return f"{event}. {self.save_after_stop()}"


def _open_workers(machine: Machine, listener: Listener) -> Workers:
    if machine.scheduler is None:
        return LocalWorkers(machine)
    try:
        from fts_bench.execution.workers.cluster import ClusterWorkers
    except ModuleNotFoundError:
        raise InputError(
            "--scheduler needs Dask. Install fts-bench with its [cluster] extra."
        ) from None
    return ClusterWorkers(machine, listener)
