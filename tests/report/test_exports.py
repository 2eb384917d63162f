"""What goes into a paper: one table, figures and a report, each with what gives it again."""

import csv
import hashlib
import html
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import QUICK, QUICK_DEFAULT_LR, blobs, drawn_text, invented_study
from typer.testing import CliRunner

import fts_bench
from fts_bench.cli.commands import app
from fts_bench.core.metric import ACCURACY, LOSS
from fts_bench.report.blocks import Cell, Notes, Table
from fts_bench.report.origin import Origin, checksums
from fts_bench.report.render import latex
from fts_bench.report.render.latex_text import escaped
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.suite import SuiteResult
from fts_bench.report.views.train import TrainResult
from fts_bench.report.wording import setting
from fts_bench.util.hardware import processor_name

RELU, FTS, ELU = [97.0, 97.2, 96.9], [98.0, 98.21, 97.92], [90.0, 90.25, 89.9]


def compared(curves, models=("dfnn-5",), kind=CompareResult):
    study = invented_study(curves, models, "mnist")
    rivals = [] if kind is SuiteResult else [study.activations[:1]]
    return kind(study, study.activations[:1], None, *rivals)


def sha256(file):
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def test_every_export_has_the_command_the_version_and_the_checksums():
    Path("helper.py").write_text("SCALE = 2\n")
    Path("mine.py").write_text("from helper import SCALE\ndef f(x):\n    return x.relu() * SCALE\n")
    np.savez("data.npz", **dict(zip("xy", blobs(), strict=True)))
    texts = [f"a.{suffix}" for suffix in ("txt", "md", "tex", "html", "csv", "json")]
    line = "compare -a mine.py:f -m 12 --dataset data.npz --epochs 1 --seeds 2 --lr 0.1 -j 1"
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
    printed = latex.latex([Origin("fts-bench -a 'x\n\\input{a}\r\\bye'"), Notes(["A note."])])
    assert [line[0] for line in printed.splitlines()] == ["%", "%", "A"]


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
def test_latex_is_one_table_with_a_caption_and_a_label(command):
    options = QUICK | {"model": ["12", "13"], "details": True, "output": "my_table.tex"}
    getattr(fts_bench, command)("frelu", **options)
    body = re.sub(r"(?m)^%.*\n", "", Path("my_table.tex").read_text())
    assert re.fullmatch(r"\\begin\{(table\*?)\}.*\\end\{\1\}\n", body, re.DOTALL)
    assert body.count(r"\caption{") == 1
    assert r"\label{tab:my-table}" in body and "short of the recipe" in body


def wide_table(columns, name="ReLU"):
    header = ["Activation", *(f"M{n}" for n in range(columns))]
    return latex.latex(
        [Table("T", header, [[Cell(name), *[Cell("98.24", "0.08", "*")] * columns]])]
    )


def test_a_table_takes_a_column_or_the_page_and_then_goes_on_below():
    assert r"\begin{table}" in wide_table(3) and r"\begin{table*}" in wide_table(4)
    assert [wide_table(n).count(r"\begin{tabular}") for n in (6, 7, 13)] == [1, 2, 3]
    assert wide_table(13).count("98.24") == 13 and r"\parbox" not in wide_table(5)
    long = wide_table(3, "x*sigmoid(x)+" * 9)
    assert r"\allowbreak" in long and r"\parbox[t]" in long


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("preamble", ["{article}", r"[twocolumn]{article}\usepackage{booktabs}"])
def test_latex_compiles_and_fits(preamble):
    curves = {"relu": RELU, "fts:-0.2": FTS, "elu": ELU}
    results = [compared(curves), compared(curves, ["8", "9"], SuiteResult)]
    tables = [result.to_text("latex") for result in results]
    tables += [wide_table(n, name) for n in (3, 6, 13) for name in ("W" * 9, "x*sigmoid(x)+" * 9)]
    body = "\\clearpage\n".join(tables)
    Path("a.tex").write_text(
        f"\\documentclass{preamble}\\begin{{document}}\n{body}\\end{{document}}"
    )
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "a.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


@pytest.mark.parametrize("kind", [CompareResult, SuiteResult])
@pytest.mark.parametrize("models", [1, 2, 7])
def test_the_table_for_print_has_each_verdict_as_a_word_and_each_spread(kind, models):
    curves = {"relu": RELU, "fts:-0.2": FTS, "elu": ELU}
    result = compared(curves, [str(8 + n) for n in range(models)], kind)
    tables = [block for block in result.for_print() if isinstance(block, Table)]
    cells = [cell for table in tables for row in table.rows for cell in row]
    for verdict in ("better", "worse"):
        assert sum(cell.verdict == verdict for cell in cells) >= models
    assert sum(cell.number == "98.04 ± 0.15" for cell in cells) == models


