import math
import shlex

import numpy as np
import pytest
from scipy import stats
from support import invented_study

from fts_bench.activations.catalogue import PAPER_RIVALS
from fts_bench.analysis import claims
from fts_bench.analysis.accuracy import against_baseline
from fts_bench.analysis.convergence import arrivals
from fts_bench.analysis.selection import best_setting
from fts_bench.analysis.statistics import Estimate, holm, seeds_needed, verdict
from fts_bench.results.comparison import CompareResult
from fts_bench.results.thresholds import SweepResult
from fts_bench.spec import PAPER_MODELS

RELU = [97.0, 97.2, 96.9, 97.1, 97.3]


def compared(curves, **more):
    study = invented_study({"relu": RELU} | curves, **more)
    rivals = [row for row in study.activations if row.family != "fts"]
    return CompareResult(study, study.activations[0], 0.1, rivals)


@pytest.mark.parametrize("seed", range(5))
def test_paired_test_equals_scipys(seed):
    a, b = np.random.RandomState(seed).normal(97, 0.2, (2, 2 + seed))
    ours, theirs = Estimate.of(a - b), stats.ttest_rel(a, b)
    assert ours.p_value == pytest.approx(theirs.pvalue)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()))
    for margin in np.geomspace(0.01, 5, 30):
        above = stats.ttest_1samp(a - b, -margin, alternative="greater").pvalue
        below = stats.ttest_1samp(a - b, margin, alternative="less").pvalue
        assert ours.within(margin) == (max(above, below) < 0.05)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    assert holm([0.6, 0.7]) == [1, 1]


def test_with_no_true_difference_few_columns_claim_one_and_intervals_cover():
    random, columns = np.random.RandomState(0), 1000
    names = [*PAPER_RIVALS, "fts:0", "fts:-0.2"]
    false_alarms = covered = 0
    for _ in range(columns):
        values = (97 + random.normal(0, 0.1, 5) + random.normal(0, 0.12, (9, 5))).round(2)
        study = invented_study(dict(zip(names, values.tolist(), strict=True)))
        rows = against_baseline(study, study.models[0], study.activations[0], 1.0)
        false_alarms += any(row.verdict in ("better", "worse") for row in rows)
        covered += sum(row.ci[0] <= 0 <= row.ci[1] for row in rows)
    assert 0.02 < false_alarms / columns < 0.06
    assert 0.94 < covered / (8 * columns) < 0.96


def test_each_verdict():
    wobble = np.array([0.01, -0.01, 0.02, 0, -0.02])
    gaps = {"swish": 0.5 + wobble, "elu": wobble - 0.5, "gelu": wobble, "mish": 30 * wobble}
    result = compared({name: (RELU + gap).tolist() for name, gap in gaps.items()})
    assert [(row.verdict, row.seeds_won) for row in result.comparisons] == [
        ("better", 5),
        ("worse", 0),
        ("equivalent", 2),
        ("inconclusive", 2),
    ]
    words = shlex.split(next(b for b in result.blocks() if str(b).startswith("fts-bench")))
    needed = result.comparisons[3].seeds_needed
    assert words[2:] == ["-m", "dfnn-5", "-a", "mish", "--seed", "5", "--seeds", str(needed)]


def test_the_seeds_needed_are_the_fewest_that_always_give_a_verdict():
    def always_decided(count):
        estimates = [Estimate(mean, 0.15, count) for mean in np.linspace(0, 0.2, 2000)]
        return all(verdict(e, 3 * e.p_value, 0.1) != "inconclusive" for e in estimates)

    needed = seeds_needed(0.15, 0.1, 3)
    assert always_decided(needed) and not always_decided(needed - 1)


def test_identical_runs_are_equivalent():
    (row,) = compared({"lrelu:0": RELU}).comparisons
    assert (row.verdict, row.difference, row.ci, row.p_value) == ("equivalent", 0, (0, 0), 1)


