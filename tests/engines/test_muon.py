"""Muon's update, which parameters it takes, and whole runs against plain PyTorch."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from fused_cases import IMAGES, LEARNER, MUON, SCHEDULE, TEXT, assert_follows_reference, run_of
from support import QUICK
from torch import nn
from torch.nn import functional as F

import fts_bench
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.recipe import Recipe
from fts_bench.engines.contract import Backend
from fts_bench.engines.muon import Muon
from fts_bench.engines.registry import FUSED
from fts_bench.kernels.cpu.dense.gram import batched_gram
from fts_bench.user_code.networks.hidden_matrices import find_hidden_matrices
from fts_bench.util import seeding


class MuonBySvd(torch.optim.Optimizer):
    """Muon in fp64, which applies the iteration's polynomial to the singular values themselves."""

    def __init__(self, parameters, lr, momentum, weight_decay):
        super().__init__(parameters, {"lr": lr})
        self.momentum, self.weight_decay = momentum, weight_decay

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for weight in group["params"]:
            gradient = weight.grad.double().reshape(len(weight), -1)
            velocity = self.momentum * self.state[weight].get("velocity", 0) + gradient
            self.state[weight]["velocity"] = velocity
            u, s, vh = torch.linalg.svd(gradient + self.momentum * velocity, full_matrices=False)
            s = s / s.norm()
            for _ in range(5):
                s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
            update = 0.2 * math.sqrt(max(gradient.shape)) * (u * s) @ vh
            weight -= group["lr"] * (update.view(weight.shape) + self.weight_decay * weight)


def our_muon(parameters, lr, momentum, weight_decay):
    groups = [{"params": parameters, "weight_decay": weight_decay}]
    return Muon(groups, lr, hidden=parameters, momentum=momentum, beta2=0.999)


def torch_muon(parameters, **settings):
    return torch.optim.Muon(parameters, adjust_lr_fn="match_rms_adamw", **settings)


def changes(make_optimizer, shapes, lr=0.02):
    """Return how far each weight moves in four steps with random gradients."""
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in shapes]
    weights = [nn.Parameter(start.clone()) for start in starts]
    optimizer = make_optimizer(weights, lr=lr, momentum=0.9, weight_decay=0.3)
    for step in range(4):
        for index, weight in enumerate(weights):
            weight.grad = torch.randn(weight.shape) * (1 + step + index)
        optimizer.step()
    return [weight.detach() - start for weight, start in zip(weights, starts, strict=True)]


