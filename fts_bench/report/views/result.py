"""What all results can do."""

import io
import json
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from fts_bench.report.blocks import Block
from fts_bench.report.formats import FORMATS, checked_path
from fts_bench.util.errors import require
from fts_bench.util.files import PathLike, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ABC):
    @abstractmethod
    def blocks(self) -> list[Block]: ...

    @abstractmethod
    def _figure(self) -> "Figure": ...

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """The table as flat records, for `pandas.DataFrame`. CSV has the same."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """What `--format json` prints."""

    def to_text(self, format: str = "table") -> str:
        from fts_bench.report import documents

        require(format in FORMATS.values(), "format", format, ", ".join(FORMATS.values()))
        if format == "json":
            return json.dumps(self.to_json(), indent=2, allow_nan=False) + "\n"
        if format == "csv":
            return documents.csv_text(self.rows())
        if format != "table":
            return getattr(documents, format)(self.blocks())
        from rich.console import Console

        from fts_bench.report.terminal import show

        text = io.StringIO()
        show(self.blocks(), Console(file=text, width=100, color_system=None, force_jupyter=False))
        return text.getvalue()

    def save(self, path: PathLike) -> None:
        """Write a .txt, .md, .tex, .csv or .json file."""
        file = checked_path(path, "output")
        write_text(file, self.to_text(FORMATS[file.suffix.lower()]))

    def plot(self, path: PathLike | None = None) -> "Figure":
        """A Matplotlib figure, also saved if a .png, .svg or .pdf file is named."""
        from fts_bench.report import plots

        figure = self._figure()
        if path:
            plots.save(figure, checked_path(path, "plot"))
        return figure

    def __repr__(self) -> str:
        return self.to_text().rstrip()

    def _repr_html_(self) -> str:
        from fts_bench.report.documents import html_fragment

        return html_fragment(self.blocks())
