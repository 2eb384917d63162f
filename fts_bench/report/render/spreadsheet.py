"""Flat records as CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from fts_bench.report.origin import Origin
from fts_bench.report.render.layout import printable


def csv_text(rows: Sequence[dict[str, Any]], origin: Origin | None = None) -> str:
    """Each line ends with the origin."""
    made = origin.to_csv() if origin else {}
    names = [*dict.fromkeys(name for row in rows for name in row), *made]
    text = io.StringIO()
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({name: _inert(value) for name, value in (row | made).items()})
    return text.getvalue()


def _inert(value: Any) -> Any:
    """So that a spreadsheet does not evaluate text as a formula."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    return printable(f"'{value}" if is_formula else value)
