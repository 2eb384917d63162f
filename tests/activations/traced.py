"""Evaluate a program with PyTorch, and hold it against its module."""

import torch
from torch import nn

from fts_bench.activations.modules import make_module, trainable
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.program import PRIMITIVES
from fts_bench.user_code.activations.programs import program_of

SHAPES = [(8, 12), (8, 9)]


class Custom(nn.Module):
    def __init__(self, function, **starts):
        super().__init__()
        self.function = function
        for name, start in starts.items():
            self.register_parameter(name, nn.Parameter(torch.as_tensor(start)))

    def forward(self, x):
        return self.function(self, x)


def assert_same_function(definition):
    """At a width, inputs and parameters that the tracer has not met. Gives the program."""
    activation = parse_activation(definition)
    program, module = program_of(activation, SHAPES), make_module(activation, 11)
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(40, 11, generator=generator) * torch.logspace(-2, 1.2, 40)[:, None]
    incoming, tensors = torch.rand(x.shape, generator=generator), list(trainable(module).values())
    for tensor in tensors:
        tensor.data += 0.3 * torch.rand(tensor.shape, generator=generator)
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors] or [torch.zeros(1)])
    values = flat.split([11 if manner == "unit" else 1 for manner in program.learning])
    ours = {name: getattr(torch, name) for name in PRIMITIVES}
    ours |= {"x": x, "zero": torch.zeros_like(x)}
    ours |= {name: value.expand_as(x) for name, value in zip(program.names, values, strict=True)}
    exec(program.body, ours)

    leaf = x.clone().requires_grad_()
    value = module(leaf.clone())
    slope, *others = torch.autograd.grad(value, [leaf, *tensors], incoming, materialize_grads=True)
    torch.testing.assert_close(ours["value"], value, rtol=1e-5, atol=1e-5, equal_nan=True)
    torch.testing.assert_close(ours["slope"] * incoming, slope, rtol=1e-4, atol=1e-5)
    if tensors:
        terms = [(ours[f"{name}_slope"] * incoming).sum(0) for name in program.names]
        found = [
            by_unit if manner == "unit" else by_unit.sum(0, keepdim=True)
            for by_unit, manner in zip(terms, program.learning, strict=True)
        ]
        expected = torch.cat([gradient.flatten() for gradient in others])
        torch.testing.assert_close(torch.cat(found), expected, rtol=1e-4, atol=1e-4)
    return program
