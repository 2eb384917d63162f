"""Each candidate's verdict over all tasks, against each baseline, and the gate that reads them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fts_bench.stats import overall
from fts_bench.stats.overall import OverallVerdict, TaskResult
from fts_bench.studies.comparison import Comparison, paired_differences
from fts_bench.studies.study import Study
from fts_bench.util.phrases import listing


@dataclass(frozen=True)
class Against:
    """A candidate against one baseline: its verdict, and on how many tasks it got each."""

    baseline: str
    verdict: OverallVerdict | None  # None with one seed, and in a smoke run
    better: int
    worse: int
    equivalent: int
    inconclusive: int


@dataclass(frozen=True)
class Overall:
    activation: str
    verdict: OverallVerdict | None  # the least favourable of those in `against`
    fault: str | None  # in words: it diverged, did not learn, or had no baseline to be tested on
    against: list[Against]

    def fails(self, gate: str) -> bool:
        passing = ("better",) if gate == "not-better" else ("better", "equivalent", "inconclusive")
        return bool(self.fault) or self.verdict not in passing


def overall_verdicts(study: Study, comparisons: Sequence[Comparison]) -> list[Overall]:
    pairs: dict[tuple[str, str], list[Comparison]] = {}
    for test in comparisons:
        pairs.setdefault((test.activation, test.baseline), []).append(test)
    verdicts = overall.overall_verdicts([_task_results(study, tests) for tests in pairs.values()])
    against: dict[str, list[Against]] = {}
    for ((candidate, _), tests), verdict in zip(pairs.items(), verdicts, strict=True):
        against.setdefault(candidate, []).append(_against(study, tests, verdict))

    results = []
    for candidate, by_baseline in against.items():
        given = [each.verdict for each in by_baseline if each.verdict]
        least = overall.least_favourable(given) if given else None
        own = [test for test in comparisons if test.activation == candidate]
        results.append(Overall(candidate, least, _fault(study, own), by_baseline))
    return results


def _task_results(study: Study, tests: Sequence[Comparison]) -> list[TaskResult]:
    results = []
    for test in tests:
        column = study.task_of(test)
        if test.p_value is None:
            results.append(TaskResult(test.verdict))
            continue
        pair = study.activation(test.activation), study.activation(test.baseline)
        shared = study.on_shared_seeds(column, pair)
        differences = paired_differences(*(shared.values(column, side) for side in pair))
        gains = [column.metric.merit(difference) for difference in differences]
        sample = column.data.fingerprint if column.objective.own_data else None
        results.append(TaskResult(test.verdict, test.p_value, gains, sample))
    not_begun = len(study.design.tasks) - len(study.tasks)
    return results + [TaskResult()] * not_begun


def _against(study: Study, tests: Sequence[Comparison], verdict: OverallVerdict) -> Against:
    broke_down = any(test.baseline_has_learned and not test.has_learned for test in tests)
    stopped_early = len(study.tasks) < len(study.design.tasks)
    if verdict == "better" and (broke_down or stopped_early):  # it may be worse on such a task
        verdict = "inconclusive"
    counts = Counter(test.verdict for test in tests)
    return Against(
        tests[0].baseline,
        verdict if study.testable else None,
        counts["better"],
        counts["worse"],
        counts["equivalent"],
        counts["inconclusive"],
    )


def _fault(study: Study, tests: Sequence[Comparison]) -> str | None:
    places = {
        "diverged": [test for test in tests if test.verdict == "diverged"],
        "did not learn": [test for test in tests if test.has_learned is False],
    }
    faults = []
    for fault, where in places.items():
        if labels := list(dict.fromkeys(study.task_of(test).label for test in where)):
            faults.append(f"{fault} on {listing(labels)}")
    for baseline in dict.fromkeys(test.baseline for test in tests):
        if all(t.verdict == "baseline diverged" for t in tests if t.baseline == baseline):
            faults.append(f"could not be tested, since {study.activation(baseline).label} diverged")
    return listing(faults) or None
