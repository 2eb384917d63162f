"""A user's network trains as it was written, or is refused with the cause."""

import copy
from functools import partial

import pytest
import torch
from support import (
    SMALL,
    TESTS,
    act,
    keys,
    learned,
    outcome,
    planned,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

import fts_bench
from fts_bench import InputError

CASES = TESTS / "cases/code"
DIGITS = SMALL | {"dataset": "mnist-5k", "epochs": 1, "batch_size": 500}


def net(name):
    return f"{CASES / 'nets.py'}:{name}"


@pytest.mark.parametrize("name", ["copied", "passes_inplace"])
def test_a_network_trains_as_its_plain_twin(name):
    ours, plain = (
        fts_bench.train("prelu", no_cache=True, layers=True, **DIGITS | {"model": net(n)})
        for n in (name, "plain")
    )
    assert outcome(ours) == outcome(plain)
    assert [run.layers for run in ours.runs] == [run.layers for run in plain.runs]
    assert all(len(run.learned) == 1 and run.learned != [[0.25]] for run in ours.runs)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("MadeButUnused", "never used"),
        ("probabilities", "returns probabilities"),
        ("seeds_itself", "sets PyTorch's seed"),
        ("NoArgument", "takes no activation factory, and has no activation"),
    ],
)
def test_a_network_is_refused_with_the_cause(name, message):
    with pytest.raises(InputError, match=message) as refusal:
        fts_bench.compare("prelu", **DIGITS | {"model": net(name)})
    assert "batches" not in str(refusal.value)


def around(*layers):
    return nn.Sequential(nn.Linear(9, 6), *layers, nn.Linear(6, 3))


class Forgetful(nn.Sequential):
    def forward(self, x):
        self[0](x)
        return self[1](x)


class Apply(nn.Module):
    def __init__(self, training, testing=None):
        super().__init__()
        self.functions = testing or training, training

    def forward(self, x):
        return self.functions[self.training](x)


def ending(*functions):
    return lambda make: around(make()).append(Apply(*functions))


def own_generator(make):
    network, generator = around(make()), torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        nn.init.normal_(parameter, generator=generator)
    return network


def test_weights_that_are_redrawn_may_start_alike():
    assert all(keys("relu", own_generator, init="xavier"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (own_generator, "same weights on every seed"),
        (ending(lambda y: torch.manual_seed(0) and y), "sets PyTorch's seed"),
        (ending(torch.clone, lambda y: y.softmax(1)), "last softmax"),
        (ending(lambda y: y.softmax(0)), "last softmax"),
        (ending(lambda y: y[:, None].sigmoid().squeeze(1)), "last sigmoid"),
        (ending(torch.clone, lambda y: y.argmax(1)), "Evaluating .* gave shape"),
        (around, r"layers\(\) makes a layer"),
        (lambda make: around(make()) + 1, r"line \d+\)\.$"),
        (lambda make: Forgetful(make(), around()), "never used"),
        (lambda make: around(make()).append(nn.Sigmoid()), "last sigmoid"),
        (lambda *, weights=None: around(), "takes no activation factory"),
        (lambda hidden: nn.Linear(9, hidden), "'hidden' is given the activation factory"),
        (lambda make: around(make(0.2)), "gives its activation factory a float"),
    ],
)
def test_other_faults_of_a_network_are_named(build, message):
    with pytest.raises(InputError, match=message):
        planned("relu", build)


FROZEN = nn.Linear(6, 6)


def zeroed(make):
    network = around(make())
    nn.init.zeros_(network[-1].weight)
    return network


@pytest.mark.parametrize(
    ("build", "weights"),
    [
        (zeroed, 82),
        (ending(partial(checkpoint, torch.neg, use_reentrant=True)), 82),
        (ending(lambda y: y.softmax(1).log()), 82),
        (lambda num_classes=9, act_layer=None: around(act_layer(), nn.Linear(6, 6)), 124),
        (lambda make, num_classes=9: around(make())[:2].append(nn.Linear(6, num_classes)), 82),
        (lambda make: around(make(True)).append(nn.LogSoftmax(1)), 82),
        (lambda classes, activation: around(activation(6)), 82),
        (lambda make: around(*[make()] * 2), 82),
        (lambda make: around(copy.deepcopy(FROZEN), make()), 124),
        (lambda make: nn.Sequential(nn.LazyLinear(6), make(), nn.LazyLinear(3)), 82),
        (lambda make: torch.compile(around(make())), 82),
    ],
)
def test_sound_networks_are_stored_and_know_their_size(build, weights):
    assert [(bool(each.key), each.size.weights) for each in planned("prelu", build)] == [
        (True, weights)
    ] * 2


def test_a_users_network_hands_on_the_width():
    assert planned(act("PerUnit"), lambda make: around(make(6)))[0].size.weights == 87
    with pytest.raises(InputError, match=r"activation\(64\)"):
        planned(act("PerUnit"), lambda make: around(make()))


def test_an_idle_activation_has_learned_nothing():
    def build(make):
        network = around(make())
        network[0].spare = make()
        return network

    assert list(learned(fts_bench.train("prelu", **SMALL | {"model": build}))) == [(2, "α")]


def test_no_example_is_evaluated_alone():
    class Squeezes(nn.Sequential):
        def forward(self, x):
            return super().forward(x).squeeze()

    def build(activation):
        return Squeezes(nn.Linear(9, 8), activation(), nn.Linear(8, 3))

    x, y = SMALL["dataset"]
    parts = (x[:48], y[:48]), (x[55:], y[55:])  # 65 test examples
    assert fts_bench.train(**SMALL | {"model": build, "dataset": parts}).runs[0].status == "ok"
