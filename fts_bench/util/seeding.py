"""Everything that a seed decides: initial weights, batches, dropout masks and augmentation.

None of it depends on the activation or the engine, which is what pairs the runs.
"""

import math
from typing import Any

import numpy as np

_WEIGHTS, _ORDER, _DROPOUT, _AUGMENTATION = range(4)


def generator(*words: int) -> np.random.RandomState:
    # NumPy promises never to change RandomState's methods. It does not promise that of Generator.
    return np.random.RandomState(np.random.PCG64(words))


def initial_weights(seed: int, layer: int, shape: tuple[int, ...], init: str) -> np.ndarray:
    """Xavier or He uniform weights, in PyTorch's layout: [outputs, inputs, *kernel]."""
    fan_in, fan_out = math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
    bound = math.sqrt(6 / (fan_in + fan_out if init == "xavier" else fan_in))
    return generator(seed, _WEIGHTS, layer).uniform(-bound, bound, shape).astype(np.float32)


def batch_order(seed: int, epoch: int, examples: int) -> np.ndarray:
    return generator(seed, _ORDER, epoch).permutation(examples).astype(np.int32)


def window_starts(seed: int, epoch: int, places: int, windows: int) -> np.ndarray:
    return generator(seed, _ORDER, epoch).randint(places, size=windows, dtype=np.int64)


def augmentation_key(seed: int) -> int:
    return int(generator(seed, _AUGMENTATION).randint(2**31 - 1))


def dropout_key(seed: int) -> int:
    return int(generator(seed, _DROPOUT).randint(2**31 - 1))


def dropout_cutoff(rate: float) -> int:
    """A unit is kept if stirring the key with its step, layer, row and unit gives at least this."""
    return int(rate * 2**31)


def stir(state: Any, word: Any) -> Any:
    """Mix a word into a 31-bit hash, with constants from Chris Wellons' hash prospector.

    Only the low 32 bits of each product matter and every shift is masked, so this one function
    gives the same bits on Python integers, torch tensors, Numba vectors and Triton blocks.
    """
    x = state + word * 0x61C88647
    x = (x ^ ((x >> 16) & 0xFFFF)) * 0x21F0AAAD
    x = (x ^ ((x >> 15) & 0x1FFFF)) * 0x735A2D97
    return (x ^ ((x >> 15) & 0x1FFFF)) & 0x7FFFFFFF
