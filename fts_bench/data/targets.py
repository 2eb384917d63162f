"""Decides whether labels are classes or regression targets, and checks and scales targets.

A *gap code* is a number that stands for a missing value, such as -999.
"""

from itertools import product

import numpy as np

from fts_bench.core.dataset import Split, TaskName
from fts_bench.data.labels import counts_from_0_or_1
from fts_bench.data.questions import Answer, Question, keep
from fts_bench.data.raw import Column, Part, has_fractions
from fts_bench.data.standard_form import LARGEST_NUMBER
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

_FEW_CLASSES = 10
_CLASS_HEADINGS = {"label", "labels", "class"}
_MOST_CODES = 2  # gap codes at each end of the targets' range
_ENOUGH_OTHERS = 5  # different targets, without which their range says little
# Among at least so many targets, one that makes this share of the variance is an outlier.
_ENOUGH_TARGETS, _GIANT_SHARE = 20, 0.9


def evident_task(
    labels: np.ndarray, headings: tuple[str, ...], are_images: bool
) -> TaskName | None:
    """Return the task that the labels show, or None for whole numbers that could be either."""
    if has_fractions(_numbers(labels)):
        return "regress"
    if labels.dtype.kind not in "iuf" or are_images or _CLASS_HEADINGS.intersection(headings):
        return "classify"
    distinct = np.unique(labels)
    if len(distinct) < 2:  # refused later, whichever it is
        return "classify"
    return "classify" if len(distinct) <= _FEW_CLASSES and counts_from_0_or_1(distinct) else None


def likelier_task(labels: np.ndarray) -> TaskName:
    """Return the task to suggest first for labels that are whole numbers."""
    return "classify" if len(np.unique(labels)) <= _FEW_CLASSES else "regress"


def task_question(labels: np.ndarray, label: Column) -> Question:
    """Return the question of whether whole numbers are classes or a quantity."""
    distinct = np.unique(labels)
    answers = [
        Answer("If they are a quantity", [("task", "regress")]),
        Answer("If they are classes", [("task", "classify")]),
    ]
    if likelier_task(labels) == "classify":
        answers.reverse()
    return Question(
        f"The labels in {label} are {len(distinct):,} different whole numbers, from "
        f"{distinct[0]:.0f} to {distinct[-1]:.0f}. Are they classes, or a quantity?",
        answers,
    )


def quantities(part: Part) -> np.ndarray:
    """Return the part's labels as floats. Raises if one is not a finite number."""
    values = _numbers(part.labels)
    unusable = ~(np.abs(values) < LARGEST_NUMBER)
    if unusable.any():
        raise InputError(
            f"{part.source} has the target '{part.labels[unusable.argmax()]}', and regression "
            "needs finite numbers. Correct it or, if the labels are classes, add --task classify."
        )
    return values


def gap_codes(targets: np.ndarray) -> np.ndarray:
    """Return the target values that look like codes for a missing value.

    Such a value recurs, is not 0, and lies further from all the others than their range.
    """
    distinct, counts = np.unique(targets, return_counts=True)
    could_be_code = (counts > 1) & (distinct != 0)
    # Codes may lie at both ends, as -999 and 999 do. Try the most codes first.
    for below, above in product(range(_MOST_CODES, -1, -1), repeat=2):
        if len(distinct) - below - above < _ENOUGH_OTHERS:
            continue
        is_core = np.zeros(len(distinct), bool)
        is_core[below : len(distinct) - above] = True
        low, high = distinct[below], distinct[-1 - above]
        codes = distinct[~is_core]
        distances = np.maximum(low - codes, codes - high)
        if len(codes) > 1 and has_fractions(codes):  # these look like real measurements
            continue
        if len(codes) and could_be_code[~is_core].all() and (distances > high - low).all():
            return codes
    return distinct[:0]


def outlier_questions(targets: np.ndarray, label: Column) -> list[Question]:
    """Return a question if some targets are so far out that they would dominate the loss."""
    codes = gap_codes(targets)
    is_code = np.isin(targets, codes)
    others = targets[~is_code]
    findings = []
    if len(codes):
        findings.append(
            f"In {count(int(is_code.sum()), 'row')} of {label}, the target is "
            f"{' or '.join(f'{code:.12g}' for code in codes)}, while all the others lie between "
            f"{others.min():.6g} and {others.max():.6g}. If that stands for a missing value, "
            "empty those cells, and their rows will be left out."
        )
    squares = np.square(others - others.mean())
    if len(others) >= _ENOUGH_TARGETS and squares.max() > _GIANT_SHARE * squares.sum():
        findings.append(
            f"In {label}, the one target {others[squares.argmax()]:.12g} makes "
            f"{squares.max() / squares.sum():.0%} of the variance, so squared error would say "
            "little about the others. Remove it if it is a total or stands for a missing value. "
            "Otherwise consider the targets' logarithm."
        )
    if not findings:
        return []
    return [Question(" ".join(findings), [Answer("If the targets are right", keep([label]))])]


def standardised(source: str, train: Split, test: Split) -> tuple[Split, Split]:
    """Return both parts, with targets standardised by the training part's mean and deviation.

    One margin of equivalence then suits targets in any unit.
    """
    for split, part in ((train, "training"), (test, "test")):
        if split.labels.min() == split.labels.max():
            raise InputError(
                f"Every target in the {part} part of {source} is {split.labels[0]:g}, so there is "
                "nothing to predict. Check the targets, or add examples."
            )
    mean, deviation = train.labels.mean(), train.labels.std()

    def scaled(split: Split) -> Split:
        targets = (split.labels - mean) / deviation
        return Split(split.inputs, targets.astype(np.float32), split.groups)

    return scaled(train), scaled(test)


def _numbers(labels: np.ndarray) -> np.ndarray:
    """Return the labels as floats, with NaN for any that is not a number."""
    if labels.dtype.kind in "biuf":
        return labels.astype(float)
    import pandas as pd

    words, indices = np.unique(labels, return_inverse=True)
    return pd.to_numeric(words, errors="coerce").astype(float)[indices]
