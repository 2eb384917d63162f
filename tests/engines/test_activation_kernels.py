"""An activation's CPU kernels are right at the ends of rows, wherever in a vector those fall."""

from array import array

import pytest
import torch

from fts_bench.activations.parsing import parse_activation
from fts_bench.kernels.cpu.dense.activation import activation_kernels
from fts_bench.kernels.cpu.simd import long_vectors
from fts_bench.user_code.activations.programs import program_of

LANES = long_vectors.LANES
WIDTH = 3 * LANES
UNTOUCHED = 123.0


@pytest.mark.parametrize("count", [1, 17, LANES - 1, LANES, LANES + 1, WIDTH, 2 * WIDTH + 5])
def test_the_kernels_match_pytorch_and_write_nothing_past_the_end(count):
    program = program_of(parse_activation("x*erf(softplus(a*x)):a=learn(0.7)"))
    forward, backward = activation_kernels(program)
    generator = torch.Generator().manual_seed(count)
    x, gradient = torch.randn(2, count, generator=generator)
    a = torch.tensor([0.7])
    parameters = array("q", [a.data_ptr()])
    output, x_gradient = torch.full((2, count + LANES), UNTOUCHED)
    sums = torch.zeros(WIDTH)

    layout = count, WIDTH, parameters.buffer_info()[0]
    forward.ctypes(x.data_ptr(), output.data_ptr(), *layout)
    tensors = x.data_ptr(), gradient.data_ptr(), x_gradient.data_ptr()
    backward.ctypes(*tensors, *layout, sums.data_ptr())

    x, a = x.clone().requires_grad_(), a.requires_grad_()
    expected = x * torch.erf(torch.nn.functional.softplus(a * x))
    expected.backward(gradient)
    torch.testing.assert_close(output[:count], expected)
    torch.testing.assert_close(x_gradient[:count], x.grad)
    torch.testing.assert_close(sums.sum(), a.grad[0], rtol=1e-4, atol=1e-5)
    assert (output[count:] == UNTOUCHED).all() and (x_gradient[count:] == UNTOUCHED).all()
