"""Runs the user's trainer in a process of its own, one for each slot.

A separate process can have its own log, cores and GPUs, and can be ended on Ctrl-C. It is kept
from one run to the next, since importing PyTorch again would take seconds. `trainer_server.py` is
the code that runs in it. The two exchange pickles through its stdin and stdout.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from fts_bench.core.run import RunSpec
from fts_bench.engines.external import trainer_server
from fts_bench.engines.external.processes import RunLog, end_process, start_process, wait_for
from fts_bench.engines.external.slots import Slot
from fts_bench.engines.external.trainer_server import TrainerCall, TrainerReply
from fts_bench.user_code.loops.trainer import TrainerLoop
from fts_bench.util.loading import local_modules_by_value

_SECONDS_TO_EXIT = 3  # for the trainer's own exit handlers, such as an experiment tracker's

_idle_processes: dict[tuple[str, Slot], "subprocess.Popen[bytes]"] = {}  # by study id and slot


def train(
    loop: TrainerLoop,
    run: RunSpec,
    slot: Slot,
    folder: Path,
    log: RunLog,
    check_cancelled: Callable[[], None],
) -> dict[str, float | None]:
    """Call the trainer once, and return its values by name. Raises `RunFailed` if it fails."""
    process = _idle_processes.pop((loop.study_id, slot), None)
    call = TrainerCall(
        code=None if process else loop.code,
        pickled_inputs=_pickled_inputs(loop, run),
        stdout=str(log.stdout),
        stderr=str(log.stderr),
    )
    process = process or _start_server(folder, slot)

    def exchange() -> TrainerReply:
        assert process.stdin and process.stdout
        pickle.dump(call, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)

    try:
        reply = wait_for(exchange, process, check_cancelled)
    except (EOFError, OSError):
        _close(process)
        raise log.failure(f"its process ended with status {process.returncode}") from None
    if reply.error:
        _close(process)  # an error may leave it broken, as one on a GPU does
        raise log.failure(reply.error)
    _idle_processes[loop.study_id, slot] = process
    return reply.returned


def close_idle_processes() -> None:
    """End the processes that wait for a next run, so that they give their memory back."""
    while _idle_processes:
        _close(_idle_processes.popitem()[1])


def _start_server(folder: Path, slot: Slot) -> "subprocess.Popen[bytes]":
    # With this process's search path, it finds the same libraries, and fts-bench itself.
    script = (
        f"import sys; sys.path[:] = {sys.path!r}; "
        f"from {trainer_server.__name__} import serve; serve()"
    )
    arguments = [sys.executable, "-c", script]
    return start_process(arguments, folder, slot, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _pickled_inputs(loop: TrainerLoop, run: RunSpec) -> bytes:
    offered: dict[str, Any] = {
        "activation": run.activation,  # the server turns it into a factory of modules
        "name": run.activation.name,
        "seed": run.seed,
        "lr": run.recipe.lr,
        "budget": loop.budget,
    }
    inputs = {name: offered[name] for name in loop.inputs}
    if run.activation.is_formula:
        return pickle.dumps(inputs)
    with local_modules_by_value():  # the user's own code
        return cloudpickle.dumps(inputs)


def _close(process: "subprocess.Popen[bytes]") -> None:
    """Close its pipes, which tells the server to exit. End it if it does not."""
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
    try:
        process.wait(_SECONDS_TO_EXIT)
    except subprocess.TimeoutExpired:
        end_process(process)
