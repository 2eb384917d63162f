"""Calls a function of the Python API, prints its result or its error, and sets the exit status."""

import os
import sys
import threading
from contextlib import redirect_stdout
from typing import Any

import typer

import fts_bench
from fts_bench.util.errors import Incomplete, InputError, Rejected

EXIT_INCOMPLETE = 1
EXIT_BAD_INPUT = 2
EXIT_REJECTED = 3  # by --fail-on
EXIT_INTERRUPTED = 130


def call_and_print(function_name: str, options: dict[str, Any], output_format: str) -> None:
    """Call `fts_bench.<function_name>` with the options that are not None."""
    given = {name: value for name, value in options.items() if value is not None}
    try:
        # stdout is for the result alone, so whatever the user's code prints goes to stderr.
        with redirect_stdout(sys.stderr):
            result = getattr(fts_bench, function_name)(**given)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(EXIT_BAD_INPUT) from None
    except Incomplete as error:
        _print_result(error.result, output_format)
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(EXIT_INCOMPLETE) from None
    except Rejected as rejection:
        _print_result(rejection.result, output_format)
        print(rejection, file=sys.stderr)
        raise typer.Exit(EXIT_REJECTED) from None
    except KeyboardInterrupt as stop:
        _print_result(getattr(stop, "result", None), output_format)
        print(str(stop) or "Stopped.", file=sys.stderr, flush=True)
        _force_exit_soon()
        raise typer.Exit(EXIT_INTERRUPTED) from None
    _print_result(result, output_format)


def _force_exit_soon() -> None:
    """On its way out, Python would otherwise wait for a thread that is still compiling a kernel."""
    timer = threading.Timer(0.5, os._exit, [EXIT_INTERRUPTED])
    timer.daemon = True
    timer.start()


def _print_result(result: Any, output_format: str) -> None:
    if not result:
        return
    if output_format == "table":
        from rich.console import Console

        from fts_bench.report.render.terminal import show

        show(result.blocks(), Console())
    else:
        sys.stdout.write(result.to_text(output_format))
    sys.stdout.flush()