def test_one_more_digit_right_on_two_seeds_is_no_certainty():
    (row,) = compared({"relu": [97.0, 97.2], "gelu": [97.01, 97.21]}).comparisons
    assert row.verdict != "better" and row.ci[0] < 0 < row.ci[1]


def test_a_divergence_earns_nothing():
    result = compared({"fts:0": [99, 99.1, None, 99, 99.2], "swish": [99, None, 99, 99, 99]})
    assert [(c.mean, c.best_rival, c.beats_best_rival) for c in result.table] == [
        (97.1, True, False),
        (None, False, False),
        (None, False, False),
    ]
    assert {(r.verdict, r.difference, r.seeds_won) for r in result.comparisons} == {
        ("diverged", None, 4)
    }
    assert "diverged 1/5" in result.to_text()
    assert compared({"relu": [None, 97], "elu": [98, 98]}).comparisons[0].verdict == (
        "baseline diverged"
    )


def test_one_seed_and_a_smoke_run_give_no_verdict():
    for result in (
        compared({"relu": [97], "swish": [99]}),
        compared({"swish": [99] * 5}, name="mnist-5k"),
    ):
        assert result.comparisons[0].verdict is None and "better" not in result.to_text()


def test_marks_and_score():
    curves = {"relu": RELU, "swish": lambda model: [97.5 if model == "dfnn-5" else 96] * 5}
    curves |= {"fts:0": [97.5] * 5, "fts:-0.2": [98] * 5}
    study = invented_study(curves, ["dfnn-5", "dfnn-6"])
    result = SweepResult(study, study.activations[0], 0.1, [study.activations[2:]])
    assert [cell.activation for cell in result.table if cell.best_rival] == ["swish", "relu"]
    assert result.to_json()["scores"] == {"fts:0": 1, "fts:-0.2": 2}


def test_the_best_setting_is_picked_on_held_out_data_and_reported_on_the_test_set():
    tested = {"relu": RELU, "fts:0": [99] * 5, "fts:-0.1": [97] * 5, "fts:-0.2": [98] * 5}
    held = {"relu": RELU, "fts:0": [90] * 5, "fts:-0.1": RELU, "fts:-0.2": [97, 97.4, 97, 97, 97.2]}
    found = []
    for validation in (held, None):
        study = invented_study(tested, validation=validation)
        (best,) = SweepResult(study, study.activations[0], 0.1, [study.activations[1:]]).best
        found.append((best.activation, best.picked_on, best.test_accuracy, best.indistinguishable))
    assert found == [("fts:-0.2", "validation", 98, ["fts:-0.1"]), ("fts:0", "test", 99, [])]


def test_equal_settings_are_seldom_told_apart():
    random, split = np.random.RandomState(0), 0
    for _ in range(400):
        study = invented_study({f"fts:{t}": random.normal(97, 0.1, 5).tolist() for t in range(9)})
        split += len(best_setting(study, study.models, study.activations).indistinguishable) < 8
    assert 0.01 < split / 400 < 0.07


def test_arriving_at_the_same_evaluation_is_no_certainty():
    study = invented_study({"relu": [[20, 90]] * 3, "elu": [[30, 95]] * 3})
    *_, last = (r for r in arrivals(study, study.models[0], study.activations[0]) if r.headline)
    assert last.ci[0] < 0.8 and last.speedup == 1 and last.ci[1] > 1.2


def test_convergence_by_hand():
    slow = [[20, 40, 60, 80, 85, 91], [20, 40, 60, 90, 88, 89]]
    quick = [[30, 90, 95, 95, 95, 95], [30, 50, 90, 91, 92, 92]]
    stuck = [[30, 90, 90, 90, 90, 90], [30, 50, 60, 60, 60, 60]]
    study = invented_study({"relu": slow, "fts:-0.2": quick, "elu": stuck})
    found = arrivals(study, study.models[0], study.activations[0], [25])
    at = {(row.activation, row.target): row for row in found}
    # Each row shares a target with the baseline, so a weak third row does not lower FTS's.
    headlines = {key for key, row in at.items() if row.headline}
    assert headlines == {("relu", 90), ("fts:-0.2", 90), ("relu", 60), ("elu", 60)}
    base, fts, elu = (at[row.name, 90] for row in study.activations)
    assert (base.median_epochs, fts.median_epochs) == (5, 2.5)
    logs = np.log([6 / 2, 4 / 3])
    assert fts.speedup == pytest.approx(2)
    assert fts.ci == pytest.approx(np.exp(stats.ttest_1samp(logs, 0).confidence_interval()))
    assert (elu.reached, elu.median_epochs, elu.speedup, elu.ci) == (1, None, None, None)
    assert len({row.target for row in found}) >= 4
    assert all(row.speedup is None for row in found if row.target == 25)


