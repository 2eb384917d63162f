"""What `sweep` varies: which activations, and over which values of their parameter."""

from decimal import Decimal

from fts_bench.activations.catalogue import CATALOGUE
from fts_bench.activations.formula.parameter_values import completed
from fts_bench.core.activation import Activation, CatalogueEntry
from fts_bench.util.errors import InputError, require
from fts_bench.util.phrases import listing

MAX_SETTINGS = 1000
_FP32_MAX = 3e38


def activations_to_sweep(activations: list[Activation]) -> list[Activation]:
    """Return the activations that have a parameter for which the user gave no value.

    Swish and ELU are nearly always meant at their default value, so they are swept only if nothing
    else can be.
    """
    free = [
        activation
        for activation in dict.fromkeys(activations)
        if activation.parameters and not activation.pinned
    ]
    if not free:
        names = ", ".join(name for name, entry in CATALOGUE.items() if entry.parameters)
        raise InputError(
            "There is nothing to sweep. Give -a an activation with a parameter and no value: "
            f"{names}, or a formula such as 'x*sigmoid(beta*x)'."
        )
    for activation in free:
        _require_one_free_parameter(activation)
    # One formula may be swept several times, at different values of its other parameters.
    definitions = {(swept.family, swept.source, *swept.unset) for swept in free}
    if len({swept.family for swept in free}) < len(definitions):
        raise InputError("Two activations to sweep have one short name. Give each its own.")
    clearly_meant = [
        swept for swept in free if not (swept.entry and swept.entry.default_is_standard)
    ]
    return clearly_meant or free


def sweep_settings(
    activation: Activation, t_min: float | None, t_max: float | None, step: float | None
) -> list[Activation]:
    """Return the activation at each value of its parameter, from the highest down as in the paper.

    None stands for the activation's default range. Both ends are included, whatever the step.
    """
    default_min, default_max, default_step = (activation.entry or CatalogueEntry).sweep
    values = _grid(
        default_min if t_min is None else float(t_min),
        default_max if t_max is None else float(t_max),
        default_step if step is None else float(step),
        step_was_given=step is not None,
    )
    unset = [index for index, own in enumerate(activation.parameters) if own.value is None]
    swept_index = unset[0] if unset else 0
    return [activation.at(swept_index, value) for value in sorted(values, reverse=True)]


def _grid(t_min: float, t_max: float, step: float, step_was_given: bool) -> set[float]:
    require(abs(t_min) < _FP32_MAX, "t-min", t_min, "a finite number")
    require(abs(t_max) < _FP32_MAX, "t-max", t_max, "a finite number")
    require(0 < step < _FP32_MAX, "step", step, "a finite number above 0")
    require(t_min <= t_max, "t-min", t_min, f"at most --t-max, which is {t_max}")
    # Decimal arithmetic makes -0.4 + 3 × 0.05 exactly -0.25.
    low, high, stride = (Decimal(f"{value:.12g}") for value in (t_min, t_max, step))
    span = high - low
    if step_was_given and span:  # a huge --step is probably a mistyped --steps
        wanted = f"at most {span}, from --t-min to --t-max. The budget is --steps"
        require(stride <= span, "step", step, wanted)
    wanted = f"wide enough for at most {MAX_SETTINGS:,} values"
    require(span / stride < MAX_SETTINGS, "step", step, wanted)
    values = [low + stride * index for index in range(int(span / stride) + 1)]
    return {float(value) + 0.0 for value in [*values, high]}  # adding 0.0 turns -0.0 into 0.0


def _require_one_free_parameter(activation: Activation) -> None:
    if len(activation.unset) > 1:
        last = activation.unset[-1]
        raise InputError(
            f"Which of {listing(activation.unset)} should the sweep of {activation.family} vary? "
            f"Give the others values: '{completed(activation, but=last).argument}' varies {last}."
        )
