"""A network that comes with its own activations, and values for each unit in any network."""

from dataclasses import replace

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
from fts_bench.models.architectures import parse_models
from fts_bench.models.network import Network, first_batch
from fts_bench.tasks.classification import Classification

GAIN = "tanh(g*x):g=learn_each(1)"


def built(build, row, shape=(9,)):
    data = replace(random_data(features=torch.Size(shape).numel(), classes=3), shape=shape)
    recipe = Recipe(init="own", batch_size=5)
    run = RunSpec(*parse_models(build, []), parse_activation(row), Classification(data), recipe, 0)
    return Network(run), first_batch(run)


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
    assert "Swapped 2 hidden activations of mine for each row's." in ours.to_json()["notes"]
    assert fts_bench.train(GAIN, **options | {"model": Shares}).runs[0].cached


class DropsResult(nn.Sequential):
    def forward(self, x):
        self[0](x)
        return x + x.relu()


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
    assert network.body.changes == [
        "Swapped 4 hidden activations of convolutional for each row's, and kept 1 sigmoid gate, "
        "1 output activation and 1 call of the function relu.",
        "convolutional takes three channels, so it gets the grey image in each.",
    ]
    torch.manual_seed(0)
    original, images = convolutional(), (batch / 255).view(-1, 1, 6, 6).repeat(1, 3, 1, 1)
    ours, theirs = network(batch), original(images)
    assert torch.equal(ours, theirs)
    (ours + theirs).sum().backward()
    torch.testing.assert_close(
        *([p.grad for p in each.parameters()] for each in (network, original))
    )


def test_a_sigmoid_that_is_no_gate_is_swapped():
    network, _ = built(lambda: nn.Sequential(nn.Linear(9, 4), nn.Sigmoid(), nn.Linear(4, 3)), "elu")
    assert len(network.activations) == 1


def test_functions_cannot_be_swapped():
    def build():
        return nn.Sequential(nn.Linear(9, 4), DropsResult(nn.Identity()), nn.Linear(4, 3))

    with pytest.raises(InputError, match="calls relu as a function"):
        built(build, "elu")


@pytest.mark.parametrize("activation", ["relu", nn.GELU()], ids=str)
def test_an_encoder_layer_evaluates_with_the_rows_activation(activation):
    def build():
        return nn.TransformerEncoderLayer(4, 2, 8, 0, activation, batch_first=True)

    network, batch = built(build, "tanh(x)", (3, 4))
    trained = network(batch)
    with torch.no_grad():
        torch.testing.assert_close(network.eval()(batch), trained)
    assert len(network.activations) == 1


class Turn(nn.Module):
    def __init__(self, *order):
        super().__init__()
        self.order = order

    def forward(self, x):
        return x.transpose(*self.order) if len(self.order) == 2 else x.permute(self.order)


def prelu(width):
    return nn.PReLU(width)


@pytest.mark.parametrize("row", [GAIN, act("PerUnit"), prelu], ids=["formula", "last", "first"])
@pytest.mark.parametrize(
    ("before", "shape", "axis"),
    [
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
