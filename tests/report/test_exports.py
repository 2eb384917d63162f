"""What goes into a paper: one table, figures and a report, each with what gives it again."""

import csv
import hashlib
import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import QUICK, blobs, drawn_text, invented_study
from typer.testing import CliRunner

import fts_bench
from fts_bench.cli.commands import app
from fts_bench.report import latex
from fts_bench.report.blocks import Table
from fts_bench.report.origin import Origin, checksums
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.suite import SuiteResult

RELU, FTS, ELU = [97.0, 97.2, 96.9], [98.0, 98.21, 97.92], [90.0, 90.25, 89.9]


def compared(curves, models=("dfnn-5",), kind=CompareResult):
    study = invented_study(curves, models, "mnist")
    return kind(study, study.activations[:1], None, study.activations[:1])


def sha256(file):
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def test_every_export_has_the_command_the_version_and_the_checksums():
    Path("helper.py").write_text("SCALE = 2\n")
    Path("mine.py").write_text("from helper import SCALE\ndef f(x):\n    return x.relu() * SCALE\n")
    np.savez("data.npz", **dict(zip("xy", blobs(), strict=True)))
    texts = [f"a.{suffix}" for suffix in ("txt", "md", "tex", "html", "csv", "json")]
    line = "compare -a mine.py:f -m 12 --dataset data.npz --epochs 1 --seeds 2 -j 1"
    line += "".join(f" -o {name}" for name in texts) + " --plot a.png --plot a.svg --plot a.pdf"
    assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 0

    saved = json.loads(Path("a.json").read_text())
    sums = {name: sha256(name) for name in ("mine.py", "helper.py")}
    assert saved["code_sha256"] == sums
    contents = [html.unescape(Path(name).read_text()) for name in (*texts, "a.svg")]
    contents += [Image.open("a.png").text["Description"]]
    contents += [Path("a.pdf").read_bytes().replace(b"\0", b"").decode("latin-1")]
    for content in contents:
        for fact in (saved["command"], fts_bench.__version__, *sums.values()):
            assert fact in content
    assert {row["command"] for row in csv.DictReader(contents[4].splitlines())} == {
        saved["command"]
    }
    again = CliRunner().invoke(app, [*shlex.split(saved["command"])[1:], "--format", "json"])
    assert json.loads(again.stdout)["comparisons"] == saved["comparisons"]


def test_a_python_object_has_the_checksum_of_its_file_if_it_has_one():
    sourceless = eval("lambda x: x")
    found = checksums([("", sha256), ("", sourceless), ("", np.tanh), ("", json.loads)])
    assert list(found.values()) == [sha256(__file__), None]


def test_a_command_cannot_leave_its_comment():
    printed = latex.latex([Origin("fts-bench -a 'x\n\\input{a}\r\\bye'"), "A note."])
    assert [line[0] for line in printed.splitlines()] == ["%"] * 4 + ["A"]


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
def test_latex_is_one_table_with_a_caption_and_a_label(command):
    options = QUICK | {"model": ["12", "13"], "details": True, "output": "my_table.tex"}
    getattr(fts_bench, command)("frelu", **options)
    body = re.sub(r"(?m)^%.*\n", "", Path("my_table.tex").read_text())
    assert re.fullmatch(r"\\begin\{(table\*?)\}.*\\end\{\1\}\n", body, re.DOTALL)
    assert body.count(r"\caption{") == body.count(r"\begin{tabular}") == 1
    assert r"\label{tab:my-table}" in body and "short of the recipe" in body


def test_a_table_takes_a_column_or_the_page_and_then_goes_on_below():
    def printed(columns, name="ReLU"):
        header = ["Activation", *(f"M{n}" for n in range(columns))]
        return latex.latex([Table("T", header, [[name, *["98.24 ± 0.08*"] * columns]])])

    # TeX sets such a cell 51 pt wide. A column has 229 pt, and a page 345.
    assert r"\begin{table}" in printed(3) and r"\begin{table*}" in printed(4)
    assert [printed(n).count(r"\begin{tabular}") for n in (5, 6, 11)] == [1, 2, 3]
    assert printed(11).count("98.24") == 11 and r"\parbox" not in printed(5)
    assert r"\allowbreak" in (long := printed(3, "x*sigmoid(x)+" * 9)) and r"\parbox[t]" in long


