"""From --trainer or --command to the task of a study, and to the activations that it is given."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from fts_bench.activations.parsing import parse_activation
from fts_bench.api.requests.loops import WithLoop
from fts_bench.core.activation import Activation
from fts_bench.core.external.score import UNNAMED, ExternalScore
from fts_bench.studies.setup.activations import ActivationParser
from fts_bench.user_code.loops.command import parse_command
from fts_bench.user_code.loops.loop import TrainingLoop
from fts_bench.user_code.loops.trainer import TrainerLoop, parse_trainer
from fts_bench.util import loading
from fts_bench.util.errors import InputError


def requested_loop(request: WithLoop) -> TrainingLoop | None:
    """Return the user's training loop after checking it, or None if there is none."""
    request.refuse_options_without_effect()
    if not request.has_loop:
        return None
    if request.score or request.score_pattern:
        # The score's name is known already, so a missing --goal need not wait for the first run.
        ExternalScore.named(request.score or UNNAMED, request.goal)
    settings: dict[str, Any] = {
        "score": request.score,
        "goal": request.goal,
        "resume": request.resume,
        "runs_at_once": request.jobs or 1,
        "log_folder": _new_log_folder(request),
    }
    loop: TrainingLoop
    if request.trainer is not None:
        loop = parse_trainer(request.trainer, **settings)
        remedy = "Give it an argument called lr"
    else:
        assert request.command is not None
        runs_here = request.scheduler is None
        loop = parse_command(request.command, request.score_pattern, runs_here, **settings)
        remedy = "Put {lr} in the command"
    has_candidates = request.given & {"activation", "candidates", "space"}
    if not has_candidates and not loop.takes_activation_module:
        raise InputError(f"Give -a the activations to try, as {loop.name} names them.")
    if "lr" in request.given and not loop.takes_learning_rate:
        raise InputError(f"{loop.name} would ignore --lr. {remedy}, or leave --lr out.")
    return loop


def _new_log_folder(request: WithLoop) -> Path:
    """Return a folder for this study's logs. The first run creates it."""
    store = request.store_file
    parent = store.with_name(f"{store.stem}-logs") if store else _temporary_logs()
    return parent.absolute() / datetime.now().strftime("%Y-%m-%d_%H-%M-%S.%f")


def _temporary_logs() -> Path:
    return Path(tempfile.mkdtemp(prefix="fts-bench-logs-"))


def activation_parser(loop: TrainingLoop | None, sweeping: bool = False) -> ActivationParser:
    """Return the function that turns a value of -a or --baseline into an activation."""
    if loop is None:
        return parse_activation

    def parse_as_module(
        given: Any, short_name: str | None = None, listed: Sequence[Activation] = ()
    ) -> Activation:
        activation = parse_activation(given, short_name, listed)
        if activation.gated and isinstance(loop, TrainerLoop) and loop.overlooks_gates:
            raise InputError(
                f"{activation.family} is gated: it splits its input in two, and returns half as "
                f"many values. {loop.name} never looks at activation.gated, so the layer would be "
                "halved. If activation.gated is true, make the layer before it twice as wide."
            )
        return activation

    def parse_as_text(
        given: Any, short_name: str | None = None, listed: Sequence[Activation] = ()
    ) -> Activation:
        if not isinstance(given, str) or not given.strip():
            raise InputError(
                f"{loop.name} takes an activation as text, and {given!r} is none. Give a name, a "
                "formula or file.py:name."
            )
        # A sweep has to know the parameter that it varies. All else is passed on as it was typed.
        if sweeping and not loading.file_of(given):
            with suppress(InputError):
                parsed = parse_activation(given, short_name, listed)
                if parsed.parameters and not parsed.pinned:
                    return replace(parsed, typed=given)
        return Activation(short_name or given, given, source=given, typed=given)

    return parse_as_module if loop.takes_activation_module else parse_as_text
