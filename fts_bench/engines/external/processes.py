"""Starts the processes of a user's training loop, logs their output, and ends them on Ctrl-C."""

import os
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from fts_bench.engines.external.slots import Slot
from fts_bench.user_code.loops.output import last_lines
from fts_bench.util.errors import RunFailed

Answer = TypeVar("Answer")

_POLL_SECONDS = 0.05
_SECONDS_TO_TERMINATE = 0.3  # after which a process is killed
_LINES_IN_A_FAILURE = 8
_MAX_LINE_LENGTH = 200


class RunLog(NamedTuple):
    """The two files that keep what one run prints. The score is looked for in the first."""

    stdout: Path
    stderr: Path

    @classmethod
    def create(cls, folder: Path, name: str) -> "RunLog":
        log = cls(folder / f"{name}.out", folder / f"{name}.err")
        folder.mkdir(parents=True, exist_ok=True)
        for path in log:
            path.write_bytes(b"")
        return log

    def failure(self, reason: str, about_stdout: bool = False) -> RunFailed:
        """Return the error to raise, with the last lines of the file most likely to explain it."""
        for path in (self.stdout, self.stderr) if about_stdout else (self.stderr, self.stdout):
            if lines := last_lines(path, _LINES_IN_A_FAILURE):
                quoted = [f"  {line[:_MAX_LINE_LENGTH]}" for line in lines]
                return RunFailed(reason, "\n".join([f"The last lines of {path}:", *quoted]))
        return RunFailed(reason, "It printed nothing.")


def start_process(
    arguments: list[str], folder: Path, slot: Slot, **streams: Any
) -> "subprocess.Popen[bytes]":
    """Start a process with the slot's share of the machine. `streams` are those of `Popen`."""
    # Without buffering, its log can be followed while it runs.
    environment = os.environ | slot.environment() | {"PYTHONUNBUFFERED": "1"}
    streams.setdefault("stdin", subprocess.DEVNULL)
    # In a session of its own, it does not get the terminal's Ctrl-C. A script that catches Ctrl-C
    # could otherwise print the score of half a run, and we would store that as a finished one.
    return subprocess.Popen(
        arguments,
        cwd=folder,
        env=environment,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        **streams,
    )


def wait_for(
    blocking_call: Callable[[], Answer],
    process: "subprocess.Popen[bytes]",
    check_cancelled: Callable[[], None],
) -> Answer:
    """Return the call's result as soon as it has one. If cancelled, end the process and raise."""
    answer: Future[Answer] = Future()

    def call() -> None:
        try:
            answer.set_result(blocking_call())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    try:
        while not wait([answer], _POLL_SECONDS).done:
            check_cancelled()
    except BaseException:
        end_process(process)
        raise
    return answer.result()


def end_process(process: "subprocess.Popen[bytes]") -> None:
    """End a process and all that it has started, such as the workers of a data loader."""
    try:
        parent = psutil.Process(process.pid)
        family = [parent, *parent.children(recursive=True)]
    except psutil.Error:  # it has ended already
        return
    for member in family:
        with suppress(psutil.Error):
            member.terminate()
    _, still_running = psutil.wait_procs(family, timeout=_SECONDS_TO_TERMINATE)
    for member in still_running:
        with suppress(psutil.Error):
            member.kill()
    process.wait()
