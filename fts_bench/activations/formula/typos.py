"""Suggest a correction for a mistyped function name.

Edit distance would give bad advice here. CELU, RReLU, Smish and acos are each one letter away from
a different function. So a name is suggested only after a few specific slips of the keyboard.
"""

from collections.abc import Iterable

# Dropping a letter from a shorter name often gives another real name.
_MIN_LENGTH_TO_DROP_A_LETTER = 7


def misspelling_hint(word: str, names: Iterable[str]) -> str:
    """Return " Did you mean 'name'?" if `word` is a typo for one of the names, and otherwise ""."""
    for name in names:
        if _simplified(word) in _likely_typos(_simplified(name)):
            return f" Did you mean '{name}'?"
    return ""


def _simplified(name: str) -> str:
    return name.replace("_", "").replace("ch", "sh")  # so that swich matches swish


def _likely_typos(name: str) -> set[str]:
    """Return the name itself, and the name with one letter swapped, doubled or dropped."""
    typos = {name}
    for index in range(1, len(name)):
        before, letter, after = name[:index], name[index], name[index + 1 :]
        typos.add(before[:-1] + letter + before[-1] + after)
        typos.add(before + letter + letter + after)
        if len(name) >= _MIN_LENGTH_TO_DROP_A_LETTER:
            typos.add(before + after)
    return typos
