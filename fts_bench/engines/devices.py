"""The best device, engine and precision that this machine offers."""

import ctypes
import os
import platform
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fts_bench.engines.contract import Backend
from fts_bench.engines.registry import CPU, CUDA, FUSED, FUSED_ON_GPU, REFERENCE
from fts_bench.util.errors import InputError, summary
from fts_bench.util.phrases import count
from fts_bench.util.versions import library_version


def choose_backend(device: str, engine: str, precision: str) -> Backend:
    """The best that this machine offers for these options. A device that is named is kept."""
    software = f"{platform.machine()}, torch {library_version('torch')}"
    kind = {"auto": CPU, "fused": FUSED, "reference": REFERENCE}[engine]
    cpu = Backend(kind, "cpu", "cpu", software=software)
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
    if engine == "fused":
        return replace(gpu, engine=FUSED_ON_GPU, software=software)
    # The cpu engine trains dense networks faster than PyTorch's own loop does on a GPU.
    return replace(gpu, engine=CUDA, software=software, fallback=cpu if device == "auto" else gpu)


def _has_cuda() -> bool:
    # Importing torch takes longer than many a study. Without a driver, it would only say no.
    if not (_has_nvidia_driver() or _may_have_rocm()):
        return False
    import torch

    return torch.cuda.is_available()


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _may_have_rocm() -> bool:
    """PyTorch offers AMD's GPUs as `cuda` too. /dev/kfd is their driver on Linux."""
    return "rocm" in library_version("torch") or Path("/dev/kfd").exists()


def _apple_gpu(software: str, engine: str) -> Backend:
    import torch

    if not torch.backends.mps.is_available():
        raise InputError("--device mps needs an Apple GPU, and none was found. Use --device cpu.")
    reason = "there is no fast engine for mps" if engine != "reference" else ""
    return Backend(REFERENCE, "mps", f"mps ({platform.machine()})", "fp32", reason, software)


def _cuda_gpu(software: str, device: str, precision: str) -> Backend:
    import torch

    cards, index = torch.cuda.device_count(), int(device.partition(":")[2] or 0)
    if index >= cards or not torch.cuda.is_available():
        raise InputError(
            f"--device {device} is not available: PyTorch sees {count(cards, 'CUDA GPU')}. "
            "Use --device cpu, or check the driver and that torch is a CUDA build."
        )
    card = torch.cuda.get_device_properties(index)
    has_tf32 = card.major >= 8 and not torch.version.hip  # AMD numbers its generations otherwise
    precision = "tf32" if precision == "auto" and has_tf32 else "fp32"
    gpu = Backend(REFERENCE, f"cuda:{index}", card.name, precision, software=software)
    return replace(gpu, multiprocessors=card.multi_processor_count)


def _problem_with(gpu: Backend) -> str:
    """PyTorch also lists a card that it has no kernels for, and one that is full or taken."""
    import torch

    try:
        (torch.ones(2, device=gpu.device) + 1).sum().item()
    except Exception as error:
        return f"PyTorch cannot compute on the {gpu.description} ({summary(error)})"
    return ""
