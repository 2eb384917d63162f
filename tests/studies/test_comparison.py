import numpy as np
from scipy import stats
from support import invented_study

from fts_bench.paper.presets import PAPER_RIVALS
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.sweep import SweepResult
from fts_bench.studies.analysis.comparison import against_baselines

RELU = [97.0, 97.2, 96.9, 97.1, 97.3]


def compared(curves, **more):
    study = invented_study({"relu": RELU} | curves, **more)
    rivals = [row for row in study.activations if row.family != "fts"]
    return CompareResult(study, study.activations[:1], 0.1, rivals)


def test_with_no_true_difference_few_tasks_claim_one_and_intervals_cover():
    random, columns = np.random.RandomState(0), 1000
    names = [*PAPER_RIVALS, "fts:0", "fts:-0.2"]
    false_alarms = covered = 0
    for _ in range(columns):
        values = (97 + random.normal(0, 0.1, 5) + random.normal(0, 0.12, (9, 5))).round(2)
        study = invented_study(dict(zip(names, values.tolist(), strict=True)))
        rows = against_baselines(study, study.tasks[0], study.activations[:1], 1.0)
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
    assert result.comparisons[3].seeds_needed > 5
    assert "add --until-decided" in result.to_text()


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
    result = SweepResult(study, study.activations[:1], 0.1, [study.activations[2:]])
    assert [cell.activation for cell in result.table if cell.best_rival] == ["swish", "relu"]
    assert result.to_json()["scores"] == {"fts:0": 1, "fts:-0.2": 2}


def test_equivalent_always_has_its_90_percent_interval_inside_the_margin():
    random, found = np.random.RandomState(0), 0
    for _ in range(600):
        seeds, margin = random.randint(2, 8), random.choice([0.003, 0.02, 0.1])
        base = 97 + random.randint(0, 3, seeds) / 100
        row = (
            base + random.randint(0, random.choice([1, 2, 9]), seeds) * random.choice([-1, 1]) / 100
        )
        study = invented_study({"relu": base.tolist(), "elu": row.tolist()})
        (result,) = against_baselines(study, study.tasks[0], study.activations[:1], margin)
        if result.verdict == "equivalent":
            found += 1
            spread = stats.t.ppf(0.95, seeds - 1) * stats.sem(row - base)
            assert abs(result.difference) + spread < margin
            assert -margin < result.ci_90[0] and result.ci_90[1] < margin
    assert found > 100
