"""Finds the place in the user's source at which a PyTorch function is being called.

A call such as `F.relu(x)` has no module path, so its place is what identifies it when activations
are swapped. `CallHook`, in `recorder.py`, intercepts such calls.
"""

import sys
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import NamedTuple

import torch
from torch.nn import functional

# Files and folders that a call passes through on its way to a `CallHook`.
_CALL_MACHINERY = (
    torch.overrides.__file__,
    torch._tensor.__file__,
    torch._jit_internal.__file__,
    functional.__file__,
    str(Path(__file__).parent),
)


class Location(NamedTuple):
    """The place of one call in the source."""

    file: str
    function: str
    line: int | None
    span: tuple[int | None, ...]  # the last line and the columns, to tell calls on one line apart

    def __str__(self) -> str:
        return f"{Path(self.file).name} line {self.line}"


def caller_location() -> Location:
    """Return the place of the call that a `CallHook` is now handling."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_CALL_MACHINERY):
        frame = frame.f_back
    return _location(frame.f_code, frame.f_lasti)


@lru_cache(4096)
def _location(code: CodeType, offset: int) -> Location:
    # The bytecode offset itself would not do: Python moves a call to another instruction once it
    # has run often. Each instruction takes two bytes.
    line, *span = next(islice(code.co_positions(), offset // 2, None))
    return Location(code.co_filename, code.co_qualname, line, tuple(span))
