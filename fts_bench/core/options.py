"""An option is declared once, as a field. Its flag, help, check and caption follow from that."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache
from inspect import get_annotations
from typing import Any, ClassVar, Literal, get_args, get_origin

from fts_bench.util.errors import InputError, require, require_count


@dataclass(frozen=True)
class Option:
    metavar: str
    help: str
    short: str = ""  # a second flag
    usual: str = ""  # the default in words, where its value does not say it all
    variable: str = ""  # in the environment, which stands in for it
    within: tuple[int, int] | None = None  # for a whole number
    must: tuple[Callable[[Any], object], str] | None = None  # a test, and what it wants in words
    says: str = ""  # its part of a caption, with {} for the value
    only_if_set: bool = False  # a caption leaves it out at its default
    repeated: bool = False  # without it, the command would give other numbers or find no data
    once: bool = False  # a second value is refused, where it would be taken for an addition
    listed: bool = False  # it repeats, though one value may itself be a list
    words: tuple[str, ...] = ()  # that may stand in for a number
    # From the field:
    name: str = ""
    default: Any = None
    kind: type = str  # of a value on the command line
    many: bool = False
    choices: tuple[str, ...] = ()

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def explanation(self) -> str:
        usual = self.usual or ", ".join(str(v) for v in as_list(self.default) if v is not False)
        parts = [self.help]
        if usual:
            parts.append(f"[default: {usual}]")
        if self.variable:
            parts.append(f"[env: {self.variable}]")
        return "  ".join(parts)

    def accept(self, value: Any) -> Any:
        """The value, checked. Numbers become plain, so that 0 and 0.0 find the same stored run."""
        if self.variable and not value and (setting := os.environ.get(self.variable)):
            off = setting.lower() in ("0", "false", "no", "off")
            value = not off if self.kind is bool else setting
        if self.once and lists_several(value):
            if len(value) > 1:
                raise InputError(
                    f"{self.flag} is given {len(value)} times, but a study has one. "
                    "Run one study for each."
                )
            (value,) = value
        if value is None or not (self.kind is not str or self.choices or self.must):
            return value
        return tuple(map(self._checked, as_list(value))) if self.many else self._checked(value)

    def _checked(self, value: Any) -> Any:
        name = self.flag.removeprefix("--")
        if isinstance(value, str) and value.lower() in self.words:
            return value.lower()
        if self.within:
            require_count(name, value, *self.within)
        try:
            value = str(value).lower() if self.kind is str else self.kind(value)
        except (TypeError, ValueError):
            raise InputError(
                f"{self.flag} is {value!r}, which has the wrong type. Give a number."
            ) from None
        if self.choices:
            require(value in self.choices, name, value, " or ".join(self.choices))
        if self.must:
            require(self.must[0](value), name, value, self.must[1])
        return value


def option(default: Any, metavar: str, help: str, **more: Any) -> Any:
    return field(default=default, metadata={Option: Option(metavar, help, **more)})


@dataclass(frozen=True)
class Options:
    """A group of options. A subclass may give an inherited one another type or default."""

    _without: ClassVar[tuple[str, ...]] = ()  # inherited options that it does not take

    def __post_init__(self) -> None:
        for declared in self.declared():
            object.__setattr__(self, declared.name, declared.accept(getattr(self, declared.name)))

    @classmethod
    @cache
    def declared(cls) -> list[Option]:
        """The positional ones first, and then from the most particular class down."""
        final, found = {each.name: each for each in fields(cls)}, dict[str, Option]()
        for group in filter(lambda base: issubclass(base, Options), cls.__mro__):
            for each in fields(group):
                if each.name in get_annotations(group) and Option in each.metadata:
                    found.setdefault(each.name, each.metadata[Option])
        positional = [name for name, each in final.items() if not each.kw_only]
        return [
            _typed(replace(found[name], name=name, default=final[name].default), final[name].type)
            for name in dict.fromkeys([*positional, *found])
            if name not in cls._without
        ]


def as_list(given: Any) -> list[Any]:
    """One value or several, as a list."""
    if given is None:
        return []
    several = hasattr(given, "__iter__") and not isinstance(given, str | os.PathLike)
    return list(given) if several and not callable(given) else [given]


def lists_several(value: Any) -> bool:
    """Tells a list of values from one data set's arrays, which come in a list or tuple too."""
    return isinstance(value, list | tuple | set) and any(
        isinstance(item, str | os.PathLike) or callable(item) for item in value
    )


def _typed(declared: Option, annotation: Any) -> Option:
    parts = list(_parts(annotation))
    kind = next((kind for kind in (bool, int, float) if kind in parts[:2]), str)
    return replace(
        declared,
        kind=kind,
        many=any(get_origin(part) is Iterable for part in parts),
        choices=next((get_args(part) for part in parts if get_origin(part) is Literal), ()),
    )


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for part in get_args(annotation):
        yield from _parts(part)
