"""A run's score on each example, as text that a record can hold."""

import base64
import zlib

import numpy as np


def pack_scores(scores: np.ndarray) -> str:
    finite = np.nan_to_num(scores.astype("<f4"))
    return base64.b64encode(zlib.compress(finite.tobytes())).decode()


def unpack_scores(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<f4").astype(float)
