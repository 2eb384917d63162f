"""Networks at several sizes: their weights, --context, a builder's arguments and the figure."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, TESTS, blobs, drawn_text, keys, planned
from torch import nn

import fts_bench
from fts_bench import InputError
from fts_bench.data.text import read_own_text
from fts_bench.studies.model_names import parse_models
from fts_bench.studies.setup.models import distinct_models
from fts_bench.user_code.networks.network import Network

BRIEF = {"steps": 2, "lr": 0.01, "engine": "reference", "jobs": 1, "quiet": True}
NETS = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, activation, shape, classes, width=8, note="", dropout=0):
        super().__init__(nn.Linear(shape[0], width), activation(width), nn.Linear(width, classes))

def ready(width, shape, classes):
    return nn.Sequential(nn.Linear(shape[0], width), nn.ReLU(), nn.Linear(width, classes))
"""


@pytest.fixture(autouse=True)
def nets(own_folder):
    Path("nets.py").write_text(NETS)


def random_text(length):
    return "".join(np.random.RandomState(0).choice(list("abcd"), length))


@pytest.mark.parametrize(
    "activation", ["relu", "a*relu(x)+b:a=learn(1),b=learn_each(0)", "nn.PReLU"]
)
@pytest.mark.parametrize("model", ["12-10", "nets.py:Net(width=5)"])
def test_a_runs_weights_are_its_parameters(model, activation):
    (plan,) = planned(activation, model, seeds=1)
    assert plan.weights == sum(tensor.numel() for tensor in Network(plan.run).parameters())


def test_a_run_from_an_old_store_gets_its_weights():
    shutil.copy(TESTS / "stores/format-1.sqlite", "runs.sqlite")
    inputs, labels = QUICK["dataset"]
    options = QUICK | {"dataset": (inputs.reshape(-1, 3, 3), labels), "seeds": 1, "validation": 9}
    result = fts_bench.train("pfts", **options)
    (run,), study = result.to_json()["runs"], result.study
    (spec,) = study.design.runs(study.tasks, [0])
    assert run["cached"]
    assert run["weights"] == sum(tensor.numel() for tensor in Network(spec).parameters())


def test_two_names_for_one_size_are_one_task():
    names = [model.name for model in distinct_models(["gpt", "gpt-4x128", "gpt-glu-4x128"])]
    assert names == ["gpt", "gpt-glu-4x128"]


def test_a_builders_arguments_are_in_the_key():
    texts = ["nets.py:Net(width=8)", "nets.py:Net(width=9)", "nets.py:Net(width=8, note='a=b:c')"]
    found = [keys("relu", text, seeds=1)[0] for text in texts]
    assert len(set(found) - {None}) == 3
    assert keys("relu", "short=nets.py:Net(width = 9)", seeds=1)[0] == found[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("32", "Name each argument"),
        ("width=wide", "Give plain values"),
        ("widht=3", "can set are: width, note"),
        ("dropout=0.1", "from --dropout"),
        ("classes=3", "from the data"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        parse_models(f"nets.py:Net({arguments})")


def test_sizes_are_shown_in_order_and_drawn_against_their_weights():
    models = [f"nets.py:ready(width={width})" for width in (16, 4, 8)]
    inputs, labels = blobs()
    np.savez("blobs.npz", x=inputs, y=labels)
    options = BRIEF | {"steps": 30, "lr": 0.1, "seeds": 2, "metric": "loss"}
    result = fts_bench.compare("tanh", models, dataset="blobs.npz", **options)
    document = result.to_json()
    assert [task["model"] for task in document["columns"]] == [models[1], models[2], models[0]]
    assert set(models) <= set(shlex.split(document["command"]))

    figure = result._figure()
    (ax,), weights = figure.axes, sorted({run.weights for run in result.runs})
    assert ax.get_xscale() == "log" and ax.yaxis_inverted()
    assert "width=16" in drawn_text(figure)
    drawn = [line.get_xydata().tolist() for line in ax.lines]
    for x, test in zip(weights, result.comparisons, strict=True):
        assert [[x, test.difference]] in drawn
        assert [[x, test.ci[0]], [x, test.ci[1]]] in drawn
        assert f"{x:,}" in result.to_text("table")


def test_nearly_equal_sizes_are_no_series():
    models = [f"nets.py:Net(width={width})" for width in (20, 22)]
    result = fts_bench.compare("tanh", models, dataset=blobs(), seeds=2, **BRIEF)
    assert "Number of weights" not in drawn_text(result._figure())
    assert "largest" not in result.conclusion


def test_the_context_reaches_a_users_language_model_and_the_key():
    def positional(activation, vocab_size, block_size):
        assert block_size in (20, 24)
        return nn.Sequential(nn.Embedding(vocab_size, 8), activation(), nn.Linear(8, vocab_size))

    Path("book.txt").write_text(random_text(3000))
    for context, cached in [(20, False), (24, False), (20, True)]:
        result = fts_bench.train("relu", positional, dataset="book.txt", context=context, **BRIEF)
        assert result.runs[0].cached == cached
        assert result.to_json()["context"] == context
        assert f"context {context}" in result.setting()


@pytest.mark.parametrize("context", [4, 24, 100])
def test_only_real_copies_are_left_out_of_the_test_at_any_context(context):
    text, path = random_text(20_000), Path("book.txt")
    path.write_text(text)
    data = read_own_text(path, "book", context)
    assert data.test.inputs.shape[1] == context and len(data.test.groups) == len(data.test)
    assert data.test.inputs.size == pytest.approx(2000, rel=0.03) and not data.notes

    path.write_text(text + text[:2000] + text[5300:7000] + text[9700:12000])
    assert "Left out" in read_own_text(path, "book", context).notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": blobs(), "context": 32}, "no task here is a text"),
        ({"model": "gpt", "dataset": "text-sample", "context": 1000}, "a shorter --context"),
        ({"model": "gpt", "context": 5000}, "--context is 5000"),
    ],
)
def test_a_context_that_cannot_work_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fts_bench.train("relu", **options, **BRIEF)
