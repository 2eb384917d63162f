"""Records are joined by seed, never by their place in a list."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support import invented_study

from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.sweep import SweepResult

ROWS = ("relu", "fts:0", "fts:-0.2")


def with_seeds(study, seeds):
    return replace(study, records=[r for r in study.records if r.seed in seeds[r.activation]])


def results(study):
    base = study.activations[0]
    return SweepResult(study, [base], 0.1, [study.activations[1:]]), ConvergeResult(study, base, [])


@pytest.mark.parametrize("seed", range(15))
def test_activations_are_compared_on_the_seeds_that_they_share_in_any_order(seed):
    random = np.random.RandomState(seed)
    # Seeds differ far more than rows do, so a wrong pair would show.
    luck, common = random.normal(90, 2, 12), random.choice(12, 3, replace=False)
    ends = {row: luck + random.normal(0, 0.3, 12) for row in ROWS}
    rises = {row: random.randint(2, 9, 12) for row in ROWS}
    curves = {
        row: np.where(np.arange(1, 10) < rises[row][:, None], 20, ends[row][:, None])
        for row in ROWS
    }
    seeds = {row: {*common, *random.choice(12, random.randint(9))} for row in ROWS}
    study = with_seeds(invented_study(curves), seeds)
    shuffled = [study.records[place] for place in random.permutation(len(study.records))]
    swept, timed = results(replace(study, records=shuffled))

    for cell in swept.table:
        own = list(seeds[cell.activation])
        assert cell.seeds == len(own)
        assert cell.mean == pytest.approx(ends[cell.activation][own].mean())
    speedups = {row.activation: row.speedup for row in timed.arrivals if row.headline}
    for row in swept.comparisons:
        both = list(seeds[row.activation] & seeds["relu"])
        ours, theirs = ends[row.activation][both], ends["relu"][both]
        assert (row.seeds, row.seeds_won) == (len(both), sum(ours > theirs))
        assert row.difference == pytest.approx(np.mean(ours - theirs))
        assert row.p_value == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)
        ratios = rises["relu"][both] / rises[row.activation][both]
        assert speedups[row.activation] == pytest.approx(stats.gmean(ratios))
    for result, in_order in zip((swept, timed), results(study), strict=True):
        assert result.to_text("markdown") == in_order.to_text("markdown")
        assert result.rows() == in_order.rows()


@pytest.mark.parametrize(("seeds", "shared"), [({2, 3}, 0), ({1, 2, 3}, 1)])
def test_activations_that_share_too_few_seeds_get_no_test(seeds, shared):
    study = invented_study({"relu": [90, 91, 92, 93], "elu": [95, 96, 97, 98]})
    study = with_seeds(study, {"relu": {0, 1}, "elu": seeds})
    result = CompareResult(study, study.activations[:1], 0.1, [])
    (row,) = result.comparisons
    assert (row.seeds, row.p_value, row.verdict) == (shared, None, None)
    assert row.difference == (5 if shared else None)
    assert "too few seeds" in result.conclusion and "failed" not in result.to_text()
