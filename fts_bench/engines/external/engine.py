"""Trains one run with the user's loop: takes a share of the machine, runs it, reads its score."""

import re
import shlex
import time
from collections.abc import Callable
from pathlib import Path

from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.external.score import as_returned_values
from fts_bench.core.run import RunSpec
from fts_bench.engines.external import trainer_process
from fts_bench.engines.external.processes import RunLog, start_process, wait_for
from fts_bench.engines.external.slots import Slot, free_slot
from fts_bench.user_code.loops import output
from fts_bench.user_code.loops.command import CommandLoop
from fts_bench.user_code.loops.loop import TrainingLoop
from fts_bench.user_code.loops.named_files import edited_code
from fts_bench.user_code.loops.trainer import TrainerLoop
from fts_bench.util.digests import digest
from fts_bench.util.errors import RunFailed, summary
from fts_bench.util.phrases import listing

Returned = dict[str, float | None]


def run_loop(run: RunSpec, check_cancelled: Callable[[], None]) -> ExternalRecord:
    """Return the run's record, or raise `RunFailed`.

    `check_cancelled` is called several times a second. If it raises, the run's processes are ended.
    """
    loop = run.model
    assert isinstance(loop, TrainingLoop)
    # A worker on another machine may not have the folder in which the study was started.
    folder = loop.working_folder if loop.working_folder.is_dir() else Path.cwd()
    with free_slot(loop, check_cancelled) as slot:
        if edited := edited_code(loop.checksums, folder):
            raise RunFailed(
                f"{listing(edited)} is missing or has changed since the study began, so its runs "
                "could not be compared"
            )
        log = RunLog.create(loop.log_folder, _log_name(loop, run))
        start = time.perf_counter()
        if isinstance(loop, TrainerLoop):
            returned = trainer_process.train(loop, run, slot, folder, log, check_cancelled)
        else:
            assert isinstance(loop, CommandLoop)
            returned = _run_command(loop, run, slot, folder, log, check_cancelled)
        seconds = time.perf_counter() - start
    return ExternalRecord.of(run, returned, wall_seconds=seconds, log=str(log.stdout))


def _log_name(loop: TrainingLoop, run: RunSpec) -> str:
    name = run.activation.name
    safe_name = re.sub(r"[^a-z0-9.-]+", "_", name)[:40]
    if safe_name != name:  # two formulas may differ only in what was replaced
        safe_name += f"_{digest(name)[:6]}"
    parts = [safe_name, f"seed{run.seed}"]
    if loop.takes_learning_rate:
        parts.append(f"lr{run.recipe.lr!r}")
    if loop.budget < 1:
        parts.append(f"budget{loop.budget:g}")
    return "-".join(parts)


def _run_command(
    loop: CommandLoop,
    run: RunSpec,
    slot: Slot,
    folder: Path,
    log: RunLog,
    check_cancelled: Callable[[], None],
) -> Returned:
    arguments = loop.arguments(run)
    try:
        with log.stdout.open("wb") as stdout, log.stderr.open("wb") as stderr:
            process = start_process(arguments, folder, slot, stdout=stdout, stderr=stderr)
    except OSError as error:
        raise RunFailed(f"the command could not start ({summary(error)})") from None
    exit_status = wait_for(process.wait, process, check_cancelled)
    if exit_status:
        raise log.failure(f"`{shlex.join(arguments)}` ended with status {exit_status}")
    if loop.score_pattern:
        return _score_by_pattern(loop.score_pattern, log)

    (last_line,) = output.last_lines(log.stdout, 1) or [""]
    if returned := output.values_in_line(last_line):
        return returned
    raise log.failure(
        "the last line that it printed is neither a number nor a JSON object of numbers. Print the "
        "score last, or give --score-pattern",
        about_stdout=True,
    )


def _score_by_pattern(pattern: str, log: RunLog) -> Returned:
    for stream in (log.stdout, log.stderr):  # Python's logging prints to stderr
        try:
            score = output.last_match(pattern, output.lines_of(stream))
        except ValueError as error:
            raise log.failure(f"{error}. Print it without", about_stdout=True) from None
        if score is not None:
            return as_returned_values(score)
    raise log.failure("--score-pattern found no number in what it printed", about_stdout=True)
