"""Questions about data that can be read in more than one way, and the error that asks them."""

import shlex
from collections import defaultdict
from dataclasses import dataclass

from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count


@dataclass(frozen=True)
class Answer:
    condition: str  # such as "If it is an input"
    option: str  # as a Python keyword, such as "keep_column"
    values: tuple[str | int, ...]  # the option is given once for each

    @property
    def flags(self) -> str:
        """As a shell takes them."""
        flag = f"--{self.option.replace('_', '-')}"
        return " ".join(f"{flag} {shlex.quote(str(value))}" for value in self.values)


@dataclass(frozen=True)
class Question:
    finding: str  # whole sentences
    answers: tuple[Answer, ...]  # the likeliest first


class Unclear(InputError):
    """The data can be read in more than one way, and options have to say which."""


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
    raise error


def _first_answers(questions: list[Question]) -> str:
    """Each question's first answer, as keyword arguments."""
    keywords: dict[str, list[str | int]] = defaultdict(list)
    for question in questions:
        answer = question.answers[0]
        keywords[answer.option] += answer.values
    arguments = []
    for option, values in keywords.items():
        distinct = list(dict.fromkeys(values))
        arguments.append(f"{option}={distinct if len(distinct) > 1 else distinct[0]!r}")
    return ", ".join(arguments)
