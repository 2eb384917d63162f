"""The options with which `compare` and `sweep` use the user's own training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from fts_bench.api.requests.base import Request
from fts_bench.api.requests.shared import WithVerdicts
from fts_bench.core.options import Options, option
from fts_bench.core.recipe import Recipe
from fts_bench.core.settings import DataSource
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import listing

_LOOP_OPTIONS = ("score", "goal", "score_pattern", "resume")
# Besides the recipe and the data, these say how we would train, which a loop decides for itself.
_OTHER_TRAINING_OPTIONS = ("model", "metric", "device", "engine", "precision")


@dataclass(frozen=True, kw_only=True)
class WithScore(Request):
    """Says which of the user's values to judge."""

    score: str | None = option(
        None, "NAME", "Which of your values to judge, if a run has several.", refuse_repeats=True
    )
    goal: Literal["min", "max"] | None = option(
        None,
        "",
        "Whether a lower or a higher score is better. Not needed for one called loss or accuracy.",
    )


@dataclass(frozen=True, kw_only=True)
class WithLoop(WithVerdicts, WithScore):
    trainer: str | Callable[..., Any] | None = option(
        None,
        "FILE.PY:NAME",
        "Train with your own function, which takes activation and seed (and lr, to have it tuned) "
        "and returns a score. In Python, also the function itself.",
        refuse_repeats=True,
    )
    command: str | None = option(
        None,
        "TEMPLATE",
        "Train with your own program, as in 'python train.py --act {activation} --seed {seed} --lr "
        "{lr}'. Its last line must be the score, as a number or JSON.",
        refuse_repeats=True,
    )
    score_pattern: str | None = option(
        None,
        "REGEX",
        r"With --command, take the score from the last match in its output, as in 'loss (\S+)'.",
    )
    resume: bool = option(
        False,
        "",
        "Reuse the stored runs of a trainer or a command, if the files it names are unchanged.",
        in_rerun_command=False,
    )

    @property
    def has_loop(self) -> bool:
        return self.trainer is not None or self.command is not None

    def refuse_options_without_effect(self) -> None:
        """Refuse the loop's options without a loop, and our own training's options with one."""
        if not self.has_loop:
            if flags := self._given_flags(_LOOP_OPTIONS):
                raise InputError(
                    f"{flags[0]} works only with --trainer or --command. Leave it out."
                )
            return
        if self.trainer is not None and self.command is not None:
            raise InputError("--trainer and --command both say how to train. Give only one.")
        if self.trainer is not None and self.score_pattern is not None:
            raise InputError(
                "--score-pattern works only with --command. A trainer returns its score."
            )
        if self.resume and self.no_cache:
            raise InputError("--resume needs the store, which --no-cache turns off. Give only one.")

        kind = "trainer" if self.trainer is not None else "command"
        if self._given_flags(("layers",)):
            raise InputError(
                f"--layers measures a network while we train it, and we never see your {kind}'s. "
                "Leave it out, or give the network as -m file.py:name."
            )

        groups: list[type[Options]] = [Recipe, DataSource]
        ours = {declared.name for group in groups for declared in group.declared()}
        ignored = (ours - {"lr", "offline"}) | set(_OTHER_TRAINING_OPTIONS)
        if flags := self._given_flags(tuple(ignored)):
            raise InputError(
                f"Your {kind} decides how to train, so it would ignore {listing(flags)}. Set that "
                f"in the {kind} itself."
            )

    def _given_flags(self, names: tuple[str, ...]) -> list[str]:
        return [
            declared.flag
            for declared in self.declared()
            if declared.name in names
            and declared.name in self.given
            and getattr(self, declared.name) is not False
        ]
