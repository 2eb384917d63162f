"""Reads Excel and OpenDocument workbooks, by converting their sheets to CSV in memory."""

import io
from dataclasses import replace
from itertools import islice
from pathlib import Path

from fts_bench.data.readers.delimited import SAMPLE_LINES, read_rows
from fts_bench.data.readers.files import opened
from fts_bench.data.readers.layout import layout_with
from fts_bench.data.readers.sheet import Sheet
from fts_bench.util.errors import InputError, summary
from fts_bench.util.phrases import abridged

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def read_workbook(path: Path) -> Sheet:
    """Return the workbook's table. Raises unless exactly one of its sheets holds one."""
    tables = {}
    for name, text in sheets_as_csv(path).items():
        if layout := layout_with(list(islice(text, SAMPLE_LINES)), ","):
            tables[name] = text, layout
    if not tables:
        raise InputError(f"{path} has no rows of examples. Give a table with inputs and a label.")
    if len(tables) > 1:
        names = abridged([f"'{name}'" for name in tables])
        raise InputError(
            f"{path} has tables on the sheets {names}. Save the one to learn as a file of its own."
        )
    ((text, layout),) = tables.values()
    return replace(read_rows(path, text, layout), is_text=False)


def sheets_as_csv(path: Path) -> dict[str, io.StringIO]:
    """Return each sheet as CSV, by its name."""
    import pandas as pd
    from python_calamine import CalamineError

    with opened(path) as file:
        try:
            frames = pd.read_excel(
                file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
            )
        except CalamineError as error:
            raise InputError(
                f"{path} cannot be read as a workbook ({summary(error)}). Save it again, without "
                "a password, or as CSV."
            ) from None
    return {
        name: io.StringIO(frame.to_csv(header=False, index=False), newline=None)
        for name, frame in frames.items()
    }
