"""Every result, in every format and at any width."""

import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from rich.console import Console
from support import QUICK, QUICK_DEFAULT_LR

import fts_bench
from fts_bench.report.render.terminal import show


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
@pytest.mark.parametrize("lr", [0.1, 1e30], ids=["sound", "diverged"])
def test_every_result_renders(command, lr):
    files = {"output": ["a.md", "a.tex", "a.csv", "a.json", "a.txt", "a.html"], "plot": "a.svg"}
    result = getattr(fts_bench, command)("frelu", lr=lr, **QUICK_DEFAULT_LR | files)
    for name in files["output"]:
        assert "arrays" in Path(name).read_text(), name
    assert ("diverged" in Path("a.md").read_text()) == (lr > 1)
    assert json.loads(Path("a.json").read_text(), parse_constant=pytest.fail)["runs"]
    assert len(pd.read_csv("a.csv")) == len(pd.DataFrame(result.rows())) > 0
    assert ("diverged" in Path("a.svg").read_text()) == (lr > 1)
    assert "<svg" in Path("a.svg").read_text() and "<table>" in result._repr_html_()


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
@pytest.mark.parametrize(
    ("options", "caveat"),
    [({"dataset": "mnist-5k", "batch_size": 999}, "Smoke run"), ({"seeds": 1}, "1 seed")],
    ids=["smoke", "one seed"],
)
def test_a_study_with_no_verdict_shows_none_in_any_format(command, options, caveat):
    result = getattr(fts_bench, command)("frelu", **QUICK | {"model": ["8", "9"]} | options)
    for format in ("table", "latex", "html"):
        text = re.sub("base64,[^>]*", "", result.to_text(format))
        assert caveat in text and not re.search("better|worse|inconclusive|Overall|None", text)


@pytest.mark.parametrize("width", [20, 45, 80, 200])
def test_no_number_is_cut_at_any_width(width):
    result = fts_bench.sweep(
        ["fts", "x*tanh(softplus(x)) + 0.125*sin(x)*cos(x)"],
        **QUICK | {"model": ["8", "9", "10", "11", "12"], "step": 0.2, "details": True},
    )
    text = io.StringIO()
    show(result.blocks(), Console(file=text, width=width))
    shown = text.getvalue()
    assert "…" not in shown
    for cell in result.table:
        marks = r"\*" * cell.best_rival + "†" * cell.beats_best_rival
        assert re.search(f"{cell.mean:.2f} ± +{cell.std:.2f}{marks}", shown)
    for row in result.comparisons:
        assert f"{row.ci[0]:+.2f} to {row.ci[1]:+.2f}" in shown
    lines = [line for line in shown.splitlines() if "fts-bench" not in line]
    assert width < 80 or max(map(len, lines)) <= width


def test_users_text_stays_text():
    name = r"=[red]<b>$a_1$|\x&%"
    result = fts_bench.compare({name: "elu"}, **QUICK)
    assert name in result.to_text()
    assert r"=\[red\]\<b\>\$a\_1\$\|\\x\&%" in result.to_text("markdown")
    assert r"\$a\_1\$\textbar{}\textbackslash{}x\&\%" in result.to_text("latex")
    assert "a-{}-b" in fts_bench.compare({"a--b": "elu"}, **QUICK).to_text("latex")
    assert "<b>" not in result.to_text("html")
    assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert list(csv.DictReader(io.StringIO(result.to_text("csv"))))[1]["activation"] == f"'{name}"
    result.plot("a.svg")
    assert re.search(r"<!-- .*\$a_1\\?\$", Path("a.svg").read_text())


def test_a_control_character_in_a_name_breaks_no_export():
    result = fts_bench.compare({"a\rb\x1b[2J": "elu"}, **QUICK)
    for format in ("table", "markdown", "latex", "html", "csv"):
        assert not re.search("[\r\x1b]", result.to_text(format)), format
    result.plot("a.svg")
    assert ElementTree.parse("a.svg").getroot().tag.endswith("svg")


def test_a_caption_names_only_what_departs_from_the_paper():
    options = QUICK_DEFAULT_LR | {"batch_size": 64, "jobs": 1}
    assert (
        "2 epochs of SGD at a learning rate of 0.1 · 3 seeds"
        in fts_bench.train(**options).setting()
    )
    changed = fts_bench.train(optimizer="adam", lr=0.01, dropout=0, validation=9, **options)
    assert (
        "Adam at a learning rate of 0.01, dropout 0, 9 examples held out · 3" in changed.setting()
    )


def test_latex_spells_out_the_signs_of_a_formula():
    latex = fts_bench.train("λ√(x² + 1) + γ₁x:λ=learn(1),γ₁=learn(2)", **QUICK).to_text("latex")
    assert latex.isascii() and r"$\lambda$" in latex and r"$\gamma$" in latex
