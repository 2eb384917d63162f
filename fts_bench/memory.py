"""Refuse at once what would not fit."""

import psutil

from fts_bench.errors import InputError


def available_memory() -> int:
    return psutil.virtual_memory().available


def require_memory(needed: float, what: str, remedy: str, free: float | None = None) -> None:
    free = available_memory() if free is None else free
    if needed > free:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {remedy}"
        )
