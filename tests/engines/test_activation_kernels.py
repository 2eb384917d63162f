"""An activation's CPU kernels are right at the ends of rows, wherever in a vector those fall."""

import os
import subprocess
import sys
from array import array
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from fts_bench.activations.parsing import parse_activation
from fts_bench.kernels.cpu.dense.activation import activation_kernels
from fts_bench.kernels.cpu.simd import WIDE, long_vectors
from fts_bench.user_code.activations.programs import program_of

LANES = long_vectors.LANES
UNTOUCHED = 123.0


def with_guard(values):
    return torch.cat([values.flatten(), torch.full([LANES], UNTOUCHED)])


@pytest.mark.parametrize("width", [1, 19, LANES - 1, LANES, 2 * LANES + 1])
@pytest.mark.parametrize("per_unit", [False, True])
def test_the_kernels_match_pytorch_and_write_nothing_past_the_end(width, per_unit):
    program = program_of(parse_activation("a*x*erf(softplus(b*x)):a=learn(1),b=learn(1)"))
    if per_unit:
        program = replace(program, learning=("unit", "unit"))
    forward, backward = activation_kernels(program)
    generator = torch.Generator().manual_seed(width)
    x, gradient = torch.randn(2, 3, width, generator=generator)
    a, b = torch.rand(2, width if per_unit else 1, generator=generator)
    parameters = array("q", [a.data_ptr(), b.data_ptr()])
    # As in batch norm, the results replace the inputs.
    output, x_gradient, sums = with_guard(x), with_guard(x), with_guard(torch.zeros(2, width))

    layout = x.numel(), width, parameters.buffer_info()[0]
    forward.ctypes(output.data_ptr(), output.data_ptr(), *layout)
    tensors = x_gradient.data_ptr(), gradient.data_ptr(), x_gradient.data_ptr()
    backward.ctypes(*tensors, *layout, sums.data_ptr())

    x = x.clone().requires_grad_()
    a, b = (parameter.expand(width).clone().requires_grad_() for parameter in (a, b))
    expected = a * x * torch.erf(F.softplus(b * x))
    expected.backward(gradient)
    torch.testing.assert_close(output, with_guard(expected))
    torch.testing.assert_close(x_gradient, with_guard(x.grad))
    torch.testing.assert_close(sums, with_guard(torch.stack([a.grad, b.grad])))


@pytest.mark.skipif(not WIDE, reason="the test above has already run without AVX-512")
def test_they_do_so_with_avx2_too():
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "match_pytorch"]
    finished = subprocess.run(command, env=os.environ | avx2, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout
