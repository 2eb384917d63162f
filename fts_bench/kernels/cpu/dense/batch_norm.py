"""Kernels for `activation(batch_norm(a) + batch_norm(b))` on a CPU, as in a residual block.

The second term and the activation are both optional. Images are channels last, so a kernel sees a
[pixels, channels] matrix of `size` bytes, whose rows are `pixel_bytes` long. The number of channels
must be a multiple of the SIMD width. The kernels go through that matrix in chunks that stay in L1
for all of their steps.

Each term has a [4, channels] table of `coefficients`: mean, 1 / std, scale and bias, where scale
is weight / std. The term's value is `(x - mean) * scale + bias`.
"""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES, address_of
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    AHEAD,
    LINE,
    Vec,
    call,
    fma,
    inlined,
    kernel,
    load,
    prefetch,
    sqrt,
    store,
    zeros,
)

_MEAN, _INVERSE_STD, _SCALE, _BIAS = range(4)  # the rows of a table of coefficients
_CHUNK_BYTES = 2048
_PIVOT_SAMPLES = 16


class NormTerm(NamedTuple):
    """One term of the sum."""

    x: Tensor  # channels last
    coefficients: Tensor  # [4, channels]


class ActivationCallback(NamedTuple):
    """A compiled activation kernel that is called on each chunk, and the arguments to pass it."""

    function: int  # its address, or 0 for no activation
    width: int  # the number of values after which its parameters repeat
    parameters: array  # its parameters' addresses
    parameter_sums: int = 0  # backward, the address where it sums the parameters' gradients


NO_ACTIVATION = ActivationCallback(0, 0, array("q"))


