"""The training step and the forward pass, over the tables that `layout` describes."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from fts_bench.kernels.cpu.compilation import cached_entry_point
from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    Vec,
    call,
    fma,
    inlined,
    kernel,
    lane_numbers,
    load,
    load_bytes,
    load_float,
    load_word,
    mask_bits,
    prefetch,
    store,
    where,
    zeros,
)
from fts_bench.kernels.cpu.sparse.products import (
    BLOCK,
    Matrix,
    Sparse,
    Tiling,
    blocks_in,
    learn,
    learn_tile,
    lines_in,
    multiply_tile,
    multiply_transposed,
    transpose_masks,
)
from fts_bench.kernels.cpu.sparse.threads import take_piece
from fts_bench.kernels.cpu.vector_math import exp
from fts_bench.util.seeding import stir

register_jitable(forceinline=True)(stir)

Record = Any  # one row of layout.LAYER or layout.SETTINGS
Band = tuple[int, int]  # a range of rows
_ONE = np.float32(1)
_BAND = 16  # rows in a piece of elementwise work


@inlined
def _bands_in(rows: int) -> int:
    return (rows + _BAND - 1) // _BAND


@inlined
def _band(piece: int, rows: int) -> Band:
    return piece * _BAND, min((piece + 1) * _BAND, rows)


@inlined
def _tiling(layer: Record) -> Tiling:
    return Tiling(lines_in(layer.width), layer.tiles)


@inlined
def _put(address: int, masks: int, mask_rows: int, row: int, line: int, vector: Vec) -> None:
    """Store one line of a row, and mark its nonzero entries. A NaN counts as nonzero."""
    store(address + line * LINE, vector)
    store(masks + 8 * ((line >> 2) * mask_rows + row) + 2 * (line & 3), mask_bits(vector != 0.0))


@kernel
def _gather(
    layer: Record,
    settings: Record,
    inputs: np.ndarray,
    pixels: bool,
    examples: np.ndarray,
    band: Band,
) -> None:
    """Copy part of a batch into layer 0. `inputs` holds each example's raw bytes."""
    width, masks, mask_rows = layer.width, layer.value_masks, settings.mask_rows
    start, size = np.int64(inputs.ctypes.data), inputs.shape[1]
    whole, item = width // LANES, 1 if pixels else 4
    for row in range(*band):
        source = start + examples[row] * size
        upcoming = start + examples[min(row + 4, len(examples) - 1)] * size
        target = layer.values + row * layer.pitch
        for line in range(lines_in(width)):
            address = source + line * LANES * item
            prefetch(upcoming + line * LANES * item)
            if line == whole:  # a full load could run past the end of the data
                store(settings.scratch, zeros())
                for byte in range(0, size - line * LANES * item):
                    store(
                        settings.scratch + byte, inputs[examples[row], line * LANES * item + byte]
                    )
                address = settings.scratch
            vector = load_bytes(address) / 255.0 if pixels else load(address)
            _put(target, masks, mask_rows, row, line, vector)


@kernel
def _activate(layer: Record, settings: Record, band: Band, training: bool, key: int) -> None:
    """Apply the activation and dropout in place. The slopes take the dropout factor too."""
    width, lines = layer.width, lines_in(layer.width)
    masks, mask_rows = layer.value_masks, settings.mask_rows
    plane, learned = mask_rows * layer.pitch, settings.learned
    cutoff, keep_scale, floor = settings.cutoff, settings.keep_scale, settings.floor
    for row in range(*band):
        offset = row * layer.pitch
        # Evaluation drops the slopes, so one row of them is enough.
        slopes = layer.slopes + (row if training else band[0]) * layer.pitch
        values = layer.values + offset
        t_slopes = layer.t_slopes + offset if training else 0
        call(settings.activation, (values, slopes, t_slopes, plane, lines, layer.ts, layer.pitch))
        row_key = stir(key, row)
        for line in range(lines):
            units, at = lane_numbers() + line * LANES, line * LINE
            real = units < width
            if training:
                factor = where(stir(row_key, units) >= cutoff, keep_scale, 0.0)
                value = load(values + at) * factor
                store(slopes + at, where(real, load(slopes + at) * factor, 0.0))
                for place in range(learned):
                    address = t_slopes + place * plane + at
                    store(address, where(real, load(address) * factor, 0.0))
            else:
                value = load(values + at) - floor
            _put(values, masks, mask_rows, row, line, where(real, value, 0.0))


