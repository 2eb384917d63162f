"""The default output is short, lines its digits up, and says nothing twice."""

import io
import re
from collections import Counter

import numpy as np
import pytest
from fts_bench.report.documents import markdown
from fts_bench.report.terminal import show
from rich.console import Console
from support import QUICK, invented_study

import fts_bench
from fts_bench.core.metric import SQUARED_ERROR
from fts_bench.paper.presets import PAPER_RIVALS, PAPER_WIDTHS
from fts_bench.report.blocks import Bold, Table
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.suite import SuiteResult
from fts_bench.report.views.sweep import SweepResult
from fts_bench.studies.column import Budget


def papers_study(thresholds, models):
    """With a row that does not learn and one that diverges, as the real one has."""
    random = np.random.RandomState(0)
    names = [*PAPER_RIVALS, *(f"fts:{0 - n / 20:g}" for n in thresholds)]
    curves = {name: random.normal(97 + n / 20, 0.1, 5).tolist() for n, name in enumerate(names)}
    if len(models) > 1:
        curves["softplus"] = lambda model: [10.0 if model == "dfnn-8" else 90.0] * 5
        curves["fts:0"] = lambda model: [None if model == "dfnn-8" else 97.0, *[97.1] * 4]
    return invented_study(curves, models, "mnist")


def swept():
    study = papers_study(range(9), list(PAPER_WIDTHS))
    return SweepResult(study, study.activations[:1], None, [study.activations[7:]])


def printed(blocks):
    text = io.StringIO()
    show(blocks, Console(file=text, width=80))
    return text.getvalue().splitlines()


def test_compare_takes_about_thirty_lines():
    study = papers_study([0, 4], ["dfnn-5"])
    result = CompareResult(study, study.activations[:1], None, study.activations[:7])
    text = " ".join(lines := printed(result.blocks()))
    assert len(lines) <= 36 and "Method" not in text
    assert "is a higher mean than the best rival's, not a tested win" in text


def test_the_whole_sweep_takes_sixty_lines_with_every_verdict_in_one_matrix():
    result = swept()
    assert len(printed(result.blocks())) <= 60
    paper, matrix = (block for block in result.blocks() if isinstance(block, Table))
    assert paper.header[1:] == [*matrix.header[1:-1], "Score"]
    for test in result.comparisons:
        (row,) = (row for row in matrix.rows if row[0] == result.labels[test.activation])
        mark = "?" * (test.across_columns not in (None, test.verdict))
        mark += " ‡" * (test.has_learned is False)
        assert row[1 + list(PAPER_WIDTHS).index(test.model)].words == test.verdict + mark
    assert [row[-1] for row in matrix.rows] == [row.verdict for row in result.overall]
    assert "Softplus on DFNN-8 did not learn" in result.conclusion
    assert "flatters" in repr(result)


def test_details_add_the_rest_and_repeat_nothing():
    result = swept()
    result.details = True
    text = " ".join(repr(result).split())
    assert text.count("Against ReLU on") == 5 and "Best setting" in text and "Method: SGD" in text
    assert text.count("(1-256-128-64-32-10)") == 1
    sentences = Counter(re.findall(r"[A-Z][a-z ',;-]{25,}\.", text))
    assert len(sentences) > 3 and set(sentences.values()) == {1}


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
def test_no_note_speaks_of_what_is_switched_off(command):
    extra = {"layers": True} if command == "train" else {}
    result = getattr(fts_bench, command)("frelu", dropout=0, details=True, **QUICK | extra)
    text = " ".join(repr(result).split())
    assert text.count("dropout") == 1  # the caption's departure from the recipe
    assert "momentum" not in text and "short of the recipe" in text


def test_marks_do_not_push_digits_aside():
    cells = ["98.24 ± 0.08*", Bold("97.10 ± 0.20"), "9.90 ± 18.26‡", "96.00 ± 0.10"]
    table = Table("Title", ["Row", "A heading that is wide"], [["row", cell] for cell in cells])
    lines = [line for line in printed([table]) if "±" in line]
    assert len({(line.index("."), line.rindex(".")) for line in lines}) == 1
    assert "|:---" in markdown([table]) and "-:|" not in markdown([table])


def test_an_alias_shows_as_typed_and_keeps_its_name_and_runs():
    first = fts_bench.compare(["swish", "lrelu"], **QUICK)
    again = fts_bench.compare(["SiLU", "leaky_relu"], **QUICK)
    assert list(again.labels.values()) == ["ReLU", "SiLU", "Leaky ReLU (α = 0.01)"]
    assert "Swish" in repr(first) and "Swish" not in repr(again)
    assert again.comparisons == first.comparisons and all(run.cached for run in again.runs)


def test_equivalent_squared_errors_say_their_ratio_if_it_is_far_from_one():
    errors = {"relu": [0.002, 0.003, 0.001], "elu": [0.0069, 0.001, 0.0059]}
    errors["gelu"] = [0.003, 0.001, 0.0021]
    study = invented_study({row: own * 2 for row, own in errors.items()}, metric=SQUARED_ERROR)
    result = CompareResult(study, study.activations[:1], 0.1, study.activations[:1])
    assert {test.verdict for test in result.comparisons} == {"equivalent"}
    assert "though that of ELU is 2.3× ReLU's." in result.conclusion
    assert "that of GELU" not in result.conclusion and "2.3$" in result.to_text("latex")


