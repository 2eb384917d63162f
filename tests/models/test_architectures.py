"""The built-in ResNet and GPTs: their sizes, initial weights, recipes and run keys."""

from dataclasses import replace

import pytest
import torch
from support import REFERENCE, random_data

import fts_bench
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.run import RunSpec
from fts_bench.data.load import load_dataset
from fts_bench.execution.keys import run_key
from fts_bench.studies.model_names import parse_models
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.text import Text
from fts_bench.user_code.checks.trial_run import check_network
from fts_bench.user_code.networks.inputs import sample_batch
from fts_bench.user_code.networks.network import Network

IMAGES = Classification(replace(random_data(features=3 * 16 * 16), shape=(3, 16, 16)))
TEXT = Text(load_dataset("text-sample"))


def run_of(name, activation="gelu", seed=0, **overrides):
    (model,) = parse_models(name)
    task = TEXT if "gpt" in name else IMAGES
    return RunSpec(model, parse_activation(activation), task, model.recipe(task, overrides), seed)


@pytest.mark.parametrize("name", ["resnet-8", "resnet-20", "gpt", "gpt-glu", "gpt-2x72"])
def test_the_stated_size_is_the_measured_one(name):
    run = run_of(name, batch_size=2)
    stated, measured = run.model.size(run.task), check_network(run)
    assert (stated.weights, stated.widest) == (measured.weights, measured.widest)
    assert measured.kept <= stated.kept <= 3 * measured.kept
    per_unit = Network(run_of(name, "swish:learn_each(1)")).learned()
    assert stated.activation_widths == tuple(values.numel() for (values,) in per_unit)


@pytest.mark.parametrize("name", ["resnet-8", "gpt-glu"])
def test_a_seed_gives_every_activation_the_same_weights(name):
    relu = Network(run_of(name, "relu")).weights()
    prelu = Network(run_of(name, "prelu")).weights()
    other_seed = Network(run_of(name, "relu", seed=1)).weights()
    assert all(map(torch.equal, relu, prelu))
    assert not torch.equal(relu[0], other_seed[0])


@pytest.mark.parametrize(
    ("name", "heads", "learning_rate"),
    [("gpt-1x16", 1, 0.016), ("gpt-2x64", 2, 0.004), ("gpt", 4, 0.002), ("gpt-1x200", 8, 0.0013)],
)
def test_the_heads_and_the_learning_rate_follow_the_width(name, heads, learning_rate):
    run = run_of(name)
    assert Network(run).body.blocks[0].attention.heads == heads
    assert run.recipe.lr == learning_rate


def test_the_transformer_cannot_see_ahead():
    run = run_of("gpt-glu", batch_size=1)
    network, ids = Network(run), sample_batch(run, rows=run.batch_size)
    edited_ids = ids.index_fill(1, torch.tensor(40), 0)
    changed = (network(ids) != network(edited_ids)).any(2)[0]  # [position]
    assert changed.tolist() == [False] * 40 + [True] * 24


@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        ("gpt", {}, {"steps": 2000, "warmup": 100, "beta2": 0.99, "clip": 1, "final_lr": 0.1}),
        ("gpt", {"epochs": 1}, {"steps": None, "warmup": 2}),
        ("gpt", {"optimizer": "sgd"}, {"lr": 0.1, "beta2": 0.999, "weight_decay": 0}),
        ("gpt-2x64", {"optimizer": "sgd"}, {"lr": 0.1}),
        ("gpt-2x64", {"optimizer": "muon"}, {"lr": 0.02}),
        ("gpt", {"lr_schedule": "constant"}, {"final_lr": 0, "warmup": 100}),
        ("resnet-8", {"optimizer": "adam"}, {"lr": 0.001, "momentum": 0, "batch_size": 128}),
    ],
)
def test_an_option_resets_the_defaults_that_would_clash_with_it(name, overrides, expected):
    recipe = run_of(name, **overrides).recipe
    assert {field: getattr(recipe, field) for field in expected} == expected


def test_the_key_follows_the_network_and_not_its_name():
    def key(run):
        return run_key(run, REFERENCE, "code")

    resnet = run_of("resnet-8")
    other_image_shape = replace(resnet, task=Classification(replace(IMAGES.data, shape=(3, 8, 32))))
    runs = [resnet, other_image_shape, *map(run_of, ["resnet-14", "gpt", "gpt-glu"])]
    runs += [run_of(name, lr=0.002) for name in ("gpt-2x128", "gpt-4x64", "gpt-glu-4x64")]
    assert len(set(map(key, runs))) == 8
    assert key(run_of("gpt-4x128")) == key(run_of("gpt"))
    assert key(run_of("gpt-glu-4x128")) == key(run_of("gpt-glu"))
    assert key(run_of("small=ResNet_8")) == key(resnet)


def test_offline_each_network_does_a_smoke_run_on_a_bundled_sample():
    options = {"steps": 2, "batch_size": 4, "device": "cpu", "engine": "reference", "jobs": 1}
    result = fts_bench.train("gelu", ["resnet-8", "gpt"], quiet=True, **options)
    assert [(run.dataset, run.status) for run in result.runs] == [
        ("mnist-5k", "ok"),
        ("text-sample", "ok"),
    ]
    text = result.to_text("markdown")
    assert "Smoke run" in text and "--dataset fashion-mnist" in text
    assert "--dataset shakespeare" in text


def test_the_gpts_initial_weights_are_scaled_for_its_width():
    run = run_of("gpt-glu")
    gpt, std = Network(run).body, 0.02 * (768 / 128) ** 0.5
    feed_forward = gpt.blocks[0].feed_forward
    layers = gpt.tokens, feed_forward.up, feed_forward.gated, feed_forward.out
    found = [layer.weight.std().item() for layer in layers]
    assert found == pytest.approx([0.02, std, std, std / 8**0.5], rel=0.04)
