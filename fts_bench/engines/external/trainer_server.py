"""The code in a trainer's process: for each run, it loads the user's function and calls it.

`trainer_process.py` starts that process, sends it a `TrainerCall` for each run, and gets a
`TrainerReply`.
"""

import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, BinaryIO, NamedTuple

from fts_bench.core.activation import Activation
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
    code: str | bytes = ""
    while True:
        try:
            call: TrainerCall = pickle.load(calls)
        except EOFError:
            return
        _redirect(sys.stdout.fileno(), call.stdout, os.O_WRONLY | os.O_APPEND)
        _redirect(sys.stderr.fileno(), call.stderr, os.O_WRONLY | os.O_APPEND)
        inputs: dict[str, Any] = {}
        try:
            code = call.code or code
            with _load_afresh(code) as trainer:
                inputs = pickle.loads(call.pickled_inputs)
                reply = _call(trainer, inputs)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            reply = TrainerReply(
                {}, summary(error) + loading.where_raised(error) + _hint(error, inputs)
            )
        pickle.dump(reply, replies)
        replies.flush()


def _hint(error: BaseException, inputs: dict[str, Any]) -> str:
    """Return a likely cause to append to the error's summary, or an empty string."""
    is_gated = "activation" in inputs and inputs["activation"].gated
    if is_gated and re.search("shape|size|dimension", str(error)):
        return ". A gated activation halves its input, so make the layer before it twice as wide"
    return ""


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


def _load_afresh(code: str | bytes) -> AbstractContextManager[Callable[..., Any]]:
    """Load the user's code again for each run, so that none sees the variables of an earlier one.

    Installed libraries stay imported.
    """
    if isinstance(code, bytes):
        return nullcontext(pickle.loads(code))
    return loading.imported(code)


class _ActivationFactory:
    """What a trainer gets as `activation`. It counts the layers that it makes."""

    def __init__(self, activation: Activation) -> None:
        self.activation = activation
        self.gated = activation.gated  # the trainer must then double each layer's input
        self.layers_made = 0

    def __call__(self, width: Any = None, inplace: bool = False) -> Any:
        from fts_bench.activations.modules import make_layer  # imports torch

        self.layers_made += 1
        return make_layer(self.activation, width, inplace)

    def __deepcopy__(self, memo: Any) -> "_ActivationFactory":
        return self  # so that the layers of a copied configuration are counted too


def _call(trainer: Callable[..., Any], inputs: dict[str, Any]) -> TrainerReply:
    factory = None
    if "activation" in inputs:
        factory = inputs["activation"] = _ActivationFactory(inputs["activation"])
    result = trainer(**inputs)
    if factory and not factory.layers_made and "name" not in inputs:
        return TrainerReply({}, "the trainer never called activation(). Call it for each layer")
    if returned := as_returned_values(result):
        return TrainerReply(returned)
    what = "None" if result is None else f"a {type(result).__name__}"
    error = f"the trainer returned {what}. Make it return a number, or a dictionary of numbers"
    return TrainerReply({}, error)
