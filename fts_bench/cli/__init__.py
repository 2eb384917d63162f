"""The command line: thin Typer commands over the Python API."""

import io
import os
import signal
import sys


def main() -> None:
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        _run()
    except KeyboardInterrupt:  # while importing or printing; a study has its own words
        _leave("Stopped.", 130)
    except MemoryError:
        _leave("Error: out of memory. Use less data, a smaller model or fewer --jobs.", 1)
    except ImportError as error:
        remedy = "Raise any `ulimit -v`, as PyTorch maps several GB, or install fts-bench again"
        _leave(f"Error: a library cannot be loaded ({error}). {remedy}.", 1)
    except OSError as error:
        _leave(f"Error: {error}", 1)


def _run() -> None:
    if sys.stdout is None:
        _leave("Error: stdout is closed. To discard the output, send it to /dev/null.", 2)
    sys.stderr = sys.stderr or io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    from fts_bench.cli.commands import app  # here, where Ctrl-C is caught

    try:
        app(prog_name="fts-bench")
    finally:
        sys.stdout.flush()


def _leave(message: str, status: int) -> None:
    """At once: on its usual way out, Python would try the failed output again."""
    try:
        print(message, file=sys.stderr, flush=True)
    finally:
        os._exit(status)
