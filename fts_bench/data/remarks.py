"""What the user is told of how their data was read."""

from collections import defaultdict

import numpy as np

from fts_bench.data.encoding import Encoder
from fts_bench.data.raw import Column
from fts_bench.util.phrases import count, listing

_MOST_NAMES = 4


def reading(label: Column | None, classes: int, inputs: str, left_out: dict[Column, str]) -> str:
    by_reason = defaultdict(list)
    for column, reason in left_out.items():
        by_reason[reason].append(column)
    omissions = [f"{_names(columns)} ({reason})" for reason, columns in by_reason.items()]
    targets = f"{classes:,} classes" if classes else "standardised targets"
    clauses = [targets + (f" from {label}" if label else ""), inputs]
    return "; ".join(clauses + [f"left out {', '.join(omissions)}"] * bool(omissions)) + "."


def image_inputs(shape: tuple[int, ...]) -> str:
    size = "×".join(map(str, shape[1:] if shape[0] == 1 and len(shape) > 1 else shape))
    return f"{size} pixels"


def table_inputs(encoders: list[Encoder]) -> str:
    texts = sum(encoder.kind == "text" for encoder in encoders)
    return count(len(encoders), "input") + f", {texts:,} of them text" * bool(texts)


def class_sizes(names: list[float | str], labels: np.ndarray) -> list[str]:
    """A misspelt word would be a class of its own, and shows here."""
    if not any(isinstance(name, str) for name in names):
        return []
    sizes = np.bincount(labels)
    rarest = [f"{names[n]} ({sizes[n]:,})" for n in np.argsort(sizes, kind="stable")[:10]]
    rarest += [f"and {len(names) - len(rarest):,} more"] * (len(names) > len(rarest))
    return [f"The classes, the rarest first: {', '.join(rarest)}."]


def target_scale(targets: np.ndarray) -> str:
    return (
        f"The training targets have mean {targets.mean():.6g} and standard deviation "
        f"{targets.std():.6g}. The loss is on standardised targets."
    )


def encoding_notes(parts: list[list[Column]], encoders: list[Encoder]) -> list[str]:
    def of_kind(kind: str) -> list[Column]:
        return [c for c, encoder in zip(parts[0], encoders, strict=True) if encoder.kind == kind]

    steps = ["numbers were standardised"] * bool(of_kind("standard"))
    if ranked := of_kind("rank"):
        steps.append(f"{_names(ranked)} had extreme values, and went by rank")
    if texts := of_kind("text"):
        steps.append(f"{_names(texts)} became one-hot")
    if ticks := of_kind("tick"):
        steps.append(f"{_names(ticks)} became 1 where filled and 0 where empty")
    notes = [f"Fitted on the training part: {'; '.join(steps)}."] * bool(steps)
    gaps = sum(np.array([np.isnan(column.values).sum() for column in part]) for part in parts)
    gaps = gaps * np.array([encoder.kind != "tick" for encoder in encoders])
    if total := int(np.sum(gaps)):
        where = _names([parts[0][n] for n in np.flatnonzero(gaps)])
        notes.append(f"Filled {count(total, 'gap')} in {where} from the training part.")
    return notes


def _names(columns: list[Column]) -> str:
    names = [str(column).removeprefix("column ") for column in columns]
    if len(names) > _MOST_NAMES + 1:
        names[_MOST_NAMES:] = [f"{len(names) - _MOST_NAMES:,} more"]
    return f"column{'s' * (len(names) > 1)} {listing(names)}"
