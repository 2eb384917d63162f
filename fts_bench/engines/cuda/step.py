"""The kernel launches that make up one step of a stack (several runs, trained as one model).

No argument of a launch changes from one step to the next: the kernels read the current batch's
index from `stack.clock`, on the GPU. A step can therefore be recorded as a CUDA graph and replayed.
"""

from typing import NamedTuple

from torch import Tensor
from triton import cdiv, next_power_of_2

from fts_bench.engines.cuda.stack import BLOCK_ROWS, Stack
from fts_bench.kernels.cuda.dense.activation_parameters import update_parameters
from fts_bench.kernels.cuda.dense.backward import backward_layer
from fts_bench.kernels.cuda.dense.forward import forward_layer
from fts_bench.kernels.cuda.dense.gather import gather_batch
from fts_bench.kernels.cuda.dense.loss import cross_entropy

_GATHER_BLOCK_UNITS = 64
_PARAMETER_BLOCK_UNITS = 256
_LOGITS_PER_BLOCK = 2048


def launch_step(stack: Stack, inputs: Tensor, labels: Tensor, training: bool) -> None:
    """Score the batch that the clock points to, train on it if asked, and advance the clock.

    `inputs` and `labels` are a whole split of the data set.
    """
    if training:
        batch_size, sources = stack.batch_size, stack.training_sources
        distinct_batches = len(stack.seeds)
    else:
        batch_size, sources = stack.evaluation_batch_size, stack.evaluation_sources
        distinct_batches = 1

    _gather(stack, inputs, labels, batch_size, distinct_batches)
    _forward(stack, sources, batch_size, training)
    _loss(stack, sources, batch_size, training)
    if training:
        _backward(stack)
    stack.clock[:1] += 1


class LaunchConfig(NamedTuple):
    """A matrix kernel's block sizes and Triton options.

    They are fixed, not autotuned: they decide the order of sums, and so a run's exact numbers.
    """

    BLOCK_UNITS: int
    BLOCK_SUM: int  # along the axis that the product sums over
    num_warps: int
    num_stages: int


# Without tensor cores, a larger BLOCK_SUM would spill registers.
_FP32_CONFIG = LaunchConfig(BLOCK_UNITS=64, BLOCK_SUM=16, num_warps=8, num_stages=3)


def _forward_config(stack: Stack) -> LaunchConfig:
    if not stack.tf32:
        return _FP32_CONFIG
    # Narrow blocks let more of them wait on memory at once.
    return LaunchConfig(BLOCK_UNITS=32, BLOCK_SUM=32, num_warps=4, num_stages=4)


def _backward_config(stack: Stack) -> LaunchConfig:
    if not stack.tf32:
        return _FP32_CONFIG
    # Narrow blocks again, but only where the work fits in the registers of four warps.
    if stack.batch_size <= BLOCK_ROWS and stack.rule.moments == 0 and stack.learned_count < 2:
        return LaunchConfig(BLOCK_UNITS=32, BLOCK_SUM=64, num_warps=4, num_stages=3)
    return LaunchConfig(BLOCK_UNITS=64, BLOCK_SUM=32, num_warps=8, num_stages=3)


def _gather(
    stack: Stack, inputs: Tensor, labels: Tensor, batch_size: int, distinct_batches: int
) -> None:
    """Copy the current batches into the input layer."""
    layer = stack.layers[0]
    grid = cdiv(layer.pitch, _GATHER_BLOCK_UNITS), cdiv(batch_size, BLOCK_ROWS), distinct_batches
    gather_batch[grid](
        inputs=inputs,
        labels=labels,
        orders=stack.orders,
        batch_inputs=layer.values,
        batch_labels=stack.batch_labels,
        clock=stack.clock,
        batch_size=batch_size,
        order_pitch=stack.orders.shape[1],
        max_rows=stack.max_rows,
        width=layer.width,
        pitch=layer.pitch,
        BLOCK_ROWS=BLOCK_ROWS,
        BLOCK_UNITS=_GATHER_BLOCK_UNITS,
    )


