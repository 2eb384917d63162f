"""One entry in the table of optimizers is all that a new optimizer needs."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from fused_cases import LEARNER, SCHEDULE, run_of, state_of, trained
from support import CUDA_DEVICE
from torch import nn

from fts_bench.core.optimizers import OPTIMIZERS, OptimizerSpec
from fts_bench.core.recipe import Recipe
from fts_bench.engines.contract import Backend
from fts_bench.engines.registry import CPU, CUDA, FUSED, FUSED_ON_GPU, REFERENCE, backend_for
from fts_bench.user_code.networks.network import Network

RMSPROP = {
    "label": "RMSprop",
    "default_lr": 0.01,
    "options": ("momentum",),
    "factory": "torch.optim.RMSprop",
}
RECIPE = {"optimizer": "new", "lr": 0.002, "momentum": 0.5, "weight_decay": 0.1, "clip": 0.3}


@pytest.fixture
def register(monkeypatch):
    """Adds the optimizer "new", as if it had been in the table when `Recipe` was defined."""

    def add(**entry):
        monkeypatch.setitem(OPTIMIZERS, "new", OptimizerSpec(**entry))
        (option,) = (option for option in Recipe.declared() if option.name == "optimizer")
        monkeypatch.setitem(vars(option), "choices", tuple(OPTIMIZERS))

    return add


def command_line_with_rmsprop(*words):
    program = (
        "from fts_bench.core.optimizers import OPTIMIZERS, OptimizerSpec\n"
        f"OPTIMIZERS['rmsprop'] = OptimizerSpec(**{RMSPROP})\n"
        "import fts_bench.__main__"
    )
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    return " ".join((done.stdout + done.stderr).split())


def test_it_is_in_the_help():
    text = command_line_with_rmsprop("train", "--help")
    assert "sgd|adam|adamw|muon|rmsprop" in text
    assert "with RMSprop, 0.01" in text
    assert "for SGD, Muon and RMSprop" in text


def test_options_that_it_does_not_take_are_refused():
    text = command_line_with_rmsprop("train", "--optimizer", "rmsprop", "--beta2", "0.9")
    assert "--beta2 has no effect with RMSprop" in text


def test_it_trains_on_the_default_engine_and_is_captioned():
    options = "-m 12 --optimizer rmsprop --epochs 1 --seeds 1 --jobs 1 --device cpu --details"
    text = command_line_with_rmsprop("train", *options.split())
    assert "1 epoch of RMSprop" in text
    assert "the dense engines have no --optimizer rmsprop" in text


@pytest.mark.parametrize(
    ("dense", "device", "fused"), [(CPU, "cpu", FUSED), (CUDA, "cuda:0", FUSED_ON_GPU)]
)
def test_the_dense_engines_pass_it_on(register, dense, device, fused):
    register(**RMSPROP)
    backend = backend_for(run_of("12", optimizer="new"), Backend(dense, device, "test"), "")
    assert backend.engine is fused


def parameters_after_plain_rmsprop(run):
    network, recipe = Network(run), run.recipe
    matrices = [module.weight for module in network.modules() if isinstance(module, nn.Linear)]
    others = [p for p in network.parameters() if not any(p is matrix for matrix in matrices)]
    groups = [{"params": matrices, "weight_decay": recipe.weight_decay}, {"params": others}]
    optimizer = torch.optim.RMSprop(groups, recipe.lr, momentum=recipe.momentum)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: recipe.lr_factor(step, run.steps)
    )
    inputs, labels = torch.tensor(run.data.train.inputs), torch.tensor(run.data.train.labels)
    for rows in torch.tensor(run.task.order(run.seed, 0, run.batch_size)).split(run.batch_size):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs[rows]), labels[rows].long()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), recipe.clip)
        optimizer.step()
        schedule.step()
    return nn.utils.parameters_to_vector(network.parameters()).detach().double()


@pytest.mark.parametrize(
    "engine", [REFERENCE, FUSED, FUSED_ON_GPU], ids=["reference", "cpu", "gpu"]
)
def test_it_matches_torch_optim_with_decay_clipping_and_a_schedule(register, any_size, engine):
    register(**RMSPROP)
    backend = Backend(engine, "cpu", "test")
    if engine is FUSED_ON_GPU:
        pytest.importorskip("triton")
        backend = replace(backend, device=CUDA_DEVICE)
    run = run_of("12", LEARNER, init="xavier", **RECIPE | SCHEDULE)
    trained_engine, _ = trained(backend, [run], slices=(2, None))
    expected = parameters_after_plain_rmsprop(run)
    torch.testing.assert_close(state_of(trained_engine), expected, rtol=0, atol=2e-5)
