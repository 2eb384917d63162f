"""The step's kernels. One grid axis is the run, so that a launch serves the whole stack.

Weights are [run, inputs, outputs], and values and gradients [run, row, unit]. Every pitch is a
multiple of 16, and the padding stays 0. What changes from step to step is read from `clock`, on
the device, so that one recorded graph serves every step and the last, partial batch too.
"""

from types import FunctionType

import triton
import triton.language as tl

from fts_bench.util import chance

# The one definition of the masks, among the names that Triton lets a kernel see.
stir = triton.jit(
    FunctionType(chance.stir.__code__, {"__name__": __name__, "tl": tl, "Any": tl.tensor})
)

# What `clock` holds.
BATCH, FIRST_STEP, EXAMPLES = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@triton.jit
def _rows_now(clock: tl.tensor, batch_size: tl.tensor) -> tl.tensor:
    return tl.minimum(batch_size, tl.load(clock + EXAMPLES) - tl.load(clock + BATCH) * batch_size)


@triton.jit
def _cells(
    run: tl.tensor, height: tl.tensor, pitch: tl.tensor, down: tl.tensor, across: tl.tensor
) -> tl.tensor:
    return (run.to(tl.int64) * height + down[:, None]) * pitch + across[None, :]


@triton.jit
def gather(
    inputs: tl.tensor,
    labels: tl.tensor,
    orders: tl.tensor,
    values: tl.tensor,
    batch_labels: tl.tensor,
    clock: tl.tensor,
    batch_size: tl.tensor,
    order_pitch: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Copy the current batch of each seed. Runs of one seed share it."""
    units = tl.program_id(0) * UNITS + tl.arange(0, UNITS)
    rows, seed = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.program_id(2)
    live = rows < _rows_now(clock, batch_size)
    start = seed.to(tl.int64) * order_pitch + tl.load(clock + BATCH) * batch_size
    examples = tl.load(orders + start + rows, live, 0).to(tl.int64)
    real = live[:, None] & (units < width)[None, :]
    x = tl.load(inputs + examples[:, None] * width + units[None, :], real, 0)
    if x.dtype == tl.uint8:
        x = tl.div_rn(x.to(tl.float32), 255.0)
    tl.store(values + _cells(seed, height, pitch, rows, units), x, (units < pitch)[None, :])
    if tl.program_id(0) == 0:
        tl.store(batch_labels + seed * height + rows, tl.load(labels + examples, live, 0))


@triton.jit(do_not_specialize=["layer", "layers", "cutoff"])
def forward(
    below: tl.tensor,
    sources: tl.tensor,  # which part of `below` each run reads
    weights: tl.tensor,
    biases: tl.tensor,
    values: tl.tensor,
    slopes: tl.tensor,  # None outside training
    t_slopes: tl.tensor,  # None unless some run learns its t
    kinds: tl.tensor,
    ts: tl.tensor,
    keys: tl.tensor,
    clock: tl.tensor,
    batch_size: tl.tensor,
    height: tl.tensor,
    depth: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    layer: tl.tensor,
    layers: tl.tensor,
    cutoff: tl.tensor,
    keep_scale: tl.tensor,
    ACTIVATE: tl.constexpr,  # None for the logits
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Product, bias, activation and dropout. The slopes take the dropout factor too."""
    units = tl.program_id(0) * UNITS + tl.arange(0, UNITS)
    rows, run = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.program_id(2)
    source, stored = tl.load(sources + run), (units < pitch)[None, :]
    x = tl.zeros((ROWS, UNITS), tl.float32)
    for start in range(0, depth, CHUNK):
        inner = start + tl.arange(0, CHUNK)
        a = tl.load(below + _cells(source, height, depth, rows, inner), (inner < depth)[None, :], 0)
        inside = (inner < depth)[:, None] & stored
        w = tl.load(weights + _cells(run, depth, pitch, inner, units), inside, 0)
        x = tl.dot(a, w, x, input_precision=PRECISION)
    x += tl.load(biases + run * pitch + units[None, :], stored, 0)
    at = _cells(run, height, pitch, rows, units)
    real = (rows < _rows_now(clock, batch_size))[:, None] & (units < width)[None, :]
    if ACTIVATE is not None:
        x, slope, t_slope = ACTIVATE(tl.load(kinds + run), x, tl.load(ts + run * layers + layer))
        if slopes is not None:
            step = tl.load(clock + FIRST_STEP) + tl.load(clock + BATCH)
            key = stir(stir(tl.load(keys + run), step), layer)
            kept = stir(stir(key, rows)[:, None], units[None, :]) >= cutoff
            factor = tl.where(kept, keep_scale, 0.0)
            x *= factor
            tl.store(slopes + at, tl.where(real, slope * factor, 0.0), stored)
            if t_slopes is not None:
                tl.store(t_slopes + at, tl.where(real, t_slope * factor, 0.0), stored)
    tl.store(values + at, tl.where(real, x, 0.0), stored)


@triton.jit
def score(
    logits: tl.tensor,
    sources: tl.tensor,
    batch_labels: tl.tensor,
    gradient: tl.tensor,  # None outside training
    biases: tl.tensor,
    rates: tl.tensor,
    scores: tl.tensor,  # [batch, run, (loss, correct)]
    clock: tl.tensor,
    batch_size: tl.tensor,
    padded_rows: tl.tensor,
    height: tl.tensor,
    classes: tl.tensor,
    pitch: tl.tensor,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Cross-entropy and correct answers. In training, also the gradient and the last bias."""
    run, units = tl.program_id(0), tl.arange(0, UNITS)
    count, stored = _rows_now(clock, batch_size), (units < pitch)[None, :]
    losses, correct = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.int32)
    bias_gradient = tl.zeros((UNITS,), tl.float32)
    for start in range(0, padded_rows, ROWS):
        rows = start + tl.arange(0, ROWS)
        at, live = _cells(run, height, pitch, rows, units), rows < count
        z = tl.load(logits + at, (units < classes)[None, :], float("-inf"))
        label = tl.load(batch_labels + tl.load(sources + run) * height + rows)
        wanted = units[None, :] == label[:, None]
        shifted = z - tl.max(z, 1)[:, None]
        odds = tl.exp(shifted)
        total = tl.sum(odds, 1)
        losses += tl.where(live, tl.log(total) - tl.sum(tl.where(wanted, shifted, 0.0), 1), 0.0)
        correct += (live & (tl.argmax(z, 1) == label)).to(tl.int32)
        if gradient is not None:
            error = (odds / total[:, None] - wanted.to(tl.float32)) / tl.maximum(count, 1)
            error = tl.where(live[:, None], error, 0.0)
            tl.store(gradient + at, error, stored)
            bias_gradient += tl.sum(error, 0)
    slot = scores + 2 * (tl.load(clock + BATCH).to(tl.int64) * tl.num_programs(0) + run)
    tl.store(slot, tl.sum(losses))
    tl.store(slot + 1, tl.sum(correct))
    if gradient is not None:
        _descend(biases + run * pitch + units, units < pitch, tl.load(rates + run) * bias_gradient)


@triton.jit
def _descend(pointers: tl.tensor, inside: tl.tensor, change: tl.tensor) -> None:
    tl.store(pointers, tl.load(pointers, inside, 0) - change, inside)


@triton.jit
def _sweep_weights(
    below: tl.tensor,
    weights: tl.tensor,
    gradient: tl.tensor,
    run: tl.tensor,
    source: tl.tensor,
    rate: tl.tensor,
    inner: tl.tensor,
    first_row: tl.tensor,
    height: tl.tensor,
    depth: tl.tensor,
    pitch: tl.tensor,
    PASS: tl.constexpr,
    UPDATE: tl.constexpr,
    TALL: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tensor:
    """Once along the weights of some inputs: their gradient for a tile of rows, and the update."""
    tile, stored = tl.arange(0, ROWS), inner < depth
    inputs = below + _cells(source, height, depth, tile, inner)
    a = tl.load(inputs + tl.cast(first_row, tl.int64) * depth, stored[None, :], 0)
    passed = tl.zeros((ROWS, UNITS), tl.float32)
    for start in range(0, pitch, CHUNK):
        units = start + tl.arange(0, CHUNK)
        across = (units < pitch)[None, :]
        at, inside = weights + _cells(run, depth, pitch, inner, units), stored[:, None] & across
        w = tl.load(at, inside, 0)
        g = tl.load(gradient + _cells(run, height, pitch, first_row + tile, units), across, 0)
        if PASS:
            passed = tl.dot(g, tl.trans(w), passed, input_precision=PRECISION)
        if UPDATE:
            change = tl.dot(tl.trans(a), g, input_precision=PRECISION)
            if TALL:
                for row in range(0, first_row, ROWS):
                    rows = row + tile
                    a_more = tl.load(
                        below + _cells(source, height, depth, rows, inner), stored[None, :], 0
                    )
                    g_more = tl.load(gradient + _cells(run, height, pitch, rows, units), across, 0)
                    change = tl.dot(tl.trans(a_more), g_more, change, input_precision=PRECISION)
            tl.store(at, w - rate * change, inside)
    return passed


@triton.jit
def _through_activation(
    passed: tl.tensor,
    slopes: tl.tensor,
    t_slopes: tl.tensor,
    outgoing: tl.tensor,
    at: tl.tensor,
    stored: tl.tensor,
) -> tl.tensor:
    """Store the gradient of the layer below. Returns those of its biases and its t, by unit."""
    result = passed * tl.load(slopes + at, stored, 0)
    tl.store(outgoing + at, result, stored)
    for_bias = tl.sum(result, 0)
    for_t = tl.zeros_like(for_bias)
    if t_slopes is not None:
        for_t = tl.sum(passed * tl.load(t_slopes + at, stored, 0), 0)
    return for_bias, for_t


@triton.jit(do_not_specialize=["last_row"])
def backward(
    below: tl.tensor,
    sources: tl.tensor,
    weights: tl.tensor,
    gradient: tl.tensor,
    slopes: tl.tensor,  # this and the next four are the layer below's, and None for the input
    t_slopes: tl.tensor,
    outgoing: tl.tensor,
    biases: tl.tensor,
    t_gradients: tl.tensor,
    rates: tl.tensor,
    last_row: tl.tensor,  # where the batch's last tile of rows starts
    height: tl.tensor,
    depth: tl.tensor,
    pitch: tl.tensor,
    TALL: tl.constexpr,  # whether there is more than one such tile
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Input gradient, derivative and update. A program owns its inputs' weights, and with one
    tile of rows it reads and writes each just once."""
    inner, run = tl.program_id(0) * UNITS + tl.arange(0, UNITS), tl.program_id(1)
    source, rate, stored = tl.load(sources + run), tl.load(rates + run), inner < depth
    tile = tl.arange(0, ROWS)
    for_bias, for_t = tl.zeros((UNITS,), tl.float32), tl.zeros((UNITS,), tl.float32)
    PASS: tl.constexpr = slopes is not None
    # fmt: off
    if TALL and PASS:
        for row in range(0, last_row, ROWS):
            passed = _sweep_weights(
                below, weights, gradient, run, source, rate, inner, row,
                height, depth, pitch, True, False, TALL, PRECISION, ROWS, UNITS, CHUNK,
            )
            at = _cells(run, height, depth, row + tile, inner)
            more = _through_activation(passed, slopes, t_slopes, outgoing, at, stored[None, :])
            for_bias, for_t = for_bias + more[0], for_t + more[1]
        tl.debug_barrier()  # every thread has read the old weights
    passed = _sweep_weights(
        below, weights, gradient, run, source, rate, inner, last_row,
        height, depth, pitch, PASS, True, TALL, PRECISION, ROWS, UNITS, CHUNK,
    )
    # fmt: on
    if PASS:
        at = _cells(run, height, depth, last_row + tile, inner)
        more = _through_activation(passed, slopes, t_slopes, outgoing, at, stored[None, :])
        _descend(biases + run * depth + inner, stored, rate * (for_bias + more[0]))
        if t_slopes is not None:
            tl.store(t_gradients + run * depth + inner, for_t + more[1], stored)


@triton.jit(do_not_specialize=["layer", "layers"])
def train_t(
    ts: tl.tensor,
    t_gradients: tl.tensor,
    t_rates: tl.tensor,  # 0 for a run whose t is fixed
    pitch: tl.tensor,
    layer: tl.tensor,
    layers: tl.tensor,
    UNITS: tl.constexpr,
) -> None:
    """A kernel of its own, since atomic adds would sum in another order each time."""
    run, total = tl.program_id(0), tl.zeros((UNITS,), tl.float32)
    for start in range(0, pitch, UNITS):
        units = start + tl.arange(0, UNITS)
        total += tl.load(t_gradients + run * pitch + units, units < pitch, 0)
    rate = tl.load(t_rates + run)
    _descend(ts + run * layers + layer, rate > 0, rate * tl.sum(total))
