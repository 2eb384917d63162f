"""The size of a SIMD vector, and the types by which Numba and LLVM know it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import models, register_model

LANES = 16  # values in a vector
LINE = 64  # bytes in a vector of floats, and in a cache line

_triple, _cpu_name, _cpu_features = cpu_target.target_context.codegen().magic_tuple()
# With AVX-512 a vector fits one register, and there are 32 registers instead of AVX2's 16.
WIDE = "+avx512f" in _cpu_features
HAS_AVX2 = "+avx2" in _cpu_features

Vec = Any  # annotates a vector in a kernel's signature

# LLVM's scalar types. Calling one makes a constant, as in I64(8).
F32 = ir.FloatType()
I1, I8, I32, I64 = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LLVM_ELEMENTS = {types.float32: F32, types.int32: I32, types.boolean: I1}


class VectorType(types.Type):
    """Numba's type for a vector. `element` is a lane's Numba type; `llvm` is the LLVM type."""

    def __init__(self, element: Any, lanes: int = LANES) -> None:
        self.element = element
        self.lanes = lanes
        self.llvm = ir.VectorType(_LLVM_ELEMENTS[element], lanes)
        super().__init__(f"Vector({element}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba to pass a vector by value, like a number."""

    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm)


FLOATS = VectorType(types.float32)
INTS = VectorType(types.int32)
MASK = VectorType(types.boolean)  # the result of comparing vectors
