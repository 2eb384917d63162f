"""The folder that `reproduce` writes."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fts_bench.paper.reproduction import ReproduceResult
from fts_bench.util.errors import InputError
from fts_bench.util.files import PathLike, check_writable, replacing, write_text

_TEXTS = ("scorecard", *(f"table-{number}" for number in range(2, 6)))
_PICTURES = (*(f"fig-{number}" for number in range(1, 8)), "thresholds")
_FILES = (
    *(f"{name}.{suffix}" for name in _TEXTS for suffix in ("md", "tex")),
    *(f"{name}.{suffix}" for name in _PICTURES for suffix in ("pdf", "png")),
    *("runs.json", "runs.csv", "report.html"),
)


def files_in(folder: Path) -> list[Path]:
    """The files that `write_folder` writes."""
    return [folder / name for name in _FILES]


@contextmanager
def checked_folder(given: PathLike) -> Iterator[Path]:
    """Make sure that every file can be written. A new folder that stays empty is removed."""
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise InputError(f"--output is {given!r}, but it must name one folder.")
    folder = Path(given).expanduser()
    try:
        new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another with --output."
        ) from None
    try:
        for path in files_in(folder):
            check_writable(path)
        yield folder
    finally:
        if new:
            with suppress(OSError):
                folder.rmdir()


def write_folder(result: ReproduceResult, folder: Path) -> None:
    """No file is replaced until all are made, or a stop would leave parts of two studies."""
    from fts_bench.report.render import latex, markdown, plots, spreadsheet

    origin = result.origin
    with ExitStack() as together:
        drafts = {name: together.enter_context(replacing(folder / name)) for name in _FILES}
        write_text(drafts["runs.json"], result.to_text("json"))
        write_text(drafts["runs.csv"], spreadsheet.csv_text(result.run_rows(), origin))
        for name, (blocks, methods) in zip(_TEXTS, result.documents(), strict=True):
            write_text(drafts[f"{name}.md"], markdown.markdown([*blocks, origin]))
            write_text(drafts[f"{name}.tex"], latex.latex([*blocks, origin], name, methods))
        for name, figure in zip(_PICTURES, [*result.paper_figures(), result.plot()], strict=True):
            for suffix in ("pdf", "png"):
                plots.save(figure, drafts[f"{name}.{suffix}"], origin)
        write_text(drafts["report.html"], result.to_text("html"))
