"""The cuda engine's compilation and self-check. test_engines.py checks its arithmetic."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, TESTS, cuda_backend, make_run, random_data, start_engine

import fts_bench
from fts_bench.engines.contract import EngineFault
from fts_bench.engines.trainer import train_job

# The most that one block may use, from the CUDA programming guide's table of compute capabilities.
# GPUs of 8.6 and 8.9 run code built like 8.0's, with less room.
SHARED_KIB = {75: 64, 80: 99, 90: 227}


@pytest.mark.parametrize("capability", SHARED_KIB)
def test_every_kernel_compiles_and_fits(capability):
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_kernels.py")
    path = os.pathsep.join(map(str, [TESTS, ROOT, *sys.path]))
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, script, str(capability)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    built = json.loads(done.stdout)
    assert {name for name, _, _ in built} == {
        "gather_batch",
        "forward_layer",
        "cross_entropy",
        "backward_layer",
        "update_parameters",
        "apply_activation",
        "forward_kernel",
        "backward_kernel",
    }
    assert max(shared for _, shared, _ in built) <= SHARED_KIB[capability] * 1024
    assert max(spilled for _, _, spilled in built) <= 128  # a sine keeps a small table there


def sabotage(monkeypatch, kernel_name, fault):
    """Pass the arguments of each launch of a kernel to `fault`, which may change them in place."""
    from fts_bench.engines.cuda import step

    kernel = getattr(step, kernel_name)

    class FaultyKernel:
        def __getitem__(self, grid):
            def launch(**arguments):
                fault(arguments)
                kernel[grid](**arguments)

            return launch

    monkeypatch.setattr(step, kernel_name, FaultyKernel())


def no_bias_update(arguments):
    for name in ("biases", "previous_biases"):
        if arguments.get(name) is not None:
            arguments[name] = arguments[name].clone()


def a_lost_row(arguments):
    arguments["inputs"] = arguments["inputs"].clone()
    arguments["inputs"][:, 40] = 0


def wrong_dropout_masks(arguments):
    arguments["dropout_keys"] = arguments["dropout_keys"] + 1


def wrong_activation(arguments):
    arguments["activation_ids"] = arguments["activation_ids"].clamp(max=0)


def no_parameter_update(arguments):
    arguments["learning_modes"] = arguments["learning_modes"] * 0


@pytest.mark.parametrize(
    ("kernel", "fault", "found", "batch_size"),
    [
        ("backward_layer", no_bias_update, "biases", 64),
        ("cross_entropy", no_bias_update, "biases", 64),
        ("backward_layer", a_lost_row, "weights", 64),
        ("backward_layer", a_lost_row, "weights", 128),
        ("forward_layer", a_lost_row, "activations", 64),
        ("forward_layer", wrong_dropout_masks, "activations", 64),
        ("forward_layer", wrong_activation, "activations", 64),
        ("update_parameters", no_parameter_update, "learned parameters", 64),
    ],
)
def test_the_self_check_finds_a_faulty_kernel_even_in_tf32(
    kernel, fault, found, batch_size, monkeypatch
):
    backend = cuda_backend("tf32")
    sabotage(monkeypatch, kernel, fault)
    runs = [make_run(name, "33", batch_size=batch_size) for name in ("pfts", "relu")]
    with pytest.raises(EngineFault, match=f"gives wrong {found}"):
        start_engine(backend, runs, random_data())


def test_a_damaged_triton_cache_is_bypassed(monkeypatch):
    backend = cuda_backend()
    import triton

    damaged_folder = triton.knobs.cache.dir
    compiled = False

    def fails_until_compiled_elsewhere(arguments):
        nonlocal compiled
        if triton.knobs.cache.dir == damaged_folder and not compiled:
            raise json.JSONDecodeError("Unterminated string", "", 0)
        compiled = True

    sabotage(monkeypatch, "gather_batch", fails_until_compiled_elsewhere)
    start_engine(backend, [make_run(model="9")], random_data())
    assert compiled and triton.knobs.cache.dir == damaged_folder


def test_a_study_trains_one_stack_for_each_model(monkeypatch):
    backend, stacks = cuda_backend(), []
    monkeypatch.setattr("fts_bench.execution.workers.local.choose_backend", lambda *_: backend)
    monkeypatch.setattr(
        "fts_bench.execution.workers.local.train_job",
        lambda job, *rest: stacks.append(len(job.runs)) or train_job(job, *rest),
    )
    data = random_data(40)
    arrays = [(split.inputs, split.labels) for split in (data.train, data.test[:20])]
    result = fts_bench.compare("fts", ["9", "5"], dataset=arrays, epochs=1, seeds=2, jobs=1, lr=0.1)
    assert stacks == [4, 4] and {run.engine for run in result.runs} == {"cuda"}
