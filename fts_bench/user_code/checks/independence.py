"""Checks that a user's network predicts each example from that example alone.

In evaluation, its output must not depend on random numbers, on the other examples in the batch or,
in a language model, on later characters. Each `require_` function raises `InputError` with the
likely cause. Its `name` is what the message calls the network.
"""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fts_bench.core.run import RunSpec
from fts_bench.user_code.analysis.dataflow import Dataflow, ModuleCall, wrap_forward
from fts_bench.user_code.isolation import python_random_state, seeded
from fts_bench.user_code.networks.inputs import sample_batch
from fts_bench.user_code.networks.network import Network
from fts_bench.user_code.recorder import CallHook, Recorder
from fts_bench.util.errors import InputError

_ROWS = 16
_ROUNDING = 1e-5  # relative to the largest output
_FAINT = 1e-3  # a parameter that is nowhere larger switches its branch off


def wake_faint_parameters(network: Network) -> None:
    """Give random values to parameters that start at or near zero.

    A branch that they switch off would hide what it does from the checks below.
    """
    for parameter in network.parameters():
        if parameter.numel() and parameter.abs().max() < _FAINT:
            nn.init.normal_(parameter, std=0.1)


def require_repeatable_evaluation(run: RunSpec, network: Network, name: str) -> None:
    """Raise if one batch gives different outputs each time in evaluation mode."""
    batch, outputs = sample_batch(run, rows=_ROWS), []
    for seed in range(3):
        with seeded(seed):
            outputs.append(network.eval().predict(batch))
    if not any(_differ(outputs[0], other) for other in outputs[1:]):
        return
    before = python_random_state()
    with Recorder() as recorder:
        network.predict(batch)
    call = next((call for call in recorder.calls if call.drew_random_numbers), None)
    if call:
        where = f" at {call.location}" if call.location else ""
        cause = f"It calls {call.name}{where}. Do that only if self.training"
        if "dropout" in call.name:
            cause += f", as in F.{call.name}(x, p, self.training)"
    elif python_random_state() != before:
        cause = "It draws Python's or NumPy's random numbers. Do that only if self.training"
    else:
        cause = "It may keep state from one batch to the next. Change state only if self.training"
    raise InputError(
        f"{name} is random in evaluation: one batch gives different outputs each time. {cause}."
    )


def require_separate_examples(run: RunSpec, network: Network, name: str) -> None:
    """Raise if examples affect each other in evaluation, other than by a normalisation layer."""
    network.eval()
    if not _mixes_examples(run, network.predict):
        return
    # Try again with the normalisation layers skipped.
    with ExitStack() as undo:
        for layer in _normalisation_layers(run, network):
            undo.callback(wrap_forward(layer, lambda forward, x, *args, **kwargs: x))
        with CallHook(_without_batch_norm):
            if not _mixes_examples(run, network.predict):
                return
    sequence_first = [m for m in network.modules() if getattr(m, "batch_first", True) is False]
    if sequence_first:
        cause = (
            f"Its {type(sequence_first[0]).__name__} takes the first axis for the sequence: "
            "batch_first=True was probably forgotten."
        )
    else:
        cause = (
            "Look for a softmax or a sum over axis 0, or a reshape that should be a transpose. "
            "Statistics of the batch are allowed only in a module without weight matrices."
        )
    raise InputError(
        f"In {name}, an example's output depends on the other examples in its batch. {cause}"
    )


def require_causal(run: RunSpec, network: Network, name: str) -> None:
    """Raise if a language model's output at one position depends on later characters."""
    batch = sample_batch(run, rows=_ROWS)
    length = batch.shape[1]
    # In training, batch statistics carry a trace of later characters, too faint to learn from.
    has_batch_norm = any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in network.modules())
    modes = [False] if has_batch_norm else [True, False]
    # Change the characters from `cut` on. An odd cut falls inside any window of a power of two.
    for cut, training in product((length // 2, length // 2 - 1, length - 1), modes):
        other = torch.cat([batch[:, :cut], (batch[:, cut:] + 1) % run.task.outputs], 1)
        outputs = []
        for inputs in (batch, other):
            with seeded(0):
                outputs.append(network.train(training).predict(inputs)[:, :cut])
        if _differ(*outputs):
            raise InputError(
                f"{name} lets a position's output depend on later characters, so it could copy "
                "the answers. Give its attention a causal mask, and pad convolutions on the left "
                "only."
            )


def _mixes_examples(run: RunSpec, predict: Callable[[Tensor], Tensor]) -> bool:
    """Whether the even or the odd rows of a batch get other outputs beside other examples."""
    batch, others = sample_batch(run, rows=_ROWS), sample_batch(run, 1, _ROWS).flip(0)
    outputs, is_even = predict(batch), torch.arange(_ROWS) % 2 == 0
    for kept in (is_even, ~is_even):
        changed = torch.where(kept[:, None], batch, others)
        if _differ(outputs[kept], predict(changed)[kept]):
            return True
    return False


def _normalisation_layers(run: RunSpec, network: Network) -> set[nn.Module]:
    """Modules that keep their input's shape, take statistics of it, and multiply by no matrix."""

    def normalises(call: ModuleCall) -> bool:
        step = call.as_step
        if not step or step.input_tensors[0].shape != step.outputs[0].tensor.shape:
            return False
        return step.takes_statistics and not step.is_matrix_product

    flow = Dataflow(network, network, sample_batch(run, rows=_ROWS), network.activations)
    return {call.module for call in flow.module_calls if normalises(call)}


def _without_batch_norm(function: Any, args: Any, kwargs: Any) -> Any:
    return args[0] if function is functional.batch_norm else function(*args, **kwargs)


def _differ(a: Tensor, b: Tensor) -> bool:
    a, b = a.nan_to_num(0, 0, 0), b.nan_to_num(0, 0, 0)
    return bool((a - b).abs().max() > _ROUNDING * a.abs().max())
