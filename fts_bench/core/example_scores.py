"""Packs a run's score on each test example into text, so that a JSON record can hold it.

The text is Base64 of zlib-compressed, little-endian float32. This is part of the store's format.
"""

import base64
import zlib

import numpy as np

_LITTLE_ENDIAN_FLOAT32 = "<f4"


def pack_scores(scores: np.ndarray) -> str:
    """Return the scores as text. NaN becomes 0, and infinity becomes the largest float32."""
    finite_scores = np.nan_to_num(scores.astype(_LITTLE_ENDIAN_FLOAT32))
    compressed = zlib.compress(finite_scores.tobytes())
    return base64.b64encode(compressed).decode()


def unpack_scores(text: str) -> np.ndarray:
    """Return the scores that `pack_scores` was given, as float64."""
    raw_bytes = zlib.decompress(base64.b64decode(text))
    return np.frombuffer(raw_bytes, _LITTLE_ENDIAN_FLOAT32).astype(float)
