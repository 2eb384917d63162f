"""--until-decided: add seeds to the comparisons that have no verdict yet.

Seeds are added one at a time and in order, however many are already in the store. So the verdict
does not depend on what was trained before, or on the number of workers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fts_bench.core.records import RunResult
from fts_bench.core.run import RunSpec
from fts_bench.studies.analysis.comparison import Comparison, against_baselines
from fts_bench.studies.procedures.progress import TaskProgress
from fts_bench.studies.procedures.rounds import Round, Steps
from fts_bench.studies.study import Study
from fts_bench.util.phrases import abridged

_MAX_NAMES_IN_A_NOTE = 4


def add_seeds_until_decided(progress: TaskProgress, max_seeds: int) -> Steps:
    """Train `progress.judged_runs`, and then add to them until every comparison has a verdict."""
    seeds = _SeedCounter(progress.judged_runs, progress.design.seeds, max_seeds)
    results = list((yield Round(progress.judged_runs, "First seeds")))
    last_names = ""
    while undecided := _undecided_comparisons(progress, results, max_seeds):
        seeds_so_far = max(comparison.seeds for comparison in undecided)
        labels = dict.fromkeys(seeds.label(comparison.activation) for comparison in undecided)
        names = abridged(list(labels), _MAX_NAMES_IN_A_NOTE)
        if names != last_names:
            task = progress.task.label
            progress.listener.note(f"Undecided on {task} after {seeds_so_far} seeds: {names}.")
            last_names = names

        runs, involved = [], []
        for comparison in undecided:
            for name in (comparison.baseline, comparison.activation):
                runs += seeds.extend(name, comparison.seeds + 1)
                involved.append(name)
        progress.judged_runs += runs
        status = f"Seed {seeds_so_far + 1} of at most {max_seeds}"
        results += yield Round(runs, status, seeds.later_runs(list(dict.fromkeys(involved))))


class _SeedCounter:
    """Counts the seeds that each activation has been given, and makes the runs for further ones."""

    def __init__(self, first_runs: Sequence[RunSpec], first_seeds: range, max_seeds: int) -> None:
        self._first_seed = first_seeds[0]
        self._max_seeds = max_seeds
        self._templates = {run.activation.name: run for run in first_runs}
        self._counts = dict.fromkeys(self._templates, len(first_seeds))

    def label(self, name: str) -> str:
        return self._templates[name].activation.label

    def extend(self, name: str, seeds: int) -> list[RunSpec]:
        """Return the runs that bring an activation up to this many seeds, and count them."""
        runs = [self._run(name, index) for index in range(self._counts[name], seeds)]
        self._counts[name] += len(runs)
        return runs

    def later_runs(self, names: list[str]) -> Iterator[RunSpec]:
        """Yield the runs that these activations would need next, without counting them."""
        for lookahead in range(self._max_seeds):
            for name in names:
                index = self._counts[name] + lookahead
                if index < self._max_seeds:
                    yield self._run(name, index)

    def _run(self, name: str, index: int) -> RunSpec:
        return replace(self._templates[name], seed=self._first_seed + index)


def _undecided_comparisons(
    progress: TaskProgress, results: Sequence[RunResult], max_seeds: int
) -> list[Comparison]:
    design, task = progress.design, progress.task
    tunings = {(task, name): tuning for name, tuning in progress.tunings.items()}
    study = replace(Study.of(design, [task], results), tunings=tunings)
    comparisons = against_baselines(study, task, design.baselines, design.margin)
    return [test for test in comparisons if test.seeds < max_seeds and _needs_more_seeds(test)]


def _needs_more_seeds(comparison: Comparison) -> bool:
    if not comparison.across_columns:  # nothing can be tested, for example after a divergence
        return False
    if not comparison.ci:  # still too few seeds for an interval
        return True
    return comparison.across_columns == "inconclusive" and not comparison.out_of_reach
