"""What the help and the options of all commands share."""

from enum import StrEnum

import typer

from fts_bench.report.formats import FORMATS

Format = StrEnum("Format", list(FORMATS.values()))  # type: ignore[misc]
FORMAT = typer.Option("--format", help="How to print the result.", case_sensitive=False)


def examples_of(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  fts-bench {line}" for line in lines)
