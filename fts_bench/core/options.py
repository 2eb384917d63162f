"""How the options of all commands are declared.

An option is declared once, as a dataclass field made by `option(...)`. Its command-line flag,
Python keyword, help text and validation all follow from that field.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache
from inspect import get_annotations
from typing import Any, ClassVar, Literal, get_args, get_origin

from fts_bench.util.errors import InputError, require, require_count

_FALSE_WORDS = ("0", "false", "no", "off")


@dataclass(frozen=True)
class Option:
    """Everything that is known about one option."""

    metavar: str  # the placeholder for its value in --help
    help: str
    short: str = ""  # a one-letter flag, such as -a
    default_text: str = ""  # shown in --help instead of the default value
    env_var: str = ""  # the environment variable that is read if the option is not given
    within: tuple[int, int] | None = None  # the lowest and highest value of a whole number
    # A test that the value must pass, and the words for an error: "--lr must be <words>".
    must: tuple[Callable[[Any], object], str] | None = None
    keywords: tuple[str, ...] = ()  # words that are accepted instead of a number, such as "auto"
    repeatable: bool = False  # also true if the field's type allows an Iterable
    refuse_repeats: bool = False  # giving it twice is an error, instead of the last value winning
    is_argument: bool = False  # on the command line it is positional, and has no flag
    caption: str = ""  # how a table's caption mentions it, with {} for the value
    caption_only_if_set: bool = False  # the caption leaves it out at its default
    in_rerun_command: bool = True  # false if it changes neither the results nor the data found

    # `Options.declared` fills these in from the dataclass field.
    name: str = ""
    default: Any = None
    value_type: type = str  # of one value on the command line
    choices: tuple[str, ...] = ()

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def explanation(self) -> str:
        """The help text, followed by the default and the environment variable."""
        default_values = [str(value) for value in as_list(self.default) if value is not False]
        default = self.default_text or ", ".join(default_values)
        parts = [self.help]
        if default:
            parts.append(f"[default: {default}]")
        if self.env_var:
            parts.append(f"[env: {self.env_var}]")
        return "  ".join(parts)

    def is_keyword(self, text: str) -> bool:
        """Whether the text is one of `keywords`, alone or with a number, as in `auto:3e-4`."""
        return text.lower().partition(":")[0] in self.keywords

    def accept(self, value: Any) -> Any:
        """Return the value, validated and converted. Raises `InputError` if it is not allowed.

        Numbers are converted to the declared type, so that 0 and 0.0 find the same stored run.
        """
        if self.env_var and not value:
            value = self._from_environment(value)
        if self.refuse_repeats and lists_several(value):
            value = self._only_value(value)
        is_free_form = self.value_type is str and not self.choices and not self.must
        if value is None or is_free_form:
            return value
        if self.repeatable:
            return tuple(self._validated(item) for item in as_list(value))
        return self._validated(value)

    def _from_environment(self, fallback: Any) -> Any:
        setting = os.environ.get(self.env_var)
        if not setting:
            return fallback
        if self.value_type is bool:
            return setting.lower() not in _FALSE_WORDS
        return setting

    def _only_value(self, values: Any) -> Any:
        if len(values) > 1:
            raise InputError(
                f"{self.flag} is given {len(values)} times, but a study takes only one. "
                "Run a separate study for each."
            )
        (value,) = values
        return value

    def _validated(self, value: Any) -> Any:
        name = self.flag.removeprefix("--")
        if isinstance(value, str) and self.is_keyword(value):
            keyword, colon, number = value.lower().partition(":")
            return f"{keyword}:{self._validated(number)}" if colon else keyword
        if self.value_type is bool:  # bool("no") would be True
            require(value in (True, False), name, repr(value), "True or False")
        if self.within:
            require_count(name, value, *self.within)
        try:
            value = str(value).lower() if self.value_type is str else self.value_type(value)
        except (TypeError, ValueError):
            raise InputError(
                f"{self.flag} is {value!r}, which has the wrong type. Give a number."
            ) from None
        if self.choices:
            require(value in self.choices, name, value, " or ".join(self.choices))
        if self.must:
            test, wanted = self.must
            require(test(value), name, value, wanted)
        return value


def option(default: Any, metavar: str, help: str, **settings: Any) -> Any:
    """Return a dataclass field that declares an option. `settings` are fields of `Option`."""
    return field(default=default, metadata={Option: Option(metavar, help, **settings)})


@dataclass(frozen=True)
class Options:
    """A group of options, which validates its values when it is created.

    A subclass may redeclare an inherited option as a plain field, to give it another type or
    default. The help text and validation are then inherited.
    """

    _without: ClassVar[tuple[str, ...]] = ()  # inherited options that this group does not take

    def __post_init__(self) -> None:
        for declared in self.declared():
            value = declared.accept(getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)  # the dataclass is frozen

    @classmethod
    @cache
    def declared(cls) -> list[Option]:
        """Return the options in the order of --help: positional ones, then subclasses' first."""
        declarations: dict[str, Option] = {}
        for group in cls.__mro__:
            if not issubclass(group, Options):
                continue
            for own_field in fields(group):
                if own_field.name in get_annotations(group) and Option in own_field.metadata:
                    declarations.setdefault(own_field.name, own_field.metadata[Option])

        final_fields = {final.name: final for final in fields(cls)}
        positional = [name for name, final in final_fields.items() if not final.kw_only]
        options = []
        for name in dict.fromkeys([*positional, *declarations]):
            if name not in cls._without:
                declared = replace(
                    declarations[name], name=name, default=final_fields[name].default
                )
                options.append(_with_type(declared, final_fields[name].type))
        return options


def as_list(given: Any) -> list[Any]:
    """Return one value or several as a list. None gives an empty list."""
    if given is None:
        return []
    is_one_value = isinstance(given, str | os.PathLike) or callable(given)
    if is_one_value or not hasattr(given, "__iter__"):
        return [given]
    return list(given)


def lists_several(value: Any) -> bool:
    """Whether this is a list of names, paths or functions.

    One data set's arrays also come as a list or tuple, `(x, y)`, and count as a single value.
    """
    if not isinstance(value, list | tuple | set):
        return False
    return any(isinstance(item, str | os.PathLike) or callable(item) for item in value)


def _with_type(declared: Option, annotation: Any) -> Option:
    """Add what the field's type annotation says: the value's type, its choices, and repeating."""
    parts = list(_nested_types(annotation))
    # The command line takes the annotation itself, or the first member if it is a union.
    leading = parts[:2]
    value_type = next((kind for kind in (bool, int, float) if kind in leading), str)
    literals = [part for part in parts if get_origin(part) is Literal]
    allows_iterable = any(get_origin(part) is Iterable for part in parts)
    return replace(
        declared,
        value_type=value_type,
        repeatable=declared.repeatable or allows_iterable,
        choices=declared.choices or (get_args(literals[0]) if literals else ()),
    )


def _nested_types(annotation: Any) -> Iterator[Any]:
    """Yield an annotation and, depth first, every type inside it."""
    yield annotation
    for part in get_args(annotation):
        yield from _nested_types(part)
