"""Which engine runs what, on which device and at which precision."""

import ctypes
import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fts_bench.data.dataset import Dataset
from fts_bench.engines.contract import Engine
from fts_bench.errors import InputError
from fts_bench.phrases import count
from fts_bench.spec import Run
from fts_bench.versions import library_version


@dataclass(frozen=True)
class Backend:
    engine: str  # "reference", "cpu" or "cuda"
    device: str  # as torch names it
    description: str  # "cpu", or the card's name
    precision: str = "fp32"
    reason: str = ""  # why a fast engine is not used
    software: str = ""  # where it runs, all that may change the reference's or Triton's rounding
    cores: int = 1  # that share one run, on the cpu engine

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("numpy", "torch", *{"cpu": ["numba"], "cuda": ["triton"]}.get(self.engine, []))

    def on_reference(self, reason: str) -> "Backend":
        return (
            self if self.engine == "reference" else replace(self, engine="reference", reason=reason)
        )

    def for_run(self, run: Run, why_no_program: str) -> "Backend":
        if run.model.build:
            return self.on_reference(f"{run.model.name} is a PyTorch network of your own")
        if not run.protocol.plain_sgd:
            return self.on_reference("the fast engines have only plain SGD")
        if not run.program:
            return self.on_reference(f"for {run.activation.family}, {why_no_program}")
        return self


def choose_backend(device: str, engine: str, precision: str) -> Backend:
    """The best that this machine offers for these options."""
    software = f"{platform.machine()}, torch {library_version('torch')}"
    if device == "auto":
        device = "cuda" if _has_cuda() else "cpu"
    if device == "cpu":
        return Backend("cpu" if engine == "auto" else engine, "cpu", "cpu", software=software)

    import torch

    if device == "mps":
        if not torch.backends.mps.is_available():
            raise InputError(
                "--device mps needs an Apple GPU, and none was found. Use --device cpu."
            )
        reason = "there is no fast engine for mps" if engine == "auto" else ""
        return Backend(
            "reference", "mps", f"mps ({platform.machine()})", reason=reason, software=software
        )
    cards, index = torch.cuda.device_count(), int(device.partition(":")[2] or 0)
    if index >= cards or not torch.cuda.is_available():
        raise InputError(
            f"--device {device} is not available: PyTorch sees {count(cards, 'CUDA GPU')}. "
            "Use --device cpu, or check the driver and that torch is a CUDA build."
        )
    card = torch.cuda.get_device_properties(index)
    precision = "tf32" if precision == "auto" and card.major >= 8 else "fp32"
    backend = Backend(
        "cuda" if engine == "auto" else engine,
        f"cuda:{index}",
        card.name,
        precision,
        software=software,
    )
    if backend.engine == "cuda":
        from fts_bench.engines.cuda.self_check import problem_with

        if problem := problem_with(backend):
            return backend.on_reference(problem)
        return replace(backend, software=f"{software}, triton {library_version('triton')}")
    return backend


def _has_cuda() -> bool:
    # Importing torch takes longer than many a study. Without the driver, it would only say no.
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def start_engine(backend: Backend, runs: Sequence[Run], data: Dataset) -> Engine:
    if backend.engine == "cuda":
        from fts_bench.engines.cuda.engine import CudaEngine

        return CudaEngine(runs, data, backend)
    (run,) = runs
    if backend.engine == "cpu":
        from fts_bench.engines.cpu.engine import CpuEngine

        return CpuEngine(run, data, backend.cores)
    from fts_bench.engines.reference import ReferenceEngine

    return ReferenceEngine(run, data, backend)
