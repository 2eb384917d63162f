"""pandas frames given through the Python API. They are read as the tables in files are."""

import sys
from dataclasses import replace
from typing import Any

from fts_bench.data.arrays import from_arrays
from fts_bench.data.choices import ColumnChoices
from fts_bench.data.raw import Raw
from fts_bench.data.sheets import Sheet, frame_sheet
from fts_bench.data.tables import labelled, typed_together
from fts_bench.util.errors import InputError


def from_python(given: Any, choices: ColumnChoices) -> Raw:
    if _is_frame(given):
        return labelled(frame_sheet("The data", given), None, choices)
    if isinstance(given, tuple | list) and len(given) == 2 and _are_train_and_test(*given):
        train, test = map(frame_sheet, ("The training data", "The test data"), given)
        return labelled(train, test, choices)
    raw = from_arrays(given)
    parts: list[Any] = [part for part in (raw.train, raw.test) if part]
    if not all(_is_frame(part.inputs) for part in parts):
        return raw
    # With the labels apart, every column is an input, and an index is not one.
    first, *others = (frame_sheet(p.source, p.inputs.reset_index(drop=True)) for p in parts)
    columns = typed_together(first, *(_in_order_of(first, other) for other in others))
    return Raw(*(replace(part, inputs=own) for part, own in zip(parts, columns, strict=True)))


def _is_frame(given: Any) -> bool:
    # Whoever has a frame has imported pandas, and nobody else should wait for it.
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)


def _are_train_and_test(first: Any, second: Any) -> bool:
    """And not inputs and their labels, which share no two headings."""
    if not (_is_frame(first) and _is_frame(second)):
        return False
    return sum(isinstance(name, str) for name in set(first) & set(second)) > 1


def _in_order_of(train: Sheet, test: Sheet) -> Sheet:
    if train.headings == test.headings:
        return test
    if sorted(train.headings) != sorted(test.headings):
        odd = sorted(set(train.headings) ^ set(test.headings))
        problem = f"column '{odd[-1]}'" if any(odd) else "as many columns"
        raise InputError(
            f"The training and test data do not both have {problem}. Give both the same columns."
        )
    cells = dict(zip(test.headings, test.cells, strict=True))
    return replace(test, headings=train.headings, cells=[cells[name] for name in train.headings])
