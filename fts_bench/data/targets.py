"""Whether labels are classes or a quantity, and a quantity as a network is to learn it."""

import numpy as np

from fts_bench.core.dataset import Split, TaskName
from fts_bench.data.columns import has_fractions
from fts_bench.data.labels import GAPS, could_be_classes
from fts_bench.data.raw import Column, Part
from fts_bench.util.errors import InputError

_ENOUGH_TARGETS, _GIANT_SHARE = 20, 0.9


def quantities(parts: list[Part], task: TaskName | None) -> list[np.ndarray] | None:
    """Each part's targets, or None if they are not a quantity. A fraction among them says so."""
    if task == "classify":
        return None
    found = [_numbers(part.labels) for part in parts]
    if not task and not any(map(has_fractions, found)):
        return None
    for part, values in zip(parts, found, strict=True):
        if (bad := ~(np.abs(values) < 1e38)).any():
            text = str(part.labels[bad.argmax()])
            problem = "is missing" if text.lower() in {*GAPS, "none"} else f"is '{text}'"
            raise InputError(
                f"In {part.source}, the target of example {bad.argmax() + 1} {problem}, and "
                "regression needs a finite number. Mend it or, if the labels are classes, add "
                "--task classify."
            )
    return found


def require_classes(source: str, label: Column | None, labels: np.ndarray) -> None:
    """Whole numbers with many values could be either."""
    if labels.dtype.kind in "iuf" and np.isfinite(labels).all() and not could_be_classes(labels):
        raise InputError(
            f"{source} has {len(np.unique(labels)):,} different labels from {labels.min():.0f} to "
            f"{labels.max():.0f}{f' in {label}' if label else ''}. Are they classes, or a "
            "quantity? Add --task classify, or --task regress for regression."
        )


def standardised(source: str, train: Split, test: Split) -> list[Split]:
    """By the training part, so that one margin suits any unit."""
    for split, part in ((train, "training"), (test, "test")):
        if split.labels.min() == split.labels.max():
            raise InputError(
                f"Every target in the {part} part of {source} is {split.labels[0]:g}, so there is "
                "nothing to predict. Check the targets, or add examples."
            )
    _require_no_giant(source, np.concatenate([train.labels, test.labels]))
    mean, deviation = train.labels.mean(), train.labels.std()
    return [
        Split(s.inputs, ((s.labels - mean) / deviation).astype(np.float32)) for s in (train, test)
    ]


def _require_no_giant(source: str, targets: np.ndarray) -> None:
    """It would set the scale, and so the margin, or be the whole of the test error."""
    squares = np.square(targets - targets.mean())
    if len(targets) >= _ENOUGH_TARGETS and (share := squares.max() / squares.sum()) > _GIANT_SHARE:
        raise InputError(
            f"In {source}, the one target {targets[squares.argmax()]:g} makes {share:.0%} of the "
            "variance, so squared error would say nothing of the others. Remove it if it is a "
            "total or stands for a gap. Otherwise take the targets' logarithm."
        )


def _numbers(labels: np.ndarray) -> np.ndarray:
    """NaN for any that is no number."""
    if labels.dtype.kind in "biuf":
        return labels.astype(float)
    import pandas as pd

    return pd.to_numeric(labels.astype(str), errors="coerce").astype(float)