def test_the_scorecards_rules():
    sharp, vague = Estimate(0.7, 0.1, 5), Estimate(0.1, 0.3, 5)
    assert claims.judge_size(sharp, 0.75) == "reproduced"
    assert claims.judge_size(sharp, 1.1) == claims.judge_size(sharp, -0.7) == "not reproduced"
    assert claims.judge_size(vague, 0.13) == "inconclusive"
    assert claims.judge_all_positive([sharp, sharp]) == "reproduced"
    assert claims.judge_all_positive([sharp, vague]) == "inconclusive"
    assert claims.judge_all_positive([sharp, Estimate(-0.7, 0.1, 5)]) == "not reproduced"
    small_and_sure, large_and_unsure = Estimate(0.13, 0.05, 5), Estimate(0.6, 0.9, 5)
    assert claims.deciding([None, small_and_sure, large_and_unsure]) == 2
    assert claims.deciding([Estimate(9, 9, 5), vague]) == 1
    assert claims.deciding([Estimate(-0.3, 0.5, 5), Estimate(-0.1, 0.01, 5), sharp]) == 1
    intervals = [(1.6, 2.5), (1.1, 1.4), (1.2, math.e), None]
    assert list(map(claims.judge_speedup, intervals)) == [
        "reproduced",
        "not reproduced",
        "inconclusive",
        "inconclusive",
    ]


def test_a_whole_scorecard():
    from fts_bench.results.reproduction import ReproduceResult

    random = np.random.RandomState(1)

    def runs(final, rise):
        ends = final + random.normal(0, 0.01, (5, 1))
        return np.where(np.arange(20) < rise, 50, ends).tolist()

    curves = {name: runs(97 if name == "relu" else 96, 15) for name in PAPER_RIVALS}
    curves |= {f"fts:{0 - n / 20:g}": runs(97.7 - abs(n - 4) / 10, 3) for n in range(9)}
    study = invented_study(curves, PAPER_MODELS, "mnist")
    result = ReproduceResult(study, study.activations[7:])
    outcomes = {n: [c.outcome for c in result.claims if c.number == n] for n in range(1, 8)}
    assert outcomes[1][:3] == ["reproduced", "not reproduced", "reproduced"]
    assert outcomes[2] == outcomes[3] == outcomes[4] == outcomes[7] == ["reproduced"]
    assert set(outcomes[5] + outcomes[6]) == {"not reproduced"}
    assert "widths are inferred" in result.to_text()
    for claim in result.claims[1:6]:
        low, high = claim.predicted
        assert (low <= float(claim.paper) <= high) == (claim.outcome == "reproduced")
        assert low < claim.ci[0] < claim.estimate and f"{high:+.2f}" in claim.measured
    assert "{[}$-$" in result.to_text("latex") and "{[}-" not in result.to_text("latex")
    for row, unproven in (("fts:0", {3, 4, 5, 6}), ("relu", {1, 2, 4, 7})):
        broken = invented_study(curves | {row: [None, *curves[row][1:]]}, PAPER_MODELS, "mnist")
        card = ReproduceResult(broken, broken.activations[7:]).claims
        assert len(card) == len(result.claims)
        assert not unproven & {claim.number for claim in card if claim.outcome == "reproduced"}
    other = invented_study(curves, PAPER_MODELS, "kmnist")
    assert not ReproduceResult(other, other.activations[7:]).claims
