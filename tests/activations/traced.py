"""Helpers for testing the tracer, which turns an activation's module into a program.

A program is source code for the activation and its derivatives. Here PyTorch executes that source,
so that the results can be compared with the module and autograd.
"""

import torch
from torch import nn

from fts_bench.activations.modules import make_module, trainable
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.program import PRIMITIVES
from fts_bench.user_code.activations.programs import program_of

SHAPES = [(8, 12), (8, 9)]  # the layers' input shapes when tracing
BATCH, WIDTH = 40, 11  # a different shape for checking the result


class Custom(nn.Module):
    """Computes `function(module, x)`. Each keyword becomes a parameter with that initial value."""

    def __init__(self, function, **initial_values):
        super().__init__()
        self.function = function
        for name, value in initial_values.items():
            self.register_parameter(name, nn.Parameter(torch.as_tensor(value)))

    def forward(self, x):
        return self.function(self, x)


def run_program(program, x, parameters=()):
    """Execute the program, and return its variables: `value`, `slope`, `t_slope` and so on."""
    variables = {name: getattr(torch, name) for name in PRIMITIVES}
    variables |= {"x": x, "zero": torch.zeros_like(x)}
    for name, value in zip(program.names, parameters, strict=False):
        variables[name] = value.expand_as(x)
    exec(program.body, variables)
    return variables


def assert_same_function(definition):
    """Check that the traced program matches the module's values and gradients, and return it."""
    activation = parse_activation(definition)
    program = program_of(activation, SHAPES)

    # Use a width, inputs and parameter values that the tracer has not seen.
    module = make_module(activation, WIDTH)
    generator = torch.Generator().manual_seed(0)
    scales = torch.logspace(-2, 1.2, BATCH)[:, None]
    x = torch.randn(BATCH, WIDTH, generator=generator) * scales
    upstream = torch.rand(x.shape, generator=generator)
    tensors = list(trainable(module).values())
    for tensor in tensors:
        tensor.data += 0.3 * torch.rand(tensor.shape, generator=generator)

    leaf = x.clone().requires_grad_()
    value = module(leaf.clone())
    x_gradient, *tensor_gradients = torch.autograd.grad(
        value, [leaf, *tensors], upstream, materialize_grads=True
    )

    results = run_program(program, x, _split_into_parameters(tensors, program))
    torch.testing.assert_close(results["value"], value, rtol=1e-5, atol=1e-5, equal_nan=True)
    torch.testing.assert_close(results["slope"] * upstream, x_gradient, rtol=1e-4, atol=1e-5)
    for index, expected in enumerate(_split_into_parameters(tensor_gradients, program)):
        gradient = (results[f"{program.names[index]}_slope"] * upstream).sum(0)  # [unit]
        if program.learning[index] == "layer":
            gradient = gradient.sum(0, keepdim=True)
        torch.testing.assert_close(gradient, expected, rtol=1e-4, atol=1e-4)
    return program


def _split_into_parameters(tensors, program):
    """Regroup a module's tensors into one tensor for each of the program's parameters."""
    if not tensors:
        return []
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    return flat.split([WIDTH if learning == "unit" else 1 for learning in program.learning])
