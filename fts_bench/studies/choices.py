"""From what the user listed to the rows and columns of a table."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral
from typing import Any

from fts_bench.activations.catalogue import CATALOGUE
from fts_bench.activations.formula.parameter_values import completed
from fts_bench.activations.parsing import ActivationLike, parse_activation, renamed
from fts_bench.core.activation import Activation, CatalogueEntry
from fts_bench.core.architecture import Architecture
from fts_bench.core.options import as_list
from fts_bench.studies.model_names import named_model, parse_models
from fts_bench.util.errors import InputError, require
from fts_bench.util.phrases import listing

MAX_SETTINGS = 1000


def listed(given: Any) -> list[Activation]:
    if isinstance(given, Mapping):
        return [parse_activation(code, name) for name, code in given.items()]
    return [parse_activation(item) for item in as_list(given)]


def models(given: Any) -> list[Architecture]:
    if isinstance(given, Mapping):
        found = [named_model(code, str(name)) for name, code in given.items()]
    elif (items := as_list(given)) and all(isinstance(item, Integral) for item in items):
        found = parse_models("-".join(map(str, items)))  # one model's widths
    else:
        found = [model for item in items for model in parse_models(item)]
    require(found, "model", "empty", "at least one model")
    kept: dict[str, Architecture] = {}
    for model in found:
        if not any(_same(model, other) for other in kept.values()):
            name = _unused(model.name, kept)
            kept[name] = model if name == model.name else model.renamed(name)
    return list(kept.values())


def distinct(rows: Iterable[Activation]) -> list[Activation]:
    """Each row once, under a name that no other row has."""
    kept: dict[str, Activation] = {}
    for row in rows:
        if row.unset:
            raise InputError(
                f"The formula {row.definition} uses {listing(row.unset)}. Give "
                f"{'each' if len(row.unset) > 1 else 'its'} value after a colon, as in "
                f"'{completed(row).argument}', or vary a parameter with `fts-bench sweep`."
            )
        if row.name in kept and not _same(row, kept[row.name]):
            row = renamed(row, _unused(row.family, {other.family for other in kept.values()}))
        kept.setdefault(row.name, row)
    return list(kept.values())


def _same(a: Any, b: Any) -> bool:
    # Each mention of file.py:name loads the file anew, so the code itself is never equal.
    return bool(a.argument == b.argument if a.argument else a == b)


def _unused(name: str, taken: Iterable[str]) -> str:
    choices = (f"{name} #{number}" if number > 1 else name for number in range(1, 10**6))
    return next(choice for choice in choices if choice not in taken)


def with_baselines(rows: list[Activation], given: Any) -> tuple[list[Activation], list[Activation]]:
    """A baseline may be a row's short name. Otherwise it comes first, unless it is a row."""
    require(wanted := as_list(given), "baseline", "empty", "at least one activation")
    rows = distinct(rows)
    baselines = [_named(rows, each) or parse_activation(each) for each in wanted]
    added = [each for each in baselines if not any(_same(row, each) for row in rows)]
    # By place, since a row is renamed if another has its name.
    places = [[_same(row, each) for row in [*added, *rows]].index(True) for each in baselines]
    names = [distinct([*added, *rows][: place + 1])[-1].name for place in places]
    by_name = {row.name: row for row in distinct([*added, *rows])}
    return list(by_name.values()), [by_name[name] for name in dict.fromkeys(names)]


def _named(rows: list[Activation], given: ActivationLike) -> Activation | None:
    matches = (r for r in rows if r.name == given or (callable(given) and r.definition is given))
    return next(matches, None)


def is_rival(row: Activation) -> bool:
    """Established functions compete for the asterisk. FTS and the user's own try to beat them."""
    return row.entry is not None and row.entry.rival


def to_sweep(rows: list[Activation]) -> list[Activation]:
    """Those given without a value. Swish and ELU stay rivals if anything else can be swept."""
    free = list(dict.fromkeys(row for row in rows if row.parameters and not row.pinned))
    for row in free:
        if len(row.unset) > 1:
            raise InputError(
                f"Which of {listing(row.unset)} should the sweep of {row.family} vary? Give the "
                f"others values: '{completed(row, but=row.unset[-1]).argument}' varies "
                f"{row.unset[-1]}."
            )
    # One formula may be swept several times, at different values of its other parameters.
    kinds = {(row.family, row.source, *row.unset) for row in free}
    if len({row.family for row in free}) < len(kinds):
        raise InputError("Two activations to sweep have one short name. Give each its own.")
    if not free:
        names = ", ".join(name for name, entry in CATALOGUE.items() if entry.symbol)
        raise InputError(
            "There is nothing to sweep. Give -a an activation with a parameter and no value: "
            f"{names}, or a formula such as 'x*sigmoid(beta*x)'."
        )
    return [row for row in free if not (row.entry and row.entry.default_is_standard)] or free


def settings(
    row: Activation, t_min: float | None, t_max: float | None, step: float | None
) -> list[Activation]:
    """From the highest down, as in the paper. Both ends are included, whatever the step."""
    defaults = row.entry.sweep if row.entry else CatalogueEntry.sweep
    given_step = step
    t_min, t_max, step = (
        default if value is None else float(value)
        for value, default in zip((t_min, t_max, step), defaults, strict=True)
    )
    require(abs(t_min) < 3e38, "t-min", t_min, "a finite number")
    require(abs(t_max) < 3e38, "t-max", t_max, "a finite number")
    require(0 < step < 3e38, "step", step, "a finite number above 0")
    require(t_min <= t_max, "t-min", t_min, f"at most --t-max, which is {t_max}")
    # In decimal, so that -0.4 + 3 × 0.05 is -0.25 and nothing near it.
    low, high, stride = (Decimal(f"{value:.12g}") for value in (t_min, t_max, step))
    if given_step and high > low:
        within = f"at most {high - low}, from --t-min to --t-max. The budget is --steps"
        require(stride <= high - low, "step", step, within)
    wide = f"wide enough for at most {MAX_SETTINGS:,} values"
    require((high - low) / stride < MAX_SETTINGS, "step", step, wide)
    values = {low + stride * place for place in range(int((high - low) / stride) + 1)} | {high}
    swept = next((place for place, each in enumerate(row.parameters) if each.value is None), 0)
    return [row.at(swept, float(value) + 0.0) for value in sorted(values, reverse=True)]
