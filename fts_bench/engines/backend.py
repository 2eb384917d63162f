"""Which engine runs what, on which device and at which precision."""

import ctypes
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from fts_bench.data.dataset import Dataset
from fts_bench.engines.contract import Engine, EngineFault
from fts_bench.errors import InputError, summary
from fts_bench.phrases import count
from fts_bench.spec import Run
from fts_bench.versions import library_version


@dataclass(frozen=True)
class Backend:
    engine: str  # "reference", "cpu" or "cuda"
    device: str  # as torch names it
    description: str  # "cpu", or the card's name
    precision: str = "fp32"
    reason: str = ""  # why a faster engine is not used
    software: str = ""  # where it runs, all that may change the reference's or Triton's rounding
    cores: int = 1  # that share one run, on the cpu engine
    multiprocessors: int = 1  # of a GPU
    fallback: "Backend | None" = None  # takes over if the engine proves unable to run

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
    """The best that this machine offers for these options. A device that is named is kept."""
    software = f"{platform.machine()}, torch {library_version('torch')}"
    cpu = Backend("cpu" if engine == "auto" else engine, "cpu", "cpu", software=software)
    if device == "cpu" or (device == "auto" and not _has_cuda()):
        return cpu
    if device == "mps":
        return _apple_gpu(software, engine)
    gpu = _cuda_gpu(software, device, precision)
    if problem := _problem_with(gpu):
        if device == "auto":
            return replace(cpu, reason=problem)
        raise InputError(f"--device {device} fails: {problem}. Use --device cpu, or another torch.")
    if engine == "reference":
        return gpu
    with suppress(ImportError):  # the engine then fails to start, and says why
        software += f", triton {library_version('triton')}"
    # The cpu engine trains dense networks faster than PyTorch's own loop does on a GPU.
    return replace(gpu, engine="cuda", software=software, fallback=cpu if device == "auto" else gpu)


def _has_cuda() -> bool:
    # Importing torch takes longer than many a study. Without the driver, it would only say no.
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()


def _apple_gpu(software: str, engine: str) -> Backend:
    import torch

    if not torch.backends.mps.is_available():
        raise InputError("--device mps needs an Apple GPU, and none was found. Use --device cpu.")
    reason = "there is no fast engine for mps" if engine == "auto" else ""
    return Backend("reference", "mps", f"mps ({platform.machine()})", "fp32", reason, software)


def _cuda_gpu(software: str, device: str, precision: str) -> Backend:
    import torch

    cards, index = torch.cuda.device_count(), int(device.partition(":")[2] or 0)
    if index >= cards or not torch.cuda.is_available():
        raise InputError(
            f"--device {device} is not available: PyTorch sees {count(cards, 'CUDA GPU')}. "
            "Use --device cpu, or check the driver and that torch is a CUDA build."
        )
    card = torch.cuda.get_device_properties(index)
    precision = "tf32" if precision == "auto" and card.major >= 8 else "fp32"
    gpu = Backend("reference", f"cuda:{index}", card.name, precision, software=software)
    return replace(gpu, multiprocessors=card.multi_processor_count)


def _problem_with(gpu: Backend) -> str:
    """PyTorch also lists a card that it has no kernels for, and one that is full or taken."""
    import torch

    try:
        (torch.ones(2, device=gpu.device) + 1).sum().item()
    except Exception as error:
        return f"PyTorch cannot compute on the {gpu.description} ({summary(error)})"
    return ""


def start_engine(backend: Backend, runs: Sequence[Run], data: Dataset) -> Engine:
    if backend.engine == "cuda":
        return _start_cuda_engine(backend, runs, data)
    (run,) = runs
    if backend.engine == "cpu":
        from fts_bench.engines.cpu.engine import CpuEngine

        return CpuEngine(run, data, backend.cores)
    from fts_bench.engines.reference import ReferenceEngine

    return ReferenceEngine(run, data, backend)


def _start_cuda_engine(backend: Backend, runs: Sequence[Run], data: Dataset) -> Engine:
    try:
        from fts_bench.engines.cuda.engine import CudaEngine

        return CudaEngine(runs, data, backend)
    except (MemoryError, EngineFault):
        raise
    except Exception as error:  # no Triton, no C compiler, or a card that Triton does not serve
        raise EngineFault(f"the cuda engine cannot run here ({summary(error)})") from error
