"""What all results can do."""

import io
import json
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from fts_bench.report import page
from fts_bench.report.blocks import Block, said_once
from fts_bench.report.formats import FORMATS, checked_path
from fts_bench.report.origin import Origin
from fts_bench.util.errors import require
from fts_bench.util.files import PathLike, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ABC):
    details = False  # whether its text has every table and note, or is a summary
    origin: Origin | None = None

    @property
    def title(self) -> str:
        """Of the HTML report."""
        return "fts-bench"

    @abstractmethod
    def blocks(self) -> list[Block]: ...

    def for_print(self) -> list[Block]:
        """The one table that goes into a paper, and its notes."""
        return self.blocks()

    def sections(self) -> list[page.Section]:
        """Of the HTML report."""
        return [page.Section("Result", self._signed(self.blocks()))]

    @abstractmethod
    def _figure(self) -> "Figure": ...

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """The table as flat records, for `pandas.DataFrame`. CSV adds their origin."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """What `--format json` prints."""

    def _signed(self, blocks: list[Block]) -> list[Block]:
        return [*blocks, self.origin] if self.origin and self.origin not in blocks else blocks

    def to_text(self, format: str = "table", label: str = "results") -> str:
        """`label` is LaTeX's, after `tab:`."""
        from fts_bench.report import documents, latex

        require(format in FORMATS.values(), "format", format, ", ".join(FORMATS.values()))
        if format == "json":
            return json.dumps(self.to_json(), indent=2, allow_nan=False) + "\n"
        if format == "csv":
            return documents.csv_text(self.rows(), self.origin)
        if format == "html":
            return page.page(self.title, self.sections())
        if format == "latex":
            return latex.latex(self._signed(said_once(self.for_print())), label)
        render = documents.markdown if format == "markdown" else _as_in_a_terminal
        return render(self._signed(self.blocks()))

    def save(self, path: PathLike) -> None:
        """Write a .txt, .md, .tex, .html, .csv or .json file."""
        file = checked_path(path, "output")
        write_text(file, self.to_text(FORMATS[file.suffix.lower()], file.stem))

    def plot(self, path: PathLike | None = None) -> "Figure":
        """A Matplotlib figure, also saved if a .png, .svg or .pdf file is named.

        Its `get_label()` is a caption for it.
        """
        from fts_bench.report import plots

        figure = self._figure()
        if path:
            plots.save(figure, checked_path(path, "plot"), self.origin)
        return figure

    def __repr__(self) -> str:
        return _as_in_a_terminal(self.blocks()).rstrip()

    def _repr_html_(self) -> str:
        return page.fragment(self.blocks())


def _as_in_a_terminal(blocks: list[Block]) -> str:
    from rich.console import Console

    from fts_bench.report.terminal import show

    text = io.StringIO()
    show(blocks, Console(file=text, width=100, color_system=None, force_jupyter=False))
    return text.getvalue()
