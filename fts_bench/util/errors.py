"""The exceptions that reach users as one short message, and helpers that word such messages."""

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
    """A run failed, or a file could not be written. `result` is the partial result, if any."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Rejected(RuntimeError):
    """An activation got an overall verdict that `fail_on` forbids. `result` is the whole result."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class RunFailed(Exception):
    """One run of a user's training loop failed. `details` quotes the last lines that it printed."""

    def __init__(self, reason: str, details: str = "") -> None:
        super().__init__(reason, details)  # both, so that it can be pickled
        self.reason = reason
        self.details = details


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice closest to `word`, or "" if none is close."""
    # Imported late: this module loads before the Ctrl-C handler is set, so it must load quickly.
    from difflib import get_close_matches

    nearest = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def summary(error: BaseException) -> str:
    """Return an exception's type and the first line of its message, to quote in our own."""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def require(condition: object, option: str, value: object, wanted: str) -> None:
    """Unless the condition holds, raise InputError to say that `--option` must be `wanted`."""
    if not condition:
        raise InputError(f"--{option} is {value}, but it must be {wanted}.")


def require_count(option: str, value: Any, lowest: int, highest: int) -> None:
    """Raise InputError unless an option's value is an integer from `lowest` to `highest`."""
    is_valid = isinstance(value, Integral) and lowest <= int(value) <= highest
    require(is_valid, option, value, f"a whole number from {lowest} to {highest:,}")
