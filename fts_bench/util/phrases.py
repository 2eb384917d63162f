"""Numbers and lists, in words."""

from collections.abc import Iterable

# Minus and times, as they come out of a PDF.
PASTED_SIGNS = str.maketrans(dict.fromkeys("−–—‐‑‒﹣－", "-") | dict.fromkeys("×·⋅∗", "*"))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listing(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def abridged(items: list[str], most: int = 12) -> str:
    rest = [f"{len(items) - most:,} more"] * (len(items) > most)
    return listing(items[:most] + rest)


def by_places(found: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """From (name, place) pairs: each list of places in words, with the names that have it."""
    places: dict[str, list[str]] = {}
    for name, place in found:
        places.setdefault(name, []).append(place)
    names: dict[str, list[str]] = {}
    for name, its in places.items():
        names.setdefault(listing(its), []).append(name)
    return names
