"""The fused engine on a GPU. Without one, Triton's interpreter runs what needs no real graph."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from fused_cases import (
    ADAMW,
    HABITS,
    LEARNER,
    MOMENTUM,
    MUON,
    SCHEDULE,
    TEXT,
    assert_follows_reference,
    assert_run_follows_reference,
    run_of,
    state_of,
    trained,
    users,
)
from support import CUDA_DEVICE, QUICK

import fts_bench
from fts_bench.activations.modules import make_module
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.architecture import Size
from fts_bench.engines.contract import Backend, Job, KernelFault
from fts_bench.engines.fused.activation_layer import ActivationLayer
from fts_bench.engines.fused.gpu import graph, streams
from fts_bench.engines.registry import FUSED_ON_GPU
from fts_bench.engines.trainer import train_job

pytest.importorskip("triton")
GPU = Backend(FUSED_ON_GPU, CUDA_DEVICE, "test")
ON_GPU = CUDA_DEVICE != "cpu"


def seeds_of(run, count):
    return [
        replace(run, seed=seed, recipe=replace(run.recipe, lr=run.recipe.lr / (1 + seed)))
        for seed in range(count)
    ]


@pytest.fixture
def fake_graphs(monkeypatch):
    """Without a GPU, a replay calls the function again, which tests the logic around graphs."""

    class EagerGraph:
        def __init__(self, work):
            self.work = work

        def replay(self, seed):
            torch.manual_seed(seed)
            return self.work()

    if not ON_GPU:
        monkeypatch.setattr(graph, "Graph", EagerGraph)
        monkeypatch.setattr(graph, "detect_synchronisations", lambda: nullcontext([]))
        monkeypatch.setattr(streams, "_has_graphs", lambda device: True)


@pytest.mark.parametrize("name", [LEARNER, "pfts", *(["gelu", "fts", "mish"] if ON_GPU else [])])
@pytest.mark.parametrize("shape", [(3, 150), (2, 5, 3, 7)])
def test_the_activation_on_awkward_shapes(name, shape):
    from fts_bench.engines.fused.gpu.activation import GpuActivation

    run = run_of("12", name)
    torch.manual_seed(0)
    layer = make_module(run.activation, shape[1]).to(CUDA_DEVICE)
    x, incoming = torch.randn(2, *shape, device=CUDA_DEVICE)
    moving, site = (
        [x.requires_grad_(), *layer.parameters()],
        ActivationLayer(layer, run, GpuActivation, x.device.type),
    )
    found, wanted = (
        [y, *torch.autograd.grad(y, moving, incoming)]
        for y in (site.operation(x).result(), layer(x))
    )
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_muon_is_recorded_in_a_graph(fake_graphs):
    runs = seeds_of(run_of("12-10", **MUON | SCHEDULE), 2)
    engine = assert_follows_reference(GPU, runs, error=0.1 if ON_GPU else 2e-3)  # bf16 on a GPU
    assert all(run.graph for run in engine.engines)


@pytest.mark.parametrize("recipe", [ADAMW | SCHEDULE, MOMENTUM, {"dropout": 0.3, "clip": 1}])
def test_a_stack_follows_the_reference(fake_graphs, recipe):
    engine = assert_follows_reference(GPU, seeds_of(run_of("12", LEARNER, **recipe), 2))
    assert all(run.graph for run in engine.engines)


def test_a_stack_that_conflicts_with_the_kernels_is_trained_again_run_by_run(fake_graphs):
    runs = seeds_of(run_of(users("assigns to data")), 2)
    records = train_job(Job(tuple(runs), GPU, Size(0, 0, 0)))
    assert [(record.seed, record.engine) for record in records] == [
        (0, "reference"),
        (1, "reference"),
    ]


def test_a_users_activation_in_a_built_in_network_gets_pytorchs_layout(fake_graphs):
    def flat(x):
        return x.view(-1).relu().view_as(x) + 0 * x.mean()

    run = replace(run_of("resnet-8", steps=1), activation=parse_activation(flat), program=None)
    assert assert_run_follows_reference(GPU, run).engine == "fused"


@pytest.mark.parametrize("habit", sorted(HABITS.keys() - {"assigns to data"}))
def test_code_that_is_unfit_for_a_graph_trains_rightly(fake_graphs, habit):
    engine = assert_follows_reference(GPU, seeds_of(run_of(users(habit), **MOMENTUM), 1 + ON_GPU))
    if ON_GPU or habit not in ("selects by value", "dropout"):  # only a GPU shows these
        assert {bool(run.graph) for run in engine.engines} == {habit == "dropout"}


def test_a_graph_that_goes_wrong_is_caught(fake_graphs, monkeypatch):
    from fts_bench.engines.fused.gpu.engine import GpuEngine

    real_record, real_replay = GpuEngine._record_graph, graph.Graph.replay
    engines = []

    def record(engine):
        engines.append(engine)
        real_record(engine)

    def replay_on_wrong_examples(self, seed):
        engines[-1].graph_input[2:] = 0
        return real_replay(self, seed)

    monkeypatch.setattr(GpuEngine, "_record_graph", record)
    monkeypatch.setattr(graph.Graph, "replay", replay_on_wrong_examples)
    with pytest.raises(KernelFault, match="a replay gives other numbers"):
        trained(GPU, [run_of("12")])
    assert not assert_follows_reference(GPU, [run_of(users("dropout"))]).engines[0].graph


def test_without_triton_a_study_stays_on_its_device(monkeypatch):
    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr("fts_bench.engines.fused.gpu.activation.GpuActivation.forward", no_compiler)
    monkeypatch.setattr("fts_bench.execution.workers.local.choose_backend", lambda *_: GPU)
    result = fts_bench.compare("fts", **QUICK | {"jobs": 1, "epochs": 1})
    assert {(run.engine, run.device) for run in result.runs} == {("reference", "test")}
    assert "C compiler" in result.runs[0].engine_reason


BUILT_IN = {
    "gpt": lambda: run_of("gpt", "gelu", task=TEXT, batch_size=4, **ADAMW | SCHEDULE),
    "gpt-glu": lambda: run_of("gpt-glu", LEARNER, task=TEXT, batch_size=4, **ADAMW),
    "resnet-8": lambda: run_of("resnet-8", augment=True, **MOMENTUM | SCHEDULE | {"lr": 0.002}),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_network_follows_the_reference_in_graphs(name):
    engine = assert_follows_reference(GPU, seeds_of(BUILT_IN[name](), 2), 1e-2)
    assert all(run.graph for run in engine.engines)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*BUILT_IN, "dropout"])
def test_no_bit_depends_on_the_stack_or_the_slices(name):
    backend = replace(GPU, precision="tf32")
    runs = seeds_of(BUILT_IN.get(name, lambda: run_of(users(name)))(), 4)
    (stack, losses), (alone, own) = (
        trained(backend, runs),
        trained(backend, runs[2:3], (1, 5, None)),
    )
    np.testing.assert_array_equal(losses[2], own[0])
    assert torch.equal(state_of(stack, 2), state_of(alone))


@pytest.mark.gpu
def test_a_study_with_only_its_defaults():
    result = fts_bench.compare("fts", "resnet-8", dataset="mnist-5k", steps=150, seeds=2)
    assert {(run.engine, run.engine_reason) for run in result.runs} == {("fused", "")}
    assert min(run.checkpoints[-1].test_accuracy for run in result.runs) > 80


@pytest.mark.gpu
def test_a_recording_that_fails_leaves_the_gpu_usable():
    x = torch.ones(3, device=CUDA_DEVICE)
    with torch.cuda.stream(torch.cuda.Stream()):
        with pytest.raises(RuntimeError):
            graph.Graph(lambda: x * x.sum().item())
        torch.rand(3, device=CUDA_DEVICE)
        assert graph.Graph(lambda: 2 * x).replay(0).tolist() == [2, 2, 2]
