"""The built-in activations, defined in the same formula language that users write."""

from fts_bench.core.activation import CatalogueEntry

_FTS = "x*sigmoid(x) + t for x >= 0, else t"
_LEAKY = "where(x > 0, x, t*x)"

CATALOGUE = {
    "relu": CatalogueEntry(
        "ReLU", "relu(x)", "Nair and Hinton 2010", explained="x for x > 0, else 0"
    ),
    "lrelu": CatalogueEntry("LReLU", _LEAKY, "Maas et al. 2013", "α", 0.01, sweep=(0.0, 0.4, 0.05)),
    "elu": CatalogueEntry(
        "ELU",
        "where(x > 0, x, t*expm1(where(x > 0, 0, x)))",
        "Clevert et al. 2015",
        "α",
        1.0,
        default_is_standard=True,
        sweep=(0.25, 2.0, 0.25),
        explained="x for x > 0, else t*(exp(x) - 1)",
    ),
    "softplus": CatalogueEntry(
        "Softplus", "softplus(x)", "Dugas et al. 2000", explained="log(1 + exp(x))"
    ),
    "swish": CatalogueEntry(
        "Swish",
        "x*sigmoid(t*x)",
        "Ramachandran et al. 2017",
        "β",
        1.0,
        default_is_standard=True,
        sweep=(0.25, 2.0, 0.25),
    ),
    "frelu": CatalogueEntry("FReLU", "relu(x) + t", "Qiu et al. 2017", "b", -0.398),
    "fts": CatalogueEntry(
        "FTS", "fts(x, t)", "Chieng et al. 2018", "T", -0.2, explained=_FTS, rival=False
    ),
    "pfts": CatalogueEntry(
        "PFTS",
        "fts(x, t)",
        "Chieng et al. 2018, future work",
        "T",
        -0.2,
        True,
        True,
        explained=_FTS,
        rival=False,
    ),
    "prelu": CatalogueEntry(
        "PReLU", _LEAKY, "He et al. 2015", "α", 0.25, True, True, (0.0, 0.4, 0.05)
    ),
    "gelu": CatalogueEntry(
        "GELU", "gelu(x)", "Hendrycks and Gimpel 2016", explained="x*(1 + erf(x/sqrt(2)))/2"
    ),
    "mish": CatalogueEntry("Mish", "mish(x)", "Misra 2019", explained="x*tanh(softplus(x))"),
    "selu": CatalogueEntry(
        "SELU", "selu(x)", "Klambauer et al. 2017", explained="1.0507*ELU, α = 1.6733"
    ),
    "hardswish": CatalogueEntry(
        "Hardswish", "hardswish(x)", "Howard et al. 2019", explained="x*clamp(x + 3, 0, 6)/6"
    ),
    "tanh": CatalogueEntry("Tanh", "tanh(x)", "classical"),
    "sigmoid": CatalogueEntry("Sigmoid", "sigmoid(x)", "classical", explained="1/(1 + exp(-x))"),
    "relu2": CatalogueEntry("Squared ReLU", "relu(x)**2", "So et al. 2021"),
}

ALIASES = {
    "silu": "swish",
    "leaky_relu": "lrelu",
    "leakyrelu": "lrelu",
    "hard_swish": "hardswish",
    "squared_relu": "relu2",
    "squaredrelu": "relu2",
}
