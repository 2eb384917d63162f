"""Errors that reach users as one short message."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """Bad usage or input. The message names the cause and the remedy."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a study. `result` covers the seeds that are complete, if any are."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Incomplete(RuntimeError):
    """A run failed, or a file could not be written. `result` holds what there is, if anything."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Rejected(RuntimeError):
    """A row's overall verdict is one that `fail_on` forbids. `result` is the whole result."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest choice; empty if none is near."""
    from difflib import get_close_matches  # this module loads before Ctrl-C can be caught

    nearest = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def summary(error: BaseException) -> str:
    """Someone else's exception in one line."""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def require(condition: object, option: str, value: object, wanted: str) -> None:
    if not condition:
        raise InputError(f"--{option} is {value}, but it must be {wanted}.")


def require_count(option: str, value: Any, lowest: int, highest: int) -> None:
    fits = isinstance(value, Integral) and lowest <= int(value) <= highest
    require(fits, option, value, f"a whole number from {lowest} to {highest:,}")
