"""What a user's code computes, as a digest for each seed, from real steps of the real network."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from fts_bench.activations.recording import Recording, contents
from fts_bench.activations.state import keeps_python_state
from fts_bench.core.run import RunSpec
from fts_bench.engines.reference import matrices
from fts_bench.engines.torch_settings import on_cpu
from fts_bench.models.network import Network, first_batch
from fts_bench.util.digests import digest

# Keys from before updates and seeds were covered may hold the runs of other code.
_SCHEME = "steps by seed"
_FEW_ROWS = 8


class _Indescribable(Exception):
    """The operations do not show all that the code computes."""


def computation_digests(run: RunSpec, seeds: Iterable[int]) -> dict[int, str]:
    """Each covers that seed's initial state, and every operation forward and backward.

    Empty if that would miss something: branches on values, Python's own chance or counters, or
    arithmetic done outside PyTorch, which shows as constants that change from step to step.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            steps = _steady_steps(replace(run, seed=0))
            starts = {seed: _start(replace(run, seed=seed)) for seed in seeds}
            first = min(starts)
            if starts[first] != _start(replace(run, seed=first)):
                raise _Indescribable
    except Exception:
        return {}
    return {seed: digest(_SCHEME, steps, start) for seed, start in starts.items()}


def is_steady(run: RunSpec) -> bool:
    """Whether every step after the first asks the same operations of PyTorch."""
    small = replace(run.recipe, batch_size=min(run.batch_size, _FEW_ROWS))
    try:
        with warnings.catch_warnings(action="ignore"):
            _steady_steps(replace(run, recipe=small))
    except Exception:
        return False
    return True


def _steady_steps(run: RunSpec) -> str:
    """Whole batches, in training and in evaluation. Only the first step may be unlike the rest."""
    with on_cpu(run):
        network = Network(run).sized(run.data)
        steps = [_step(network, first_batch(run))]

        def go_on() -> None:
            steps.extend(_step(network, first_batch(run, start)) for start in (1, 2))

        if keeps_python_state(network, go_on) or steps[1] != steps[2]:
            raise _Indescribable
        tests = [_step(network, first_batch(run, start), False) for start in (0, 1)]
        if tests[0] != tests[1]:
            raise _Indescribable
    if run.recipe.weight_decay:  # it goes by names too, which no operation shows
        decayed = set(map(id, matrices(network)))
        tests.append(str([id(parameter) in decayed for parameter in network.parameters()]))
    return digest(*steps, *tests)


def _start(run: RunSpec) -> str:
    """The initial state, and a step, which shows what was drawn and is held as plain numbers."""
    batch = first_batch(run)
    with on_cpu(run):
        network = Network(run).sized(run.data)
        state = [contents(tensor) for tensor in network.state()]
        try:
            return digest(*state, _step(network, batch[:2]))  # which is far quicker
        except (RuntimeError, ValueError):
            return digest(*state, _step(network, batch))


def _step(network: Network, batch: Tensor, training: bool = True) -> str:
    network.zero_grad()
    with torch.set_grad_enabled(training), Recording([batch, *network.state()]) as recording:
        logits = network.train(training)(batch)  # a module's own train() may compute too
        if logits.requires_grad:
            logits.mean().backward()
    parameters = list(network.parameters())
    recording.note(logits, network.state(), [p.grad for p in parameters])
    if recording.gap:
        raise _Indescribable
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.data.add_(parameter.grad, alpha=-0.01)
    return digest("\n".join(recording.lines))
