"""What an editor, `help` and a type checker know of the commands."""

import inspect
import os
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

import fts_bench
from fts_bench.api.requests import commands as requests

RIGHT = """\
import fts_bench, pathlib
result = fts_bench.compare(["fts", "x*tanh(x)", lambda x: x], "dfnn-5", epochs=1, seeds=5)
result.comparisons[0].verdict == "worse"
mean: float | None = result.table[0].mean
fts_bench.compare({"mine": abs}, model=[300, 100], lr=[0.1, 0.3], baseline="elu", margin=0.2)
fts_bench.train("gelu", layers=True, optimizer="adam", lr=0.01, output=pathlib.Path("a.md"))
fts_bench.sweep("fts", t_min=-0.4, step=0.1, validation=500, dataset=([[0]], [1])).best
fts_bench.converge(target=[96, 97.5], evals_per_epoch=4, device="cpu", jobs=2).arrivals
fts_bench.reproduce("paper", seeds=10, no_cache=True).claims
fts_bench.catalogue(["fts", "relu"], plot="shapes.svg").to_text("markdown")
"""
WRONG = {
    "fts_bench.compare(epoch=1)": "call-arg",
    'fts_bench.compare(seeds="five")': "arg-type",
    'result.comparisons[0].verdict == "worst"': "comparison-overlap",
    'fts_bench.train(engine="fast")': "arg-type",
    "fts_bench.train(margin=0.2)": "call-arg",
    "fts_bench.train().comparisons": "attr-defined",
}


@pytest.mark.parametrize(
    "name", ["train", "compare", "sweep", "converge", "reproduce", "catalogue", "judge"]
)
def test_help_explains_every_option(name):
    function = getattr(fts_bench, name)
    text = " ".join(pydoc.plain(pydoc.render_doc(function)).split())
    declared = getattr(requests, name.title()).declared()
    assert {each.name for each in declared} == set(inspect.signature(function).parameters)
    for each in declared:
        assert each.help and f" {each.name}: {each.help}" in text
    assert ("epochs: int = 20" in text) == (name not in ("catalogue", "judge"))


def test_mypy_accepts_the_documented_calls_and_rejects_mistakes():
    pytest.importorskip("mypy")
    Path("calls.py").write_text(RIGHT + "\n".join(WRONG))
    # Without the libraries' types, which would take a minute to read.
    flags = "--strict-equality --no-site-packages --ignore-missing-imports --follow-imports=silent"
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *flags.split(), f"--cache-dir={os.devnull}", "calls.py"],
        env=os.environ | {"MYPYPATH": str(ROOT), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    found = re.findall(r"^calls\.py:(\d+): error: .*\[(.*)\]$", done.stdout, re.MULTILINE)
    expected = enumerate(WRONG.values(), RIGHT.count("\n") + 1)
    assert [(int(line), code) for line, code in found] == list(expected), done.stdout + done.stderr
