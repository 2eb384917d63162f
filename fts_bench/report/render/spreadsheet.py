"""Writes a result's flat records as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from fts_bench.report.origin import Origin
from fts_bench.report.render.layout import printable


def csv_text(rows: Sequence[dict[str, Any]], origin: Origin | None = None) -> str:
    """Return the rows as CSV. Each also gets columns for the command and version that made it."""
    origin_columns = origin.to_csv() if origin else {}
    names = [*dict.fromkeys(name for row in rows for name in row), *origin_columns]
    text = io.StringIO()
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({name: _inert(value) for name, value in (row | origin_columns).items()})
    return text.getvalue()


def _inert(value: Any) -> Any:
    """Return the value, with a quote before any text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return printable(f"'{value}" if is_formula else value)
