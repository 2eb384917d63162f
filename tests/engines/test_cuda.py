"""What the CUDA engine needs beyond right arithmetic, which test_engines.py checks."""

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
# The cards of 8.6 and 8.9 run code built like 8.0's, with less room.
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
    names = "gather forward score backward train_t forward_kernel backward_kernel _apply"
    assert {name for name, _, _ in built} == set(names.split())
    assert max(shared for _, shared, _ in built) <= SHARED_KIB[capability] * 1024
    assert max(spilled for _, _, spilled in built) <= 128  # a sine keeps a small table there


class Sabotaged:
    """Stands in for a kernel, and launches it with a fault."""

    def __init__(self, kernel, fault):
        self.kernel, self.fault = kernel, fault

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            given = dict(zip(self.kernel.arg_names, arguments, strict=False))
            self.fault(given, lambda **changed: self.kernel[grid](**given | changed, **options))

        return launch


def no_bias_update(given, launch):
    launch(biases=given["biases"] if given["biases"] is None else given["biases"].clone())


def a_lost_row(given, launch):
    below = given["below"].clone()
    below[:, 40] = 0
    launch(below=below)


def other_masks(given, launch):
    launch(keys=given["keys"] + 1)


def another_activation(given, launch):
    launch(kinds=given["kinds"].clamp(max=0))


def no_training_of_t(given, launch):
    launch(manners=given["manners"] * 0)


@pytest.mark.parametrize(
    ("kernel", "fault", "found", "batch_size"),
    [
        ("backward", no_bias_update, "biases", 64),
        ("score", no_bias_update, "biases", 64),
        ("backward", a_lost_row, "weights", 64),
        ("backward", a_lost_row, "weights", 128),
        ("forward", a_lost_row, "activations", 64),
        ("forward", other_masks, "activations", 64),
        ("forward", another_activation, "activations", 64),
        ("train_t", no_training_of_t, "learned parameters", 64),
    ],
)
def test_the_self_check_finds_a_faulty_kernel_even_in_tf32(
    kernel, fault, found, batch_size, monkeypatch
):
    backend = cuda_backend("tf32")
    from fts_bench.kernels.cuda import dense_step as kernels

    monkeypatch.setattr(kernels, kernel, Sabotaged(getattr(kernels, kernel), fault))
    runs = [make_run(name, "33", batch_size=batch_size) for name in ("pfts", "relu")]
    with pytest.raises(EngineFault, match=f"gives wrong {found}"):
        start_engine(backend, runs, random_data())


def test_a_damaged_cache_of_tritons_is_passed_over(monkeypatch):
    backend = cuda_backend()
    import triton

    from fts_bench.kernels.cuda import dense_step as kernels

    def reads_its_cache(given, launch):
        if triton.knobs.cache.dir == usual and not passed_over:
            raise json.JSONDecodeError("Unterminated string", "", 0)
        passed_over.append(True)
        launch()

    usual, passed_over = triton.knobs.cache.dir, []
    monkeypatch.setattr(kernels, "gather", Sabotaged(kernels.gather, reads_its_cache))
    start_engine(backend, [make_run(model="9")], random_data())
    assert passed_over and triton.knobs.cache.dir == usual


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
