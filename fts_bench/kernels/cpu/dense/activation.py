"""Compile an activation into a forward and a backward kernel for whole tensors.

The activation arrives as a `Program`: traced straight-line Python source that computes `value` and
`slope` (its derivative) from `x`, `zero` and the activation's parameters `t`, `t1`, ... For each
learned parameter it also computes the derivative by that parameter: `t_slope`, `t1_slope`, ...
We paste that source into the template below, and Numba compiles the result.
"""

from functools import cache
from typing import Any

from numba import types

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.kernels.cpu import simd
from fts_bench.kernels.cpu.compilation import compiled_function
from fts_bench.kernels.cpu.simd import long_vectors
from fts_bench.util.generated import generated_module

# Each loop takes LANES floats at a time: 16, or a long vector's 32 to 128. `remaining` masks off
# those past the end of a row. Offsets are in bytes, and a float has 4.
_TEMPLATE = """\
from fts_bench.kernels.cpu.simd import AHEAD, LINE, fma, inlined, load_float, load_word, prefetch
from {vectors} import LANES, load_part, spread, store_part, zeros
from fts_bench.kernels.cpu.vector_math import {primitives}

@inlined
def evaluate(x, parameters, unit, remaining):
    zero = zeros()
    {load_parameters}
    {program}
    return value, slope, {parameter_slopes}

def forward(x, output, count, width, parameters):
    for row_start in range(0, count, width):
        row_length = min(width, count - row_start)
        for unit in range(0, row_length, LANES):
            offset = 4 * (row_start + unit)
            remaining = row_length - unit
            for line_offset in range(0, 4 * LANES, LINE):
                prefetch(x + offset + line_offset + AHEAD)
                prefetch(output + offset + line_offset + AHEAD)
            results = evaluate(load_part(x + offset, remaining), parameters, unit, remaining)
            store_part(output + offset, results[0], remaining)

def backward(x, output_gradient, x_gradient, count, width, parameters, sums):
    for row_start in range(0, count, width):
        row_length = min(width, count - row_start)
        for unit in range(0, row_length, LANES):
            offset = 4 * (row_start + unit)
            remaining = row_length - unit
            for line_offset in range(0, 4 * LANES, LINE):
                prefetch(x + offset + line_offset + AHEAD)
                prefetch(output_gradient + offset + line_offset + AHEAD)
                prefetch(x_gradient + offset + line_offset + AHEAD)
            results = evaluate(load_part(x + offset, remaining), parameters, unit, remaining)
            gradient = load_part(output_gradient + offset, remaining)
            store_part(x_gradient + offset, gradient * results[1], remaining)
            {add_to_sums}
"""
# sums[index, unit] += gradient * (the slope by learned parameter number `index`)
_ADD_TO_SUM = """
            address = sums + 4 * ({index} * width + unit)
            total = fma(gradient, results[2 + {index}], load_part(address, remaining))
            store_part(address, total, remaining)"""
_NEXT_LINE = "\n    "


@cache
def activation_kernels(program: Program) -> tuple[Any, Any]:
    """Return the compiled `forward` and `backward` functions of the template.

    Kernels call them by `.address`, and Python as `.ctypes(...)`. All arguments are integers:

        x, output, ...   addresses of `count` floats each, read as rows of `width` units
        parameters       address of an int64 array that holds each parameter's address
        sums             address of [learned parameter, width] floats, to which `backward` adds the
                         parameters' gradients. It is not used if no parameter learns
    """
    load_parameters = []
    for index, name in enumerate(program.names):
        address = f"load_word(parameters + {8 * index})"
        if program.learning[index] == "unit":
            load_parameters.append(f"{name} = load_part({address} + 4 * unit, remaining)")
        else:
            load_parameters.append(f"{name} = spread(load_float({address}))")
    parameter_slopes = [f"{program.names[index]}_slope" for index in program.learned]
    add_to_sums = [_ADD_TO_SUM.format(index=index) for index in range(len(program.learned))]

    # With a parameter for each unit, a row holds the layer's units. They may be too few to fill a
    # long vector, as a pixel's 16 channels are.
    vectors = simd if "unit" in program.learning else long_vectors
    source = _TEMPLATE.format(
        vectors=vectors.__name__,
        primitives=", ".join(PRIMITIVES),
        load_parameters=_NEXT_LINE.join(load_parameters),
        program=_NEXT_LINE.join(program.body.splitlines()),
        parameter_slopes=", ".join(parameter_slopes),
        add_to_sums="".join(add_to_sums),
    )
    module = generated_module(source)
    forward = compiled_function(module.forward, types.none(*[types.int64] * 5))
    backward = compiled_function(module.backward, types.none(*[types.int64] * 7))
    return forward, backward
