"""Reads pandas DataFrames and Parquet files as `Sheet`s of cells."""

import json
from pathlib import Path
from typing import Any

from fts_bench.data.raw import require_room
from fts_bench.data.readers.files import opened
from fts_bench.data.readers.sheet import Sheet, compact, plain_heading
from fts_bench.util.errors import InputError, summary


def frame_sheet(source: str, frame: Any) -> Sheet:
    """Return the frame as a sheet. Named index levels become columns, so options can name them."""
    frame, index_levels = with_index_as_columns(frame)
    headings, cells, categorical = [], [], set()
    for number, (name, column) in enumerate(frame.items(), 1):
        heading = " ".join(map(str, name)) if type(name) is tuple else name  # of a MultiIndex
        headings.append(plain_heading(heading))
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
        index_levels=index_levels,
        categorical=categorical,
    )


def with_index_as_columns(frame: Any) -> tuple[Any, int]:
    """Return the frame with its named index levels as its first columns, and their number."""
    levels = [level for level, name in enumerate(frame.index.names) if name and name not in frame]
    if levels:
        frame = frame.reset_index(levels, allow_duplicates=True)
    return frame, len(levels)


def read_parquet(path: Path) -> Sheet:
    """Return the table in a Parquet file."""
    return frame_sheet(str(path), parquet_frame(path))


def parquet_frame(path: Path) -> Any:
    """Return a Parquet file as a DataFrame."""
    import pyarrow.parquet

    with opened(path) as file:
        try:
            stored = pyarrow.parquet.ParquetFile(file)
            require_room(path, stored.metadata.num_rows * stored.metadata.num_columns, 8)
            return _to_frame(stored.read())
        except MemoryError:  # pyarrow's is also an ArrowException, but the file is not damaged
            raise
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is cut short or damaged ({summary(error)}). Get a fresh copy."
            ) from None


def _to_frame(table: Any) -> Any:
    """Convert an Arrow table to a DataFrame, keeping its index and its categorical columns."""
    metadata = table.schema.pandas_metadata
    if not metadata:
        return table.to_pandas()
    for column in metadata["columns"]:
        # Parquet gives categories of numbers back as plain numbers. Only the metadata tells.
        if _was_unordered_category(column) and column["field_name"] in table.column_names:
            index = table.column_names.index(column["field_name"])
            table = table.set_column(index, column["field_name"], table[index].dictionary_encode())
        # pandas cannot parse the names that it wrote for Arrow's dictionaries and lists.
        if column["numpy_type"].endswith("[pyarrow]"):
            column["numpy_type"] = "object"
    return table.replace_schema_metadata({"pandas": json.dumps(metadata)}).to_pandas()


def _was_unordered_category(column: dict[str, Any]) -> bool:
    """Whether pandas' metadata describes an unordered Categorical or Arrow dictionary."""
    if column["numpy_type"].startswith("dictionary<"):
        return "ordered=0" in column["numpy_type"]
    return column["pandas_type"] == "categorical" and not column["metadata"]["ordered"]


def _is_unordered_category(dtype: Any) -> bool:
    """Whether it is an unordered Categorical or Arrow dictionary. No other type has `ordered`."""
    underlying = getattr(dtype, "pyarrow_dtype", dtype)
    return getattr(underlying, "ordered", None) is False
