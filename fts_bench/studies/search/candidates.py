"""The candidates of a search, as text: from -a, where `grid(...)` makes several, and from files."""

import re
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path

from fts_bench.util.errors import InputError, summary

MAX_CANDIDATES = 20_000
_MAX_FILE_BYTES = 20_000_000
_GRID = re.compile(r"\bgrid\s*\(([^()]*)\)", re.IGNORECASE)
_COMMENT = re.compile(r"^\s*#.*|\s#(?!\d).*")  # but `mine #2=gelu` has a short name
# What precedes a grid in `b=grid(1,2)` and in `b=learn(grid(1,2))`.
_PARAMETER_NAME = re.compile(r"(\w+)\s*=\s*(\w+\(\s*)?$")


@dataclass(frozen=True)
class Grid:
    """One value of -a, with the candidates that it stands for. Without `grid` there is just one."""

    text: str
    axes: list[tuple[str, list[str]]]  # for each `grid(...)`, the parameter's name and its values
    candidates: dict[tuple[str, ...], str]  # by each combination of values


def expand_grids(text: str) -> Grid:
    """Return a candidate for each combination of the values in the text's grids."""
    axes: list[tuple[str, list[str]]] = []
    for match in _GRID.finditer(text):
        values = list(dict.fromkeys(value.strip() for value in match[1].split(",")))
        if not all(values):
            raise InputError(f"{match[0]} has an empty value. Write it as in b=grid(0.5,1,2).")
        name = _PARAMETER_NAME.search(text[: match.start()])
        axes.append((name[1] if name else f"grid {len(axes) + 1}", values))
    require_few_enough(prod(len(values) for _, values in axes))

    candidates = {}
    for combination in product(*(values for _, values in axes)):
        candidate = text
        for value in combination:
            before, _, after = _GRID.split(candidate, maxsplit=1)
            if value.startswith("-") and after.lstrip().startswith(("**", "^")):
                value = f"({value})"  # -2**2 would be -4
            candidate = before + value + after
        candidates[combination] = candidate
    return Grid(text, axes, candidates)


def read_candidates(path: Path) -> dict[int, str]:
    """Return the file's lines by number, without blank ones and comments, which start with #."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is too large to be a list of activations. Check the path.")
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as that, one activation a line."
        ) from None
    except OSError as error:
        raise InputError(
            f"--candidates cannot be read ({summary(error)}). Check the path."
        ) from None
    texts = {}
    for number, line in enumerate(lines, 1):
        if text := _COMMENT.sub("", line).strip():
            texts[number] = text
    if not texts:
        raise InputError(f"{path} lists no activations. Write one on each line.")
    return texts


def require_few_enough(candidates: int) -> None:
    if candidates > MAX_CANDIDATES:
        raise InputError(
            f"This search has {candidates:,} candidates, and the limit is {MAX_CANDIDATES:,}. "
            "Use fewer, or coarser grids."
        )
