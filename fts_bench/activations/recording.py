"""Write down every operation that PyTorch carries out, whatever code asked for it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fts_bench.util.digests import digest


class Recording(TorchDispatchMode):
    """Names tensors by their memory, and so follows `.data` and hooks, which a trace drops.

    `inputs` are named by their place. Any other tensor that no operation made is a constant, and
    is named by its contents.
    """

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.gap = ""  # what the code did that the lines cannot describe
        self._names: dict[StorageWeakRef, str] = {}
        self._name_new(inputs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace != "profiler":
            if func.namespace != "aten":
                self.gap = f"calls {func}, which is no operation of PyTorch's own"
            elif torch.Tag.data_dependent_output in func.tags:
                self.gap = "reads a tensor's value in Python, as `if` and `item()` do"
            self.note(func, args, list((kwargs or {}).items()))
        result = func(*args, **(kwargs or {}))
        self._name_new(leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor))
        return result

    def note(self, *things: Any) -> None:
        self.lines.append(self._spell(things))

    def _name_new(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self._names.setdefault(memory_of(tensor), f"#{len(self._names)}")

    def _spell(self, thing: Any) -> str:
        if isinstance(thing, list | tuple):
            return f"({', '.join(map(self._spell, thing))})"
        if isinstance(thing, torch.Generator):
            return contents(thing.get_state())
        if not isinstance(thing, Tensor):
            return str(thing)
        name = self._names.get(memory_of(thing)) or contents(thing)
        # What a mask selects is a whole vector, whose length follows the data.
        if thing.dim() == 1 and thing.nbytes == thing.untyped_storage().nbytes():
            return f"{name} {thing.dtype}"
        return f"{name} {thing.dtype} {thing.shape} {thing.stride()} {thing.storage_offset()}"


def memory_of(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def contents(tensor: Tensor) -> str:
    flat = tensor.detach().reshape(-1)
    raw = flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    return digest(f"{tensor.dtype} {tensor.shape}", raw.data)
