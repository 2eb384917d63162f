"""One verdict for each row, over all columns and baselines, and the gate that reads it."""

from collections.abc import Sequence
from dataclasses import dataclass

from fts_bench.stats.verdicts import OverallVerdict, overall
from fts_bench.studies.comparison import Comparison
from fts_bench.studies.study import Study
from fts_bench.util.phrases import listing


@dataclass(frozen=True)
class Overall:
    activation: str
    verdict: OverallVerdict | None  # None with one seed, and in a smoke run
    fault: str | None = None  # where it diverged or did not learn, in words

    def fails(self, gate: str) -> bool:
        passing = ("better",) if gate == "not-better" else ("better", "equivalent", "inconclusive")
        return bool(self.fault) or self.verdict not in passing


def overall_verdicts(study: Study, comparisons: Sequence[Comparison]) -> list[Overall]:
    names = dict.fromkeys(test.activation for test in comparisons)
    return [_overall(study, [t for t in comparisons if t.activation == name]) for name in names]


def _overall(study: Study, tests: list[Comparison]) -> Overall:
    found = [[test.across_columns for test in tests if c.holds(test)] for c in study.columns]
    missing = len(study.design.problems) - len(study.columns)  # a stop came before their turn
    # A loss that only its own column can show, or a breakdown where a baseline had none.
    doubted = any(
        test.verdict == "worse" or (test.baseline_has_learned and not test.has_learned)
        for test in tests
    )
    verdict = overall([*found, *[[None]] * missing], doubted or bool(missing))
    places = {
        "diverged": [test for test in tests if test.verdict == "diverged"],
        "did not learn": [test for test in tests if test.has_learned is False],
    }
    faults = [
        f"{fault} on {listing(list({study.column_of(test).label: None for test in where}))}"
        for fault, where in places.items()
        if where
    ]
    return Overall(
        tests[0].activation, verdict if study.testable else None, listing(faults) or None
    )
