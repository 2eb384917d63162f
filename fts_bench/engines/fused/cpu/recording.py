"""`Recording`: the calls that a function makes to our kernels and to PyTorch's operators.

It is the CPU's counterpart of a CUDA graph. A replay makes the same calls on the same memory, and
skips the Python code, the views and the autograd graph that led to them. So the function must make
the same calls every time, and must take all that changes from tensors that stay in place.
"""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from fts_bench.engines.fused.deferred import Deferred, is_deferred
from fts_bench.kernels.cpu.native import launches_logged_in
from fts_bench.user_code.recorder import tensors_in

aten = torch.ops.aten

# Operators that only allocate, which a replay can skip.
_ALLOCATORS = {
    aten.empty,
    aten.empty_like,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
}
# Operators with large results, and a version of each that takes `out`. That saves a copy.
_WITH_OUT: dict[Any, Callable[..., Tensor]] = {
    aten.add.Tensor: torch.add,
    aten.clone.default: lambda x, out, memory_format=None: out.copy_(x),
    aten.div.Scalar: torch.div,
    aten.mul.Tensor: torch.mul,
    aten.stack.default: torch.stack,
}
# Operators that let values decide what is called next, or that reshape in place.
_UNREPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
}
_UNTAGGED_UNREPEATABLE = {aten._pack_padded_sequence}


class Recording:
    """The calls made inside `with recording.capture()`, which `replay` makes again.

    A tensor that was created there, and that the caller keeps, is overwritten by each replay.
    It gives up if those tensors need more than `max_bytes`.
    """

    def __init__(self, max_bytes: float = math.inf) -> None:
        self._max_bytes = max_bytes
        self.is_repeatable = True  # False if an operator was called that a replay cannot repeat
        self._calls: list[Callable[[], object]] = []
        self._memory = _MemoryPool()

    @contextmanager
    def capture(self) -> Iterator[None]:
        """Run the block's code as usual, and record its calls."""
        with launches_logged_in(self._calls), _OperatorMode(self._run_and_record):
            yield

    def replay(self) -> None:
        """Make the recorded calls again, on the values that their inputs hold now."""
        for call in self._calls:
            call()

    def _run_and_record(self, operator: Any, args: Any, kwargs: Any) -> Any:
        # `Deferred.fill` calls this operator itself, so filling its arguments would never end.
        if operator.overloadpacket is aten._has_compatible_shallow_copy_type:
            return operator(*args, **kwargs)
        # `torch.tensor(...)` ends in this view of its new values. The code may write to the result,
        # so each replay needs a fresh copy.
        if operator is aten.lift_fresh.default:
            operator = aten.clone.default
        # The operator would fill a deferred tensor itself, but with the recording suspended.
        for x in filter(is_deferred, tensors_in((args, kwargs))):
            with _OperatorMode(self._run_and_record):
                cast(Deferred, x).fill()
        result = operator(*args, **kwargs)
        if not _can_repeat(operator) or self._memory.bytes > self._max_bytes:
            self.is_repeatable = False
        if not self.is_repeatable:
            return result

        args, kwargs = tree_map_only(Tensor, self._memory.alias, (args, kwargs))
        if operator._schema.is_mutable:
            self._calls.append(partial(operator, *args, **kwargs))
            return result
        if _shares_memory(result, (args, kwargs)):  # a view, which computes nothing
            return result
        if operator.overloadpacket in _ALLOCATORS:
            return self._memory.empty_like(result)

        result = tree_map_only(Tensor, lambda x: self._memory.empty_like(x).copy_(x), result)
        outputs = [self._memory.alias(x) for x in tensors_in(result)]
        if operator in _WITH_OUT:
            self._calls.append(partial(_WITH_OUT[operator], *args, **kwargs, out=outputs[0]))
        else:
            self._calls.append(partial(_call_into, outputs, partial(operator, *args, **kwargs)))
        return result


class _OperatorMode(TorchDispatchMode):
    """Hands each operator that PyTorch would run, also in a backward pass, to a function."""

    def __init__(self, handle: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()
        self.handle = handle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise PyTorch imports its compiler, which takes a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handle(func, args, kwargs or {})


class _MemoryPool:
    """Blocks of memory that stay allocated, so that recorded addresses stay valid.

    When a tensor dies, its block goes to the next tensor of that size. So a replay needs little
    more memory than the code itself, and mostly writes to memory that is still in the cache.
    """

    def __init__(self) -> None:
        self._blocks: dict[int, Tensor] = {}  # all of them, by address
        self._free_blocks: dict[int, list[Tensor]] = defaultdict(list)  # by size in bytes
        self.bytes = 0  # in all the blocks together

    def empty_like(self, x: Tensor) -> Tensor:
        """Return a tensor with the type and layout of `x`, in a block of the pool."""
        size = x.untyped_storage().nbytes()
        free_blocks = self._free_blocks[size]
        if not free_blocks:
            free_blocks.append(torch.empty(size, dtype=torch.uint8))
            self.bytes += size
        block = free_blocks.pop()
        self._blocks[block.data_ptr()] = block
        # This array lives exactly as long as the new tensor or any view of it.
        lease = block.numpy()
        weakref.finalize(lease, free_blocks.append, block)
        return _with_memory_of(torch.from_numpy(lease), x)

    def alias(self, x: Tensor) -> Tensor:
        """Return a tensor on the memory of `x` that does not keep a block from being reused."""
        block = self._blocks.get(_storage_address(x))
        return _with_memory_of(x if block is None else block, x)


def _can_repeat(operator: Any) -> bool:
    is_tagged = bool(_UNREPEATABLE.intersection(operator.tags))
    return not is_tagged and operator.overloadpacket not in _UNTAGGED_UNREPEATABLE


def _with_memory_of(owner: Tensor, like: Tensor) -> Tensor:
    """Return a tensor with the type and layout of `like`, on the storage of `owner`."""
    tensor = torch.empty(0, dtype=like.dtype)
    return tensor.set_(owner.untyped_storage(), like.storage_offset(), like.shape, like.stride())


def _storage_address(x: Tensor) -> int:
    return x.untyped_storage().data_ptr()


def _shares_memory(result: Any, arguments: Any) -> bool:
    addresses = {_storage_address(x) for x in tensors_in(arguments)}
    return any(_storage_address(x) in addresses for x in tensors_in(result))


def _call_into(outputs: Sequence[Tensor], call: Callable[[], Any]) -> None:
    for output, result in zip(outputs, tensors_in(call()), strict=True):
        output.copy_(result)