def _forward(stack: Stack, batch_sources: Tensor, batch_size: int, training: bool) -> None:
    """Compute each layer's values, up to the logits."""
    config = _forward_config(stack)
    for index in range(len(stack.layers) - 1):
        previous, layer = stack.layers[index], stack.layers[index + 1]
        grid = cdiv(layer.pitch, config.BLOCK_UNITS), cdiv(batch_size, BLOCK_ROWS), stack.run_count
        forward_layer[grid](
            inputs=previous.values,
            sources=batch_sources if index == 0 else stack.hidden_sources,
            weights=layer.weights,
            biases=layer.biases,
            outputs=layer.values,
            slopes=layer.slopes if training else None,
            parameter_slopes=layer.parameter_slopes if training else None,
            activation_ids=stack.activation_ids,
            parameters=layer.parameters,
            dropout_keys=stack.dropout_keys,
            clock=stack.clock,
            batch_size=batch_size,
            max_rows=stack.max_rows,
            input_pitch=previous.pitch,
            width=layer.width,
            pitch=layer.pitch,
            layer_index=index,
            dropout_cutoff=stack.dropout_cutoff,
            dropout_scale=stack.dropout_scale,
            ACTIVATE=None if layer is stack.layers[-1] else stack.activate,
            PARAMETER_COUNT=stack.parameter_count,
            LEARNED_COUNT=stack.learned_count,
            PRECISION="tf32" if stack.tf32 else "ieee",
            BLOCK_ROWS=BLOCK_ROWS,
            **config._asdict(),
        )


def _loss(stack: Stack, batch_sources: Tensor, batch_size: int, training: bool) -> None:
    """Score the logits. In training, also compute their gradient and update their biases."""
    layer = stack.layers[-1]
    block_units = next_power_of_2(layer.pitch)
    cross_entropy[(stack.run_count,)](
        logits=layer.values,
        sources=batch_sources,
        batch_labels=stack.batch_labels,
        logit_gradient=layer.gradient if training else None,
        biases=layer.biases,
        learning_rates=stack.learning_rates,
        schedule=stack.schedule,
        scores=stack.scores,
        clock=stack.clock,
        batch_size=batch_size,
        padded_rows=BLOCK_ROWS * cdiv(batch_size, BLOCK_ROWS),
        max_rows=stack.max_rows,
        classes=layer.width,
        pitch=layer.pitch,
        RULE=stack.compiled_rule,
        MOMENTS=stack.rule.moments,
        BLOCK_ROWS=min(BLOCK_ROWS, cdiv(_LOGITS_PER_BLOCK, block_units)),
        BLOCK_UNITS=block_units,
    )


def _backward(stack: Stack) -> None:
    """Backpropagate from the last layer to the first, and update each on the way."""
    config = _backward_config(stack)
    row_blocks = cdiv(stack.batch_size, BLOCK_ROWS)
    for index in reversed(range(len(stack.layers) - 1)):
        previous, layer = stack.layers[index], stack.layers[index + 1]
        backward_layer[cdiv(previous.pitch, config.BLOCK_UNITS), stack.run_count](
            inputs=previous.values,
            sources=stack.training_sources if index == 0 else stack.hidden_sources,
            weights=layer.weights,
            gradient=layer.gradient,
            previous_slopes=previous.slopes,
            parameter_slopes=previous.parameter_slopes,
            previous_gradient=previous.gradient,
            previous_biases=previous.biases,
            parameter_gradients=previous.parameter_gradients,
            learning_rates=stack.learning_rates,
            schedule=stack.schedule,
            clock=stack.clock,
            last_block_start=(row_blocks - 1) * BLOCK_ROWS,
            max_rows=stack.max_rows,
            input_pitch=previous.pitch,
            pitch=layer.pitch,
            SEVERAL_ROW_BLOCKS=row_blocks > 1,
            LEARNED_COUNT=stack.learned_count,
            RULE=stack.compiled_rule,
            MOMENTS=stack.rule.moments,
            PRECISION="tf32" if stack.tf32 else "ieee",
            BLOCK_ROWS=BLOCK_ROWS,
            **config._asdict(),
        )
        if previous.parameter_slopes is not None:
            update_parameters[stack.run_count, stack.learned_count](
                parameters=previous.parameters,
                parameter_gradients=previous.parameter_gradients,
                learning_modes=stack.learning_modes,
                learning_rates=stack.learning_rates,
                schedule=stack.schedule,
                clock=stack.clock,
                row_blocks=row_blocks,
                max_row_blocks=stack.max_rows // BLOCK_ROWS,
                pitch=previous.pitch,
                PARAMETER_COUNT=stack.parameter_count,
                RULE=stack.compiled_rule,
                MOMENTS=stack.rule.moments,
                BLOCK_UNITS=_PARAMETER_BLOCK_UNITS,
            )
