"""Trains the runs that procedures ask for, round by round.

Which runs a study needs can depend on earlier results, as in tuning and --until-decided. So the
work on each task is a generator: it yields a `Round` of runs, and is sent their results. Its
decisions depend on those results alone, never on the store or on the number of workers.
"""

from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from fts_bench.core.records import RunRecord, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.execution.planning import Planner
from fts_bench.execution.runner import Runner
from fts_bench.util.errors import Incomplete, Interrupted
from fts_bench.util.phrases import count


class Round(NamedTuple):
    """Runs that must all finish before the next decision."""

    runs: Sequence[RunSpec]
    status: str = ""  # the progress bar's title
    likely_next: Iterable[RunSpec] = ()  # trained early if workers would otherwise be idle
    # Whether an activation that is refused before training only fails its runs, and not the study.
    may_be_refused: bool = False


Steps = Generator[Round, list[RunResult], None]


class RoundTrainer:
    """Drives generators of rounds, and remembers the results so that no run trains twice."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._results: dict[Hashable, RunResult] = {}
        # The duration of each activation's latest run on each task. 0 if it came from the store.
        self._seconds: dict[Hashable, float] = {}
        self._planners: set[Planner] = set()  # the runner replaces its planner if an engine fails

    def result(self, run: RunSpec) -> RunResult | None:
        """Return the run's result, or None if it has not finished."""
        return self._results.get(_run_id(run))

    @property
    def changed_engine(self) -> bool:
        """Whether an engine failed between rounds, so that the results come from two engines."""
        return len(self._planners) > 1

    @property
    def trained(self) -> int:
        """How many runs did not come from the store."""
        records = [result for result in self._results.values() if isinstance(result, RunRecord)]
        return len(self._results) - sum(record.cached for record in records)

    @property
    def tally(self) -> str:
        """A sentence that counts the reused and the trained runs."""
        total = len(self._results)
        return f"{count(total, 'run')}: {total - self.trained:,} reused, {self.trained:,} trained."

    def train(self, only_round: Round) -> list[RunResult]:
        """Train one round outside any generator, and return its results."""
        self._train([only_round])
        return [self._results[_run_id(run)] for run in only_round.runs]

    def run_to_the_end(self, generators: Sequence[Steps]) -> None:
        """Train the rounds of all generators together, so that they share the workers."""
        waiting: dict[Steps, Round | None] = dict.fromkeys(generators)
        while True:
            rounds = {}
            for steps, last_round in waiting.items():
                if next_round := self._next_untrained_round(steps, last_round):
                    rounds[steps] = next_round
            if not rounds:
                return
            self._train(list(rounds.values()))
            waiting = dict(rounds)

    def _next_untrained_round(self, steps: Steps, last_round: Round | None) -> Round | None:
        """Send the generator results until it asks for a run that has none. None if it ends."""
        try:
            current = last_round or next(steps)
            while all(self.result(run) for run in current.runs):
                current = steps.send([self._results[_run_id(run)] for run in current.runs])
        except StopIteration:
            return None
        return current

    def _train(self, rounds: list[Round]) -> None:
        for current in rounds:
            if current.may_be_refused:
                self._remember(current.runs, self.runner.refusals(current.runs))
        needed = {}
        for run in chain.from_iterable(current.runs for current in rounds):
            if not self.result(run):
                needed[_run_id(run)] = run
        if not needed:
            return
        # Seed by seed, so that an interrupted study has a complete table for its first seeds.
        runs = sorted(needed.values(), key=lambda run: run.seed)
        runs = self._with_idle_workers_filled(runs, self._likely_next(rounds))
        title = "; ".join(dict.fromkeys(current.status for current in rounds if current.status))
        try:
            self._remember(runs, self.runner.run(runs, title).results)
            self._planners.add(self.runner.planner)
        except (Interrupted, Incomplete) as stop:
            self._remember(runs, stop.result.results if stop.result else [])
            raise

    def _likely_next(self, rounds: list[Round]) -> Iterator[RunSpec]:
        """Yield the rounds' untrained `likely_next` runs, taking one from each round in turn."""
        for runs in zip_longest(*(current.likely_next for current in rounds)):
            for run in runs:
                if run and not self.result(run):
                    yield run

    def _with_idle_workers_filled(
        self, runs: list[RunSpec], spare_runs: Iterator[RunSpec]
    ) -> list[RunSpec]:
        """Add spare runs until every worker has the same number of long runs, and put those first.

        A run is long if it is expected to take at least half as long as the slowest.
        """
        slowest = max(runs, key=self._expected_seconds)
        threshold = self._expected_seconds(slowest) / 2
        workers = self.runner.runs_at_once(slowest) if threshold else 1
        if workers == 1:  # or nothing has been timed yet
            return runs

        def is_long(run: RunSpec) -> bool:
            return self._expected_seconds(run) >= threshold

        long_runs = sum(map(is_long, runs))
        while long_runs % workers and (spare := next(spare_runs, None)):
            runs.append(spare)
            if is_long(spare):
                long_runs += 1
        return sorted(runs, key=is_long, reverse=True)

    def _expected_seconds(self, run: RunSpec) -> float:
        return self._seconds.get(_activation_on_task(run), 0)

    def _remember(self, runs: Sequence[RunSpec], results: Sequence[RunResult | None]) -> None:
        for run, result in zip(runs, results, strict=False):
            if result:
                self._results[_run_id(run)] = result
            if isinstance(result, RunRecord):
                self._seconds[_activation_on_task(run)] = 0 if result.cached else result.seconds


def _activation_on_task(run: RunSpec) -> Hashable:
    # Uses the objects' ids, because the user's code need not be hashable.
    return id(run.model), id(run.activation), run.task


def _run_id(run: RunSpec) -> Hashable:
    return _activation_on_task(run), run.recipe, run.seed
