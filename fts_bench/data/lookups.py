"""Whether a network takes its inputs as ids. The data cannot tell: ids look like any counts."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The place of the indices among the arguments of each function that looks values up.
_INDICES = {"embedding": 0, "embedding_bag": 0, "one_hot": 0, "__getitem__": 1}


class _Lookups(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.indices: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        place = _INDICES.get(getattr(func, "__name__", ""), len(args))
        if place < len(args) and isinstance(args[place], Tensor):
            self.indices.append(args[place].detach().double())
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
