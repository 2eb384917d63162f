"""A request is one call of a command: the values of its options, and which of them were given."""

import os
import shlex
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from inspect import signature
from numbers import Real
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

from fts_bench.core.options import Option, Options, as_list
from fts_bench.core.settings import DataSource
from fts_bench.util.errors import InputError, suggestion


@dataclass(frozen=True, kw_only=True)
class Request(Options):
    command_name: ClassVar[str]  # as typed after `fts-bench`
    _none_is_a_value: ClassVar[tuple[str, ...]] = ()  # options where None is not "the default"
    given: frozenset[str] = field(default=frozenset(), init=False)  # the options that were passed

    @classmethod
    def of(cls, *positional: Any, **keywords: Any) -> Self:
        """Return the request for a call's arguments. None leaves an option at its default."""
        known = {declared.name for declared in cls.declared()}
        for name in keywords.keys() - known:
            raise InputError(f"There is no option '{name}' here.{suggestion(name, known)}")
        given = {}
        for name, value in signature(cls).bind(*positional, **keywords).arguments.items():
            if value is not None or name in cls._none_is_a_value:
                given[name] = value
        request = cls(**given)
        object.__setattr__(request, "given", frozenset(given))  # the dataclass is frozen
        return request

    @property
    def rerun_command(self) -> str | None:
        """The command line that gives the same result. None if an option is a Python object."""
        words = ["fts-bench", self.command_name]
        for declared in self.declared():
            if declared.name not in self.given or not declared.in_rerun_command:
                continue
            values = self._values_as_typed(declared)
            if values is None:
                return None
            for value in values:
                if declared.is_argument:
                    words.append(str(value))
                elif declared.value_type is not bool:
                    words += [declared.flag, str(value)]
                elif value:
                    words.append(declared.flag)
        return shlex.join(words)

    def _values_as_typed(self, declared: Option) -> list[Any] | None:
        """Return one value for each use of the option's flag, or None if they cannot be typed."""
        value = getattr(self, declared.name)
        if isinstance(value, Mapping) or (declared.is_argument and hasattr(value, "columns")):
            return None
        values = as_list(value)
        if declared.name == "dataset" and isinstance(self, DataSource):
            values = self.datasets
        # A model given as numbers is one list of widths, and not several models.
        command_line_types: Any = str if declared.name == "model" else str | os.PathLike | Real
        return values if all(isinstance(item, command_line_types) for item in values) else None


Arguments = ParamSpec("Arguments")
AnyRequest = TypeVar("AnyRequest", bound=Request)
AnyResult = TypeVar("AnyResult")


def takes_options_of(
    request_class: Callable[Arguments, AnyRequest],
) -> Callable[[Callable[[AnyRequest], AnyResult]], Callable[Arguments, AnyResult]]:
    """Turn a function of one request into a function of that request's options.

    So `def train(request: Train)` is called as `train(activation="gelu", epochs=3)`.
    Type checkers, `inspect.signature` and `help` all see the options as its parameters.
    """
    options: Any = request_class  # to a type checker it is only a callable, without `of`

    def decorate(function: Callable[[AnyRequest], AnyResult]) -> Callable[Arguments, AnyResult]:
        @wraps(function)
        def call(*positional: Arguments.args, **keywords: Arguments.kwargs) -> AnyResult:
            return function(options.of(*positional, **keywords))

        lines = [f"{function.__doc__}\n"]
        for declared in options.declared():
            entry = f"{declared.name}: {declared.explanation}"
            lines.append(textwrap.fill(entry, 88, subsequent_indent="    "))
        call.__doc__ = "\n".join(lines)
        returns = signature(function).return_annotation
        vars(call)["__signature__"] = signature(request_class).replace(return_annotation=returns)
        return call

    return decorate
