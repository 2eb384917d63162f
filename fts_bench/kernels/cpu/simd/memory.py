"""What a Numba kernel can do with an address: load, store, prefetch and call.

An address is a plain integer, such as `tensor.data_ptr()`. Nothing checks that it is valid.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fts_bench.kernels.cpu.simd import emit
from fts_bench.kernels.cpu.simd.decorators import intrinsic, typed_intrinsic
from fts_bench.kernels.cpu.simd.vector_types import F32, FLOATS, I8, I64, LANES

# How many bytes ahead a streaming loop should prefetch. It is one page, because the processor's
# own prefetcher stops at the end of each page.
AHEAD = 4096

_ADDRESS = types.int64


@typed_intrinsic(FLOATS(_ADDRESS))
def load(builder: Any, address: Any) -> Any:
    """Load a vector of 16 floats."""
    return emit.load(builder, address)


@typed_intrinsic(FLOATS(_ADDRESS, types.int64))
def load_part(builder: Any, address: Any, count: Any) -> Any:
    """Load up to `count` floats, and zero the other lanes. No memory after them is touched."""
    return emit.load_part(builder, address, count)


@typed_intrinsic(FLOATS(_ADDRESS))
def load_bytes(builder: Any, address: Any) -> Any:
    """Load 16 unsigned bytes, and convert them to floats."""
    source = emit.pointer(builder, address, ir.VectorType(I8, LANES))
    return builder.uitofp(builder.load(source, align=1), FLOATS.llvm)


@typed_intrinsic(types.float32(_ADDRESS))
def load_float(builder: Any, address: Any) -> Any:
    """Load one float32."""
    return emit.load(builder, address, F32)


@typed_intrinsic(types.int64(_ADDRESS))
def load_word(builder: Any, address: Any) -> Any:
    """Load one int64."""
    return builder.load(emit.pointer(builder, address, I64))


@intrinsic
def store(typing_context: Any, address: Any, value: Any) -> Any:
    """Store a vector or a scalar. The value's type decides how many bytes are written."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, value = values
        builder.store(value, emit.pointer(builder, address, value.type), align=1)

    return types.none(_ADDRESS, value), codegen


@typed_intrinsic(types.none(_ADDRESS, FLOATS, types.int64))
def store_part(builder: Any, address: Any, vector: Any, count: Any) -> None:
    """Store up to `count` lanes of a vector. No memory after them is touched."""
    emit.store_part(builder, address, vector, count)


@typed_intrinsic(types.none(_ADDRESS))
def prefetch(builder: Any, address: Any) -> None:
    """Start to bring a cache line into L2. Any address is safe."""
    emit.prefetch(builder, address)


@intrinsic
def call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the compiled function at `address` with a tuple of integers. It returns nothing.

    This lets a large kernel be compiled once, and then used with any activation or optimizer.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, argument_tuple = values
        argument_values = cgutils.unpack_tuple(builder, argument_tuple)
        words = [
            context.cast(builder, value, value_type, types.int64)
            for value, value_type in zip(argument_values, arguments, strict=True)
        ]
        function_type = ir.FunctionType(ir.VoidType(), [I64] * len(words))
        builder.call(emit.pointer(builder, address, function_type), words)

    return types.none(_ADDRESS, arguments), codegen