@pytest.mark.parametrize("kind", [CompareResult, SuiteResult])
def test_the_report_starts_with_the_verdict_in_colour_and_in_words(kind):
    result = compared({"relu": RELU, "fts:-0.2": FTS, "elu": ELU}, ("8", "9"), kind)
    page = result.to_text("html")
    order = ["is better than ReLU.", "<h2>Tables", ">better<", "<img", "<h2>Methods"]
    assert (places := list(map(page.index, order))) == sorted(places)
    colours = dict(re.findall(r"background: (#\w+)[^>]*>(better|worse)<", page))
    assert sorted(colours.values()) == ["better", "worse"]
    assert not re.search(r'(src|href)="(?!data:)|<script', page)


def test_html_and_a_latex_comment_have_the_methods():
    result = fts_bench.compare("mine=x*tanh(x)", **QUICK | {"lr": [0.05, 0.1]})
    facts = ["mine: x*tanh(x)", "MLP 12 (9-12-3)", "batch 8", "the best of 0.05 and 0.1"]
    facts += ["3 seeds", "paired t test", f"CPU ({processor_name()})", f"numpy {np.__version__}"]
    assert all(fact in result.methods for fact in facts)
    assert html.escape(result.methods) in result.to_text("html")
    comment = " ".join(re.findall(r"(?m)^% (.*)", result.to_text("latex")))
    assert escaped(result.methods) in comment


def test_regression_errors_are_also_in_the_targets_units():
    inputs = np.random.default_rng(0).normal(size=(100, 2))
    options = QUICK_DEFAULT_LR | {"dataset": (inputs, 5000 + 300 * inputs[:, 0]), "seeds": 2}
    result = fts_bench.train("elu", **options)
    scale = result.to_json()["target_std"]
    errors = [scale * run.test_loss**0.5 for run in result.runs]
    assert 250 < scale < 350
    for format in ("table", "markdown", "latex", "html"):
        assert f"{np.mean(errors):.0f} " in result.to_text(format)


def test_an_export_does_not_replace_the_data():
    Path("mine.csv").write_text("a,label\n" + "".join(f"{n % 7}.{n},{n % 2}\n" for n in range(60)))
    result = fts_bench.train("elu", **QUICK | {"dataset": "mine.csv", "seeds": 1})
    with pytest.raises(fts_bench.InputError, match="an input of this study"):
        result.save("mine.csv")


@pytest.mark.parametrize("metric", [ACCURACY, LOSS], ids=["accuracy", "loss"])
def test_in_a_forest_plot_right_is_better(metric):
    level = 1 if metric is LOSS else 97
    curves = {"relu": [level] * 3, "elu": [level - 0.5] * 3, "gelu": [level + 0.5] * 3}
    study = invented_study(curves, name="mnist", metric=metric)
    result = CompareResult(study, study.activations[:1], None, [])
    (ax,) = result.plot().axes
    places = {t.verdict: ax.transData.transform((t.difference, 0))[0] for t in result.comparisons}
    assert places["better"] > places["worse"]


def test_no_two_lines_of_a_figure_look_alike():
    study = invented_study({f"fts:{n}": [[50, 60 + n]] for n in range(30)})
    lines = TrainResult(study).plot().axes[0].lines
    looks = {(str(line._unscaled_dash_pattern), line.get_marker()) for line in lines}
    assert len(looks) == len(lines) == 30
    assert len({line.get_color() for line in lines[:12]}) == 12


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


def test_latex_names_the_recipe_the_data_and_each_activations_lr_and_seeds():
    options = {"lr": [1e-5, 0.1], "until_decided": True, "max_seeds": 7, "model": "12-10"}
    result = fts_bench.compare("big=3000*relu(x)", **QUICK | options)
    text = result.to_text("latex").replace("\\allowbreak{}", "").replace("\n% ", " ")
    assert "SGD at" in text and "batch 8, dropout 0.5" in text and "24 test examples" in text
    assert result.runs[0].data_fingerprint in text and "& Seeds &" in text
    assert "0.1 for ReLU, 1e-05 for big" in text


def test_the_methods_name_each_library_once_when_runs_come_from_several_releases():
    runs = [
        SimpleNamespace(device="cpu", precision="fp32", engine=engine, versions=versions)
        for engine, versions in [
            ("cpu", {"fts-bench": "0.2.0", "torch": "2.11"}),
            ("fused", {"fts-bench": "0.4.0", "torch": "2.11"}),
        ]
    ]
    assert setting._machines(SimpleNamespace(records=runs)) == (
        "Training ran on a CPU in fp32, on fts-bench's cpu and fused engines. "
        "The runs were trained with fts-bench 0.2.0 or 0.4.0 and torch 2.11."
    )
