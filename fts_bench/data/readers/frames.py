"""pandas frames, and the Parquet files that hold them."""

import json
from pathlib import Path
from typing import Any

from fts_bench.data.raw import require_room
from fts_bench.data.readers.files import opened
from fts_bench.data.readers.sheet import Sheet, compact, plain_heading
from fts_bench.util.errors import InputError, summary


def frame_sheet(source: str, frame: Any) -> Sheet:
    """The named levels of its index become columns, so that options can name them."""
    levels = [level for level, name in enumerate(frame.index.names) if name and name not in frame]
    if levels:
        frame = frame.reset_index(levels, allow_duplicates=True)
    headings, cells, categorical = [], [], set()
    for number, (name, column) in enumerate(frame.items(), 1):
        headings.append(plain_heading(" ".join(map(str, name)) if type(name) is tuple else name))
        if _is_unordered_category(column.dtype):
            categorical.add(number)
        try:
            cells.append(compact(column))
        except (TypeError, NotImplementedError):  # such cells cannot be told apart by a hash
            raise InputError(
                f"{source} has lists or records in column '{name}'. Put one number or word in "
                "each cell, or give the examples as arrays, such as a .npz file."
            ) from None
    return Sheet(
        source,
        headings,
        cells,
        lines=range(1, len(frame) + 1),
        is_text=False,
        index_levels=len(levels),
        categorical=categorical,
    )


def read_parquet(path: Path) -> Sheet:
    import pyarrow.parquet

    with opened(path) as file:
        try:
            stored = pyarrow.parquet.ParquetFile(file)
            require_room(path, stored.metadata.num_rows * stored.metadata.num_columns, 8)
            frame = _to_frame(stored.read())
        except MemoryError:  # which pyarrow's own error for it is too
            raise
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is cut short or damaged ({summary(error)}). Get a fresh copy."
            ) from None
    return frame_sheet(str(path), frame)


def _to_frame(table: Any) -> Any:
    """An Arrow table as the frame that was saved, as far as its meaning goes."""
    about = table.schema.pandas_metadata
    if not about:
        return table.to_pandas()
    for column in about["columns"]:
        # Parquet gives categories of numbers back as plain numbers. Only pandas' notes know.
        if _was_unordered_category(column) and column["field_name"] in table.column_names:
            place = table.column_names.index(column["field_name"])
            table = table.set_column(place, column["field_name"], table[place].dictionary_encode())
        # pandas cannot parse the names that it wrote for Arrow's dictionaries and lists.
        if column["numpy_type"].endswith("[pyarrow]"):
            column["numpy_type"] = "object"
    return table.replace_schema_metadata({"pandas": json.dumps(about)}).to_pandas()


def _was_unordered_category(column: dict[str, Any]) -> bool:
    """From a column's entry in pandas' notes: a Categorical, or an Arrow dictionary."""
    if column["numpy_type"].startswith("dictionary<"):
        return "ordered=0" in column["numpy_type"]
    return column["pandas_type"] == "categorical" and not column["metadata"]["ordered"]


def _is_unordered_category(dtype: Any) -> bool:
    """Only a Categorical's type and an Arrow dictionary's say whether they are ordered."""
    return getattr(getattr(dtype, "pyarrow_dtype", dtype), "ordered", None) is False
