"""Traces an activation into a `Program`, and checks that it may train in place of the code.

A *program* is the activation's value and derivatives as straight-line source, which the fast
engines compile. The tracer itself is in `fts_bench/activations/trace/`, and the checks in
`checks.py`.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
import torch._dynamo

from fts_bench.activations.formula.module import Formula
from fts_bench.activations.modules import passes_gradient
from fts_bench.activations.trace.parameter_slots import (
    ParameterSlot,
    SampleLayer,
    Shape,
    per_unit,
    slots_of,
    starts_of,
)
from fts_bench.activations.trace.tracer import traced_body
from fts_bench.core.activation import Activation
from fts_bench.core.program import NotElementwise, Program
from fts_bench.user_code.activations.checks import (
    DIFFERS_BY_LAYER,
    SMALL,
    fresh_layers,
    require_same_as_program,
    require_traceable,
)
from fts_bench.user_code.isolation import GLOBAL_STATE, seeded, uncompiled
from fts_bench.util.errors import InputError, summary

_FEW_ROWS = (3, 5)
_MANY_ROWS = (1024, 7)  # more rows than any batch of an evaluation


class Unlearnable(InputError):
    """A parameter that should learn gets no gradient. No other engine could train it either."""


def trace(activation: Activation, shapes: Sequence[Shape]) -> Program:
    """Return the activation's program, checked on layers of these (batch, width) shapes.

    Raises `NotElementwise`, with the reason, if the fast engines cannot run it.
    """
    try:
        with (
            GLOBAL_STATE,
            seeded(0),
            uncompiled(),
            torch._dynamo.config.patch(error_on_nested_fx_trace=False),
            torch.enable_grad(),
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore"),
        ):
            return _trace(activation, list(shapes) or [SMALL] * 3)
    except (NotElementwise, Unlearnable):
        raise
    except Exception as error:
        raise NotElementwise(f"it cannot be traced ({summary(error)})") from error


def _trace(activation: Activation, shapes: list[Shape]) -> Program:
    layers, starts_are_random = fresh_layers(activation, shapes)
    first, slots = layers[0], slots_of(activation, layers)
    if isinstance(first.module, Formula):
        program = Program(traced_body(first, slots, _FEW_ROWS), activation.learning)
        _require_gradient_for_parameters(activation, program)
    else:
        starts, starts_differ = starts_of(slots, layers)
        # Layers that fit inputs of different widths cannot be compared, so each is traced.
        to_trace = {layer.width: layer for layer in layers}.values() if per_unit(slots) else [first]
        body, *others = (_checked_body(layer, slots) for layer in to_trace)
        if any(other != body for other in others):
            raise NotElementwise(DIFFERS_BY_LAYER)
        learning = tuple(slot.learning for slot in slots) or ("fixed",)
        program = Program(body, learning, starts or (0.0,), starts_are_random or starts_differ)
    if not passes_gradient(first.module, first.shape):
        raise NotElementwise("it passes no gradient")
    require_same_as_program(program, slots, layers)
    return program


def _require_gradient_for_parameters(formula: Activation, program: Program) -> None:
    lines = dict(line.split(" = ", 1) for line in program.body.splitlines())
    for index in program.learned:
        if lines.get(lines[f"{program.names[index]}_slope"]) == "zero + 0.0":
            raise Unlearnable(
                f"No gradient reaches {formula.parameters[index].name} in {formula.definition}, so "
                "it would never learn: comparisons, floor and sign pass none. Give it a fixed "
                "value, or use a smooth step such as sigmoid."
            )


def _checked_body(layer: SampleLayer, slots: list[ParameterSlot]) -> str:
    """Return the layer's trace, which must be the same at any batch size and in evaluation."""
    require_traceable(layer)
    body = traced_body(layer, slots, _FEW_ROWS)
    if body != traced_body(layer, slots, _MANY_ROWS):
        raise NotElementwise("what it computes depends on the input's shape")
    layer.module.eval()
    if body != traced_body(layer, slots, _FEW_ROWS):
        raise NotElementwise("it differs between training and evaluation")
    layer.module.train()
    return body
