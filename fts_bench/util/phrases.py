"""Numbers and lists, in words."""

# Minus and times, as they come out of a PDF.
PASTED_SIGNS = str.maketrans(dict.fromkeys("−–—‐‑‒﹣－", "-") | dict.fromkeys("×·⋅∗", "*"))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listing(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def abridged(items: list[str], most: int = 12) -> str:
    rest = [f"{len(items) - most:,} more"] * (len(items) > most)
    return listing(items[:most] + rest)
