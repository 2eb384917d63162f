"""What PyTorch keeps for the whole process, set so that a run depends on nothing else."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from fts_bench.activations.state import GLOBAL_STATE, python_chance, seed_python, uncompiled
from fts_bench.core.run import RunSpec
from fts_bench.util import chance


@contextmanager
def torch_settings(where: str, precision: str, seed: int = 0) -> Iterator[None]:
    """Set what torch keeps per process for one piece of work, and then put it back."""
    device = torch.device(where)
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    precision = "tf32" if precision == "tf32" else "ieee"
    wanted = [
        (cuda.matmul, "fp32_precision", precision),
        (cudnn.conv, "fp32_precision", precision),  # type: ignore[attr-defined]
        (cudnn.rnn, "fp32_precision", precision),
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
    ] * (device.type == "cuda")
    with GLOBAL_STATE, python_chance(seed), uncompiled(), torch.enable_grad():
        generators = _generators(device)
        states, threads = [g.get_state() for g in generators], torch.get_num_threads()
        before = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
        try:
            torch.set_num_threads(1)  # sums, and so results, would vary with the thread count
            for generator in generators:
                generator.manual_seed(seed)
            for setting in wanted:
                setattr(*setting)
            yield
        finally:
            torch.set_num_threads(threads)
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
            for setting in before:
                setattr(*setting)


def reseed(device: torch.device, seed: int) -> None:
    """Inside `torch_settings`, which puts the generators back."""
    seed_python(seed)
    for generator in _generators(device):
        generator.manual_seed(seed)


def _generators(device: torch.device) -> list[torch.Generator]:
    if device.type == "cuda":
        torch.cuda.init()
        return [torch.default_generator, torch.cuda.default_generators[device.index or 0]]
    if device.type == "mps":
        return [torch.default_generator, torch.mps._get_default_mps_generator()]
    return [torch.default_generator]


def on_cpu(run: RunSpec) -> AbstractContextManager[None]:
    """The settings under which the engine builds this run's network, to look at it beforehand."""
    return torch_settings("cpu", "fp32", chance.dropout_key(run.seed))
