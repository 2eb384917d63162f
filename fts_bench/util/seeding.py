"""Everything that a seed decides: initial weights, batches, dropout masks and augmentation.

None of it depends on the activation or the engine. Two runs with the same seed therefore differ
only in what is being compared, which allows paired statistics.
"""

import math
from typing import Any

import numpy as np

# Each purpose has its own stream of random numbers.
_WEIGHTS, _ORDER, _DROPOUT, _AUGMENTATION = range(4)


def generator(*words: int) -> np.random.RandomState:
    """Return a random number generator that is seeded by all of these integers together."""
    # NumPy promises never to change RandomState's methods. It does not promise that of Generator.
    return np.random.RandomState(np.random.PCG64(words))


def initial_weights(seed: int, layer: int, shape: tuple[int, ...], init: str) -> np.ndarray:
    """Return Xavier or He uniform weights, in PyTorch's layout: [outputs, inputs, *kernel]."""
    fan_in = math.prod(shape[1:])
    fan_out = shape[0] * math.prod(shape[2:])
    fan = fan_in + fan_out if init == "xavier" else fan_in
    bound = math.sqrt(6 / fan)
    return generator(seed, _WEIGHTS, layer).uniform(-bound, bound, shape).astype(np.float32)


def batch_order(seed: int, epoch: int, examples: int) -> np.ndarray:
    """Return the indices of the training examples, shuffled for one epoch."""
    return generator(seed, _ORDER, epoch).permutation(examples).astype(np.int32)


def window_starts(seed: int, epoch: int, positions: int, windows: int) -> np.ndarray:
    """Return where each of an epoch's windows of text starts, at random below `positions`."""
    return generator(seed, _ORDER, epoch).randint(positions, size=windows, dtype=np.int64)


def augmentation_key(seed: int) -> int:
    """Return the number that `stir` starts from to choose a run's image augmentations."""
    return int(generator(seed, _AUGMENTATION).randint(2**31 - 1))


def dropout_key(seed: int) -> int:
    """Return the number that `stir` starts from to choose a run's dropout masks."""
    return int(generator(seed, _DROPOUT).randint(2**31 - 1))


def dropout_cutoff(probability: float) -> int:
    """Return the lowest hash at which dropout keeps a unit, given the probability of dropping.

    A unit's hash is the dropout key, mixed by `stir` with the step, layer, row and unit in turn.
    """
    return int(probability * 2**31)


def stir(state: Any, word: Any) -> Any:
    """Return a 31-bit hash of two integers. The constants are from Chris Wellons' hash prospector.

    Only the low 32 bits of each product matter and every shift is masked, so this one function
    gives the same bits on Python integers, torch tensors, Numba vectors and Triton blocks.
    """
    x = state + word * 0x61C88647
    x = (x ^ ((x >> 16) & 0xFFFF)) * 0x21F0AAAD
    x = (x ^ ((x >> 15) & 0x1FFFF)) * 0x735A2D97
    return (x ^ ((x >> 15) & 0x1FFFF)) & 0x7FFFFFFF
