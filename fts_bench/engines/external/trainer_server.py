"""The code in a trainer's process: it loads the user's function, and calls it for each run.

`trainer_process.py` starts that process, sends it a `TrainerCall` for each run, and gets a
`TrainerReply`.
"""

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from fts_bench.core.external.score import as_returned_values
from fts_bench.util import loading
from fts_bench.util.errors import summary


class TrainerCall(NamedTuple):
    code: str | bytes | None  # in the first call only: `file.py:name`, or the function's pickle
    pickled_inputs: bytes  # a dictionary of keywords for the trainer
    stdout: str  # the run's log files
    stderr: str


class TrainerReply(NamedTuple):
    returned: dict[str, float | None]
    error: str = ""  # in one line


def serve() -> None:
    """Answer calls until the parent closes the pipe."""
    calls, replies = _take_over_pipes()
    trainer = None
    while True:
        try:
            call: TrainerCall = pickle.load(calls)
        except EOFError:
            return
        _redirect(sys.stdout.fileno(), call.stdout, os.O_WRONLY | os.O_APPEND)
        _redirect(sys.stderr.fileno(), call.stderr, os.O_WRONLY | os.O_APPEND)
        try:
            trainer = trainer or _load(call.code)
            reply = _call(trainer, pickle.loads(call.pickled_inputs))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            reply = TrainerReply({}, summary(error) + loading.where_raised(error))
        pickle.dump(reply, replies)
        replies.flush()


def _take_over_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Move the pipes to the parent off stdin and stdout, where the trainer could disturb them."""
    calls = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    _redirect(sys.stdin.fileno(), os.devnull, os.O_RDONLY)
    return calls, replies


def _redirect(descriptor: int, path: str, flags: int) -> None:
    """Point a file descriptor at a file. That also catches what C libraries and children print."""
    opened = os.open(path, flags)
    os.dup2(opened, descriptor)
    os.close(opened)


def _load(code: str | bytes | None) -> Callable[..., Any]:
    if isinstance(code, bytes):
        return pickle.loads(code)
    assert code
    return loading.import_permanently(code)


def _call(trainer: Callable[..., Any], inputs: dict[str, Any]) -> TrainerReply:
    if "activation" in inputs:
        from fts_bench.activations.modules import make_layer  # imports torch

        inputs["activation"] = partial(make_layer, inputs["activation"])
    result = trainer(**inputs)
    if returned := as_returned_values(result):
        return TrainerReply(returned)
    what = "None" if result is None else f"a {type(result).__name__}"
    error = f"the trainer returned {what}. Make it return a number, or a dictionary of numbers"
    return TrainerReply({}, error)
