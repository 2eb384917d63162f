"""Studies whose next runs depend on the last. Each column is a generator that asks for a round of
runs and is sent their results, so what it decides depends on those results alone."""

from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

from fts_bench.core.records import RunRecord, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.execution.planning import Planner
from fts_bench.execution.runner import Runner
from fts_bench.util.errors import Incomplete, Interrupted
from fts_bench.util.phrases import count

T = TypeVar("T")


class Round(NamedTuple):
    runs: Sequence[RunSpec]
    status: str = ""  # what they are for
    ahead: Iterable[RunSpec] = ()  # what may be asked for next, for workers that would be idle


Procedure = Generator[Round, list[RunResult], T]


class Rounds:
    """Trains what procedures ask for, each run once."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._planners: set[Planner] = set()  # the runner takes a new one with another engine
        self._endings: dict[Hashable, RunResult] = {}
        self._seconds: dict[Hashable, float] = {}  # of each cell's last run; 0 if it was stored

    def ending(self, run: RunSpec) -> RunResult | None:
        return self._endings.get(_name(run))

    @property
    def changed_engine(self) -> bool:
        return len(self._planners) > 1

    @property
    def trained(self) -> int:
        """How many runs did not come from the store."""
        return sum(not (isinstance(e, RunRecord) and e.cached) for e in self._endings.values())

    @property
    def tally(self) -> str:
        total, trained = len(self._endings), self.trained
        return f"{count(total, 'run')}: {total - trained:,} reused, {trained:,} trained."

    def carry_out(self, procedures: Sequence[Procedure[None]]) -> None:
        """Side by side, so that one fills the workers that another leaves idle."""
        asking = {each: asked for each in procedures if (asked := self._advanced(each, None))}
        while asking:
            self._train(list(asking.values()))
            advanced = ((each, self._advanced(each, asked)) for each, asked in asking.items())
            asking = {each: asked for each, asked in advanced if asked}

    def _advanced(self, procedure: Procedure[None], asked: Round | None) -> Round | None:
        """Its first round that needs training, or None at its end."""
        try:
            asked = asked or next(procedure)
            while all(map(self.ending, asked.runs)):
                asked = procedure.send([self._endings[_name(run)] for run in asked.runs])
        except StopIteration:
            return None
        return asked

    def _train(self, rounds: list[Round]) -> None:
        needed = {_name(run): run for each in rounds for run in each.runs if not self.ending(run)}
        ahead = filter(None, chain.from_iterable(zip_longest(*(each.ahead for each in rounds))))
        runs = sorted(needed.values(), key=lambda run: run.seed)  # for an early table
        runs = self._filled(runs, (run for run in ahead if not self.ending(run)))
        title = "; ".join(dict.fromkeys(each.status for each in rounds if each.status))
        try:
            self._keep(runs, self.runner.run(runs, title).results)
            self._planners.add(self.runner.planner)
        except (Interrupted, Incomplete) as stop:
            self._keep(runs, stop.result.results if stop.result else [])
            raise

    def _filled(self, runs: list[RunSpec], ahead: Iterator[RunSpec]) -> list[RunSpec]:
        """With as many later runs as give every worker the same number of long ones."""

        def seconds(run: RunSpec) -> float:
            return self._seconds.get(_cell(run), 0)

        slowest = max(runs, key=seconds)
        if not seconds(slowest):
            return runs
        width, long = self.runner.runs_at_once(slowest), seconds(slowest) / 2
        idle = -sum(seconds(run) >= long for run in runs) % width
        while idle and (run := next(ahead, None)):
            runs.append(run)
            idle -= seconds(run) >= long
        return sorted(runs, key=lambda run: seconds(run) < long)

    def _keep(self, runs: list[RunSpec], results: Sequence[RunResult | None]) -> None:
        for run, ending in zip(runs, results, strict=False):
            if ending:
                self._endings[_name(run)] = ending
            if isinstance(ending, RunRecord):
                self._seconds[_cell(run)] = 0 if ending.cached else ending.seconds


def _cell(run: RunSpec) -> Hashable:
    # By the objects' ids, as a user's code need not be hashable.
    return id(run.model), id(run.activation), run.task


def _name(run: RunSpec) -> Hashable:
    return _cell(run), run.recipe, run.seed
