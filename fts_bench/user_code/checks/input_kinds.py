"""Finds out whether a user's network takes ids or text, by running it on sample inputs.

The data cannot tell: ids look like any other whole numbers. Ids must reach the network unscaled.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from fts_bench.core.run import RunSpec
from fts_bench.user_code.isolation import on_cpu
from fts_bench.user_code.networks.architecture import UsersNetwork
from fts_bench.user_code.networks.builders import call_builder
from fts_bench.user_code.networks.inputs import sample_batch
from fts_bench.user_code.networks.ready_made import logits_of
from fts_bench.user_code.recorder import Recorder, tensors_in

# Operators that take a table, and then indices. `one_hot` comes down to a scatter.
_LOOKUP = re.compile(r"embedding|index|gather|scatter|take")


def takes_ids(run: RunSpec) -> bool:
    """Whether the network looks its inputs up, as an embedding does. False if it fails to build."""
    shape = run.data.given_shape
    run = replace(run, task=replace(run.task, data=replace(run.data, shape=shape)))
    with on_cpu(run), suppress(Exception, SystemExit):
        return looks_up_inputs(_as_built(run), shape)
    return False


def predicts_text(run: RunSpec) -> bool:
    """Whether the network looks up a window of ids, and gives outputs by position."""
    with on_cpu(run), suppress(Exception, SystemExit), torch.no_grad():
        network = _as_built(run)
        has_positions = logits_of(network(sample_batch(run))).dim() == 3
        return has_positions and looks_up_inputs(network, run.data.shape)
    return False


def looks_up_inputs(network: Callable[[Tensor], object], shape: tuple[int, ...]) -> bool:
    """Whether the network uses its inputs as indices.

    It does if some index rises by one when the inputs do. A position embedding's indices do not.
    """

    def indices(value: int, dtype: torch.dtype) -> list[Tensor]:
        recorder = Recorder()
        # The network may fail on such inputs, but what it looked up until then still counts.
        with suppress(Exception), torch.no_grad(), recorder:
            network(torch.full((2, *shape), value, dtype=dtype))
        lookups = [operator for operator in recorder.operators if _LOOKUP.search(operator.name)]
        arguments = tensors_in([operator.args[1:3] for operator in lookups])
        return [x.long() for x in arguments if x.dtype in (torch.int32, torch.int64)]

    for dtype in (torch.int64, torch.float32):
        for low, high in zip(indices(1, dtype), indices(2, dtype), strict=False):
            if low.shape != high.shape:
                continue
            changes = set((high - low).unique().tolist())
            if changes - {0} == {1}:
                return True
    return False


def _as_built(run: RunSpec) -> nn.Module:
    """Return the network in evaluation mode, without swapping, which needs data that suits it."""
    assert isinstance(run.model, UsersNetwork)

    def activation(width: int | None = None, inplace: bool = False) -> nn.Module:
        return nn.Identity()

    return call_builder(run.model.builder, activation, run.task, run.recipe.dropout).float().eval()
