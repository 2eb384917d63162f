"""Before any training: drops formulas that cannot train or that repeat another, and finds those
whose scale is far from the baseline's."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from fts_bench.core.activation import Activation
from fts_bench.util.errors import InputError

# A formula whose gain differs from the baseline's by this factor also gets a run at a better scale.
_OFF_SCALE = 1.7
_RELU_GAIN = math.sqrt(0.5)


@dataclass
class Screening:
    """All dictionaries are by a candidate's name."""

    kept: list[Activation] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)  # such as "not finite"
    same_as: dict[str, str] = field(default_factory=dict)  # the name of what it repeats
    rescaled: dict[str, Activation] = field(default_factory=dict)  # times a power of two


def screen(candidates: Sequence[Activation], baselines: Sequence[Activation]) -> Screening:
    """Only formulas are looked at. The user's code, and text for a training loop, are all kept."""
    if not any(map(_is_our_formula, candidates)):
        return Screening(list(candidates))
    from fts_bench.studies.search.shapes import Shape, scaled  # imports torch

    def function_of(activation: Activation, shape: Shape) -> Hashable:
        learned = [
            parameter for parameter in activation.parameters if parameter.learning != "fixed"
        ]
        # Two formulas that start alike may learn differently.
        return shape.fingerprint, activation.gated, activation.name if learned else None

    names_by_function: dict[Hashable, str] = {}
    baseline_gains = []
    for baseline in filter(_is_our_formula, baselines):
        shape = Shape.of(baseline)
        names_by_function.setdefault(function_of(baseline, shape), baseline.name)
        baseline_gains.append(_RELU_GAIN if shape.fault else shape.gain)
    target_gain = baseline_gains[0] if baseline_gains else _RELU_GAIN

    screening = Screening()
    factors = []
    for candidate in candidates:
        if not _is_our_formula(candidate):
            screening.kept.append(candidate)
            continue
        shape = Shape.of(candidate)
        function = function_of(candidate, shape)
        if shape.fault:
            screening.faults[candidate.name] = shape.fault
        elif function in names_by_function:
            screening.same_as[candidate.name] = names_by_function[function]
        else:
            names_by_function[function] = candidate.name
            screening.kept.append(candidate)
            doublings = math.log2(target_gain / max(shape.gain, 1e-30))
            if abs(doublings) > math.log2(_OFF_SCALE) and not candidate.gated:
                factors.append((candidate, 2.0 ** round(doublings)))

    for candidate, factor in factors:
        try:
            rescaled = scaled(candidate, factor)
        except InputError:  # the formula would be too long
            continue
        function = function_of(rescaled, Shape.of(rescaled))
        if function not in names_by_function:
            names_by_function[function] = rescaled.name
            screening.rescaled[candidate.name] = rescaled
    return screening


def _is_our_formula(activation: Activation) -> bool:
    return activation.is_formula and not activation.typed
