"""A network that comes with its own activations, and values for each unit in any network."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from support import SMALL, act, outcome, random_data
from torch import nn
from torchvision.models.resnet import BasicBlock
from torchvision.ops import SqueezeExcitation

import fts_bench
from fts_bench import InputError
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.recipe import Recipe
from fts_bench.core.run import RunSpec
from fts_bench.studies.model_names import parse_models
from fts_bench.tasks.classification import Classification
from fts_bench.user_code.checks.activation_count import describe_changes
from fts_bench.user_code.networks.inputs import sample_batch
from fts_bench.user_code.networks.network import Network

GAIN = "tanh(g*x):g=learn_each(1)"


def run_of(build, row, shape=(9,)):
    data = replace(random_data(features=torch.Size(shape).numel(), classes=3), shape=shape)
    recipe = Recipe(init="own", batch_size=5)
    return RunSpec(*parse_models(build), parse_activation(row), Classification(data), recipe, 0)


def built(*how):
    run = run_of(*how)
    return Network(run), sample_batch(run, rows=run.batch_size)


class Shares(nn.Module):
    def __init__(self, width=6, pretrained=False):
        super().__init__()
        assert pretrained is False
        self.layers = nn.ModuleList([nn.Linear(9, width), nn.Linear(width, 5), nn.Linear(5, 3)])
        self.relu = nn.ReLU()

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = self.relu(layer(x))
        return self.layers[-1](x)


def by_factory(make):
    return nn.Sequential(nn.Linear(9, 6), make(6), nn.Linear(6, 5), make(5), nn.Linear(5, 3))


def test_it_trains_as_if_written_with_the_factory():
    options = SMALL | {"engine": "reference", "layers": True}
    ours, theirs = (
        fts_bench.train(GAIN, **options | {"model": {"mine": build}})
        for build in (Shares, by_factory)
    )
    assert outcome(ours) == outcome(theirs)
    assert [len(values) for values in ours.runs[0].learned] == [6, 5]
    assert "Swapped 2 hidden activations of mine: 2 ReLU." in ours.to_json()["notes"]
    assert fts_bench.train(GAIN, **options | {"model": Shares}).runs[0].cached


class DropsResult(nn.Sequential):
    def forward(self, x):
        self[0](x)
        return x + x.roll(1, 1)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3),
        DropsResult(nn.ReLU(inplace=True)),
        BasicBlock(4, 4),
        SqueezeExcitation(4, 2),
        nn.Conv2d(4, 3, 4),
        nn.Hardtanh(),
        nn.Flatten(),
    )


def test_swapping_relu_for_itself_changes_nothing():
    network, batch = built(convolutional, "relu", (1, 6, 6))
    assert describe_changes(run_of(convolutional, "relu", (1, 6, 6))) == (
        "Swapped 4 hidden activations of convolutional: 4 ReLU. "
        "Kept 1 gate and 1 output activation.",
        "convolutional takes three channels, so it gets the grey image in each.",
    )
    torch.manual_seed(0)
    original, images = convolutional(), (batch / 255).view(-1, 1, 6, 6).repeat(1, 3, 1, 1)
    ours, theirs = network(batch), original(images)
    assert torch.equal(ours, theirs)
    (ours + theirs).sum().backward()
    torch.testing.assert_close(
        *([p.grad for p in each.parameters()] for each in (network, original))
    )


class Swish(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


@pytest.mark.parametrize("kind", [nn.Sigmoid, Swish])
def test_a_sigmoid_that_is_no_gate_and_a_librarys_own_module_are_swapped(kind):
    network, _ = built(lambda: nn.Sequential(nn.Linear(9, 4), kind(), nn.Linear(4, 3)), "elu")
    assert network.activations == [*network.body.swapped[0].layers]


def test_a_head_for_imagenet_is_cut_to_the_classes():
    how = lambda: nn.Sequential(nn.Linear(9, 4), nn.ELU(), nn.Linear(4, 1000)), "elu"
    network, batch = built(*how)
    assert network(batch).shape == (5, 3)
    assert "the first 3 are used" in describe_changes(run_of(*how))[-1]


def test_a_finished_network_is_left_as_it_was():
    finished = Shares()
    with pytest.raises(InputError, match="made outside its function"):
        fts_bench.train(**SMALL | {"model": lambda: finished})
    assert type(finished.relu) is nn.ReLU


@pytest.mark.parametrize("activation", ["relu", nn.GELU()], ids=str)
def test_an_encoder_layer_evaluates_with_the_tested_activation(activation):
    def build():
        return nn.TransformerEncoderLayer(4, 2, 8, 0, activation, batch_first=True)

    network, batch = built(build, "tanh(x)", (3, 4))
    trained = network(batch)
    with torch.no_grad():
        torch.testing.assert_close(network.eval()(batch), trained)
    assert len(network.activations) == 1


@pytest.mark.parametrize(
    "kind", [partial(nn.Conv1d, kernel_size=1), nn.Linear], ids=["conv", "linear"]
)
def test_a_dead_unit_is_one_that_is_dead_at_every_position(kind):
    def build(make):
        first = kind(3, 4).requires_grad_(False)
        first.weight.zero_()
        first.bias.copy_(torch.tensor([-1.0, 1, 2, 3]))
        hidden = [nn.Unflatten(1, (3, 3)), nn.Linear(3, 3), first, make()]
        return nn.Sequential(*hidden, nn.Flatten(), nn.Linear(12, 3))

    options = SMALL | {"model": build, "seeds": 1, "engine": "reference"}
    (layer,) = fts_bench.train("relu", layers=True, **options).runs[0].layers
    assert (layer.mean_activation, layer.dead_units, layer.zero_gradients) == (1.5, 25, 25)


class Turn(nn.Module):
    def __init__(self, *order):
        super().__init__()
        self.order = order

    def forward(self, x):
        return x.transpose(*self.order) if len(self.order) == 2 else x.permute(self.order)


def prelu(width):
    return nn.PReLU(width)


class ForImages(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(channels, 1, 1))

    def forward(self, x):
        return torch.tanh(self.gain * x)


@pytest.mark.parametrize(
    "row", [GAIN, act("PerUnit"), prelu, ForImages], ids=["formula", "last", "first", "images"]
)
@pytest.mark.parametrize(
    ("before", "shape", "axis"),
    [
        (lambda: [nn.Linear(4, 4)], (4,), 1),
        (lambda: [nn.Linear(4, 4)], (4, 4), 2),
        (lambda: [nn.Linear(4, 4)], (7, 4), 2),
        (lambda: [nn.Conv1d(4, 4, 1)], (4, 4), 1),
        (lambda: [nn.Conv1d(4, 4, 1), Turn(-1, -2)], (4, 4), 2),
        (lambda: [nn.Linear(4, 4), Turn(1, 2)], (4, 4), 1),
        (lambda: [nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)], (4, 4, 4), 1),
        (lambda: [nn.Conv2d(4, 4, 1)], (4, 5, 6), 1),
        (lambda: [nn.Conv2d(4, 4, 1), Turn(0, 2, 3, 1)], (4, 4, 4), 3),
        (lambda: [nn.Conv2d(4, 4, 1), Turn(0, 2, 3, 1), nn.Linear(4, 4)], (4, 4, 4), 3),
    ],
)
def test_a_value_for_each_unit_lands_on_the_units(before, shape, axis, row):
    network, batch = built(lambda make: nn.Sequential(*before(), make(4)), row, shape)
    usual = network(batch)
    network.learned()[0][0].data[2] = 3
    assert (network(batch) != usual).movedim(axis, 0).flatten(1).any(1).tolist() == [0, 0, 1, 0]
