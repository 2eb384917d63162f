"""Each candidate's verdict over all tasks of a study, which is also what --fail-on reads.

`stats/overall.py` combines the tasks' p-values. This module gathers its inputs, and adds what
p-values cannot say: that a candidate diverged, or did not learn.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fts_bench.stats import overall
from fts_bench.stats.overall import OverallVerdict, TaskResult
from fts_bench.stats.welch import contributions
from fts_bench.studies.analysis.comparison import Comparison
from fts_bench.studies.study import Study
from fts_bench.util.phrases import listing


@dataclass(frozen=True)
class Against:
    """A candidate against one baseline: the overall verdict, and the tasks' verdicts counted."""

    baseline: str
    verdict: OverallVerdict | None  # None with one seed, and in a smoke run
    better: int
    worse: int
    equivalent: int
    inconclusive: int


@dataclass(frozen=True)
class Overall:
    """A candidate against all baselines."""

    activation: str
    verdict: OverallVerdict | None  # the least favourable of those in `against`
    fault: str | None  # such as "diverged on GPT" or "did not learn on DFNN-8"
    against: list[Against]

    def fails(self, fail_on: str) -> bool:
        """Whether it fails `--fail-on worse` or `--fail-on not-better`."""
        if self.fault:
            return True
        if fail_on == "not-better":
            return self.verdict != "better"
        return self.verdict not in ("better", "equivalent", "inconclusive")


def overall_verdicts(study: Study, comparisons: Sequence[Comparison]) -> list[Overall]:
    """Return an `Overall` for each candidate, from its comparisons on all tasks."""
    by_pair: dict[tuple[str, str], list[Comparison]] = defaultdict(list)
    for comparison in comparisons:
        by_pair[comparison.activation, comparison.baseline].append(comparison)
    # All pairs are judged in one call, because it corrects for how many there are.
    verdicts = overall.overall_verdicts([_task_results(study, own) for own in by_pair.values()])
    by_candidate: dict[str, list[Against]] = defaultdict(list)
    for (candidate, baseline), verdict in zip(by_pair, verdicts, strict=True):
        by_candidate[candidate].append(_against(study, by_pair[candidate, baseline], verdict))

    results = []
    for candidate, against_each in by_candidate.items():
        own_verdicts = [against.verdict for against in against_each if against.verdict]
        least_favourable = overall.least_favourable(own_verdicts) if own_verdicts else None
        own_comparisons = [
            test for against in against_each for test in by_pair[candidate, against.baseline]
        ]
        fault = _describe_faults(study, own_comparisons)
        results.append(Overall(candidate, least_favourable, fault, against_each))
    return results


def _task_results(study: Study, comparisons: Sequence[Comparison]) -> list[TaskResult]:
    """Return the evidence from each task, for one candidate against one baseline."""
    results = []
    for comparison in comparisons:
        if comparison.p_value is None:
            results.append(TaskResult(comparison.verdict))
            continue
        task = study.task_of(comparison)
        candidate = study.activation(comparison.activation)
        baseline = study.activation(comparison.baseline)
        shared = study.on_shared_seeds(task, [candidate, baseline])
        ours, theirs = shared.values(task, candidate), shared.values(task, baseline)
        assert ours and theirs
        if comparison.test == "welch":
            differences = contributions(ours, theirs)
        else:
            differences = {seed: ours[seed] - theirs[seed] for seed in ours if seed in theirs}
        gains = [task.metric.merit(difference) for difference in differences.values()]
        # Tasks on the same data of the user's share their test examples, so they are correlated.
        test_set = task.data.fingerprint if task.objective.own_data else None
        results.append(
            TaskResult(comparison.verdict, comparison.p_value, gains, test_set, list(differences))
        )
    tasks_not_begun = len(study.design.tasks) - len(study.tasks)
    return results + [TaskResult()] * tasks_not_begun


def _against(study: Study, comparisons: Sequence[Comparison], verdict: OverallVerdict) -> Against:
    # A candidate is not better overall if a task without a test could have shown it to be worse.
    broke_down = any(_broke_down(study, comparison) for comparison in comparisons)
    stopped_early = len(study.tasks) < len(study.design.tasks)
    if verdict == "better" and (broke_down or stopped_early):
        verdict = "inconclusive"
    counts = Counter(comparison.verdict for comparison in comparisons)
    return Against(
        baseline=comparisons[0].baseline,
        verdict=verdict if study.testable else None,
        better=counts["better"],
        worse=counts["worse"],
        equivalent=counts["equivalent"],
        inconclusive=counts["inconclusive"],
    )


def _broke_down(study: Study, comparison: Comparison) -> bool:
    """Whether the baseline has a real result on the task, and the candidate has none."""
    if comparison.verdict == "runs missing":
        return True
    task = study.task_of(comparison)
    baseline_works = study.can_be_ranked(task, study.activation(comparison.baseline))
    return baseline_works and not study.can_be_ranked(task, study.activation(comparison.activation))


def _describe_faults(study: Study, comparisons: Sequence[Comparison]) -> str | None:
    """Return the rest of a sentence that starts with the candidate's name, or None."""

    def task_labels(selected: list[Comparison]) -> str:
        return listing(list(dict.fromkeys(study.task_of(test).label for test in selected)))

    faults = []
    if diverged := [test for test in comparisons if test.verdict == "diverged"]:
        faults.append(f"diverged on {task_labels(diverged)}")
    if not_learned := [test for test in comparisons if test.has_learned is False]:
        faults.append(f"did not learn on {task_labels(not_learned)}")
    if incomplete := [test for test in comparisons if test.verdict == "runs missing"]:
        faults.append(f"could not be tested on {task_labels(incomplete)}, where runs are missing")
    for baseline in dict.fromkeys(test.baseline for test in comparisons):
        verdicts = {test.verdict for test in comparisons if test.baseline == baseline}
        if verdicts == {"baseline diverged"}:
            faults.append(f"could not be tested, since {study.activation(baseline).label} diverged")
        elif verdicts == {None} and study.table:
            faults.append(f"has too few runs to test against {study.activation(baseline).label}")
    return listing(faults) or None