@inlined
def _chunk_bytes(pixel_bytes: int) -> int:
    return max(_CHUNK_BYTES // pixel_bytes, 1) * pixel_bytes


@inlined
def _add_to(address: int, values: Vec) -> None:
    store(address, load(address) + values)


@kernel
def _measure(x: int, size: int, pixel_bytes: int, means: int, variances: int, sums: int) -> None:
    """Writes each channel's mean and variance, in one pass. `sums` is a row of scratch memory.

    E[x²] - E[x]² loses its precision when the mean is large. So it sums differences from a pivot,
    which is the mean of a few pixels.
    """
    pixels, chunk_bytes = size // pixel_bytes, _chunk_bytes(pixel_bytes)
    for channel in range(0, pixel_bytes, LINE):  # the byte offset of a vector of channels
        total = zeros()
        for sample in range(_PIVOT_SAMPLES):
            pixel = sample * (pixels - 1) // _PIVOT_SAMPLES
            total = total + load(x + pixel * pixel_bytes + channel)
        store(means + channel, total / _PIVOT_SAMPLES)
        store(variances + channel, zeros())
        store(sums + channel, zeros())

    for start in range(0, size, chunk_bytes):
        end = min(start + chunk_bytes, size)
        for channel in range(0, pixel_bytes, LINE):
            pivot = load(means + channel)
            total, squares = zeros(), zeros()
            for address in range(x + start + channel, x + end, pixel_bytes):
                prefetch(address + AHEAD)
                difference = load(address) - pivot
                total = total + difference
                squares = fma(difference, difference, squares)
            _add_to(sums + channel, total)
            _add_to(variances + channel, squares)

    for channel in range(0, pixel_bytes, LINE):
        mean_difference = load(sums + channel) / pixels
        mean_square = load(variances + channel) / pixels
        _add_to(means + channel, mean_difference)
        store(variances + channel, mean_square - mean_difference * mean_difference)


@inlined
def _update_running_average(address: int, values: Vec, momentum: float) -> None:
    store(address, fma(load(address), 1 - momentum, values * momentum))


@native
def _compute_coefficients(
    x: int,
    weight: int,
    bias: int,
    running_mean: int,
    running_var: int,
    coefficients: int,
    size: int,
    pixel_bytes: int,
    training: int,
    momentum: float,
    eps: float,
) -> None:
    """The address of the weight, the bias or the running statistics is 0 if they are absent."""
    means, variances = running_mean, running_var
    if training:
        # The table serves as scratch memory until it is filled in below.
        means = coefficients
        variances = coefficients + pixel_bytes
        _measure(x, size, pixel_bytes, means, variances, coefficients + 2 * pixel_bytes)

    for channel in range(0, pixel_bytes, LINE):
        mean, variance = load(means + channel), load(variances + channel)
        if training and running_mean:
            unbiased_variance = variance * (size / (size - pixel_bytes))  # n / (n - 1)
            _update_running_average(running_mean + channel, mean, momentum)
            _update_running_average(running_var + channel, unbiased_variance, momentum)
        inverse_std = 1.0 / sqrt(variance + eps)
        scale = inverse_std * load(weight + channel) if weight else inverse_std
        column = coefficients + channel
        store(column + _MEAN * pixel_bytes, mean)
        store(column + _INVERSE_STD * pixel_bytes, inverse_std)
        store(column + _SCALE * pixel_bytes, scale)
        store(column + _BIAS * pixel_bytes, load(bias + channel) if bias else zeros())


@kernel
def _normalise(
    x: int, coefficients: int, output: int, size: int, pixel_bytes: int, accumulate: bool
) -> None:
    """Writes one term's values to `output`, or with `accumulate` adds them to it."""
    for channel in range(0, pixel_bytes, LINE):
        mean = load(coefficients + _MEAN * pixel_bytes + channel)
        scale = load(coefficients + _SCALE * pixel_bytes + channel)
        bias = load(coefficients + _BIAS * pixel_bytes + channel)
        for offset in range(channel, size, pixel_bytes):
            prefetch(x + offset + AHEAD)
            values = fma(load(x + offset) - mean, scale, bias)
            if accumulate:
                values = values + load(output + offset)
            store(output + offset, values)


@native
def _forward(
    a: int,
    a_coefficients: int,
    b: int,
    b_coefficients: int,
    size: int,
    pixel_bytes: int,
    output: int,
    activation: int,
    width: int,
    parameters: int,
) -> None:
    chunk_bytes = _chunk_bytes(pixel_bytes)
    for start in range(0, size, chunk_bytes):
        chunk, length = output + start, min(chunk_bytes, size - start)
        _normalise(a + start, a_coefficients, chunk, length, pixel_bytes, False)
        if b:
            _normalise(b + start, b_coefficients, chunk, length, pixel_bytes, True)
        if activation:
            call(activation, (chunk, chunk, length // FLOAT_BYTES, width, parameters))


@kernel
def _add_affine_gradients(
    x: int, coefficients: int, gradient: int, size: int, pixel_bytes: int, grad_affine: int
) -> None:
    """Adds one chunk's share to `grad_affine`, [2, channels]: the gradients of weight and bias."""
    for channel in range(0, pixel_bytes, LINE):
        mean = load(coefficients + _MEAN * pixel_bytes + channel)
        inverse_std = load(coefficients + _INVERSE_STD * pixel_bytes + channel)
        gradient_sums, product_sums = zeros(), zeros()
        for offset in range(channel, size, pixel_bytes):
            values = load(gradient + offset)
            gradient_sums = gradient_sums + values
            product_sums = fma(values, load(x + offset) - mean, product_sums)
        _add_to(grad_affine + channel, product_sums * inverse_std)
        _add_to(grad_affine + pixel_bytes + channel, gradient_sums)


@native
def _backward_to_sum(
    a: int,
    a_coefficients: int,
    b: int,
    b_coefficients: int,
    size: int,
    pixel_bytes: int,
    grad_output: int,
    grad_sum: int,
    grad_affine: int,
    activation_backward: int,
    width: int,
    parameters: int,
    parameter_sums: int,
) -> None:
    chunk_bytes = _chunk_bytes(pixel_bytes)
    b_grad_affine = grad_affine + 2 * pixel_bytes
    for start in range(0, size, chunk_bytes):
        chunk, length = grad_sum + start, min(chunk_bytes, size - start)
        if activation_backward:
            # Recompute the activation's input in `chunk`, and then replace it with its gradient.
            _normalise(a + start, a_coefficients, chunk, length, pixel_bytes, False)
            if b:
                _normalise(b + start, b_coefficients, chunk, length, pixel_bytes, True)
            count = length // FLOAT_BYTES
            call(
                activation_backward,
                (chunk, grad_output + start, chunk, count, width, parameters, parameter_sums),
            )
        _add_affine_gradients(a + start, a_coefficients, chunk, length, pixel_bytes, grad_affine)
        if b:
            _add_affine_gradients(
                b + start, b_coefficients, chunk, length, pixel_bytes, b_grad_affine
            )


@native
def _backward_to_input(
    x: int,
    coefficients: int,
    grad_sum: int,
    grad_weight: int,
    grad_bias: int,
    grad_x: int,
    size: int,
    pixel_bytes: int,
    pixel_share: float,
) -> None:
    """With n the normalised input and g = grad_sum, grad_x = (g - mean(g) - n·mean(g·n))·scale.

    The sums of g and of g·n are the gradients of the bias and the weight. `pixel_share` is how much
    one pixel counts in the statistics, which turns those sums into means.
    """
    chunk_bytes = _chunk_bytes(pixel_bytes)
    last_chunk = (size - 1) // chunk_bytes * chunk_bytes
    # Go backwards: the pass before this one has left the end of the tensors in L2.
    for start in range(last_chunk, -1, -chunk_bytes):
        end = min(start + chunk_bytes, size)
        for channel in range(0, pixel_bytes, LINE):
            mean = load(coefficients + _MEAN * pixel_bytes + channel)
            inverse_std = load(coefficients + _INVERSE_STD * pixel_bytes + channel)
            scale = load(coefficients + _SCALE * pixel_bytes + channel)
            mean_gradient = load(grad_bias + channel) * pixel_share
            slope = load(grad_weight + channel) * inverse_std * -pixel_share
            for offset in range(start + channel, end, pixel_bytes):
                prefetch(x + offset - AHEAD)
                prefetch(grad_sum + offset - AHEAD)
                centred_gradient = load(grad_sum + offset) - mean_gradient
                corrected = fma(load(x + offset) - mean, slope, centred_gradient)
                store(grad_x + offset, corrected * scale)


def normalised_term(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> NormTerm:
    """Returns the term `batch_norm(x)`. In training, it also updates any running statistics."""
    coefficients = x.new_empty(4, x.shape[1])
    addresses = map(address_of, (x, weight, bias, running_mean, running_var, coefficients))
    _compute_coefficients(*addresses, *_sizes(x), training, momentum, eps)
    return NormTerm(x, coefficients)


def identity_term(x: Tensor) -> NormTerm:
    """Returns a term whose value is `x` itself, for a shortcut that has no batch norm."""
    coefficients = x.new_zeros(4, x.shape[1])
    coefficients[_INVERSE_STD : _SCALE + 1] = 1
    return NormTerm(x, coefficients)


def forward(terms: Sequence[NormTerm], activation: ActivationCallback, output: Tensor) -> None:
    """Writes the activation of the sum of one or two terms to `output`."""
    _forward(
        *_term_addresses(terms),
        *_sizes(output),
        output.data_ptr(),
        activation.function,
        activation.width,
        activation.parameters,
    )


def backward_to_sum(
    terms: Sequence[NormTerm], activation: ActivationCallback, grad_output: Tensor, grad_sum: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """Writes the gradient of the terms' sum to `grad_sum`.

    Returns (grad_weight, grad_bias) for each term. With no activation, `grad_sum` must be
    `grad_output` itself.
    """
    grad_affine = grad_output.new_zeros(2 * len(terms), grad_output.shape[1])
    gradients = map(address_of, (grad_output, grad_sum, grad_affine))
    _backward_to_sum(*_term_addresses(terms), *_sizes(grad_output), *gradients, *activation)
    rows = grad_affine.unbind()
    return list(zip(rows[::2], rows[1::2], strict=True))


def backward_to_input(
    term: NormTerm,
    training: bool,
    grad_sum: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_x: Tensor,
) -> None:
    """Writes the gradient of a term's input to `grad_x`, which may be `grad_sum` itself."""
    # In evaluation, the statistics do not depend on the input.
    pixel_share = term.x.shape[1] / term.x.numel() if training else 0.0
    tensors = (term.x, term.coefficients, grad_sum, grad_weight, grad_bias, grad_x)
    _backward_to_input(*map(address_of, tensors), *_sizes(term.x), pixel_share)


def _sizes(images: Tensor) -> tuple[int, int]:
    """Returns the kernels' `size` and `pixel_bytes`."""
    return images.nbytes, FLOAT_BYTES * images.shape[1]


def _term_addresses(terms: Sequence[NormTerm]) -> list[int]:
    """Returns the kernels' `a`, `a_coefficients`, `b` and `b_coefficients`."""
    addresses = []
    for term in terms:
        addresses += [term.x.data_ptr(), term.coefficients.data_ptr()]
    if len(terms) == 1:
        addresses += [0, 0]
    return addresses
