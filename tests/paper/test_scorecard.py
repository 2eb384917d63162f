"""How the claims of the FTS paper are judged, on invented results."""

from collections import defaultdict

import numpy as np
import pytest
from support import invented_study

from fts_bench.models.registry import PAPER_WIDTHS
from fts_bench.paper import rules
from fts_bench.paper.presets import PAPER_RIVALS
from fts_bench.paper.reproduction import ReproduceResult
from fts_bench.report.render.latex import latex
from fts_bench.stats.paired import Estimate

# Differences between two activations, as (mean, standard deviation, seeds).
CLEAR_GAIN = Estimate(0.7, 0.1, 5)
CLEAR_DROP = Estimate(-0.7, 0.1, 5)
UNCLEAR = Estimate(0.1, 0.3, 5)


def test_a_stated_difference_needs_the_right_sign_and_size():
    assert rules.judge_size(CLEAR_GAIN, 0.75) == "reproduced"
    assert rules.judge_size(CLEAR_GAIN, 1.1) == "not reproduced"
    assert rules.judge_size(CLEAR_GAIN, -0.7) == "not reproduced"
    assert rules.judge_size(UNCLEAR, 0.13) == "inconclusive"


def test_beating_all_needs_every_difference_to_be_positive():
    assert rules.judge_all_positive([CLEAR_GAIN, CLEAR_GAIN]) == "reproduced"
    assert rules.judge_all_positive([CLEAR_GAIN, UNCLEAR]) == "inconclusive"
    assert rules.judge_all_positive([CLEAR_GAIN, CLEAR_DROP]) == "not reproduced"


def test_the_difference_that_is_shown_explains_the_outcome():
    small_clear_gain, large_unclear_gain = Estimate(0.13, 0.05, 5), Estimate(0.6, 0.9, 5)
    assert rules.deciding_index([None, small_clear_gain, large_unclear_gain]) == 2
    assert rules.deciding_index([Estimate(9, 9, 5), UNCLEAR]) == 1
    large_unclear_drop, small_clear_drop = Estimate(-0.3, 0.5, 5), Estimate(-0.1, 0.01, 5)
    assert rules.deciding_index([large_unclear_drop, small_clear_drop, CLEAR_GAIN]) == 1


def test_a_speedup_is_judged_by_its_whole_interval():
    assert rules.judge_speedup((1.6, 2.5)) == "reproduced"
    assert rules.judge_speedup((1.1, 1.4)) == "not reproduced"
    assert rules.judge_speedup((1.2, 2.7)) == "inconclusive"
    assert rules.judge_speedup(None) == "inconclusive"


def invented_curves():
    """Return 5 seeds' accuracy over 20 epochs, for each of the paper's activations.

    ReLU ends at 97%, and the other rivals at 96%. FTS gets there four times as soon. It ends at
    97.7% for T = -0.2, and lower the further T is from that.
    """
    random = np.random.RandomState(1)

    def curves(final_accuracy, epochs_to_rise):
        finals = final_accuracy + random.normal(0, 0.01, (5, 1))
        return np.where(np.arange(20) < epochs_to_rise, 50, finals).tolist()

    by_activation = {name: curves(97 if name == "relu" else 96, 15) for name in PAPER_RIVALS}
    for step in range(9):
        threshold = -step / 20
        by_activation[f"fts:{threshold:g}"] = curves(97.7 - abs(step - 4) / 10, 3)
    return by_activation


def reproduction_of(curves, dataset="mnist"):
    study = invented_study(curves, PAPER_WIDTHS, dataset)
    return ReproduceResult(study, study.activations[len(PAPER_RIVALS) :])


def test_a_whole_scorecard():
    result = reproduction_of(invented_curves())
    outcomes = defaultdict(list)
    for claim in result.claims:
        outcomes[claim.number].append(claim.outcome)
    assert outcomes[1][:3] == ["reproduced", "not reproduced", "reproduced"]
    assert outcomes[2] == outcomes[3] == outcomes[4] == outcomes[7] == ["reproduced"]
    assert set(outcomes[5] + outcomes[6]) == {"not reproduced"}

    stated_gains = result.claims[1:6]
    for claim in stated_gains:
        low, high = claim.predicted
        assert (low <= float(claim.paper) <= high) == (claim.outcome == "reproduced")
        assert low < claim.ci[0] < claim.estimate and f"{high:+.2f}" in claim.measured

    assert "widths are inferred" in result.to_text()
    printed = latex([result.scorecard()])
    assert "{[}$-$" in printed and "{[}-" not in printed  # a minus sign, and not a hyphen
    report = result.to_text("html")
    assert report.index("Of 18 checks") < report.index(">not reproduced<") < report.index("Table 2")


@pytest.mark.parametrize(
    ("activation", "affected_claims"), [("fts:0", {3, 4, 5, 6}), ("relu", {1, 2, 4, 7})]
)
def test_a_diverged_run_never_helps_a_claim(activation, affected_claims):
    curves = invented_curves()
    curves[activation][0] = None  # the first seed diverged
    claims = reproduction_of(curves).claims
    assert len(claims) == 18
    reproduced = {claim.number for claim in claims if claim.outcome == "reproduced"}
    assert not reproduced & affected_claims


def test_other_data_gets_no_scorecard():
    assert not reproduction_of(invented_curves(), "kmnist").claims
