"""`Result` is the base class of what every command returns: it prints, saves and plots."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fts_bench.report.blocks import Block, Section
from fts_bench.report.formats import FORMATS, checked_path
from fts_bench.report.origin import Origin
from fts_bench.report.render import webpage
from fts_bench.util.errors import require
from fts_bench.util.files import PathLike, refuse_to_overwrite, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ABC):
    """A subclass supplies the blocks, records and figure. This class writes them in any format."""

    details = False  # whether its text has every table and note, or is a summary
    origin: Origin | None = None
    inputs: Sequence[Path] = ()  # the files that it was made from, which no export may replace

    @property
    def title(self) -> str:
        """The title of the HTML report."""
        return "fts-bench"

    @property
    def methods(self) -> str:
        """A paragraph for a paper, on how the result was obtained."""
        return ""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Return the tables and notes that the terminal and Markdown show."""

    def for_print(self) -> list[Block]:
        """Return the tables and notes for a paper, which the LaTeX format shows."""
        return self.blocks()

    def sections(self) -> list[Section]:
        """Return the sections of the HTML report."""
        return [Section("Result", self._with_origin(self.blocks()))]

    @abstractmethod
    def _figure(self) -> "Figure": ...

    def _figure_to_plot(self) -> "Figure":
        """Return the one figure that --plot saves."""
        return self._figure()

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """The table as flat records, for `pandas.DataFrame`. CSV adds their origin."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """What `--format json` prints."""

    def _with_origin(self, blocks: list[Block]) -> list[Block]:
        return [*blocks, self.origin] if self.origin and self.origin not in blocks else blocks

    def to_text(self, format: str = "table", label: str = "results") -> str:
        """Return the result as "table", "markdown", "latex", "html", "csv" or "json".

        `label` names a LaTeX table, for references to `tab:<label>`.
        """
        from fts_bench.report.render import latex, markdown, spreadsheet, terminal

        require(format in FORMATS.values(), "format", format, ", ".join(FORMATS.values()))
        if format == "json":
            return json.dumps(self.to_json(), indent=2, allow_nan=False) + "\n"
        if format == "csv":
            return spreadsheet.csv_text(self.rows(), self.origin)
        if format == "html":
            return webpage.page(self.title, self.sections())
        if format == "latex":
            return latex.latex(self._with_origin(self.for_print()), label, self.methods)
        render = markdown.markdown if format == "markdown" else terminal.as_text
        return render(self._with_origin(self.blocks()))

    def save(self, path: PathLike) -> None:
        """Write a .txt, .md, .tex, .html, .csv or .json file."""
        file = self._checked(path, "output")
        write_text(file, self.to_text(FORMATS[file.suffix.lower()], file.stem))

    def plot(self, path: PathLike | None = None) -> "Figure":
        """A Matplotlib figure, also saved if a .png, .svg or .pdf file is named.

        Its `get_label()` is a caption for it.
        """
        from fts_bench.report.render import plots

        figure = self._figure_to_plot()
        if path:
            plots.save(figure, self._checked(path, "plot"), self.origin)
        return figure

    def _checked(self, path: PathLike, option: str) -> Path:
        file = checked_path(path, option)
        refuse_to_overwrite([file], self.inputs, "an input of this study")
        return file

    def __repr__(self) -> str:
        from fts_bench.report.render.terminal import as_text

        return as_text(self.blocks()).rstrip()

    def _repr_html_(self) -> str:
        return webpage.fragment(self.blocks())
