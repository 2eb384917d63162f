"""From labels as they were written to class numbers."""

import unicodedata

import numpy as np

from fts_bench.data.raw import Part
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

MAX_CLASSES = 10_000
GAPS = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "?"})
_FEW_CLASSES = 20


def plain_word(text: str) -> str:
    """One spelling for `Oak`, `oak` and `oak.`. `A` and `a` differ, as in sets of characters."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    text = text.rstrip(".") or text
    return text if len(text) == 1 else text.casefold()


def could_be_classes(numbers: np.ndarray) -> bool:
    """Whole numbers are a quantity, such as a price, unless they are few or number full classes."""
    distinct, sizes = np.unique(numbers, return_counts=True)
    if len(distinct) <= min(_FEW_CLASSES, max(_FEW_CLASSES, len(numbers)) // 2):
        return True
    numbered = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    return bool(numbered and sizes.min() >= max(2, np.median(sizes) / 10))


def class_numbers(parts: list[Part]) -> tuple[list[float | str], list[np.ndarray]]:
    """The classes' names, and each part's labels as places among them."""
    found = []
    for part in parts:
        labels = part.labels
        if labels.dtype == object:
            labels = np.array(["" if label is None else str(label) for label in labels])
        distinct, which = np.unique(labels, return_inverse=True)
        found.append(([_class_name(label, part.source) for label in distinct.tolist()], which))
    classes = {name: number for number, name in enumerate(sorted(set(found[0][0]), key=_order))}
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{parts[0].source} has {count(len(classes), 'distinct label')}, and 2 to "
            f"{MAX_CLASSES:,} are needed. Check that the labels are the examples' classes."
        )
    if unseen := sorted(set(found[-1][0]) - set(classes), key=_order):
        raise InputError(
            f"{parts[-1].source} has the label '{unseen[0]}', which no training example has. "
            "Use the same labels in both parts."
        )
    numbers = [np.array([classes[n] for n in names], np.int32)[which] for names, which in found]
    return list(classes), numbers


def _order(name: float | str) -> tuple[object, ...]:
    return (True, name.casefold(), name) if isinstance(name, str) else (False, name)


def _class_name(label: object, source: str) -> float | str:
    """`7`, `7.0` and `"07"` are one class."""
    text = (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()
    if label is None or text.lower() in GAPS:
        raise InputError(
            f"{source} has an example whose label is missing ('{text}'). Add it or remove the "
            "example. If that is a class, rename it."
        )
    try:
        number = float(text)
    except ValueError:
        return plain_word(text)
    return int(number) if number.is_integer() else number