def assert_near(ours, theirs, tolerance):
    for actual, expected in zip(ours, theirs, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()


MATRICES = [(24, 56), (24, 56), (56, 24), (17, 17)]


def test_the_update_matches_pytorchs_within_its_bf16():
    assert_near(changes(our_muon, MATRICES), changes(torch_muon, MATRICES), 0.03)


@pytest.mark.parametrize("lr", [0.02, torch.tensor(0.02)], ids=["number", "tensor"])
def test_the_update_matches_fp64(lr):
    shapes = [*MATRICES, (8, 4, 3, 3), (16, 4, 1, 1), (6, 5, 3)]
    assert_near(changes(our_muon, shapes, lr), changes(MuonBySvd, shapes), 3e-5)


def test_a_weight_with_no_gradient_or_one_of_zero_stays():
    weights = [nn.Parameter(torch.ones(3, 4)) for _ in range(2)]
    weights[0].grad = torch.zeros(3, 4)
    our_muon(weights, lr=0.1, momentum=0.9, weight_decay=0).step()
    assert all((weight == 1).all() for weight in weights)


@pytest.mark.parametrize("rows", [2, 16, 47, 48, 53, 64, 131])
def test_the_gram_kernel(rows):
    torch.manual_seed(0)
    for x in (torch.randn(2, rows, 37), torch.randn(2, 1600, rows).mT):
        expected = (x.double() @ x.double().mT).float()
        torch.testing.assert_close(batched_gram(x), expected, rtol=1e-5, atol=1e-3)


class Recurrent(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.lstm = nn.LSTM(12, 8, num_layers=2, batch_first=True)
        self.act, self.head = activation(8), nn.Linear(8, 5)

    def forward(self, images):
        states, _ = self.lstm(images.view(-1, 6, 12))
        return self.head(self.act(states[:, -1]))


class Attending(nn.Module):
    """Its embedding is frozen, and its positions are a matrix that is only added."""

    def __init__(self, activation):
        super().__init__()
        self.tokens = nn.Embedding(11, 8).requires_grad_(False)
        self.positions = nn.Parameter(torch.randn(64, 8))
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.act, self.head = activation(), nn.Linear(8, 11)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions
        return self.head(self.act(x + self.attention(x, x, x)[0]))


class Tangled(nn.Module):
    """Its layers are declared out of order, and used in unusual ways."""

    def __init__(self, activation):
        super().__init__()
        self.head, self.skip = nn.Linear(9, 5), nn.Linear(9, 5)
        self.twice, self.frozen, self.idle = (nn.Linear(9, 9) for _ in range(3))
        self.frozen.requires_grad_(False)
        self.bare = nn.Parameter(torch.randn(9, 9) / 3)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(9, 9))
        self.gate = nn.Linear(9, 1)
        self.first = nn.Linear(72, 9)
        self.act = activation(9)

    def forward(self, images):
        x = self.act(self.first(images.flatten(1)))
        y = self.twice(self.frozen(self.twice(x)))
        y = self.normed(torch.einsum("bi,oi->bo", y, self.bare)) * self.gate(x).sigmoid()
        y = y + F.linear(F.linear(y, self.first.weight.T), self.first.weight)
        return (self.head(y) + self.skip(x)).log_softmax(1)


def hidden_in(model, activation="relu", task=IMAGES):
    names = find_hidden_matrices(run_of(model, activation, task=task))
    return {name.removeprefix("body.").removesuffix(".weight") for name in names}


def test_hidden_matrices_of_built_in_networks():
    assert hidden_in("12") == set()
    assert hidden_in("12-10-8", LEARNER) == {"3", "6"}
    in_resnet, in_gpt = hidden_in("resnet-8"), hidden_in("gpt", task=TEXT)
    assert (len(in_resnet), len(in_gpt)) == (8, 16)
    assert all(name.startswith("blocks.") for name in in_resnet | in_gpt)


def test_hidden_matrices_of_users_networks():
    assert hidden_in(Recurrent) == {"lstm.weight_hh_l0", "lstm.weight_ih_l1", "lstm.weight_hh_l1"}
    assert hidden_in(Attending, task=TEXT) == {"attention.in_proj_weight", "attention.out_proj"}
    direction = "normed.parametrizations.weight.original1"
    assert hidden_in(Tangled) == {"twice", "bare", "idle", direction}


class WithMatrix(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mix = nn.Linear(width, width)

    def forward(self, x):
        return x * self.mix(x).sigmoid()


class ThroughNumpy(torch.autograd.Function):
    forward = staticmethod(lambda context, x: torch.from_numpy(np.tanh(x.detach().numpy())))
    backward = staticmethod(lambda context, gradient: gradient)


@pytest.mark.parametrize("code", [WithMatrix, lambda x: ThroughNumpy.apply(x)])
def test_the_activation_does_not_change_what_is_hidden(code):
    run = replace(run_of("12-10-8"), activation=parse_activation(code), program=None)
    assert find_hidden_matrices(run) == {"body.3.weight", "body.6.weight"}


def test_a_learning_activation_before_the_first_layer_leaves_it_the_input_layer():
    def build(activation):
        return nn.Sequential(nn.Flatten(), activation(), nn.Linear(72, 9), nn.Linear(9, 5))

    assert hidden_in(build, "xielu") == set()


@pytest.mark.parametrize(
    ("model", "task"),
    [
        ("resnet-8", IMAGES),
        (Recurrent, IMAGES),
        (Attending, TEXT),
        (Tangled, IMAGES),
    ],
)
def test_the_fused_engine_follows_the_reference(model, task):
    run = run_of(model, "xielu", task=task, **MUON | SCHEDULE)
    assert_follows_reference(Backend(FUSED, "cpu", "cpu"), [run])


def test_muon_follows_the_reference_when_the_pass_is_replayed(monkeypatch):
    monkeypatch.setattr("fts_bench.engines.fused.cpu.engine._MIN_RECORDED_STEPS", 0)
    run = run_of("gpt", "starrelu", task=TEXT, **MUON)
    assert assert_follows_reference(Backend(FUSED, "cpu", "cpu"), [run]).recorded_pass


def plain_pytorch_test_loss(data, steps):
    """Train as the next test asks. The product gives only the initial weights and batches."""
    layers = [nn.Linear(*sizes) for sizes in ((10, 24), (24, 40), (40, 16), (16, 3))]
    for index, layer in enumerate(layers):
        start = seeding.initial_weights(0, index, tuple(layer.weight.shape), "xavier")
        layer.weight.data = torch.from_numpy(start)
        layer.bias.data.zero_()
    first, second, third, last = layers
    network = nn.Sequential(first, nn.GELU(), second, nn.GELU(), third, nn.GELU(), last)
    adamw_groups = [
        {"params": [first.weight, last.weight], "weight_decay": 0.1},
        {"params": [layer.bias for layer in layers], "weight_decay": 0},
    ]
    optimizers = [
        MuonBySvd([second.weight, third.weight], lr=0.01, momentum=0.95, weight_decay=0.1),
        torch.optim.AdamW(adamw_groups, lr=0.01),
    ]
    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(each, steps) for each in optimizers]

    inputs, labels = torch.tensor(data.train.inputs), torch.tensor(data.train.labels).long()
    for rows in torch.tensor(seeding.batch_order(0, 0, len(inputs))).split(32)[:steps]:
        network.zero_grad()
        F.cross_entropy(network(inputs[rows]), labels[rows]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        for each in (*optimizers, *schedules):
            each.step()
    outputs = network(torch.tensor(data.test.inputs))
    return F.cross_entropy(outputs, torch.tensor(data.test.labels).long()).item()


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_whole_run_matches_plain_pytorch(engine):
    inputs = np.random.RandomState(0).randn(1000, 10).astype(np.float32)
    recipe = {"lr": 0.01, "clip": 0.5, "lr_schedule": "cosine", "dropout": 0, "batch_size": 32}
    result = fts_bench.train(
        "gelu",
        "24-40-16",
        dataset=(inputs, inputs[:, :3].argmax(1)),
        optimizer="muon",
        steps=20,
        seeds=1,
        jobs=1,
        engine=engine,
        **recipe,
    )
    (record,), (task,) = result.study.records, result.study.tasks
    assert record.test_loss == pytest.approx(plain_pytorch_test_loss(task.data, 20), rel=1e-4)
    assert "AdamW trained the input and output layers" in result.methods
    assert "Muon (hidden matrices only; AdamW for the rest)" in " ".join(str(result).split())


def test_a_network_without_a_hidden_matrix_gets_adamw_and_a_warning(capsys):
    options = QUICK | {
        "model": "12",
        "lr": 0.003,
        "weight_decay": 0.1,
        "seeds": 1,
        "engine": "reference",
    }
    losses = [
        fts_bench.train("relu", optimizer=name, **options).study.records[0].test_loss
        for name in ("muon", "adamw")
    ]
    assert losses[0] == losses[1]
    assert "no hidden matrix for Muon" in " ".join(capsys.readouterr().err.split())


def test_the_default_learning_rate_is_higher_for_a_recipe_that_warms_up():
    rates = [Recipe(warmup=steps).overridden({"optimizer": "muon"}).lr for steps in (0, 100)]
    assert rates == [0.001, 0.01]


def test_muon_brings_its_own_momentum_and_captions_state_it():
    sgd = Recipe(momentum=0.9)
    assert sgd.overridden({"optimizer": "muon"}).momentum == 0.95
    without = Recipe().overridden({"optimizer": "muon", "momentum": 0})
    assert "momentum 0" in without.in_words(Recipe())
    assert "momentum 0" in without.in_words()
