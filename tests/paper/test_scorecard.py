"""How the paper's claims are judged."""

import math

import numpy as np
from support import invented_study

from fts_bench.models.registry import PAPER_WIDTHS
from fts_bench.paper import rules
from fts_bench.paper.presets import PAPER_RIVALS
from fts_bench.paper.reproduction import ReproduceResult
from fts_bench.report.render.latex import latex
from fts_bench.stats.paired import Estimate


def test_the_scorecards_rules():
    sharp, vague = Estimate(0.7, 0.1, 5), Estimate(0.1, 0.3, 5)
    assert rules.judge_size(sharp, 0.75) == "reproduced"
    assert rules.judge_size(sharp, 1.1) == rules.judge_size(sharp, -0.7) == "not reproduced"
    assert rules.judge_size(vague, 0.13) == "inconclusive"
    assert rules.judge_all_positive([sharp, sharp]) == "reproduced"
    assert rules.judge_all_positive([sharp, vague]) == "inconclusive"
    assert rules.judge_all_positive([sharp, Estimate(-0.7, 0.1, 5)]) == "not reproduced"
    small_and_sure, large_and_unsure = Estimate(0.13, 0.05, 5), Estimate(0.6, 0.9, 5)
    assert rules.deciding_index([None, small_and_sure, large_and_unsure]) == 2
    assert rules.deciding_index([Estimate(9, 9, 5), vague]) == 1
    assert rules.deciding_index([Estimate(-0.3, 0.5, 5), Estimate(-0.1, 0.01, 5), sharp]) == 1
    intervals = [(1.6, 2.5), (1.1, 1.4), (1.2, math.e), None]
    assert list(map(rules.judge_speedup, intervals)) == [
        "reproduced",
        "not reproduced",
        "inconclusive",
        "inconclusive",
    ]


def test_a_whole_scorecard():
    random = np.random.RandomState(1)

    def runs(final, rise):
        ends = final + random.normal(0, 0.01, (5, 1))
        return np.where(np.arange(20) < rise, 50, ends).tolist()

    curves = {name: runs(97 if name == "relu" else 96, 15) for name in PAPER_RIVALS}
    curves |= {f"fts:{0 - n / 20:g}": runs(97.7 - abs(n - 4) / 10, 3) for n in range(9)}
    study = invented_study(curves, PAPER_WIDTHS, "mnist")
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
    printed = latex([result.scorecard()])
    assert "{[}$-$" in printed and "{[}-" not in printed
    report = result.to_text("html")
    assert report.index("Of 18 checks") < report.index(">not reproduced<") < report.index("Table 2")
    for row, unproven in (("fts:0", {3, 4, 5, 6}), ("relu", {1, 2, 4, 7})):
        broken = invented_study(curves | {row: [None, *curves[row][1:]]}, PAPER_WIDTHS, "mnist")
        card = ReproduceResult(broken, broken.activations[7:]).claims
        assert len(card) == len(result.claims)
        assert not unproven & {claim.number for claim in card if claim.outcome == "reproduced"}
    other = invented_study(curves, PAPER_WIDTHS, "kmnist")
    assert not ReproduceResult(other, other.activations[7:]).claims
