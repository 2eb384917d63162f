"""From the values of -a and --baseline to a study's activations, each under a name of its own."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fts_bench.activations.formula.parameter_values import completed
from fts_bench.activations.parsing import ActivationLike, parse_activation, renamed
from fts_bench.core.activation import Activation
from fts_bench.core.options import as_list
from fts_bench.studies.setup.naming import is_same, unused_name
from fts_bench.util.errors import InputError, require
from fts_bench.util.phrases import listing

# Takes one value of -a, and optionally its short name and the activations `listed` before it.
ActivationParser = Callable[..., Activation]


def parse_activations(given: Any, parse: ActivationParser = parse_activation) -> list[Activation]:
    """Parse one activation, a list of them, or a dictionary from short names to activations."""
    if isinstance(given, Mapping):
        named_values = list(given.items())
    else:
        named_values = [(None, value) for value in as_list(given)]
    activations: list[Activation] = []
    for short_name, value in named_values:
        activations.append(parse(value, short_name, listed=activations))
    return activations


def distinct_activations(activations: Iterable[Activation]) -> list[Activation]:
    """Drop repeats, and number different activations that have one name: `mine`, `mine #2`."""
    by_name: dict[str, Activation] = {}
    for activation in activations:
        _require_parameter_values(activation)
        if activation.name in by_name and not is_same(activation, by_name[activation.name]):
            taken = {other.family for other in by_name.values()}
            activation = renamed(activation, unused_name(activation.family, taken))
        by_name.setdefault(activation.name, activation)
    return list(by_name.values())


def with_baselines(
    activations: list[Activation], given_baselines: Any, parse: ActivationParser = parse_activation
) -> tuple[list[Activation], list[Activation]]:
    """Return all the activations of a study, and those among them that are baselines.

    A baseline may refer to a listed activation by its short name. One that is not listed is added
    at the front.
    """
    wanted = as_list(given_baselines)
    require(wanted, "baseline", "empty", "at least one activation")
    listed = distinct_activations(activations)
    baselines = [_find(listed, given) or parse(given, listed=listed) for given in wanted]
    unlisted = [
        baseline for baseline in baselines if not any(is_same(baseline, other) for other in listed)
    ]
    everything = [*unlisted, *listed]
    by_name = {activation.name: activation for activation in distinct_activations(everything)}
    baseline_names = dict.fromkeys(_final_name(baseline, everything) for baseline in baselines)
    return list(by_name.values()), [by_name[name] for name in baseline_names]


def is_rival(activation: Activation) -> bool:
    """Whether it is an established function, which FTS and the user's own ideas try to beat."""
    return activation.entry is not None and activation.entry.rival


def _find(activations: list[Activation], given: ActivationLike) -> Activation | None:
    """Return the listed activation that has this name, or that is this very Python object."""
    for activation in activations:
        is_that_object = callable(given) and activation.definition is given and not activation.gated
        if activation.name == given or is_that_object:
            return activation
    return None


def _final_name(activation: Activation, everything: list[Activation]) -> str:
    """Return the name that it gets in `distinct_activations(everything)`, which may number it."""
    index = next(index for index, other in enumerate(everything) if is_same(activation, other))
    return distinct_activations(everything[: index + 1])[-1].name


def _require_parameter_values(activation: Activation) -> None:
    if not activation.unset:
        return
    whose = "each" if len(activation.unset) > 1 else "its"
    raise InputError(
        f"The formula {activation.definition} uses {listing(activation.unset)}. Give {whose} "
        f"value after a colon, as in '{completed(activation).argument}', or vary a parameter with "
        "`fts-bench sweep`."
    )
