"""Helpers that put numbers and lists into English, for messages and reports."""

from collections.abc import Iterable

# For `str.translate`: turns the minus and times signs of text pasted from a PDF into - and *.
PASTED_SIGNS = str.maketrans(dict.fromkeys("−–—‐‑‒﹣－", "-") | dict.fromkeys("×·⋅∗", "*"))


def count(number: int, noun: str) -> str:
    """Return a number with its noun: "1 run" or "1,200 runs". The plural only adds an s."""
    if number == 1:
        return f"{number} {noun}"
    return f"{number:,} {noun}s"


def ordinal(number: int) -> str:
    """Return "1st", "12th" or "23rd"."""
    if number % 100 in (11, 12, 13):
        return f"{number}th"
    ending = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"


def listing(items: list[str]) -> str:
    """Return the items as "a", "a and b" or "a, b and c". No items give an empty string."""
    if len(items) <= 1:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def abridged(items: list[str], most: int = 12) -> str:
    """Return a listing that names at most `most` items: "a, b and 3 more"."""
    if len(items) <= most:
        return listing(items)
    return listing([*items[:most], f"{len(items) - most:,} more"])


def by_places(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Group the names that occur in the same places, given (name, place) pairs.

    If ReLU and GELU are each paired with both MNIST and CIFAR-10, the result is
    {"MNIST and CIFAR-10": ["ReLU", "GELU"]}.
    """
    places_by_name: dict[str, list[str]] = {}
    for name, place in pairs:
        places_by_name.setdefault(name, []).append(place)
    names_by_places: dict[str, list[str]] = {}
    for name, places in places_by_name.items():
        names_by_places.setdefault(listing(places), []).append(name)
    return names_by_places
