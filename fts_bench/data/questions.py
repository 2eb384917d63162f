"""Questions for the user about data that can be read in more than one way.

We never guess. Checks return `Question`s, and `ask` raises one error that lists them all, each
answer with the options to add to the command.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from fts_bench.data.raw import Column
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

Setting = tuple[str, str | int]  # an option as a Python keyword, and its value


@dataclass(frozen=True)
class Answer:
    """One possible answer, and the options that give it."""

    condition: str  # such as "If it is an input"
    settings: list[Setting]

    @property
    def flags(self) -> str:
        """The settings as command-line flags, quoted for a shell."""
        words = []
        for option, value in self.settings:
            words += [f"--{option.replace('_', '-')}", str(value)]
        return shlex.join(words)


@dataclass(frozen=True)
class Question:
    """What was found in the data, and the ways to settle it."""

    finding: str  # whole sentences
    answers: list[Answer]  # the likeliest first


class Unclear(InputError):
    """The data can be read in more than one way, and options have to say which."""


def keep(columns: Iterable[Column]) -> list[Setting]:
    """Return a --keep-column setting for each column."""
    return [("keep_column", column.argument) for column in columns]


def drop(columns: Iterable[Column]) -> list[Setting]:
    """Return a --drop-column setting for each column."""
    return [("drop_column", column.argument) for column in columns]


def ask(source: str, questions: list[Question]) -> None:
    """Raise one error with all the questions, if there are any."""
    if not questions:
        return
    lines = [f"{source} raises {count(len(questions), 'question')}. Nothing was trained."]
    for number, question in enumerate(questions, 1):
        lines += ["", f"{number}. {question.finding}"]
        lines += [f"   {answer.condition}, add: {answer.flags}" for answer in question.answers]
    error = Unclear("\n".join(lines))
    # A traceback shows notes, and the command line does not.
    error.add_note(f"\nIn Python, options are keywords, as in: {_first_answers(questions)}")
    raise error from None


def _first_answers(questions: list[Question]) -> str:
    """Each question's first answer, as keyword arguments."""
    keywords: dict[str, list[str | int]] = defaultdict(list)
    for question in questions:
        for option, value in question.answers[0].settings:
            keywords[option].append(value)
    arguments = []
    for option, values in keywords.items():
        argument = values if len(values) > 1 else values[0]
        arguments.append(f"{option}={argument!r}")
    return ", ".join(arguments)
