"""Follow the random numbers that are drawn while a layer is made."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fts_bench.activations.recording import memory_of

_READS = "item tolist numpy __array__ __bool__ __float__ __int__ __index__ equal allclose"


class Draws(TorchFunctionMode):
    """A draw that ends in a trainable parameter is only its start. Any other may change the
    function, on a seed too rare for a trace to meet."""

    def __init__(self) -> None:
        super().__init__()
        self._memories: set[Any] = set()
        self._read_in_python = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        derived, before = not self._memories.isdisjoint(map(memory_of, given)), _state()
        result = func(*args, **(kwargs or {}))
        if derived or _state() != before:
            self._read_in_python |= func.__name__ in _READS.split()
            written = given[:1] if func is Tensor.__setitem__ else tree_leaves(result)
            self._memories |= {memory_of(leaf) for leaf in written if isinstance(leaf, Tensor)}
        return result

    def __bool__(self) -> bool:
        return bool(self._memories)

    def end_in(self, parameters: Iterable[Tensor]) -> bool:
        elsewhere = self._memories - set(map(memory_of, parameters))
        return not self._read_in_python and all(memory.expired() for memory in elsewhere)


def _state() -> bytes:
    return torch.get_rng_state().numpy().tobytes()
