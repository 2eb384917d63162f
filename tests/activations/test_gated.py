"""Gated activations: their names, their GPT, its pairing with a plain one, and the report."""

import csv
import io
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import CPU, REFERENCE, ROOT, TESTS, blobs
from torch import nn
from torch.nn import functional

import fts_bench
from fts_bench import InputError
from fts_bench.activations.modules import make_module
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.run import RunSpec
from fts_bench.data.load import load_dataset
from fts_bench.engines import registry
from fts_bench.engines.contract import Job
from fts_bench.engines.trainer import train_job
from fts_bench.execution.keys import code_identities, run_key
from fts_bench.studies.model_names import parse_models
from fts_bench.studies.setup.activations import parse_activations, with_baselines
from fts_bench.tasks.text import Text
from fts_bench.user_code.networks.network import Network

TEXT = Text(load_dataset("text-sample"))
QUICK = {"dataset": "text-sample", "steps": 2, "engine": "reference", "jobs": 1, "quiet": True}


def run_of(activation, model="gpt-2x32", seed=0, **overrides):
    (model,) = parse_models(model)
    return RunSpec(model, parse_activation(activation), TEXT, model.recipe(TEXT, overrides), seed)


@pytest.mark.parametrize(
    ("text", "name", "label"),
    [
        ("SwiGLU", "swiglu", "SwiGLU"),
        ("swiglu:learn(2)", "swiglu:learn(2)", "SwiGLU (β = learn(2.00))"),
        ("gated(mish)", "gated(mish)", "Gated Mish"),
        ("gated(xielu)", "gated(xielu)", "Gated xIELU"),
        ("Gated( lrelu:0.1 )", "gated(lrelu):0.1", "Gated LReLU (α = 0.10)"),
        ("gated(a*tanh(x):a=learn(1))", "gated(a*tanh(x)):learn(1)", None),
        ("mine=gated(a*x+b):a=2,b=1", "mine:a=2,b=1", None),
        ("gated(mine=a*tanh(x):2)", "gated(mine):2", None),
        ("swiglu=gated(tanh)", "my swiglu", "my swiglu"),
    ],
)
def test_each_spelling_has_a_name_and_can_be_typed_again(text, name, label):
    activation = parse_activation(text)
    assert activation.gated and activation.name == name
    assert label in (None, activation.label)
    again = parse_activation(activation.argument)
    assert again.gated and again.name == name
    assert (again.definition, again.parameters) == (activation.definition, activation.parameters)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gated", "one whole activation"),
        ("gated()", "one whole activation"),
        ("gated(mish", "one whole activation"),
        ("gated(mish)*2", "one whole activation"),
        ("gated(swiglu)", "already gated"),
        ("gated(mihs)", "Did you mean 'mish'"),
    ],
)
def test_a_wrong_spelling_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_activation(text)


def test_a_listed_activation_can_be_gated_by_its_short_name():
    listed = parse_activations({"mine": torch.tanh, "other": "gated(mine)"})
    _, (baseline,) = with_baselines(listed, "gated(mine)")
    assert baseline.name == "gated(mine)"
    assert all(each.gated and each.definition is torch.tanh for each in (listed[1], baseline))


def test_the_module_for_a_script_splits_its_input_like_glu():
    x = torch.randn(2, 3, 6, requires_grad=True)
    first, second = x.chunk(2, -1)
    for text in ("reglu", "gated(nn.ReLU(inplace=True))", "gated(lrelu:learn_each(0))"):
        module = make_module(parse_activation(text), 3)
        assert module.gated
        torch.testing.assert_close(module(x), functional.relu(first) * second)
    swapped = torch.cat([second, first], -1)  # nn.GLU puts its sigmoid on the second half
    torch.testing.assert_close(
        make_module(parse_activation("gated(sigmoid)"))(x), nn.GLU()(swapped)
    )
    with pytest.raises(ValueError, match="twice as wide"):
        module(torch.zeros(2, 5))


def test_the_weights_match_within_two_percent_at_every_width():
    for width in range(16, 2049, 8):
        plain, gated = (run_of(name, f"gpt-200x{width}") for name in ("relu", "reglu"))
        ratio = gated.architecture.size(TEXT).weights / plain.architecture.size(TEXT).weights
        assert abs(ratio - 1) < 0.02, width


@pytest.mark.parametrize("overrides", [{}, {"init": "he"}])
def test_all_other_initial_weights_are_the_plain_runs(overrides):
    plain, gated, other_seed = (
        Network(run_of(name, seed=seed, **overrides)).body.state_dict()
        for name, seed in [("relu", 3), ("gated(prelu)", 3), ("gated(prelu)", 4)]
    )
    shared = [name for name in plain if "feed_forward" not in name]
    assert len(shared) == 11
    assert all(torch.equal(plain[name], gated[name]) for name in shared)
    gate = "blocks.1.feed_forward.gated.weight"
    assert not torch.equal(gated[gate], other_seed[gate])
    up = gated["blocks.1.feed_forward.up.weight"]
    assert gated[gate].std().item() == pytest.approx(up.std().item(), rel=0.1)


