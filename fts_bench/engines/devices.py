"""Turn `--device`, `--engine` and `--precision` into the best `Backend` that this machine has.

This choice is made once for a study. `registry.backend_for` then moves any run that the chosen
engine cannot train to the fused engine. torch is imported only if there may be a GPU.
"""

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

_CPU_ENGINES = {"auto": CPU, "fused": FUSED, "reference": REFERENCE}  # by the value of --engine


def choose_backend(device: str, engine: str, precision: str) -> Backend:
    """Return the fastest backend for these options.

    With `device="auto"`, a GPU that does not work gives way to the CPU. If the user named the
    device, that is an `InputError`.
    """
    software = f"{platform.machine()}, torch {library_version('torch')}"
    cpu = Backend(_CPU_ENGINES[engine], device="cpu", description="cpu", software=software)
    if device == "cpu" or (device == "auto" and not _has_cuda()):
        return cpu
    if device == "mps":
        return _reference_on_mps(software, engine)

    reference_on_gpu = _reference_on_cuda(software, device, precision)
    problem = _problem_with(reference_on_gpu)
    if problem and device == "auto":
        return replace(cpu, reason=problem)
    if problem:
        raise InputError(
            f"--device {device} fails: {problem}. "
            "Use --device cpu, or install a build of torch that supports this GPU."
        )
    if engine == "reference":
        return reference_on_gpu

    with suppress(ImportError):  # without Triton, the engine fails when it starts, and says why
        software += f", triton {library_version('triton')}"
    if engine == "fused":
        return replace(reference_on_gpu, engine=FUSED_ON_GPU, software=software)
    # The cpu engine trains an MLP faster than plain PyTorch does on a GPU.
    fallback = cpu if device == "auto" else reference_on_gpu
    return replace(reference_on_gpu, engine=CUDA, software=software, fallback=fallback)


def _has_cuda() -> bool:
    # Look for a driver first, because importing torch takes longer than many studies do.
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
    """PyTorch calls AMD's GPUs `cuda` too. /dev/kfd is their driver on Linux."""
    return "rocm" in library_version("torch") or Path("/dev/kfd").exists()


def _reference_on_mps(software: str, engine: str) -> Backend:
    import torch

    if not torch.backends.mps.is_available():
        raise InputError("--device mps needs an Apple GPU, and none was found. Use --device cpu.")
    return Backend(
        REFERENCE,
        device="mps",
        description=f"mps ({platform.machine()})",
        reason="" if engine == "reference" else "there is no fast engine for mps",
        software=software,
    )


def _reference_on_cuda(software: str, device: str, precision: str) -> Backend:
    """`device` is "auto", "cuda" or "cuda:N"."""
    import torch

    index = int(device.partition(":")[2] or 0)
    gpu_count = torch.cuda.device_count()
    if index >= gpu_count or not torch.cuda.is_available():
        raise InputError(
            f"--device {device} is not available: PyTorch sees {count(gpu_count, 'CUDA GPU')}. "
            "Use --device cpu, or check the driver and that torch is a CUDA build."
        )
    gpu = torch.cuda.get_device_properties(index)
    # TF32 came with NVIDIA's compute capability 8. AMD's version numbers mean something else.
    has_tf32 = gpu.major >= 8 and not torch.version.hip
    return Backend(
        REFERENCE,
        device=f"cuda:{index}",
        description=gpu.name,
        precision="tf32" if precision == "auto" and has_tf32 else "fp32",
        software=software,
        multiprocessors=gpu.multi_processor_count,
    )


def _problem_with(gpu: Backend) -> str:
    """Try a tiny computation, and return why it failed, or "" if it worked.

    PyTorch also lists a GPU that it has no kernels for, and one that is full or reserved.
    """
    import torch

    try:
        (torch.ones(2, device=gpu.device) + 1).sum().item()
    except Exception as error:
        return f"PyTorch cannot compute on the {gpu.description} ({summary(error)})"
    return ""
