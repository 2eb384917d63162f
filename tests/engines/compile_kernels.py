"""Build every launch of the real code for one GPU architecture, with no GPU.

Run as a script, since the test session has Triton's interpreter switched on.
Prints, as JSON, each kernel's name, its shared memory and the bytes that it spills.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from support import make_run, random_data, start_engine
from triton.backends.compiler import GPUTarget

from fts_bench.activations.catalogue import CATALOGUE
from fts_bench.activations.fts.fused import fused_fts
from fts_bench.engines.contract import Backend
from fts_bench.engines.cuda import self_check
from fts_bench.engines.fused.gpu.activation import GpuActivation
from fts_bench.engines.registry import CUDA


def main(capability):
    target, built = GPUTarget("cuda", capability, 32), {}
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    launch = triton.JITFunction.run

    def build_only(self, *arguments, grid, warmup, **options):
        kernel = launch(self, *arguments, grid=grid, warmup=True, **options)
        assert kernel.asm["cubin"]
        Path("kernel.cubin").write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "kernel.cubin"]
        )
        spilled = int(re.search(rb"STACK:(\d+)", usage)[1])
        built[kernel.hash] = kernel.name, kernel.metadata.shared, spilled

    triton.JITFunction.run = build_only
    self_check.check = lambda *_: None  # nothing runs here
    # Activations that learn several parameters cannot share a stack with the others.
    several = [name for name, entry in CATALOGUE.items() if len(entry.parameters) > 1]
    others = [name for name in CATALOGUE if name not in several]
    every = [*others, "sin(x) + sqrt(abs(x)) + floor(x)", "x + 1e-40*x", "sinc"]
    usual = "tf32" if capability >= 80 else "fp32"
    learners = ["a*x*sigmoid(b*x):a=learn(1),b=learn_each(1)"]
    if capability == 90:
        learners += several
    for precision, names, batch_size, pixels, optimizer in (
        (usual, every if capability == 90 else ["pfts", "x + 1e-40*x"], 64, True, "sgd"),
        (usual, learners, 64, True, "adamw"),
        (usual, ["fts"], 100, False, "sgd"),
        ("fp32", ["fts"], 100, False, "sgd"),
    ):
        data = random_data(batch_size, 48, 10, pixels)
        runs = [make_run(name, "32", batch_size=batch_size, optimizer=optimizer) for name in names]
        engine = start_engine(Backend(CUDA, "cpu", "", precision), runs, data)
        engine.train({0: data.train.labels}, 0)
        engine.evaluate(data.test)
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        x = torch.zeros(32, dtype=dtype, requires_grad=True)
        for threshold in (-0.2, torch.tensor(-0.2)):
            fused_fts(x, threshold).sum().backward()
    for name, axis in (("fts", None), (learners[0], 1)):
        program, x = make_run(name).program, torch.zeros(9, 20)
        bound = GpuActivation(program, [x[0, 0], x[0]][: len(program.names)], axis)
        bound.backward(x, bound.forward(x))
    print(json.dumps(list(built.values())))


if __name__ == "__main__":
    main(int(sys.argv[1]))
