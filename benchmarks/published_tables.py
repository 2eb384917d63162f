"""Results of published studies, for `leaderboard.py` to compare the suite's order with.

Each row is named by the suite's network that stands for it, and by its activation. docs/results.md
credits the sources.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

Row = tuple[str, str]  # the suite's model, and the activation's name


class PublishedTable(NamedTuple):
    title: str
    errors: Mapping[Row, float]  # lower is better
    clear_gap: Callable[[Row, Row], float]  # a larger difference separates these two rows clearly


def on(model: str, **errors: float) -> dict[Row, float]:
    return {(model, activation): error for activation, error in errors.items()}


def from_perplexities(**perplexities: float) -> dict[Row, float]:
    return on("gpt", **{name: math.log(value) for name, value in perplexities.items()})


def from_accuracies(accuracies: Mapping[str, float]) -> dict[Row, float]:
    return on("resnet-8", **{name: 100 - value for name, value in accuracies.items()})


# Two standard errors of a difference between means of five runs, at Narang et al.'s largest
# standard deviation. Shazeer's networks are of the same kind and size.
_T5_GAP = 2 * 0.019 * math.sqrt(2 / 5)
# GoLU's table has no standard deviations, so these two are our own choice.
_PERPLEXITY_GAP = 0.01  # in nats, which is 1% of a perplexity
_IMAGENET_GAP = 0.3  # in points

_SQUEEZENET = {  # mean accuracy and standard deviation of 23 runs
    "mish": (87.48, 0.40),
    "gelu": (87.37, 0.47),
    "swish": (87.32, 0.41),
    "lrelu:0.3": (86.85, 0.46),
    "relu": (86.66, 0.58),
    "elu": (86.41, 0.34),
    "prelu": (85.66, 2.24),
    "selu": (83.91, 0.60),
    "tanh": (83.15, 0.69),
    "softplus": (83.00, 1.40),
    "sigmoid": (74.82, 5.77),
}


def _squeezenet_gap(first: Row, second: Row) -> float:
    deviations = [_SQUEEZENET[activation][1] for _, activation in (first, second)]
    return 2 * math.hypot(*deviations) / math.sqrt(23)


def _t5_table(title: str, errors: Mapping[Row, float]) -> PublishedTable:
    return PublishedTable(title, errors, lambda *rows: _T5_GAP)


_NARANG_PLAIN = on(
    "gpt", relu=2.182, gelu=2.179, swish=2.186, elu=2.270, selu=2.315, sigmoid=2.291, softplus=2.207
)
_NARANG_GATED = on("gpt-glu", sigmoid=2.174, identity=2.149, relu=2.145, gelu=2.130, swish=2.127)
_SHAZEER_PLAIN = on("gpt", relu=1.997, gelu=1.983, swish=1.994)
_SHAZEER_GATED = on("gpt-glu", sigmoid=1.982, identity=1.960, relu=1.953, gelu=1.942, swish=1.944)

# In both T5 tables every gated block beats every plain one, and that alone makes a correlation
# high. So the two kinds are also compared apart, where they have enough rows for an interval.
TABLES = [
    _t5_table("Narang: T5, all blocks", _NARANG_PLAIN | _NARANG_GATED),
    _t5_table("Narang: plain blocks", _NARANG_PLAIN),
    _t5_table("Narang: gated blocks", _NARANG_GATED),
    _t5_table("Shazeer: T5, all blocks", _SHAZEER_PLAIN | _SHAZEER_GATED),
    _t5_table("Shazeer: gated blocks", _SHAZEER_GATED),
    PublishedTable(
        "A 6-layer GPT on TinyStories",
        from_perplexities(relu=4.519, gelu=4.462, swish=4.535, mish=4.539, golu=4.444),
        lambda *rows: _PERPLEXITY_GAP,
    ),
    PublishedTable(
        "GPT-2 small on OpenWebText",
        from_perplexities(relu=17.845, gelu=17.525, swish=17.785, mish=17.797, golu=17.297),
        lambda *rows: _PERPLEXITY_GAP,
    ),
    PublishedTable(
        "ResNet-18 on ImageNet",
        from_accuracies(
            {"relu": 69.74, "gelu": 70.66, "swish": 70.60, "mish": 70.53, "golu": 70.76}
        ),
        lambda *rows: _IMAGENET_GAP,
    ),
    PublishedTable(
        "ResNet-50 on ImageNet",
        from_accuracies(
            {"relu": 75.44, "gelu": 76.07, "swish": 75.17, "mish": 75.53, "golu": 76.63}
        ),
        lambda *rows: _IMAGENET_GAP,
    ),
    PublishedTable(
        "SqueezeNet on CIFAR-10",
        from_accuracies({name: mean for name, (mean, _) in _SQUEEZENET.items()}),
        _squeezenet_gap,
    ),
]
