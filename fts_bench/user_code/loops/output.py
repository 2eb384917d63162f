"""Reads the score from what a training program printed."""

import json
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from fts_bench.core.external.score import as_returned_values

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_NUMBER_WITH_COMMA = re.compile(r"[-+]?\d+,\d[\d,.]*")
_NOT_FINITE = re.compile(r"[-+]?\b(nan|inf|infinity)\b", re.IGNORECASE)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # for colours and progress bars


def lines_of(log: Path) -> Iterator[str]:
    """Yield the lines of a log that are not blank. A progress bar's updates count as lines."""
    with log.open(encoding="utf-8", errors="replace") as file:
        for line in file:
            if plain := _TERMINAL_CODE.sub("", line).rstrip():
                yield plain


def last_lines(log: Path, count: int) -> list[str]:
    return list(deque(lines_of(log), maxlen=count))


def values_in_line(line: str) -> dict[str, float | None]:
    """Return the values in a line that is one number or a JSON object. Empty for any other."""
    try:
        return as_returned_values(float(line))
    except ValueError:
        pass
    try:
        return as_returned_values(json.loads(line))
    except ValueError:
        return {}


def last_match(pattern: str, lines: Iterable[str]) -> float | None:
    r"""Return the number in the group of the pattern's last match, or None if nothing matches.

    A pattern such as `loss ([\d.]+)` is too narrow in two ways that would give a wrong score:

    - It stops before an exponent, as in 1.5e-05. So the whole number is read from where the group
      starts.
    - It skips `loss nan`, and a diverged run would get an earlier score. So a line also counts if
      it matches once its `nan` is replaced by the previous number.

    Raises `ValueError` for a number with a comma in it.
    """
    regex = re.compile(pattern)
    score, score_text = None, "0.0"
    for line in lines:
        matches = [match for match in regex.finditer(line) if match[1] is not None]
        rest_of_line = line[matches[-1].start(1) :].lstrip() if matches else ""
        if with_comma := _NUMBER_WITH_COMMA.match(rest_of_line):
            raise ValueError(f"{with_comma[0]} has a comma, which may mean thousands or decimals")
        if number := _NUMBER.match(rest_of_line):
            score, score_text = float(number[0]), number[0]
        elif not matches and regex.search(_NOT_FINITE.sub(score_text, line)):
            score = math.nan
    return score
