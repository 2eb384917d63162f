"""The default output is short, lines its digits up, and says nothing twice."""

import io
import re
from collections import Counter

import numpy as np
import pytest
from rich.console import Console
from support import QUICK, invented_study

import fts_bench
from fts_bench.core.metric import SQUARED_ERROR
from fts_bench.models.registry import PAPER_WIDTHS
from fts_bench.paper.presets import PAPER_RIVALS
from fts_bench.report.blocks import Cell, Table
from fts_bench.report.render.layout import parts
from fts_bench.report.render.markdown import markdown
from fts_bench.report.render.terminal import show
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.suite import SuiteResult
from fts_bench.report.views.sweep import SweepResult
from fts_bench.studies.task import Budget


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


def sentences(text):
    return re.split(r"(?<=\.) +", text)


def test_compare_is_short_and_keeps_the_papers_table_with_a_one_line_key():
    study = papers_study([0, 4], ["dfnn-5"])
    result = CompareResult(study, study.activations[:1], None, study.activations[:7])
    lines = printed(result.blocks())
    assert len(lines) <= 45 and "Methods" not in " ".join(lines)
    assert "* best existing activation; † higher mean than it (not a significance test)" in lines


def test_a_sweep_has_every_verdict_in_one_matrix_and_counts_them_on_a_narrow_screen():
    result = swept()
    paper, matrix = (block for block in result.blocks() if isinstance(block, Table))
    assert paper.header[1:] == [*matrix.header[1:-1], "Score"]
    for test in result.comparisons:
        (row,) = (row for row in matrix.rows if row[0].value == result.labels[test.activation])
        assert row[1 + list(PAPER_WIDTHS).index(test.model)].verdict == test.verdict
    assert [row[-1].verdict for row in matrix.rows] == [each.verdict for each in result.overall]
    assert "Softplus did not learn on DFNN-8" in result.conclusion and "flatters" in repr(result)

    lines = printed(result.blocks())
    assert len(lines) <= 65 and max(map(len, lines)) <= 80
    assert ["Softplus", "0", "5", "0", "0", "worse"] in [line.split() for line in lines]
    assert "±" not in "".join(lines) and "±" in result.to_text("markdown")


def test_details_add_the_rest_and_repeat_nothing():
    result = swept()
    result.details = True
    text = " ".join(repr(result).split())
    assert text.count("Difference from ReLU on") == 5 and "Best setting" in text
    assert "Methods: We trained" in text
    said = Counter(re.findall(r"[A-Z][a-z ',;-]{25,}\.", text))
    assert len(said) > 3 and set(said.values()) == {1}


@pytest.mark.parametrize("seed", range(12))
def test_every_conclusion_starts_with_its_answer_in_short_sentences(seed):
    random = np.random.RandomState(seed)
    models = list(PAPER_WIDTHS)[: random.choice([1, 2, 5])]
    names = [
        "relu",
        "lrelu:0.25",
        *(f"fts:{-n / 20:g}" for n in range(1, random.choice([2, 4, 9]))),
    ]

    def curves(model):
        level = random.choice([10, 96, 97, 97, 97.05, 98])
        runs = [[30, value] for value in random.normal(level, random.choice([0.01, 0.3]), 5)]
        return [None, *runs[1:]] if random.rand() < 0.1 else runs

    study = invented_study(dict.fromkeys(names, curves), models, "mnist")
    baselines = study.activations[: random.choice([1, 2])]
    for result in (
        CompareResult(study, baselines, None, baselines),
        SuiteResult(study, baselines, None),
        SweepResult(study, baselines, None, [study.activations[2:]]),
        ConvergeResult(study, baselines[-1], []),
    ):
        assert max(len(each.split()) for each in sentences(result.conclusion)) < 25
        assert "MNIST" not in result.conclusion and "learning rate" not in result.conclusion
        assert "?" not in result.to_text() and max(map(len, printed(result.blocks()))) <= 80


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
def test_no_note_speaks_of_what_is_switched_off(command):
    extra = {"layers": True} if command == "train" else {}
    result = getattr(fts_bench, command)("frelu", dropout=0, details=True, **QUICK | extra)
    text = " ".join(repr(result).split())
    assert result.setting().count("dropout") == 1  # the caption's departure from the recipe
    assert "with dropout" not in text and "without dropout" not in text
    assert "momentum" not in text and "short of the recipe" in text


def test_marks_do_not_push_digits_aside():
    cells = [Cell("98.24", "0.08", "*"), Cell("97.10", "0.20", bold=True)]
    cells += [Cell("9.90", "18.26", "‡"), Cell("96.00", "0.10")]
    table = Table(
        "Title", ["Row", "A heading that is wide"], [[Cell("row"), cell] for cell in cells]
    )
    lines = [line for line in printed([table]) if "±" in line]
    assert len({(line.index("."), line.rindex(".")) for line in lines}) == 1
    assert "|:---" in markdown([table]) and "-:|" not in markdown([table])


