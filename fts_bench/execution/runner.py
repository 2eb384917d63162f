"""Run specs in, records out, as often as a study likes, over one store and one set of workers."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache

from fts_bench.core.run import RunSpec
from fts_bench.core.settings import Machine
from fts_bench.engines.contract import EngineFault, KernelFault
from fts_bench.engines.registry import REFERENCE
from fts_bench.execution.planning import Planner
from fts_bench.execution.stacks import job_of
from fts_bench.execution.store.run_store import Store
from fts_bench.execution.submission import FinishedRuns, Submission
from fts_bench.execution.workers.interface import Workers
from fts_bench.execution.workers.local import LocalWorkers
from fts_bench.util.errors import Incomplete, InputError, Interrupted
from fts_bench.util.listener import Listener


class Runner:
    """Close it when the study is over."""

    def __init__(self, machine: Machine, listener: Listener) -> None:
        self.listener, self.store = listener, None
        self._note_once = cache(listener.note)
        with ExitStack() as held:
            self.workers = held.enter_context(closing(_workers(machine, listener)))
            best = self.workers.backend()
            if file := machine.store_file:
                self.store = held.enter_context(closing(Store(file, listener.warn)))
            self.planner = Planner(best, bool(self.store), listener)
            self.close = held.pop_all().close

    def are_stored(self, runs: Sequence[RunSpec]) -> list[bool]:
        return list(map(bool, self._batch(runs).outcome.results))

    def _batch(self, runs: Sequence[RunSpec], use_store: bool = True) -> Submission:
        return Submission(self.planner.plan(runs), self.store if use_store else None, self.listener)

    def runs_at_once(self, run: RunSpec) -> int:
        """How many such runs the workers train in about the time of one."""
        job = job_of(self.planner.plan([run]))
        engine = job.backend.engine
        each, least = engine.estimate_seconds(job)
        most = 1 if engine.stack_key(run) is None else engine.largest_stack
        return self.workers.slots(job.backend) * (max(int(least / each), 1) if each else most)

    def run(
        self, runs: Sequence[RunSpec], title: str = "", *, use_store: bool = True
    ) -> FinishedRuns:
        """In about this order. If it is stopped, the exception holds the outcome so far."""

        def after(event: str) -> str:
            done = f" with {len(batch.records):,} of {len(runs):,} runs done" * (not title)
            return f"{event}{done}. {self.save_after_stop()}"

        batch = self._batch(runs, use_store)
        try:
            try:
                batch.train(self.workers, title, self._note_once)
            except EngineFault as fault:
                # Every run moves, since a table never mixes devices or precisions.
                best = self.planner.best
                plain = replace(best, engine=REFERENCE)
                fallback = plain if isinstance(fault, KernelFault) else best.fallback
                assert fallback
                self.workers.cancel()
                self.planner = Planner(
                    replace(fallback, reason=str(fault)), bool(self.store), self.listener
                )
                batch = self._batch(runs, use_store)
                batch.train(self.workers, title, self._note_once)
        except CancelledError:
            raise Incomplete(after("The Dask scheduler was lost"), batch.outcome) from None
        except KeyboardInterrupt:
            raise Interrupted(after("Stopped"), batch.outcome) from None
        return batch.outcome

    def save_after_stop(self) -> str:
        """After a stop: save what has finished, and say what a rerun will do."""
        if self.store and self.store.finish(hurried=True) and self.planner.has_keyed_all:
            return "Finished runs are stored: run the same command again to go on."
        return "Some runs could not be stored, so the same command will train them again."


def _workers(machine: Machine, listener: Listener) -> Workers:
    if machine.scheduler is None:
        return LocalWorkers(machine)
    try:
        from fts_bench.execution.workers.cluster import ClusterWorkers
    except ModuleNotFoundError:
        raise InputError(
            "--scheduler needs Dask. Install fts-bench with its [cluster] extra."
        ) from None
    return ClusterWorkers(machine, listener)
