"""Compile an activation into the kernel that the sparse training step calls on each row.

The activation arrives as a `Program`: traced straight-line Python source that computes `value` and
`slope` (its derivative) from `x`, `zero` and the activation's parameters `t`, `t1`, ... For each
learned parameter it also computes the derivative by that parameter: `t_slope`, `t1_slope`, ...
"""

from typing import Any

import numpy as np
from numba import types

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.kernels.cpu.compilation import compiled_function
from fts_bench.kernels.cpu.simd import LANES, LINE
from fts_bench.util.generated import generated_module

_SIGNATURE = types.none(*[types.int64] * 7)
_TEMPLATE = """\
from fts_bench.kernels.cpu.simd import LINE, load, store, zeros
from fts_bench.kernels.cpu.vector_math import {primitives}

def activate(values, slopes, parameter_slopes, slopes_stride, lines, parameters, pitch):
    zero = zeros()
    {load_layer_parameters}
    for offset in range(0, lines * LINE, LINE):
        x = load(values + offset)
        {load_unit_parameters}
        {program}
        store(values + offset, value)
        store(slopes + offset, slope)
        {store_parameter_slopes}
"""
_NEXT_LINE = "\n    "
_NEXT_LINE_IN_LOOP = "\n        "
# Subtracting a larger flat value from the activation's outputs would cost them precision.
_LARGEST_FLAT_VALUE = 2


def compiled_activation(program: Program) -> Any:
    """Return a compiled function that applies the activation to one example's units, in place.

    Kernels call it by its `.address`, and Python as `.ctypes(...)`, with seven integers:

        values             address of the inputs, which the outputs replace
        slopes             address for the derivatives by the input
        parameter_slopes   address for the derivatives by the learned parameters, or 0 to skip them
        slopes_stride      bytes from one learned parameter's derivatives to the next one's
        lines              how many vectors of 16 units to process
        parameters         address of the parameters, as [parameter, unit]. One that the whole layer
                           shares is read from the first 16 units, which must all hold it
        pitch              bytes from one parameter to the next
    """
    load_layer_parameters = []
    load_unit_parameters = []
    for index, name in enumerate(program.names):
        if program.learning[index] == "unit":
            load_unit_parameters.append(f"{name} = load(parameters + {index} * pitch + offset)")
        else:
            load_layer_parameters.append(f"{name} = load(parameters + {index} * pitch)")

    store_parameter_slopes = []
    for learned_index, index in enumerate(program.learned):
        address = f"parameter_slopes + {learned_index} * slopes_stride + offset"
        slope = f"{program.names[index]}_slope"
        store_parameter_slopes.append(f"if parameter_slopes: store({address}, {slope})")

    source = _TEMPLATE.format(
        primitives=", ".join(PRIMITIVES),
        load_layer_parameters=_NEXT_LINE.join(load_layer_parameters),
        load_unit_parameters=_NEXT_LINE_IN_LOOP.join(load_unit_parameters),
        program=_NEXT_LINE_IN_LOOP.join(program.body.splitlines()),
        store_parameter_slopes=_NEXT_LINE_IN_LOOP.join(store_parameter_slopes),
    )
    return compiled_function(generated_module(source).activate, _SIGNATURE)


def flat_value(program: Program, parameters: np.ndarray) -> float:
    """Return the activation's value for negative inputs if it is constant there, and otherwise 0.

    For FTS this is its threshold T. `parameters` has one float32 for each parameter.
    """
    values = -np.geomspace(0.01, 10, LANES, dtype=np.float32)
    slopes = np.empty_like(values)
    parameter_lines = np.repeat(parameters, LANES)
    activate = compiled_activation(program).ctypes
    activate(values.ctypes.data, slopes.ctypes.data, 0, 0, 1, parameter_lines.ctypes.data, LINE)
    is_flat = np.all(values == values[0])
    if is_flat and abs(values[0]) <= _LARGEST_FLAT_VALUE:
        return float(values[0])
    return 0.0
