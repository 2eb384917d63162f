"""The decorators that turn Python functions into CPU kernels and their building blocks."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from numba import extending, njit

_OPTIONS: dict[str, Any] = {
    "nogil": True,  # so that threads can run kernels at the same time
    "error_model": "numpy",  # dividing by zero gives inf or NaN, with no check
    "_nrt": False,  # no reference counting, so a kernel cannot allocate
}
# A function that Python never calls needs no wrappers, and compiles much sooner without them.
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# A compiled function that Python can call.
entry_point: Any = njit(**_OPTIONS)
# A compiled function that only other compiled functions can call.
kernel: Any = njit(**_OPTIONS, **_NO_WRAPPERS)
# A kernel that is always inlined into its caller.
inlined: Any = njit(**_OPTIONS, **_NO_WRAPPERS, forceinline=True)
# Like `inlined`, but pasted into its caller before either is compiled. For a step that calls a
# large kernel this compiles sooner, because LLVM optimises that kernel again in each caller.
inlined_early: Any = njit(**_OPTIONS, **_NO_WRAPPERS, inline="always")
# A function that is written in LLVM IR. Numba calls it with a typing context and the *types* of the
# arguments. It returns its signature, and a function that emits the code for their *values*.
intrinsic: Any = extending.intrinsic


def generic_intrinsic(signature_for: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator for an intrinsic whose signature is `signature_for(*argument_types)`.

    The decorated function takes LLVM's IR builder and then the arguments' values, and emits the
    code. Kernels call it without the builder.
    """

    def decorate(emit_code: Callable[..., Any]) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit_code(builder, *values)

        @wraps(emit_code)
        def definition(typing_context: Any, *argument_types: Any) -> Any:
            return signature_for(*argument_types), codegen

        return intrinsic(definition)

    return decorate


def typed_intrinsic(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `generic_intrinsic`, for an intrinsic whose types are always those in `signature`."""
    return generic_intrinsic(lambda *argument_types: signature)
