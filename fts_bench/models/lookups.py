"""Whether a network takes its inputs as ids. The data cannot tell: ids look like any counts."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# Each takes a table, and then indices. `one_hot` comes down to a scatter.
_LOOKUP = re.compile(r"embedding|index|gather|scatter|take")


class _Lookups(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.indices: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _LOOKUP.search(func.__name__):
            given = args[1] if isinstance(args[1], list | tuple) else args[1:3]
            self.indices += [
                x.long().clone()
                for x in given
                if getattr(x, "dtype", None) in (torch.int32, torch.int64)
            ]
        return func(*args, **(kwargs or {}))


def looks_up_inputs(network: Callable[[Tensor], object], shape: tuple[int, ...]) -> bool:
    """True if indices rise by one when the inputs do, as those of a position embedding do not."""

    def indices(value: int, dtype: torch.dtype) -> list[Tensor]:
        # The network may fail on such inputs, but what it looked up until then still counts.
        with suppress(Exception), torch.no_grad(), (seen := _Lookups()):
            network(torch.full((2, *shape), value, dtype=dtype))
        return seen.indices

    return any(
        low.shape == high.shape and set((high - low).unique().tolist()) - {0} == {1}
        for dtype in (torch.int64, torch.float32)
        for low, high in zip(indices(1, dtype), indices(2, dtype), strict=False)
    )