@kernel
def _forward(layers: np.ndarray, settings: Record, rows: int, training: bool, key: int) -> None:
    for index in range(1, len(layers)):
        below, layer = layers[index - 1], layers[index]
        inputs = Sparse(below.values, below.pitch, 4, below.value_masks, settings.mask_rows)
        outputs, bias = Matrix(layer.values, layer.pitch, 0), Matrix(layer.bias, 0, 0)
        weights, scratch = Matrix(layer.weights, 0, layer.weight_rows), settings.scratch
        while take_piece(settings, layer.tiles):
            tile = settings.piece
            if index == 1:
                shape = (rows, below.width, _tiling(layer))
                multiply_tile(outputs, bias, _ONE, inputs, weights, shape, tile, scratch)
            else:
                tilings = (rows, _tiling(below), _tiling(layer))
                multiply_transposed(outputs, bias, _ONE, inputs, weights, tilings, tile, scratch)
        if index + 1 < len(layers):
            while take_piece(settings, _bands_in(rows)):
                _activate(
                    layer, settings, _band(settings.piece, rows), training, stir(key, index - 1)
                )


@inlined
def _sum(address: int, count: int) -> float:
    total = 0.0
    for index in range(count):
        total += load_float(address + 4 * index)
    return total


@kernel
def _cross_entropy(
    layer: Record, settings: Record, labels: np.ndarray, examples: np.ndarray
) -> tuple[float, int]:
    """The batch's summed cross-entropy and correct answers. Leaves the mean loss's gradient."""
    loss, correct = 0.0, 0
    for row in range(len(examples)):
        logits, gradient = layer.values + row * layer.pitch, layer.gradient + row * layer.pitch
        label, best, highest = labels[examples[row]], 0, load_float(logits)
        for unit in range(1, layer.width):
            logit = load_float(logits + 4 * unit)
            best = unit if logit > highest else best
            highest = max(highest, logit)
        for line in range(lines_in(layer.width)):
            real = lane_numbers() + line * LANES < layer.width
            store(
                gradient + line * LINE, where(real, exp(load(logits + line * LINE) - highest), 0.0)
            )
        total = _sum(gradient, layer.width)
        loss += math.log(total) + (highest - load_float(logits + 4 * label))
        correct += best == label
        for line in range(lines_in(layer.width)):
            wanted = where(lane_numbers() + line * LANES == label, 1.0, 0.0)
            error = (load(gradient + line * LINE) / total - wanted) / len(examples)
            _put(gradient, layer.gradient_masks, settings.mask_rows, row, line, error)
    return loss, correct


@kernel
def _squared_error(
    layer: Record, settings: Record, targets: int, examples: np.ndarray
) -> tuple[float, int]:
    """The same for one output. `targets` is the address of floats."""
    loss = 0.0
    for row in range(len(examples)):
        offset = row * layer.pitch
        error = load_float(layer.values + offset) - load_float(targets + 4 * examples[row])
        loss += error * error  # in fp32, so that it overflows where the other engines' does
        slope = where(lane_numbers() == 0, zeros() + 2 * error / len(examples), 0.0)
        _put(layer.gradient + offset, layer.gradient_masks, settings.mask_rows, row, 0, slope)
    return loss, 0


@inlined
def _descend(settings: Record, address: int, gradient: Vec) -> None:
    """One line of biases or of the activation's parameters, which no decay reaches."""
    if settings.update:
        store(settings.scratch, gradient)
        learn(settings, address, settings.scratch, 1, False)
    else:
        store(address, fma(-load_float(settings.coefficients), gradient, load(address)))


@kernel
def _train_parameter(layer: Record, settings: Record, rows: int, learner: int) -> None:
    """From the gradient of the layer's outputs. Each sum is in a fixed order."""
    about, lines = settings.learners + 16 * learner, lines_in(layer.width)
    address = layer.ts + load_word(about) * layer.pitch
    t_slopes = layer.t_slopes + learner * settings.mask_rows * layer.pitch
    if load_word(about + 8):
        for line in range(lines):
            total = zeros()
            for at in range(line * LINE, rows * layer.pitch, layer.pitch):
                total = fma(load(layer.gradient + at), load(t_slopes + at), total)
            _descend(settings, address + line * LINE, total)
        return
    total = zeros()
    for row in range(rows):
        for at in range(row * layer.pitch, row * layer.pitch + lines * LINE, LINE):
            total = fma(load(layer.gradient + at), load(t_slopes + at), total)
    store(settings.scratch, total)
    gradient = _sum(settings.scratch, LANES)
    if settings.update:
        _descend(settings, address, zeros() + gradient)
    else:  # in fp64, as the stored runs of plain SGD have it
        store(
            address, zeros() + (load_float(address) - load_float(settings.coefficients) * gradient)
        )


