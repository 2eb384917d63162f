"""The folder that `reproduce` writes."""

import re
from pathlib import Path

import pandas as pd
import pytest
from support import blobs

import fts_bench


def test_reproduce_writes_its_folder_and_does_not_judge_other_data(monkeypatch):
    options = {"dataset": blobs(40), "epochs": 1, "seeds": 1, "batch_size": 16}
    result = fts_bench.reproduce("out", plot="out/mine.png", **options)
    table = Path("out/table-3.tex").read_text()
    assert "1 epoch" in table and "batch 16" in table
    names = {path.name for path in Path("out").iterdir()}
    assert {f"table-{n}.tex" for n in range(2, 6)} | {f"fig-{n}.png" for n in range(1, 8)} < names
    assert len(pd.read_csv("out/runs.csv")) == len(result.runs) == 80
    for name in names - {"runs.json", "runs.csv"}:
        assert f"fts-bench {fts_bench.__version__}" in Path("out", name).read_text("latin-1"), name
    assert r"\label{tab:table-3}" in Path("out/table-3.tex").read_text()
    page = Path("out/report.html").read_text()
    assert "does not judge the paper" in page and not re.search(r'(src|href)="(?!data:)', page)

    def contents():
        return {path.name: path.read_bytes() for path in Path("out").iterdir()}

    def stop(*arguments):
        raise KeyboardInterrupt

    before = contents()
    monkeypatch.setattr("fts_bench.report.render.plots.save", stop)
    with pytest.raises(fts_bench.Interrupted) as stopped:
        fts_bench.reproduce("out", **options)
    assert len(stopped.value.result.runs) == 80 and contents() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": ""}, "one folder"),
        ({"output": None}, "one folder"),
        ({"output": "taken"}, "fig-3.png"),
        ({"dataset": "absent.npz"}, "absent.npz"),
        ({"model": "dfnn-5"}, "no option 'model' here.$"),
    ],
)
def test_reproduce_refuses_at_once_and_leaves_nothing(options, message):
    Path("taken/fig-3.png").mkdir(parents=True)
    with pytest.raises(fts_bench.InputError, match=message):
        fts_bench.reproduce(no_cache=True, **options)
    assert [path.name for path in Path().rglob("*")] == ["taken", "fig-3.png"]
