"""Builds a Typer command from a request class, so that no option is declared a second time."""

from collections.abc import Sequence
from dataclasses import field, make_dataclass
from enum import StrEnum
from inspect import getdoc
from typing import Annotated, Any

import typer

from fts_bench.api.requests.base import Request
from fts_bench.cli.outcome import call_and_print
from fts_bench.core.options import Option
from fts_bench.report.formats import FORMATS
from fts_bench.util.phrases import PASTED_SIGNS

Format = StrEnum("Format", list(FORMATS.values()))  # type: ignore[misc]
_FORMAT_OPTION = typer.Option("--format", help="How to print the result.", case_sensitive=False)


def add_command(
    app: typer.Typer,
    request: type[Request],
    function_name: str,
    examples: Sequence[str],
    more_help: str = "",
) -> None:
    """Add a command that takes the request's options, and calls `fts_bench.<function_name>`."""

    def run(parsed: Any) -> None:
        options = vars(parsed)
        output_format = options.pop("format")
        call_and_print(function_name, options, output_format)

    # Typer reads a command's parameters from the signature of whatever it calls. A dataclass is
    # the simplest callable whose signature can be built at run time, and creating one calls `run`.
    # Every default is None, so that the request can tell which options were typed.
    fields: list[tuple[str, Any, Any]] = [
        (declared.name, _annotation(declared), field(default=None))
        for declared in request.declared()
    ]
    fields.append(("format", Annotated[Format, _FORMAT_OPTION], field(default="table")))
    command = make_dataclass(
        request.command_name, fields, namespace={"__post_init__": run}, eq=False, repr=False
    )
    description = f"{getdoc(request)}\n\n{more_help}"
    app.command(request.command_name, help=description, epilog=examples_text(examples))(command)


def examples_text(examples: Sequence[str]) -> str:
    """Return the end of a --help page. Each example is what follows `fts-bench`."""
    lines = [f"  fts-bench {example}" for example in examples]
    return "\n".join(["\b", "Examples:", *lines])  # \b tells Click not to rewrap the lines


def _annotation(declared: Option) -> Any:
    """Return the annotated type from which Typer makes the option's flag."""

    def number(text: str) -> float | str:  # Click quotes this function's name in its errors
        if declared.is_keyword(text):
            return text.translate(PASTED_SIGNS)
        return float(text.translate(PASTED_SIGNS))

    value_type: Any = declared.value_type
    if declared.repeatable or declared.refuse_repeats:
        value_type = list[value_type]
    if declared.is_argument:
        parameter = typer.Argument(metavar=declared.metavar, help=declared.explanation)
    else:
        parameter = typer.Option(
            *filter(None, [declared.flag, declared.short]),
            metavar="|".join(declared.choices) or declared.metavar or None,
            help=declared.explanation,
            parser=number if declared.value_type is float else None,
        )
    return Annotated[value_type | None, parameter]
