"""The metric of external training: a number that the user's code returned, of unknown units.

A run returns one number, or several by name, such as {"loss": 1.81, "validation_loss": 1.83}.
This module picks the one to judge, and finds out whether higher or lower is better.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fts_bench.core.metric import Metric, Part
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import listing

Goal = Literal["min", "max"]
ReturnedValues = Mapping[str, float | None]  # None stands for NaN or infinity

UNNAMED = "score"  # the name under which a bare number is kept
VALIDATION_PREFIX = "validation_"
_KNOWN_GOALS: dict[str, Goal] = {"loss": "min", "accuracy": "max"}


@dataclass(frozen=True)
class ExternalScore(Metric):
    """A metric with no unit, no known perfect value, and no default margin of equivalence."""

    @classmethod
    def named(cls, name: str, goal: Goal | None) -> "ExternalScore":
        """Return the metric for a score. Only `loss` and `accuracy` can do without a goal."""
        known_goal = _KNOWN_GOALS.get(name.lower())
        if goal and known_goal and goal != known_goal:
            raise InputError(
                f"--goal is {goal}, but the score is called '{name}'. Leave --goal out, or name "
                "another value with --score."
            )
        goal = goal or known_goal
        if not goal:
            raise InputError(f"Is a lower or a higher {name} better? Add --goal min or --goal max.")
        return cls(
            name=name,
            direction=1 if goal == "max" else -1,
            unit="",
            gap_unit="",
            digits=4,
            margin=0.0,
            perfect=math.nan,
            resolution=0.0,
        )

    @property
    def is_loss(self) -> bool:
        return False  # even if it is called that: it may be negative, and has no known scale

    def key(self, part: Part = "test") -> str:
        return "validation_score" if part == "validation" else "score"

    def rounded(self, value: float) -> float:
        return value  # the score may be as small as any rounding error that we would remove

    @property
    def title(self) -> str:
        return self.name

    def phrase(self, part: Part = "test") -> str:
        return f"validation {self.name}" if part == "validation" else self.name

    def heading(self, part: Part = "test") -> str:
        phrase = self.phrase(part)
        return phrase.capitalize() if phrase.lower() in _KNOWN_GOALS else phrase

    def spell(self, value: float, sign: str = "") -> str:
        if value and self.digits > 6:  # so many decimals would be hard to count
            return f"{value:{sign}.2e}"
        return super().spell(value, sign)


def choose_score(returned: ReturnedValues, requested: str | None) -> str:
    """Return the name of the returned value to judge. `requested` is the user's --score."""
    names = list(returned)
    if requested and requested in returned:
        return requested
    if names == [UNNAMED]:
        return UNNAMED
    if requested:
        raise InputError(
            f"--score is '{requested}', but a run returned only {listing(names)}. "
            "Give --score one of those."
        )
    candidates = [name for name in names if not name.startswith(VALIDATION_PREFIX)] or names
    if len(candidates) == 1:
        return candidates[0]
    # `loss` is the score beside a time or a step count. Beside `val_loss` or `acc` it may well be
    # the training loss, so we ask.
    well_known = [name for name in candidates if re.search("loss|acc", name, re.IGNORECASE)]
    if len(well_known) == 1 and well_known[0].lower() in _KNOWN_GOALS:
        return well_known[0]
    raise InputError(
        f"A run returned {listing(candidates)}. Say which one to judge, as in "
        f"--score {(well_known or candidates)[-1]}."
    )


def as_returned_values(result: Any) -> dict[str, float | None]:
    """Return the numbers in what a run gave back, by name. Empty if there are none.

    Anything that `float` accepts counts, such as a tensor with one element. Text does not.
    """
    named = result if isinstance(result, Mapping) else {UNNAMED: result}
    values: dict[str, float | None] = {}
    for name, value in named.items():
        if isinstance(value, str | bytes | bool):
            continue
        try:
            number = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):  # not one number: a list, a model, a path
            continue
        values[str(name)] = number if math.isfinite(number) else None
    return values