@pytest.mark.parametrize("kind", [CompareResult, SuiteResult])
def test_the_table_for_print_has_each_verdict(kind):
    curves = {"relu": RELU, "fts:-0.2": FTS, "elu": ELU}
    few, many = (
        compared(curves, [str(8 + n) for n in range(models)], kind).for_print()[0]
        for models in (1, 7)
    )
    assert [row[1][-1] for row in many.rows[1:]] == ["+", "-"]
    assert "(+) better, (-) worse" in many.legend_text()
    if kind is CompareResult:
        assert [row[-1] for row in few.rows] == ["", "better", "worse"]


@pytest.mark.parametrize("kind", [CompareResult, SuiteResult])
def test_the_report_starts_with_the_verdict_in_colour_and_in_words(kind):
    result = compared({"relu": RELU, "fts:-0.2": FTS, "elu": ELU}, ("8", "9"), kind)
    page = result.to_text("html")
    order = [html.escape(result.conclusion), ">better<", "<h2>Tables", "<img", "<h2>Method"]
    assert (places := list(map(page.index, order))) == sorted(places)
    colours = dict(re.findall(r"background: (#\w+)[^>]*>(better|worse)<", page))
    assert sorted(colours.values()) == ["better", "worse"]
    assert not re.search(r'(src|href)="(?!data:)|<script', page)


def test_gaps_on_several_models_share_one_scale_that_an_outlier_does_not_squeeze():
    def elu(model):
        return [10.0] * 3 if model == "10" else [96.5, 96.8, 96.4]

    figure = compared({"relu": RELU, "fts:-0.2": FTS, "elu": elu}, ("8", "9", "10")).plot()
    (ax,) = figure.axes
    low, high = ax.get_xlim()
    assert -2 < low < -0.5 and 1 < high < 2
    text = drawn_text(figure)
    assert "-87.03 worse (did not learn)" in text
    assert "seeds" not in text and "3 seeds" in figure.get_label()


def test_an_activation_has_one_colour_in_every_figure():
    def colours(figure):
        return {line.get_color() for ax in figure.axes for line in ax.lines} - {"0.3"}

    (fts,), (own,) = (
        colours(compared({"relu": RELU, row: FTS}).plot()) for row in ("fts:0", "x*x")
    )
    assert fts != own
    assert colours(fts_bench.catalogue(["x*x", "mine=fts:-0.1"]).plot()) == {fts, own}


def test_the_convergence_plot_marks_its_targets_and_parts_the_last_points():
    climbs = {"relu": [10, 50, 90, 96, 97.0], "fts:-0.2": [10, 80, 96, 97.5, 98.0]}
    study = invented_study({row: [climb] * 2 for row, climb in climbs.items()})
    result = ConvergeResult(study, study.activations[0], [])
    ax = result.plot().axes[1]
    levels = {line.get_ydata()[0] for line in ax.lines if list(line.get_xdata()) == [0, 1]}
    assert levels == {row.target for row in result.arrivals}
    heights = (ax.transData - ax.transAxes).transform([(1, 97), (1, 98)])[:, 1]
    assert heights[1] - heights[0] > 0.08 and heights[1] < 1


def test_the_checksums_follow_imports_inside_a_package_and_the_command_hides_the_store():
    Path("code/pkg").mkdir(parents=True)
    files = {"a.py": "from pkg.act import f", "pkg/__init__.py": "", "pkg/consts.py": "B = 2"}
    files["pkg/act.py"] = "from pkg.consts import B\nf = lambda x: x * (B * x).sigmoid()"
    for name, text in files.items():
        Path("code", name).write_text(text)
    found = fts_bench.train("code/a.py:f", "8", epochs=1, store="secret.sqlite").to_json()
    assert set(found["code_sha256"]) == {f"code/{name}" for name in files}
    assert "secret" not in found["command"]


def test_latex_has_only_characters_that_it_can_set():
    latex = fts_bench.train({"ϕ∞語é": "tanh"}, "8", epochs=1).to_text("latex")
    assert r"$\varphi$$\infty${[}U+8A9E{]}é" in latex


def test_latex_names_the_recipe_the_data_and_each_rows_rate_and_seeds():
    options = {"lr": [1e-5, 0.1], "until_decided": True, "max_seeds": 6, "model": "12-10"}
    result = fts_bench.compare("big=3000*relu(x)", **QUICK | options)
    text = result.to_text("latex").replace("\\allowbreak{}", "")
    assert "SGD at" in text and "batch 8, dropout 0.5" in text and "24 test examples" in text
    assert result.runs[0].data_fingerprint in text and "& Seeds &" in text
    assert "0.1 for ReLU, 1e-05 for big" in text
