"""The step's kernels. One grid axis is the run, so that a launch serves the whole stack.

Weights are [run, inputs, outputs], and values and gradients [run, row, unit]. Every pitch is a
multiple of 16, and the padding stays 0. Whatever is trained is followed by a copy of its shape for
each of the optimizer's moments. What changes from step to step is read through `clock`, on the
device, so that one recorded graph serves every step and the last, partial batch too.
"""

from types import FunctionType

import triton
import triton.language as tl

from fts_bench.kernels.update_rules import COEFFICIENTS, rules_for
from fts_bench.util import seeding

# The one definition of the masks, among the names that Triton lets a kernel see.
stir = triton.jit(
    FunctionType(seeding.stir.__code__, {"__name__": __name__, "tl": tl, "Any": tl.tensor})
)


# Triton's interpreter replaces its built-ins in `tl`, so they must be looked up there when called.
@triton.jit
def _abs(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def _sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


@triton.jit
def _where(condition: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.where(condition, x, y)


RULES = rules_for(
    {"tl": tl, "Any": tl.tensor, "abs": _abs, "sqrt": _sqrt, "where": _where}, triton.jit
)
_COEFFICIENTS = tl.constexpr(COEFFICIENTS)

# How a parameter of the activation learns.
FIXED, BY_LAYER, BY_UNIT = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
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
def _step_of(run: tl.tensor, rates: tl.tensor, schedule: tl.tensor, clock: tl.tensor) -> tl.tensor:
    """The coefficients of this run's update."""
    row = schedule + tl.load(clock + BATCH).to(tl.int64) * _COEFFICIENTS
    rate = tl.load(rates + run) * tl.load(row)
    return rate, tl.load(row + 1), tl.load(row + 2), tl.load(row + 3), tl.load(row + 4)


@triton.jit
def _learn(
    at: tl.tensor,
    w: tl.tensor,
    gradient: tl.tensor,
    inside: tl.tensor,
    apart: tl.tensor,  # from a weight to its first moment, and from there to its second
    step: tl.tensor,
    DECAYS: tl.constexpr,
    RULE: tl.constexpr,  # None if a step only adds
    MOMENTS: tl.constexpr,
) -> None:
    if RULE is None:
        w -= step[0] * gradient
    else:
        m = tl.load(at + apart, inside, 0) if MOMENTS > 0 else w
        v = tl.load(at + 2 * apart, inside, 0) if MOMENTS > 1 else w
        decay = step[1] if DECAYS else 0.0
        w, m, v = RULE(w, gradient, m, v, step[0], decay, step[2], step[3], step[4])
        if MOMENTS > 0:
            tl.store(at + apart, m, inside)
        if MOMENTS > 1:
            tl.store(at + 2 * apart, v, inside)
    tl.store(at, w, inside)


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


@triton.jit(do_not_specialize=["layer", "cutoff"])
def forward(
    below: tl.tensor,
    sources: tl.tensor,  # which part of `below` each run reads
    weights: tl.tensor,
    biases: tl.tensor,
    values: tl.tensor,
    slopes: tl.tensor,  # None outside training
    t_slopes: tl.tensor,  # [run, learner, row, unit]
    kinds: tl.tensor,
    ts: tl.tensor,  # the activation's parameters, as [run, parameter, unit]
    keys: tl.tensor,
    clock: tl.tensor,
    batch_size: tl.tensor,
    height: tl.tensor,
    depth: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    layer: tl.tensor,
    cutoff: tl.tensor,
    keep_scale: tl.tensor,
    ACTIVATE: tl.constexpr,  # None for the logits
    PARAMETERS: tl.constexpr,
    LEARNERS: tl.constexpr,  # the most parameters that any run learns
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
        own_ts = ts + run * PARAMETERS * pitch
        results = ACTIVATE(tl.load(kinds + run), x, own_ts, pitch, units)
        x = results[0]
        if slopes is not None:
            step = tl.load(clock + FIRST_STEP) + tl.load(clock + BATCH)
            key = stir(stir(tl.load(keys + run), step), layer)
            kept = stir(stir(key, rows)[:, None], units[None, :]) >= cutoff
            factor = tl.where(kept, keep_scale, 0.0)
            x *= factor
            tl.store(slopes + at, tl.where(real, results[1] * factor, 0.0), stored)
            for learner in tl.static_range(LEARNERS):
                cells = t_slopes + _cells(run * LEARNERS + learner, height, pitch, rows, units)
                tl.store(cells, tl.where(real, results[2 + learner] * factor, 0.0), stored)
    tl.store(values + at, tl.where(real, x, 0.0), stored)


@triton.jit
def score(
    logits: tl.tensor,
    sources: tl.tensor,
    batch_labels: tl.tensor,
    gradient: tl.tensor,  # None outside training
    biases: tl.tensor,
    rates: tl.tensor,
    schedule: tl.tensor,  # [batch, coefficient]
    scores: tl.tensor,  # [batch, run, (loss, correct)]
    clock: tl.tensor,
    batch_size: tl.tensor,
    padded_rows: tl.tensor,
    height: tl.tensor,
    classes: tl.tensor,
    pitch: tl.tensor,
    RULE: tl.constexpr,
    MOMENTS: tl.constexpr,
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
        step, own = _step_of(run, rates, schedule, clock), biases + run * pitch + units
        bias, apart = tl.load(own, units < pitch, 0), tl.num_programs(0) * pitch
        _learn(own, bias, bias_gradient, units < pitch, apart, step, False, RULE, MOMENTS)


@triton.jit
def _sweep_weights(
    below: tl.tensor,
    weights: tl.tensor,
    gradient: tl.tensor,
    run: tl.tensor,
    source: tl.tensor,
    step: tl.tensor,
    inner: tl.tensor,
    first_row: tl.tensor,
    height: tl.tensor,
    depth: tl.tensor,
    pitch: tl.tensor,
    PASS: tl.constexpr,
    UPDATE: tl.constexpr,
    RULE: tl.constexpr,
    MOMENTS: tl.constexpr,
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
    for start in tl.range(0, pitch, CHUNK, num_stages=3):  # which fetches all its loads ahead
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
            apart = tl.num_programs(1).to(tl.int64) * depth * pitch
            _learn(at, w, change, inside, apart, step, True, RULE, MOMENTS)
    return passed


@triton.jit
def _through_activation(
    passed: tl.tensor,
    slopes: tl.tensor,
    t_slopes: tl.tensor,
    outgoing: tl.tensor,
    t_gradients: tl.tensor,
    run: tl.tensor,
    first_row: tl.tensor,
    inner: tl.tensor,
    height: tl.tensor,
    depth: tl.tensor,
    LEARNERS: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """Store the gradient of the layer below, and those of its parameters. Returns its biases'."""
    rows, stored = first_row + tl.arange(0, ROWS), inner < depth
    at = _cells(run, height, depth, rows, inner)
    result = passed * tl.load(slopes + at, stored[None, :], 0)
    tl.store(outgoing + at, result, stored[None, :])
    for learner in tl.static_range(LEARNERS):
        plane = run * LEARNERS + learner
        cells = t_slopes + _cells(plane, height, depth, rows, inner)
        total = tl.sum(passed * tl.load(cells, stored[None, :], 0), 0)
        tile = (plane.to(tl.int64) * height + first_row) // ROWS
        tl.store(t_gradients + tile * depth + inner, total, stored)
    return tl.sum(result, 0)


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
    t_gradients: tl.tensor,  # [run, learner, tile of rows, unit]
    rates: tl.tensor,
    schedule: tl.tensor,
    clock: tl.tensor,
    last_row: tl.tensor,  # where the batch's last tile of rows starts
    height: tl.tensor,
    depth: tl.tensor,
    pitch: tl.tensor,
    TALL: tl.constexpr,  # whether there is more than one such tile
    LEARNERS: tl.constexpr,
    RULE: tl.constexpr,
    MOMENTS: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Input gradient, derivative and update. A program owns its inputs' weights, and with one
    tile of rows it reads and writes each just once."""
    inner, run = tl.program_id(0) * UNITS + tl.arange(0, UNITS), tl.program_id(1)
    source, step = tl.load(sources + run), _step_of(run, rates, schedule, clock)
    for_bias = tl.zeros((UNITS,), tl.float32)
    PASS: tl.constexpr = slopes is not None
    # fmt: off
    if TALL and PASS:
        for row in range(0, last_row, ROWS):
            passed = _sweep_weights(
                below, weights, gradient, run, source, step, inner, row, height, depth, pitch,
                True, False, RULE, MOMENTS, TALL, PRECISION, ROWS, UNITS, CHUNK,
            )
            for_bias += _through_activation(
                passed, slopes, t_slopes, outgoing, t_gradients, run, row, inner, height, depth,
                LEARNERS, ROWS,
            )
        tl.debug_barrier()  # every thread has read the old weights
    passed = _sweep_weights(
        below, weights, gradient, run, source, step, inner, last_row, height, depth, pitch,
        PASS, True, RULE, MOMENTS, TALL, PRECISION, ROWS, UNITS, CHUNK,
    )
    if PASS:
        for_bias += _through_activation(
            passed, slopes, t_slopes, outgoing, t_gradients, run, last_row, inner, height, depth,
            LEARNERS, ROWS,
        )
        own, stored, apart = biases + run * depth + inner, inner < depth, tl.num_programs(1) * depth
        _learn(own, tl.load(own, stored, 0), for_bias, stored, apart, step, False, RULE, MOMENTS)
    # fmt: on


@triton.jit
def _over_tiles(
    first: tl.tensor, tiles: tl.tensor, pitch: tl.tensor, units: tl.tensor
) -> tl.tensor:
    total = tl.zeros(units.shape, tl.float32)
    for tile in range(tiles):
        total += tl.load(first + tile * pitch + units, units < pitch, 0)
    return total


@triton.jit(do_not_specialize=["tiles", "tile_room"])
def train_t(
    ts: tl.tensor,
    t_gradients: tl.tensor,
    manners: tl.tensor,  # [run, learner]
    rates: tl.tensor,
    schedule: tl.tensor,
    clock: tl.tensor,
    tiles: tl.tensor,
    tile_room: tl.tensor,
    pitch: tl.tensor,
    PARAMETERS: tl.constexpr,
    RULE: tl.constexpr,
    MOMENTS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """A kernel of its own, since atomic adds would sum in another order each time.

    A value for the whole layer is kept, and trained alike, for each unit.
    """
    run, learner = tl.program_id(0), tl.program_id(1)
    plane = run * tl.num_programs(1) + learner
    first, manner = t_gradients + plane.to(tl.int64) * tile_room * pitch, tl.load(manners + plane)
    total = tl.zeros((UNITS,), tl.float32)
    for start in range(0, pitch, UNITS):
        total += _over_tiles(first, tiles, pitch, start + tl.arange(0, UNITS))
    step, whole = _step_of(run, rates, schedule, clock), tl.sum(total)
    for start in range(0, pitch, UNITS):
        units = start + tl.arange(0, UNITS)
        gradient = tl.where(manner == BY_UNIT, _over_tiles(first, tiles, pitch, units), whole)
        own = ts + (run * PARAMETERS + learner) * pitch + units
        inside, apart = (units < pitch) & (manner != FIXED), tl.num_programs(0) * PARAMETERS * pitch
        _learn(own, tl.load(own, inside, 0), gradient, inside, apart, step, False, RULE, MOMENTS)