@kernel
def _through_activation(layer: Record, settings: Record, band: Band) -> None:
    """Turn the gradient of a layer's outputs into that of its sums."""
    lines, masks, mask_rows = lines_in(layer.width), layer.gradient_masks, settings.mask_rows
    for row in range(*band):
        gradient, slopes = layer.gradient + row * layer.pitch, layer.slopes + row * layer.pitch
        for line in range(lines):
            at = line * LINE
            _put(gradient, masks, mask_rows, row, line, load(gradient + at) * load(slopes + at))


@kernel
def _train_bias(layer: Record, settings: Record, rows: int) -> None:
    for line in range(lines_in(layer.width)):
        total = zeros()
        for row in range(rows):
            total = total + load(layer.gradient + row * layer.pitch + line * LINE)
        _descend(settings, layer.bias + line * LINE, total)


@kernel
def _backward(layers: np.ndarray, settings: Record, rows: int) -> None:
    rate, scratch, mask_rows = (
        -load_float(settings.coefficients),
        settings.scratch,
        settings.mask_rows,
    )
    for index in range(len(layers) - 1, 0, -1):
        below, layer = layers[index - 1], layers[index]
        # The update is sparseᵀ · dense, and the weights' layout says which factor is which.
        if index == 1:
            sparse = Sparse(below.values, below.pitch, 4, below.value_masks, mask_rows)
            dense, down, across = (
                Matrix(layer.gradient, layer.pitch, 0),
                below.width,
                _tiling(layer),
            )
        else:
            sparse = Sparse(layer.gradient, layer.pitch, 4, layer.gradient_masks, mask_rows)
            dense, down, across = Matrix(below.values, below.pitch, 0), layer.width, _tiling(below)
        weights = Matrix(layer.weights, 0, layer.weight_rows)
        turned = Sparse(
            sparse.address, 4, sparse.row_step, settings.turned_masks, blocks_in(down) * BLOCK
        )
        while take_piece(settings, 2):
            if settings.piece:
                transpose_masks(sparse, turned, rows, down)
            else:
                _train_bias(layer, settings, rows)
        # Tile by tile, so that the update finds the weights where the gradient left them, in L2.
        passed, nothing = Matrix(below.gradient, below.pitch, 0), Matrix(settings.zeros, 0, 0)
        while take_piece(settings, across.tiles):
            tile = settings.piece
            if index > 1:
                shape = (rows, down, across)
                multiply_tile(passed, nothing, _ONE, sparse, weights, shape, tile, scratch)
            shape = (down, rows, across)
            if settings.update:
                learn_tile(weights, turned, dense, shape, tile, settings)
            else:
                multiply_tile(weights, weights, rate, turned, dense, shape, tile, scratch)
        if index > 1:
            while take_piece(settings, settings.learned):
                _train_parameter(below, settings, rows, settings.piece)
            while take_piece(settings, _bands_in(rows)):
                _through_activation(below, settings, _band(settings.piece, rows))


@cached_entry_point
def advance(
    layers: np.ndarray,
    own_settings: np.ndarray,
    inputs: np.ndarray,
    pixels: bool,
    labels: np.ndarray,
    order: np.ndarray,
    training: bool,
    first_step: int,
    coefficients: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Take `order` in batches, training or only scoring. Each fills a row of `scores`.

    Every thread of the team calls this, with its own row of the settings. A regression's targets
    come viewed as integers, so that one compiled function serves both tasks.
    """
    settings = own_settings[0]
    size = settings.batch_size if training else settings.mask_rows
    for batch in range(len(scores)):
        examples = order[batch * size : (batch + 1) * size]
        rows = len(examples)
        while take_piece(settings, _bands_in(rows)):
            _gather(layers[0], settings, inputs, pixels, examples, _band(settings.piece, rows))
        _forward(layers, settings, rows, training, stir(settings.key, first_step + batch))
        while take_piece(settings, 1):
            if settings.regresses:
                score = _squared_error(layers[-1], settings, np.int64(labels.ctypes.data), examples)
            else:
                score = _cross_entropy(layers[-1], settings, labels, examples)
            scores[batch, 0], scores[batch, 1] = score
        if training:
            settings.coefficients = (
                np.int64(coefficients.ctypes.data) + batch * coefficients.strides[0]
            )
            _backward(layers, settings, rows)
