"""Call the Python API, print what comes of it, and leave with the right status."""

import os
import sys
import threading
from contextlib import redirect_stdout
from typing import Any

import typer

import fts_bench
from fts_bench.util.errors import Incomplete, InputError, Rejected


def carry_out(function: str, format: str, given: dict[str, Any]) -> None:
    """`given` is the command's options. Those left as None take the API's defaults."""
    given = {name: value for name, value in given.items() if value is not None}
    try:
        with redirect_stdout(sys.stderr):  # whatever the user's code prints is no result
            result = getattr(fts_bench, function)(**given)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from None
    except Incomplete as error:
        _print(error.result, format)
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
    except Rejected as rejection:
        _print(rejection.result, format)
        print(rejection, file=sys.stderr)
        raise typer.Exit(3) from None
    except KeyboardInterrupt as stop:
        _print(getattr(stop, "result", None), format)
        print(str(stop) or "Stopped.", file=sys.stderr, flush=True)
        # Python would wait for a thread that is still compiling.
        deadline = threading.Timer(0.5, os._exit, [130])
        deadline.daemon = True
        deadline.start()
        raise typer.Exit(130) from None
    _print(result, format)


def _print(result: Any, format: str) -> None:
    if result and format == "table":
        from rich.console import Console

        from fts_bench.report.render.terminal import show

        show(result.blocks(), Console())
    elif result:
        sys.stdout.write(result.to_text(format))
    sys.stdout.flush()
