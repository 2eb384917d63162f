"""A study that cannot answer its question says so, in every format."""

import csv
import html
import io
from dataclasses import replace

import pytest
from support import QUICK_DEFAULT_LR, TESTS, drawn_text, invented_study

import fts_bench
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.sweep import SweepResult
from fts_bench.studies.setup import loading as problem

CASES = TESTS / "cases/verdicts"
CHANCE, GOOD = [10.0, 10.1, 9.9, 10.2, 10.0], [97.0, 97.2, 96.9, 97.1, 97.3]


def compared(curves, **more):
    study = invented_study(curves, **more)
    return CompareResult(study, study.activations[:1], 0.1, study.activations[:1])


def converged(curves):
    study = invented_study(curves)
    return ConvergeResult(study, study.activations[0], [])


def csv_rows(result):
    return list(csv.DictReader(io.StringIO(result.to_text("csv"))))


def test_the_majoritys_share_is_not_learned():
    result = fts_bench.compare("fts", "dfnn-5", dataset=CASES / "rare_class.csv", seeds=2, lr=0.1)
    (row,) = result.comparisons
    assert (row.verdict, row.p_value, row.seeds_needed) == ("not learned", None, None)
    assert not any(cell.best_rival or cell.beats_best_rival for cell in result.table)
    assert "not learned" in result.conclusion and "97.00%" in result.conclusion
    assert result.to_json()["trivial_accuracy"] == 97 and len(result.to_json()["not_learned"]) == 2
    for format in ("markdown", "html"):
        assert "Likely causes of not learning: Classes so uneven" in result.to_text(format)
    assert r"\ddag{} did not learn" in result.to_text("latex") and "‡" not in result.to_text(
        "latex"
    )
    assert [(r["verdict"], r["has_learned"]) for r in csv_rows(result)] == [
        ("", "False"),
        ("not learned", "False"),
    ]
    assert "not learned" in drawn_text(result.plot())


def test_a_steady_gap_between_two_failures_is_no_verdict():
    for other in (CHANCE, [value + 0.3 for value in CHANCE]):
        result = compared({"relu": CHANCE, "elu": other})
        assert result.comparisons[0].verdict == "not learned"
        assert not any(cell.best_rival or cell.beats_best_rival for cell in result.table)


def test_one_side_that_has_not_learned_is_tested_and_marked():
    worse, better = compared({"relu": GOOD, "elu": CHANCE}), compared({"relu": CHANCE, "elu": GOOD})
    assert [result.comparisons[0].verdict for result in (worse, better)] == ["worse", "better"]
    assert "worse; did not learn" in worse.to_text("markdown")
    assert "better; baseline did not learn" in better.to_text("markdown")
    assert "ELU did not learn" in worse.conclusion and "ReLU did not learn" in better.conclusion
    assert "ELU did not learn" in drawn_text(worse.plot())
    assert "predict the label" not in worse.to_text("markdown")  # ReLU shows that they do


def test_a_sweep_that_learns_nothing_has_no_best_setting():
    study = invented_study({"relu": CHANCE, "fts:0": CHANCE[::-1], "fts:-0.2": [10.4] * 5})
    result = SweepResult(study, study.activations[:1], 0.1, [study.activations[1:]])
    assert not result.best and not any(result.scores.values())


def test_the_caption_names_the_lr_and_the_edge_of_a_grid_is_flagged():
    assert "a shared learning rate of 0.1" in compared({"relu": GOOD, "elu": GOOD}).setting()
    inside = fts_bench.compare("elu", lr=[1e9, 0.1, 1e-6], **QUICK_DEFAULT_LR)
    assert "the best of 1e-06, 0.1 and 1e+09" in inside.methods
    assert "edge" not in inside.to_text() and not inside.to_json()["lr_at_edge"]
    cell = {"dataset": "arrays", "model": "12", "activation": "elu"}
    for command in (fts_bench.train, fts_bench.compare, fts_bench.converge):
        result = command("elu", lr=[0.1, 1e-6], **QUICK_DEFAULT_LR)
        for format in ("markdown", "latex", "html"):
            assert "The best learning rate was the" in result.to_text(format)
        assert "The best learning rate was the" in drawn_text(result.plot())
        result.details = True
        assert "0.1 (highest tried)" in result.to_text("markdown")
        assert {row["lr_edge"] for row in csv_rows(result)} == {"highest"}
        assert cell in result.to_json()["lr_at_edge"]


def test_a_smoke_run_plots_no_differences():
    text = drawn_text(compared({"relu": GOOD, "elu": CHANCE}, name="mnist-5k").plot())
    assert "Test accuracy (%)" in text and "minus" not in text and "learned" not in text


@pytest.mark.parametrize(
    ("relu", "elu", "reason"),
    [
        ([[9, 10.2, 10.1]] * 2, [[9, 10, 10.3]] * 2, "ELU and ReLU end no better"),
        ([[9, 50, 10]] * 2, [[9, 40, 10]] * 2, "ELU and ReLU end no better"),
        ([[9, 50, 90]] * 2, [[9, 10, 10]] * 2, "of ELU end no better"),
        ([[9, 50, 90], [9, 10, 10]], [[9, 50, 90]] * 2, "Some runs of ReLU never beat"),
        ([[9, 50, 90]] * 2, [[9, 50, 90], None], "ELU diverged or failed"),
    ],
)
def test_converge_says_why_there_is_no_headline(relu, elu, reason):
    result = converged({"relu": relu, "elu": elu})
    assert reason in result.conclusion
    assert result.arrivals and not any(row.headline or row.speedup for row in result.arrivals)


def test_an_activation_that_is_first_to_a_low_target_is_shown_to_end_behind():
    result = converged({"relu": [[20, 40, 50, 70, 90]] * 2, "elu": [[20, 60, 60, 60, 60]] * 2})
    assert (
        "reaches 60.00% test accuracy" in result.conclusion and "2.00× as fast" in result.conclusion
    )
    assert "ends at 60.00 ± 0.00%, and ReLU at 90.00 ± 0.00%" in result.conclusion


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
def test_every_export_says_what_was_read(command, monkeypatch):
    reading, load = "=label [red]$a_1$ & <b>; 9 inputs", problem.load_dataset
    monkeypatch.setattr(problem, "load_dataset", lambda *a: replace(load(*a), reading=reading))
    result = getattr(fts_bench, command)("pfts", lr=[0.1, 0.2], **QUICK_DEFAULT_LR)
    assert " ".join(result.to_text().split()).count(reading) == 1
    assert html.escape(reading) in result.to_text("html")
    assert r"{[}red{]}\$a\_1\$ \&" in result.to_text("latex")
    assert result.to_json()["reading"] == result.run_rows()[0]["reading"] == reading
    assert {row["reading"] for row in csv_rows(result)} == {f"'{reading}"}
    assert reading in result.plot().get_label()


def test_a_small_share_of_a_small_error_is_better_and_not_equivalent():
    data = {"dataset": CASES / "smooth_signal.csv", "task": "regress", "keep_column": "time"}
    result = fts_bench.compare("sin", "32-32", lr=0.01, until_decided=True, quiet=True, **data)
    relu, sin = result.table
    assert relu.mean < 0.01 and sin.mean < relu.mean / 5
    assert result.comparisons[0].verdict == "better"