def test_the_batches_are_the_plain_runs(monkeypatch):
    batches, take_batch = [], Text.batch

    def spy(self, inputs, targets, indices):
        batches.append(indices.tolist())
        return take_batch(self, inputs, targets, indices)

    monkeypatch.setattr(Text, "batch", spy)
    for name in ("relu", "swiglu"):
        run = run_of(name, steps=2)
        train_job(Job((run,), REFERENCE, run.architecture.size(TEXT)))
    assert len(batches) == 4 and batches[:2] == batches[2:] and batches[0] != batches[1]


@pytest.mark.parametrize("engine", [registry.REFERENCE, registry.FUSED, registry.FUSED_ON_GPU])
def test_a_gated_run_has_a_key_of_its_own(engine):
    backend = replace(CPU, engine=engine)

    def key(run):
        return run_key(run, backend, code_identities(run, backend, [0])[0])

    runs = [run_of("swish", "gpt"), run_of("swish", "gpt-glu"), run_of("swiglu", "gpt")]
    assert len(set(map(key, runs))) == 3
    assert key(run_of("gated(swish)", "gpt")) == key(runs[2])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("dfnn-5", "DFNN-5 has only one"),
        ("resnet-8", "ResNet-8 has only one"),
        (lambda activation: nn.Linear(1, 1), "lambda has only one"),
        ("gpt-glu-2x64", "already gates every activation.*-m gpt-2x64"),
    ],
)
def test_other_networks_refuse_it(model, message):
    with pytest.raises(InputError, match=message):
        fts_bench.compare("relu", model, baseline="swiglu", dataset=blobs(), quiet=True)


def test_the_suite_refuses_it():
    with pytest.raises(InputError, match="compare -m gpt"):
        fts_bench.suite("geglu", quiet=True)


@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_a_gated_run_agrees_with_a_plain_pytorch_script(engine):
    settings = {"context": 8, "seed": 5, "steps": 20, "lr": 0.01}
    result = fts_bench.train("swiglu", "gpt-2x64", **QUICK | settings | {"engine": engine})
    (record,), study = result.runs, result.study
    (run,) = study.design.runs(study.tasks, [5])
    initial_weights = {name: p.detach() for name, p in Network(run).body.named_parameters()}

    script = runpy.run_path(str(TESTS / "cases/code/plain_swiglu.py"))
    text = (ROOT / "fts_bench/data/text-sample.txt").read_text("utf-8")
    expected = script["final_loss"](text, initial_weights, layers=2, heads=2, **settings)
    assert record.engine == engine
    assert record.test_loss == pytest.approx(expected, rel=1e-4)
    assert record.weights == sum(tensor.numel() for tensor in initial_weights.values())


def test_every_export_states_each_activations_weights():
    Path("acts.py").write_text("def square(x):\n    return x * x\n")
    activations = ["gated(acts.py:square)", "geglu"]
    result = fts_bench.compare(activations, "gpt-1x32", baseline="relu2", seeds=1, **QUICK)
    document = result.to_json()
    plain, gated, _ = (run["weights"] for run in document["runs"])
    assert plain - gated == 32 * (2 * 128 - 3 * 84)
    assert list(document["code_sha256"]) == ["acts.py"]
    for text in (result.methods, *map(result.to_text, ["table", "markdown", "latex"])):
        assert f"{plain:,}" in text and f"{gated:,}" in text
    rows = csv.DictReader(io.StringIO(result.to_text("csv")))
    assert [int(row["weights"]) for row in rows] == [plain, gated, gated]


def test_its_parameter_can_be_swept():
    grid = {"t_min": 1, "t_max": 2, "step": 1}
    result = fts_bench.sweep(
        "gated(swish)", "gpt-1x16", baseline="swiglu", seeds=1, **grid, **QUICK
    )
    losses = {run.activation: run.test_loss for run in result.runs}
    assert losses["swiglu"] == losses["gated(swish)"] != losses["gated(swish):2"]
    assert result.study.activation("gated(swish)").label_with_values == "Gated Swish (β = 1.00)"


@pytest.mark.parametrize(
    ("activation", "model"), [("swiglu", "gpt-1x16"), ("gelu", "gpt-glu-1x16")]
)
def test_layers_say_that_they_are_measured_before_the_gate(activation, model):
    text = " ".join(fts_bench.train(activation, model, layers=True, **QUICK).to_text().split())
    assert "LU, before its gate" in text and "not what the next layer gets" in text
