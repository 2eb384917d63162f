"""The built-in ResNet and transformers."""

from dataclasses import replace

import pytest
import torch
from support import REFERENCE, random_data

import fts_bench
from fts_bench import InputError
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


def run_of(name, row="gelu", seed=0, **given):
    (model,) = parse_models(name)
    task = TEXT if "gpt" in name else IMAGES
    return RunSpec(model, parse_activation(row), task, model.recipe(task, given), seed)


@pytest.mark.parametrize("name", ["resnet-8", "resnet-20", "gpt", "gpt-glu"])
def test_its_stated_size_is_the_measured_one(name):
    run = run_of(name, batch_size=2)
    stated, measured = run.model.size(run.task), check_network(run)
    assert (stated.weights, stated.widest) == (measured.weights, measured.widest)
    assert measured.kept <= stated.kept <= 3 * measured.kept


@pytest.mark.parametrize("name", ["resnet-8", "gpt-glu"])
def test_a_seed_gives_every_activation_the_same_weights(name):
    relu, learner, other = (
        Network(run_of(name, *row)).weights() for row in (["relu"], ["prelu"], ["relu", 1])
    )
    assert all(map(torch.equal, relu, learner)) and not torch.equal(relu[0], other[0])


def test_the_transformer_cannot_see_ahead():
    run = run_of("gpt-glu", batch_size=1)
    network, ids = Network(run), sample_batch(run, rows=run.batch_size)
    changed = (network(ids) != network(ids.index_fill(1, torch.tensor(40), 0))).any(2)[0]
    assert changed.tolist() == [False] * 40 + [True] * 24


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("gpt", {}, {"steps": 2000, "warmup": 100, "beta2": 0.99, "clip": 1, "final_lr": 0.1}),
        ("gpt", {"epochs": 1}, {"steps": None, "warmup": 2}),
        ("gpt", {"optimizer": "sgd"}, {"lr": 0.1, "beta2": 0.999, "weight_decay": 0}),
        ("gpt", {"lr_schedule": "constant"}, {"final_lr": 0, "warmup": 100}),
        ("resnet-8", {"optimizer": "adam"}, {"lr": 0.001, "momentum": 0, "batch_size": 128}),
    ],
)
def test_an_option_takes_along_what_would_clash_with_it(name, given, expected):
    recipe = run_of(name, **given).recipe
    assert {field: getattr(recipe, field) for field in expected} == expected


def test_the_key_follows_the_network_and_not_its_name():
    def key(run):
        return run_key(run, REFERENCE, "code")

    resnet = run_of("resnet-8")
    turned = replace(resnet, task=Classification(replace(IMAGES.data, shape=(3, 8, 32))))
    runs = [resnet, turned, *map(run_of, ["resnet-14", "gpt", "gpt-glu"])]
    assert len(set(map(key, runs))) == 5 and key(run_of("small=ResNet_8")) == key(resnet)


@pytest.mark.parametrize(
    ("name", "message"),
    [("resnet-18", "8, 14, 20"), ("gpt-gul", "Did you mean 'gpt-glu'"), ("a=all", "only one")],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        parse_models(name)


def test_offline_they_do_a_smoke_run_each_on_its_own_sample():
    options = {"steps": 2, "batch_size": 4, "device": "cpu", "engine": "reference", "jobs": 1}
    result = fts_bench.train("gelu", ["resnet-8", "gpt"], quiet=True, **options)
    assert [(run.dataset, run.status) for run in result.runs] == [
        ("mnist-5k", "ok"),
        ("text-sample", "ok"),
    ]
    text = result.to_text("markdown")
    assert "Smoke run" in text and "--dataset fashion-mnist" in text
    assert "--dataset shakespeare" in text


def test_the_transformers_blocks_start_at_a_scale_for_their_width_under_a_key_of_their_own():
    run = run_of("gpt-glu")
    gpt, std = Network(run).body, 0.02 * (768 / 128) ** 0.5
    feed_forward = gpt.blocks[0].feed_forward
    layers = gpt.tokens, feed_forward.up, feed_forward.gated, feed_forward.out
    found = [layer.weight.std().item() for layer in layers]
    assert found == pytest.approx([0.02, std, std, std / 8**0.5], rel=0.04)
    assert run.identity()["init_version"] == 2
