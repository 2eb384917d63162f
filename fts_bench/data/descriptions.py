"""The sentences that tell the user how their data was read, for a report's caption and notes."""

import numpy as np

from fts_bench.data.labels import ClassName, counts_from_0_or_1
from fts_bench.data.raw import Column, column_names
from fts_bench.data.readers.sheet import Tables
from fts_bench.data.review import Examples
from fts_bench.data.tabular.columns import reasons_in_words
from fts_bench.data.tabular.encoding import Encoder
from fts_bench.util.phrases import count

_MOST_CLASSES = 10  # to list


def reading(examples: Examples, inputs: str) -> str:
    """Return the caption's sentence on the labels, the inputs, and what was left out."""
    classes = len(examples.class_names)
    labels = f"{classes:,} classes" if classes else "Standardised targets"
    if examples.label:
        labels += f" from {examples.label}"
    clauses = [labels, inputs]
    if examples.left_out:
        clauses.append(f"left out {reasons_in_words(examples.left_out)}")
    if examples.unlabelled:
        target = "label" if classes else "target"
        clauses.append(f"left out {count(examples.unlabelled, 'row')} without a {target}")
    return "; ".join(clauses) + "."


def ignored_rows(tables: Tables) -> list[str]:
    """Return a note for each sheet whose first rows were skipped, in case one was an example."""
    return [
        f"Skipped {count(sheet.ignored_rows, 'row')} of titles or notes above the first example "
        f"({sheet.place(0)})."
        for sheet in (tables.train, tables.test)
        if sheet and sheet.ignored_rows
    ]


def image_inputs(shape: tuple[int, ...]) -> str:
    """Return a phrase such as "28×28 pixels"."""
    is_grey = len(shape) > 1 and shape[0] == 1
    return "×".join(map(str, shape[1:] if is_grey else shape)) + " pixels"


def table_inputs(encoders: list[Encoder]) -> str:
    """Return a phrase such as "12 inputs, 3 of them text"."""
    inputs = count(len(encoders), "input")
    texts = sum(encoder.kind == "text" for encoder in encoders)
    return f"{inputs}, {texts:,} of them text" if texts else inputs


def class_sizes(names: list[ClassName], labels: np.ndarray) -> list[str]:
    """Return a note that lists the rarest classes, unless they are simply numbered.

    A misspelt label, or a code such as -1 for no label, becomes a class. This lets the user see it.
    """
    if not names:
        return []
    has_words = any(isinstance(name, str) for name in names)
    if not has_words and counts_from_0_or_1(np.array(names)):
        return []
    sizes = np.bincount(labels)
    rarest = np.argsort(sizes, kind="stable")[:_MOST_CLASSES]
    entries = [f"{names[number]} ({sizes[number]:,})" for number in rarest]
    if len(names) > _MOST_CLASSES:
        entries.append(f"and {len(names) - _MOST_CLASSES:,} more")
    return [f"The classes, the rarest first: {', '.join(entries)}."]


def target_scale(targets: np.ndarray) -> str:
    """Return a note on the mean and standard deviation of regression targets."""
    return (
        f"The training targets have mean {targets.mean():.6g} and standard deviation "
        f"{targets.std():.6g}. The loss is on standardised targets."
    )


def encoding_notes(parts: list[list[Column]], encoders: list[Encoder]) -> list[str]:
    """Return notes on how the columns were encoded, and on the missing values that were filled.

    `parts` has the training part's columns, and then the test part's if there is one.
    """

    def encoded_as(method: str) -> list[Column]:
        return [c for c, encoder in zip(parts[0], encoders, strict=True) if encoder.kind == method]

    steps = []
    if encoded_as("standard"):
        steps.append("numbers were standardised")
    if ranked := encoded_as("rank"):
        steps.append(f"{column_names(ranked)} had extreme values, and went by rank")
    if texts := encoded_as("text"):
        steps.append(f"{column_names(texts)} became one-hot")
    if ticks := encoded_as("tick"):
        steps.append(f"{column_names(ticks)} became 1 where filled and 0 where empty")
    notes = [f"Fitted on the training part: {'; '.join(steps)}."] if steps else []

    gaps = {}
    for encoder, *in_each_part in zip(encoders, *parts, strict=True):
        missing = sum(len(column.values) - len(column.filled()) for column in in_each_part)
        if missing and encoder.kind != "tick":
            gaps[in_each_part[0]] = missing
    if gaps:
        total = count(sum(gaps.values()), "gap")
        notes.append(f"Filled {total} in {column_names(list(gaps))} from the training part.")
    return notes
