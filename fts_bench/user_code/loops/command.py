"""--command: the user's training program, as a template of its command line.

The template is split into words once, and each run's values are then put into those words. No
shell is involved, so an activation's text is always one argument, whatever characters it has.
"""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fts_bench.core.run import RunSpec
from fts_bench.user_code.loops.loop import TrainingLoop
from fts_bench.user_code.loops.named_files import checksums_of, files_named_in
from fts_bench.util.errors import InputError, suggestion, summary

_INPUTS = ("activation", "seed", "lr", "budget")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")  # but not a shell variable, ${name}
_SHELL_SYNTAX = re.compile(r"\|\|?|&&?|;|<|[12&]?>.*")  # as a whole word
_SHELLS = ("sh", "bash", "zsh", "dash", "fish")
_EXAMPLE = "--command 'python train.py --act {activation} --seed {seed}'"


@dataclass(frozen=True, kw_only=True)
class CommandLoop(TrainingLoop):
    words: tuple[str, ...]  # the program and its arguments, with placeholders
    score_pattern: str | None = None  # the user's --score-pattern

    kind = "command"

    def arguments(self, run: RunSpec) -> list[str]:
        """Return the command line of one run."""
        values = {
            "activation": run.activation.text,
            "seed": str(run.seed),
            "lr": repr(run.recipe.lr),
            "budget": f"{self.budget:g}",
        }
        return [_PLACEHOLDER.sub(lambda match: values[match[1]], word) for word in self.words]

    def identity(self) -> dict[str, Any]:
        return {
            "command": self.words,
            "pattern": self.score_pattern,
            "files": dict(self.checksums),
            "folder": str(self.working_folder),
        }


def parse_command(
    template: str, score_pattern: str | None, runs_here: bool, **settings: Any
) -> CommandLoop:
    """Check the template, and return its loop. `settings` are fields of `TrainingLoop`.

    `runs_here` is false if the command will run on a cluster, which may have other programs.
    """
    words = _split(template)
    inputs = frozenset(name for word in words for name in _PLACEHOLDER.findall(word))
    _check_placeholders(inputs)
    _refuse_shell_syntax(words)
    if runs_here and not shutil.which(words[0]):
        raise InputError(
            f"--command starts with '{words[0]}', but there is no such program to run. Start it "
            f"with an interpreter or a full path, as in {_EXAMPLE}."
        )
    if score_pattern is not None:
        _check_pattern(score_pattern)
    # The program itself counts only as the user's own script, and not as an installed interpreter.
    files = files_named_in(words[1:] if Path(words[0]).is_absolute() and words[1:] else words)
    scripts = [name for name in files if name.endswith((".py", ".sh"))]
    return CommandLoop(
        name=Path((scripts or words)[0]).name,
        description=template,
        words=tuple(words),
        score_pattern=score_pattern,
        inputs=inputs,
        checksums=checksums_of(files),
        **settings,
    )


def _split(template: str) -> list[str]:
    if not isinstance(template, str):
        raise InputError(f"--command must be one string, as in {_EXAMPLE}.")
    lexer = shlex.shlex(template.replace("\\\n", " "), posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if os.name == "nt":  # where a backslash separates folders
        lexer.escape = ""
    try:
        words = [os.path.expanduser(word) for word in lexer]  # noqa: PTH111 (not all are paths)
    except ValueError as error:
        raise InputError(
            f"--command cannot be split into words ({error}). Check its quotes."
        ) from None
    if not words:
        raise InputError(f"--command is empty. Give a command line, as in {_EXAMPLE}.")
    return words


def _check_placeholders(inputs: frozenset[str]) -> None:
    if unknown := inputs.difference(_INPUTS):
        name = min(unknown)
        raise InputError(
            f"--command has {{{name}}}, which is no placeholder.{suggestion(name, _INPUTS)} "
            "Use {activation}, {seed}, {lr} and {budget}."
        )
    if "activation" not in inputs:
        raise InputError(
            f"--command has no {{activation}}, so every run would be the same. Write {_EXAMPLE}."
        )
    if "seed" not in inputs:
        raise InputError(
            "--command has no {seed}. A verdict needs several runs of each activation, paired by "
            f"seed. Make the program take one, as in {_EXAMPLE}."
        )


def _refuse_shell_syntax(words: list[str]) -> None:
    if re.match(r"\w+=", words[0]):
        raise InputError(
            f"--command does not run in a shell, so it cannot start with {words[0]}. Put 'env' "
            "before that."
        )
    if operators := list(filter(_SHELL_SYNTAX.fullmatch, words)):
        raise InputError(
            f"--command does not run in a shell, so '{operators[0]}' would be passed as an "
            "argument. Use --score-pattern to find a score in any output, or run a script."
        )
    for index, word in enumerate(words[:-2]):
        runs_a_script = Path(word).name in _SHELLS and re.fullmatch(r"-\w*c", words[index + 1])
        if runs_a_script and "{activation}" in words[index + 2]:
            raise InputError(
                f"In the script of {word} -c, a shell would run an activation's text as code. Pass "
                f"""it as an argument: {word} -c '... "$1" ...' _ {{activation}}."""
            )


def _check_pattern(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise InputError(
            f"--score-pattern is no regular expression ({summary(error)}). Write one such as "
            r"'val loss (\S+)'."
        ) from None
    if groups != 1:
        raise InputError(
            f"--score-pattern has {groups} groups in brackets, but it needs exactly one, around "
            r"the number. Write one such as 'val loss (\S+)'."
        )
