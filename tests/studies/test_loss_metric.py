"""A study judged by loss, where less is better. Its records are invented, and hold no accuracy."""

import json
import math

import numpy as np
import pytest
from scipy import stats
from support import drawn_text, invented_study

from fts_bench.core.metric import LOSS
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.sweep import SweepResult
from fts_bench.report.views.train import TrainResult

RELU = np.array([0.50, 0.52, 0.49, 0.51, 0.53])
WOBBLE = np.array([0.001, -0.001, 0.002, 0, -0.002])
GAPS = {"swish": WOBBLE - 0.05, "elu": WOBBLE + 0.05, "gelu": WOBBLE, "mish": 30 * WOBBLE}


def by_loss(curves, **more):
    return invented_study(curves, metric=LOSS, **more)


def compared(curves):
    study = by_loss({"relu": RELU} | curves)
    rivals = [row for row in study.activations if row.family != "fts"]
    return CompareResult(study, study.activations[:1], LOSS.margin, rivals)


def test_the_lower_loss_wins_and_the_difference_keeps_its_sign():
    result = compared({name: RELU + gap for name, gap in GAPS.items()})
    assert [(row.verdict, row.seeds_won, row.difference) for row in result.comparisons] == [
        ("better", 5, -0.05),
        ("worse", 0, 0.05),
        ("equivalent", 2, 0),
        ("inconclusive", 2, 0),
    ]
    right = stats.ttest_1samp(GAPS["swish"], 0)
    assert result.comparisons[0].ci == pytest.approx(tuple(right.confidence_interval()))
    assert result.comparisons[0].p_value == pytest.approx(right.pvalue)
    assert result.conclusion.startswith("Better than ReLU: Swish. Worse than ReLU: ELU.")


def test_the_marks_go_to_the_lowest():
    result = compared(
        {"swish": RELU - 0.1, "elu": RELU + 0.1, "fts:0": RELU - 0.05, "fts:-0.2": RELU - 0.2}
    )
    assert [cell.activation for cell in result.table if cell.best_rival] == ["swish"]
    assert result.scores == {"fts:0": 0, "fts:-0.2": 1}
    assert "0.4100 ± 0.0158*" in result.to_text() and "0.3100 ± 0.0158†" in result.to_text()


def test_a_divergence_is_no_low_loss():
    result = compared({"swish": [0.1, None, 0.1, 0.1, 0.1]})
    assert [(row.verdict, row.seeds_won) for row in result.comparisons] == [("diverged", 4)]
    assert [cell.best_rival for cell in result.table] == [True, False]


def test_to_have_learned_is_to_lie_under_the_classes_entropy():
    result = compared({"elu": [2.29] * 5, "gelu": [2.31] * 5})
    assert result.to_json()["trivial_loss"] == pytest.approx(math.log(10))
    assert [cell.has_learned for cell in result.table] == [True, True, False]
    assert "must beat 2.3026 nats" in result.to_text("markdown")


def test_the_best_setting_has_the_lowest_loss():
    tested = {"relu": RELU, "fts:0": RELU - 0.2, "fts:-0.1": RELU + 0.2, "fts:-0.2": RELU - 0.1}
    held = {"relu": RELU, "fts:0": RELU + 1, "fts:-0.1": RELU + WOBBLE + 1e-4, "fts:-0.2": RELU}
    found = []
    for validation in (held, None):
        study = by_loss(tested, validation=validation)
        (best,) = SweepResult(study, study.activations[:1], 0.01, [study.activations[1:]]).best
        found.append((best.activation, best.picked_on, best.test_loss, best.indistinguishable))
    assert found == [("fts:-0.2", "validation", 0.41, ["fts:-0.1"]), ("fts:0", "test", 0.31, [])]


def test_the_default_margin_is_a_share_of_a_small_loss():
    def judged(scale):
        study = by_loss({"relu": scale * RELU, "elu": scale * (RELU / 16 + WOBBLE)})
        return CompareResult(study, study.activations[:1], None, [])

    small, large = judged(0.01), judged(2)
    assert small.comparisons[0].margin == pytest.approx(0.025 * 0.0051)
    assert small.to_json()["margin"] == small.comparisons[0].margin
    assert large.comparisons[0].margin == 0.01


def test_convergence_is_the_way_down():
    slow = [[2.0, 1.6, 1.2, 0.8, 0.6, 0.38], [2.0, 1.6, 1.2, 0.4, 0.45, 0.42]]
    quick = [[1.8, 0.4, 0.2, 0.2, 0.2, 0.2], [1.8, 1.0, 0.4, 0.3, 0.3, 0.3]]
    study = by_loss({"relu": slow, "elu": quick})
    result = ConvergeResult(study, study.activations[0], [0.25])
    base, ours = (row for row in result.arrivals if row.headline)
    assert (ours.target, base.median_epochs, ours.median_epochs) == (0.4, 5, 2.5)
    assert ours.speedup == pytest.approx(2)
    assert [row.reached for row in result.arrivals if row.target == 0.25] == [0, 1]
    targets = [row.target for row in result.arrivals if row.activation == "elu"]
    assert targets == sorted(targets, reverse=True) and len(targets) >= 4
    assert targets[0] < math.log(10)
    assert (
        "reaches 0.4000 nats test loss" in result.conclusion
        and "2.00× as fast" in result.conclusion
    )
    assert "ends at 0.2500 ± 0.0707 nats, and ReLU at 0.4000 ± 0.0283 nats" in result.conclusion
    assert "best target met by all runs" in result.to_text("markdown")


VIEWS = {
    "train": TrainResult,
    "compare": lambda study: CompareResult(study, study.activations[:1], 0.01, []),
    "sweep": lambda study: SweepResult(study, study.activations[:1], 0.01, [study.activations[1:]]),
    "converge": lambda study: ConvergeResult(study, study.activations[0], []),
}


@pytest.mark.parametrize("name", ["invented", "mnist-5k"])
@pytest.mark.parametrize("view", VIEWS)
def test_every_format_speaks_of_loss(view, name):
    ends = {"relu": RELU, "fts:0": RELU + 2, "fts:-0.2": RELU + GAPS["mish"]}
    curves = {row: [np.linspace(2.6, end, 20) for end in ends[row]] for row in ends}
    result = VIEWS[view](by_loss(curves, name=name))
    texts = [result.to_text(format) for format in ("table", "markdown", "latex")]
    for text in (*texts, result._repr_html_(), drawn_text(result.plot())):
        assert "loss" in text and "nats" in text
        assert not [word for word in ("ccuracy", "points", "(%)", "(\\%)") if word in text]
    # Exports keep each run's accuracy, but nothing else in them may be named after it.
    shown = json.loads(result.to_text("json"))
    assert [run["test_loss"] for run in shown.pop("runs")[:5]] == RELU.tolist()
    assert all(best.pop("test_accuracy") is None for best in shown.get("best", []))
    assert "accuracy" not in json.dumps(shown)
    header = result.to_text("csv").splitlines()[0].split(",")
    assert "trivial_loss" in header
    assert {word for word in header if "accuracy" in word} <= {"train_accuracy", "test_accuracy"}
