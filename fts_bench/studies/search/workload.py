"""Estimates how much a search has yet to train, for --dry-run and for the note at its start."""

from collections.abc import Sequence

from fts_bench.core.activation import Activation
from fts_bench.core.records import RunResult
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.forecast import TYPICAL_LEARNING_RATES, Workload
from fts_bench.studies.procedures.progress import TaskProgress
from fts_bench.studies.procedures.standard import new_tunings
from fts_bench.studies.search.race import Race, RaceRuns
from fts_bench.studies.task import StudyTask
from fts_bench.util.listener import Listener

_TIMED_CANDIDATES = 4


def search_workload(race: Race, design: Design, task: StudyTask, runner: Runner) -> Workload:
    """Return the whole search's expected runs, less those at its start that are stored."""
    runs = RaceRuns(design, task)
    stored_lengths, is_complete = _replay(race, design, task, runner)
    if is_complete:
        return Workload(to_train=0, reused=len(stored_lengths), full_runs=[])
    expected = _expected_runs(race, runs)
    to_train = sum(number for number, _ in expected) - len(stored_lengths)
    full_runs = sum(number * length for number, length in expected) - sum(stored_lengths)
    to_train, full_runs = max(to_train, 1), max(full_runs, 1)  # it may need more than expected
    sample = _sample(race.screening.kept) or list(design.baselines)
    shares = [(activation, full_runs / len(sample)) for activation in sample]
    formulas = len(race.screening.kept) + len(race.screening.rescaled)
    new_formulas = max(formulas - len(stored_lengths), 0)
    return Workload(to_train, len(stored_lengths), shares, new_formulas)


def _expected_runs(race: Race, runs: RaceRuns) -> list[tuple[float, float]]:
    """Return groups of runs, each as their number and their share of a full run."""
    design, stages = runs.design, race.stages_on(runs)
    groups: list[tuple[float, float]] = []
    for stage in stages:
        groups.append((stage.entrants * stage.seeds, stage.length))
        if stage.tunes:
            groups.append((stage.entrants * TYPICAL_LEARNING_RATES, 1))
    if stages:
        groups.append((len(race.screening.rescaled), stages[0].length))

    confirmed = len(design.baselines) + min(race.finalist_count, len(race.screening.kept))
    groups.append((confirmed * len(design.seeds), 1))
    if tunings := list(new_tunings(design, runs.task).values()):
        groups.append((confirmed * TYPICAL_LEARNING_RATES * tunings[0].seeds, 1))
    return groups


def _replay(
    race: Race, design: Design, task: StudyTask, runner: Runner
) -> tuple[list[float], bool]:
    """Follow the search until a run is not stored. Returns those runs' lengths, and if it ended.

    Runs finish about in order, so it does not look past the first that is missing. That would
    trace every formula.
    """
    runs = RaceRuns(design, task)
    lengths: list[float] = []

    steps = race.procedure(TaskProgress(design, task, Listener()))
    try:
        current = next(steps)
        while True:
            results: list[RunResult] = []
            for run in current.runs:
                if refusal := runner.refusal(run):
                    results.append(refusal)
                elif stored := runner.stored_results([run]):
                    results += stored
                    lengths.append(runs.length_of(run))
                else:
                    return lengths, False
            current = steps.send(results)
    except StopIteration:
        return lengths, True


def _sample(candidates: Sequence[Activation]) -> list[Activation]:
    """Return a few formulas from across the list, whose times stand for those of all."""
    formulas = [
        candidate for candidate in candidates if candidate.is_formula and not candidate.gated
    ]
    stride = max(len(formulas) // _TIMED_CANDIDATES, 1)
    return formulas[stride // 2 :: stride][:_TIMED_CANDIDATES]