def test_an_alias_shows_as_typed_and_keeps_its_name_and_runs():
    first = fts_bench.compare(["swish", "lrelu"], **QUICK)
    again = fts_bench.compare(["SiLU", "leaky_relu"], **QUICK)
    assert list(again.labels.values()) == ["ReLU", "SiLU", "Leaky ReLU (α = 0.01)"]
    assert "Swish" in repr(first) and "Swish" not in repr(again)
    assert again.comparisons == first.comparisons and all(run.cached for run in again.runs)


def test_an_undecided_loss_is_given_as_a_ratio_and_a_small_one_with_three_figures():
    errors = {"relu": [0.00021, 0.00019, 0.0002], "elu": [0.00021, 0.00021, 0.00021]}
    study = invented_study(errors, name="mnist", metric=SQUARED_ERROR)
    result = CompareResult(study, study.activations[:1], None, [])
    assert "Its test loss is 1.050 times ReLU's (95% interval 0.926 to 1.17)." in result.conclusion
    assert "0.000200 ± 0.000010" in result.to_text()


def test_a_tiny_loss_keeps_two_digits():
    assert [SQUARED_ERROR.spell(x) for x in (0, 3.14e-5, 0.00314)] == [
        "0.0000",
        "3.1e-05",
        "0.0031",
    ]


def mixed_suite():
    noise = np.array([-2, -1, 0, 1, 2]) / 100
    means = {"dfnn-5": 98, "dfnn-6": 99, "dfnn-7": 99}
    curves = {
        "relu": [97.0] * 5,
        "gelu": [99.0] * 5,
        "swish": [98.5] * 5,
        "fts:0": lambda model: (means[model] + noise).tolist(),
    }
    study = invented_study(curves, list(means), "mnist")
    return SuiteResult(study, study.activations[:3], None)


def test_the_suite_gives_a_verdict_against_each_baseline_and_the_least_favourable():
    result = mixed_suite()
    assert result.ending().lines == [
        "Overall, FTS (T = 0.00) is better than ReLU. It is better on every task.",
        "Overall, FTS (T = 0.00) is worse than GELU. It is worse on DFNN-5, and not shown to be "
        "better on any. It is equivalent on DFNN-6 and DFNN-7.",
        "Overall, FTS (T = 0.00) is mixed against Swish. It is better on 2 of 3 tasks, and worse "
        "on DFNN-5.",
    ]
    (overall,) = result.to_json()["overall"]
    assert overall["verdict"] == "worse"
    assert overall["against"][1] == {
        "baseline": "gelu",
        "verdict": "worse",
        "better": 0,
        "worse": 1,
        "equivalent": 2,
        "inconclusive": 0,
    }


def test_the_suites_table_has_a_row_for_each_task_and_a_column_for_each_baseline():
    lines = [re.split(" {2,}", line) for line in printed(mixed_suite().blocks())]
    start = lines.index(["Task", "FTS (T = 0.00)", "vs ReLU", "vs GELU", "vs Swish"])
    assert lines[start + 2 : start + 4] == [
        ["DFNN-5, MNIST", "98.00 ± 0.02", "+1.00", "-1.00", "-0.50"],
        ["accuracy (%)", "better", "worse", "worse"],
    ]
    assert ["Overall", "better", "worse", "mixed"] in lines


def test_a_candidate_that_breaks_down_where_the_baseline_learns_is_not_better():
    curves = {"relu": [97.0] * 5, "elu": lambda m: [None if m == "8" else 99, 99.1, 99, 99.1, 99]}
    study = invented_study(curves, ["8", "9"])
    result = CompareResult(study, study.activations[:1], None, [])
    assert result.overall[0].verdict == "inconclusive"
    assert "ELU diverged on MLP 8." in result.conclusion


def test_each_part_of_a_split_table_repeats_the_columns_that_name_its_rows():
    def split(*rows):
        cells = [list(map(Cell, row)) for row in rows]
        return parts(Table("", ["Activation", "Against", "A", "B"], cells, (0, 1)), [8] * 4, 30)

    assert split(["ELU", "8", "1", "2"], ["GELU", "8", "1", "2"]) == [[0, 1, 2], [0, 3]]
    assert split(["ELU", "8", "1", "2"], ["ELU", "16", "1", "2"]) == [[0, 1, 2], [0, 1, 3]]


def test_latex_says_once_what_the_user_turned_off():
    result = fts_bench.compare("elu", **QUICK | {"dropout": 0})
    assert result.to_text("latex").count("dropout 0 ") == 1


def test_a_budget_that_only_rounding_makes_short_is_not_called_so():
    assert [Budget(1, steps, 1, 5001, True).short for steps in (4900, 5000)] == [True, False]
