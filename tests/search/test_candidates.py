"""Grids, files of candidates, the space of formulas, and what is dropped without training."""

from pathlib import Path

import pytest
import torch

import fts_bench
from fts_bench import InputError
from fts_bench.activations.parsing import parse_activation
from fts_bench.studies.search.candidates import expand_grids, read_candidates
from fts_bench.studies.search.screening import screen
from fts_bench.studies.search.space import formula_space


def test_grids_multiply_and_know_their_parameters():
    grid = expand_grids(r"a*x+b:a=grid(1, 2,1),b=learn(GRID(-0.2,0,\1))")
    assert grid.axes == [("a", ["1", "2"]), ("b", ["-0.2", "0", r"\1"])]
    assert grid.candidates["2", "-0.2"] == "a*x+b:a=2,b=learn(-0.2)"
    assert len(grid.candidates) == 6
    assert expand_grids("x*grid(-2)**2").candidates == {("-2",): "x*(-2)**2"}
    assert expand_grids("gelu").candidates == {(): "gelu"}


def test_a_file_may_have_comments_blank_lines_and_windows_habits():
    Path("ideas.txt").write_bytes(b"\xef\xbb\xbf#1 ideas\r\n\r\n gelu  # smooth\r\nx*tanh(x)\r\n")
    assert read_candidates(Path("ideas.txt")) == {3: "gelu", 4: "x*tanh(x)"}


def test_the_space_has_about_two_thousand_different_functions():
    space = formula_space()
    assert 1500 < len(space) < 2500
    assert {"x*sigmoid(x)", "silu(x)"} & set(space) == {"silu(x)"}
    assert "max(x,sigmoid(x))" in space and "x/sin(x)" not in space
    x = torch.linspace(-40, 40, 500, dtype=torch.float64)
    values = torch.stack([fts_bench.make_activation(formula)(x) for formula in space[::3]])
    assert values[:, x.abs() < 8].isfinite().all()
    values = values.nan_to_num().clamp(-1e30, 1e30)
    assert torch.pdist(values, p=torch.inf).min() > 1e-9 < values.std(dim=1).min()


def test_screening_drops_repeats_and_faults_and_offers_a_better_scale():
    texts = "max(x,0) silu x*sigmoid(x) swish:learn(1) log(x) x-x sign(x) 8*tanh(x) 8*relu(x)"
    candidates = [parse_activation(text) for text in [*texts.split(), "lrelu:9"]]
    screening = screen(candidates, [parse_activation("relu")])
    assert screening.same_as == {"max(x,0)": "relu", "x*sigmoid(x)": "swish"}
    assert screening.faults == {"log(x)": "not finite", "x-x": "constant", "sign(x)": "no gradient"}
    rescaled = {name: multiple.argument for name, multiple in screening.rescaled.items()}
    assert rescaled == {
        "8*tanh(x)": "0.125*(8*tanh(x))",
        "lrelu:9": "0.125*(where(x > 0, x, t*x)):9",
    }
    layer = fts_bench.make_activation(rescaled["lrelu:9"])
    assert layer(torch.tensor([[-8.0, 8.0]])).tolist() == [[-9, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to search"),
        ({"activation": "max(x,0)"}, "No candidate is left"),
        ({"activation": "a*x:a=grid(1,,2)"}, "empty value"),
        ({"activation": "a*x+b:a=grid(1,2)"}, "value"),
        ({"activation": "x" + "+grid(1,2,3,4,5,6,7,8)" * 12}, "the limit is 20,000"),
        ({"candidates": "bad.txt"}, "In line 2 of bad.txt: Unknown activation 'gleu'"),
        ({"candidates": "missing.txt"}, "cannot be read"),
        ({"candidates": "bad.txt", "output": "bad.txt"}, "the list of candidates"),
        ({"activation": "gelu", "model": "all"}, "one task"),
        ({"activation": "gelu", "seeds": 1}, "2 or more"),
    ],
)
def test_bad_input_is_refused(options, message):
    Path("bad.txt").write_text("gelu\ngleu\n")
    with pytest.raises(InputError, match=message):
        fts_bench.search(**options)