def test_a_win_that_does_not_count_overall_is_marked():
    models, noise = list(PAPER_WIDTHS), np.array([-2, -1, 0, 1, 2]) / 10
    gains = {"relu": 0 * noise, "fts:0": 0.24 + noise, "fts:-0.2": 1 + noise}
    gains |= {"gelu": 2 + noise}
    study = invented_study({row: (97 + gain).tolist() for row, gain in gains.items()}, models)
    (matrix,) = CompareResult(study, study.activations[:1], None, []).verdicts.summary()
    assert matrix.rows[0][1:] == ["better?"] * 5 + ["inconclusive"]
    assert matrix.rows[1][1:] == ["better"] * 6
    assert "holds in its column alone" in "".join(matrix.legend)


def test_with_several_baselines_the_overall_verdict_stands_under_the_rows_name():
    means = {"relu": 97, "gelu": 99, "swish": 99, "fts:0": 98}
    study = invented_study({row: [mean] * 5 for row, mean in means.items()}, list(PAPER_WIDTHS))
    (matrix,) = CompareResult(study, study.activations[:3], None, []).verdicts.summary()
    assert [row[:3] for row in matrix.rows] == [
        ["FTS (T = 0.00)", "ReLU", "better"],
        ["worse overall", "GELU", "worse"],
        ["", "Swish", "worse"],
    ]


def test_a_tiny_loss_keeps_two_digits():
    assert [SQUARED_ERROR.spell(x) for x in (0, 3.14e-5, 0.00314)] == [
        "0.0000",
        "3.1e-05",
        "0.0031",
    ]


def test_the_suite_says_where_a_row_wins_and_loses():
    noise = np.array([-2, -1, 0, 1, 2]) / 100
    curves = {
        "relu": [97.0] * 5,
        "gelu": [99.0] * 5,
        "swish": [99.0] * 5,
        "fts:0": lambda model: ((98 if model == "dfnn-5" else 99) + noise).tolist(),
    }
    study = invented_study(curves, ["dfnn-5", "dfnn-6"])
    said = SuiteResult(study, study.activations[:3], None, []).conclusion
    assert said.startswith("Overall, FTS (T = 0.00) is worse, losing to GELU and Swish. On ")
    assert said.endswith(
        "FTS (T = 0.00) is better than ReLU on DFNN-5 and DFNN-6, and worse than GELU and Swish "
        "on DFNN-5."
    )
    level = study.narrowed(study.columns[1:], study.activations[1:])
    assert SuiteResult(level, level.activations[:2], None, []).conclusion.endswith(
        "no column shows a win or a loss that counts overall."
    )


def test_the_suite_says_what_keeps_a_winner_from_being_better():
    noise, level = np.array([-2, -1, 0, 1, 2]) / 100, [97.0] * 5

    def said(relu, fts):
        study = invented_study({"relu": relu, "gelu": level, "fts:0": fts}, ["dfnn-5", "dfnn-6"])
        return SuiteResult(study, study.activations[:2], None, []).conclusion

    doubted = said(level, lambda m: (99 + noise if m == "dfnn-5" else 96.45 + 20 * noise).tolist())
    assert doubted.startswith("Overall, FTS (T = 0.00) is inconclusive.")
    assert doubted.endswith("alone, FTS (T = 0.00) is worse than ReLU and GELU on DFNN-6.")
    lone = said([None] * 5, (99 + noise).tolist())
    assert "untested against ReLU on DFNN-5 and DFNN-6, since the baseline diverged, and" in lone


def test_each_part_of_a_split_table_repeats_the_columns_that_name_its_rows():
    def parts(*rows):
        table = Table("", ["Activation", "Model", "A", "B"], list(rows), prose=(0, 1))
        return table.parts(lambda shown: len(shown) < 4)

    assert parts(["ELU", "8", "1", "2"], ["GELU", "8", "1", "2"]) == [[0, 1, 2], [0, 3]]
    for name in ("ELU", ""):
        assert parts(["ELU", "8", "1", "2"], [name, "16", "1", "2"]) == [[0, 1, 2], [0, 1, 3]]


def test_the_suites_details_show_the_p_that_a_verdict_goes_by():
    gains = {"relu": [97.0] * 5, "fts:0": [97.04, 97.14, 97.24, 97.34, 97.44]}
    study = invented_study(gains, ["dfnn-5", "dfnn-6"])
    table = SuiteResult(study, study.activations[:1], None, []).verdicts.in_full()[0]
    assert table.header[-3:] == ["p", "Holm ×2", "Verdict"]
    assert table.rows[0][-3:] == ["0.027", "0.055", "inconclusive"]


def test_latex_says_once_what_the_user_turned_off():
    result = fts_bench.compare("elu", **QUICK | {"dropout": 0})
    assert result.to_text("latex").count("dropout 0 ") == 1


def test_a_budget_that_only_rounding_makes_short_is_not_called_so():
    assert [Budget(1, steps, 1, 5001, True).short for steps in (4900, 5000)] == [True, False]
