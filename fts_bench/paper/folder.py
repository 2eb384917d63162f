"""The folder that `reproduce` writes."""

import base64
import html
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fts_bench.paper.reproduction import ReproduceResult
from fts_bench.report.blocks import Block
from fts_bench.util.errors import InputError
from fts_bench.util.files import PathLike, check_writable, replacing, write_text
from fts_bench.util.versions import __version__

_TEXTS = ("scorecard", *(f"table-{number}" for number in range(2, 6)))
_PICTURES = (*(f"fig-{number}" for number in range(1, 8)), "thresholds")
_FILES = (
    *(f"{name}.{suffix}" for name in _TEXTS for suffix in ("md", "tex")),
    *(f"{name}.{suffix}" for name in _PICTURES for suffix in ("pdf", "png")),
    *("runs.json", "runs.csv", "report.html"),
)
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: auto; padding: 1rem }}
table {{ border-collapse: collapse; display: block; overflow: auto }}
th, td {{ padding: .2rem .7rem; border-bottom: 1px solid #ddd }}
td[style] {{ white-space: nowrap }}
h3 {{ margin: 2rem 0 0 }} small {{ color: #555 }}
img {{ max-width: 100%; zoom: .5 }}
summary {{ cursor: pointer; margin: 1rem 0 }}
</style>
<h1>{title}</h1>
{body}
<p><small>fts-bench {version}</small></p>
</html>
"""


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
        for name in _FILES:
            check_writable(folder / name)
        yield folder
    finally:
        if new:
            with suppress(OSError):
                folder.rmdir()


def write_folder(result: ReproduceResult, folder: Path) -> None:
    """No file is replaced until all are made, or a stop would leave parts of two studies."""
    from fts_bench.report import documents, plots

    texts = [result.scorecard(), *result.paper_tables()]
    with ExitStack() as together:
        drafts = {name: together.enter_context(replacing(folder / name)) for name in _FILES}
        write_text(drafts["runs.json"], result.to_text("json"))
        write_text(drafts["runs.csv"], documents.csv_text(result.run_rows()))
        for name, blocks in zip(_TEXTS, texts, strict=True):
            write_text(drafts[f"{name}.md"], documents.markdown(blocks))
            write_text(drafts[f"{name}.tex"], documents.latex(blocks))
        images = []
        for name, figure in zip(_PICTURES, [*result.paper_figures(), result.plot()], strict=True):
            for suffix in ("pdf", "png"):
                plots.save(figure, drafts[f"{name}.{suffix}"])
            encoded = base64.b64encode(drafts[f"{name}.png"].read_bytes()).decode()
            about = html.escape(figure.get_suptitle())
            images.append(f'<img alt="{about}" src="data:image/png;base64,{encoded}">')
        write_text(drafts["report.html"], _page(result, texts, images))


def _page(result: ReproduceResult, texts: list[list[Block]], images: list[str]) -> str:
    from fts_bench.report.documents import html_fragment as fragment

    scorecard, *tables = texts
    *functions, convergence, thresholds = images
    # The page gets passed on, and commands hold local paths.
    verdicts = result.verdicts()
    sections = [
        fragment([*result.ending(result.conclusion), *scorecard, *result.details()]),
        f"<h2>{result.study.metrics[0].name.title()}</h2>",
        *map(fragment, [*tables, result.best_table()]),
        thresholds,
        f"<details><summary>Each row against ReLU</summary>{fragment(verdicts)}</details>"
        * bool(verdicts),
        "<h2>Convergence</h2>",
        convergence,
        fragment(result.convergence.blocks()),
        "<h2>The functions</h2>",
        *functions,
    ]
    title = result.titled(f"Flatten-T Swish (arXiv 1812.06247) on {result.data_title}")
    return _PAGE.format(title=html.escape(title), body="\n".join(sections), version=__version__)
