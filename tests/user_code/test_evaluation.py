"""A score depends on the network and the example, and on nothing else."""

import random

import numpy as np
import pytest
import torch
from support import SMALL, planned
from torch import nn
from torch.nn import functional as F

import fts_bench
from fts_bench import InputError
from fts_bench.user_code.isolation import cuda_settings
from fts_bench.user_code.networks.inputs import evaluation_batches


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Inline(nn.Linear):
    def __init__(self, function):
        super().__init__(6, 6)
        self.function = function

    def forward(self, x):
        return self.function(super().forward(x))


def network(*makers):
    def build(activation):
        layers = (make() for make in makers)
        return nn.Sequential(nn.Linear(9, 6), *layers, activation(), nn.Linear(6, 3))

    return build


class Recurrent(nn.GRU):
    def forward(self, x):
        return super().forward(x[:, None])[0][:, 0]


class Faint(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.full((6,), 1e-6))

    def forward(self, x):
        return x + self.gain * x.roll(1, 0)


def untracked():
    return nn.BatchNorm1d(6, track_running_stats=False)


@pytest.mark.parametrize(
    ("makers", "message"),
    [
        ([lambda: Apply(lambda x: x + torch.randn_like(x))], "random .* calls randn_like at"),
        ([lambda: Apply(lambda x: x * random.random())], "random .* Python's or NumPy's"),
        ([lambda: nn.Softmax(0)], "other examples .* softmax or a sum over axis 0"),
        ([lambda: Apply(lambda x: x.T.reshape(-1, 6))], "other examples"),
        ([lambda: Recurrent(6, 6)], "Its Recurrent .* batch_first=True"),
        ([Faint], "other examples"),
        ([untracked, Faint, untracked], "other examples"),
    ],
)
def test_random_numbers_and_other_examples_may_not_decide_a_prediction(makers, message):
    with pytest.raises(InputError, match=message):
        planned("relu", network(*makers))


@pytest.mark.parametrize(
    "make",
    [
        untracked,
        lambda: Apply(lambda x: (x - x.mean(0)) / (x.std(0) + 0.1)),
        lambda: Inline(lambda x: F.batch_norm(x, None, None, training=True)),
        lambda: nn.Dropout(0.5),
    ],
)
def test_normalisation_and_dropout_are_allowed(make):
    assert planned("relu", network(make))[0].key


@pytest.mark.parametrize("examples", [1, 2, 64, 65, 129, 1000])
def test_evaluation_takes_each_example_once_in_batches_of_about_one_size(examples):
    batches = evaluation_batches(examples, 64)
    sizes = [len(batch) for batch in batches]
    assert sorted(np.concatenate(batches)) == list(range(examples))
    assert max(sizes) <= 64 and min(sizes) >= min(examples, 32)


class Pinn(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(9, 8), activation(), nn.Linear(8, 1))

    def forward(self, x):
        x = x.requires_grad_()
        (slope,) = torch.autograd.grad(self.body(x).sum(), x, create_graph=True)
        return slope[:, :3]


def test_a_network_that_differentiates_by_its_input_trains(any_size):
    options = SMALL | {"model": Pinn, "seeds": 1, "epochs": 8, "optimizer": "adam", "lr": 0.05}
    (run,) = fts_bench.train("tanh", layers=True, **options).runs
    assert run.test_accuracy > 80 and len(run.layers) == 1


def test_a_lasting_tensor_that_is_no_parameter_is_refused():
    def loose():
        gain = torch.ones(6, requires_grad=True)
        return Apply(lambda x: gain * x)

    with pytest.raises(InputError, match="never be trained"):
        planned("relu", network(loose))


@pytest.mark.parametrize("recipe", [{"optimizer": "adam"}, {"weight_decay": 0.1}, {"clip": 0.1}])
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_sparse_embedding_trains_as_a_dense_one(recipe, engine):
    def loss(sparse):
        def build(activation):
            table = nn.Embedding(256, 2, sparse=sparse)
            return nn.Sequential(table, nn.Flatten(), activation(), nn.Linear(18, 3))

        options = SMALL | recipe | {"model": build, "engine": engine, "seeds": 1}
        return fts_bench.train("elu", **options).runs[0].test_loss

    assert loss(sparse=True) == pytest.approx(loss(sparse=False), rel=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_a_network_may_set_cudnns_flags(precision):
    cudnn = torch.backends.cudnn
    before = cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.deterministic
    with cuda_settings(precision):
        with cudnn.flags(enabled=False):
            assert not cudnn.enabled
        assert (cudnn.conv.fp32_precision == "tf32") == (precision == "tf32")
    assert (cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.deterministic) == before
