"""Writes the output folder of `reproduce`: our version of the FTS paper's tables and figures.

The study takes hours, so `checked_folder` makes sure beforehand that the files can be written.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fts_bench.paper.reproduction import ReproduceResult
from fts_bench.util.errors import InputError
from fts_bench.util.files import PathLike, check_writable, replacing, write_text

# In the order of `ReproduceResult.documents`.
_DOCUMENT_NAMES = ("scorecard", "table-2", "table-3", "table-4", "table-5")
# In the order of `ReproduceResult.paper_figures`, and then our own plot of accuracy by threshold.
_FIGURE_NAMES = ("fig-1", "fig-2", "fig-3", "fig-4", "fig-5", "fig-6", "fig-7", "thresholds")


def files_in(folder: Path) -> list[Path]:
    """Return the path of every file that `write_folder` writes."""
    file_names = []
    for name in _DOCUMENT_NAMES:
        file_names += [f"{name}.md", f"{name}.tex"]
    for name in _FIGURE_NAMES:
        file_names += [f"{name}.pdf", f"{name}.png"]
    file_names += ["runs.json", "runs.csv", "report.html"]
    return [folder / file_name for file_name in file_names]


@contextmanager
def checked_folder(output: PathLike) -> Iterator[Path]:
    """Make the folder, check that each file can be written, and yield the folder's path.

    If the folder is new and still empty at the end, as after an error, it is removed again.
    """
    if not isinstance(output, str | os.PathLike) or not os.fspath(output):
        raise InputError(f"--output is {output!r}, but it must name one folder.")
    folder = Path(output).expanduser()
    try:
        is_new = not folder.exists()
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
        if is_new:
            with suppress(OSError):  # which it raises if the folder is not empty
                folder.rmdir()


def write_folder(result: ReproduceResult, folder: Path) -> None:
    """Write every file, replacing those of an earlier study."""
    from fts_bench.report.render import latex, markdown, plots, spreadsheet  # slow to import

    origin = result.origin  # the version and command that made the result
    # Everything goes to temporary files first, which replace the real ones when this block ends.
    # Otherwise Ctrl-C could leave the folder with files from two different studies.
    with ExitStack() as replacements:
        drafts = {
            path.name: replacements.enter_context(replacing(path)) for path in files_in(folder)
        }
        write_text(drafts["runs.json"], result.to_text("json"))
        write_text(drafts["runs.csv"], spreadsheet.csv_text(result.run_rows(), origin))

        for name, (blocks, methods) in zip(_DOCUMENT_NAMES, result.documents(), strict=True):
            write_text(drafts[f"{name}.md"], markdown.markdown([*blocks, origin]))
            write_text(drafts[f"{name}.tex"], latex.latex([*blocks, origin], name, methods))

        figures = [*result.paper_figures(), result.plot()]
        for name, figure in zip(_FIGURE_NAMES, figures, strict=True):
            plots.save(figure, drafts[f"{name}.pdf"], origin)
            plots.save(figure, drafts[f"{name}.png"], origin)

        write_text(drafts["report.html"], result.to_text("html"))
