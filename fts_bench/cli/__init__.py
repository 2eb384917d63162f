"""The command line: thin Typer commands over the Python API. `main` is its entry point."""

import io
import os
import signal
import sys


def main() -> None:
    """Run the app. Failures of the machine end in a one-line message, and not in a traceback."""
    try:
        _stop_cleanly_on_signals()
        _run_app()
    except KeyboardInterrupt:  # while importing or printing; a running study handles it itself
        _exit_now("Stopped.", 130)
    except MemoryError:
        _exit_now("Error: out of memory. Use less data, a smaller model or fewer --jobs.", 1)
    except ImportError as error:
        remedy = "Raise any `ulimit -v`, as PyTorch maps several GB, or install fts-bench again"
        _exit_now(f"Error: a library cannot be loaded ({error}). {remedy}.", 1)
    except OSError as error:
        _exit_now(f"Error: {error}", 1)


def _stop_cleanly_on_signals() -> None:
    """Treat a job scheduler's SIGTERM and a closed terminal's SIGHUP like Ctrl-C."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP, and `nohup` asks us to ignore it.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, signal.default_int_handler)


def _run_app() -> None:
    # Python sets a stream to None if the shell has closed it.
    if sys.stdout is None:
        _exit_now("Error: stdout is closed. To discard the output, send it to /dev/null.", 2)
    if sys.stderr is None:
        sys.stderr = io.StringIO()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    from fts_bench.cli.commands import app  # imported here, so that Ctrl-C meanwhile is caught

    try:
        app(prog_name="fts-bench")
    finally:
        sys.stdout.flush()


def _exit_now(message: str, status: int) -> None:
    """Skip Python's normal shutdown, which would flush a broken stdout and fail a second time."""
    try:
        print(message, file=sys.stderr, flush=True)
    finally:
        os._exit(status)
