"""The built-in activations, defined in the same formula language that users write."""

from fts_bench.core.activation import Entry

_FTS = "x*sigmoid(x) + t for x >= 0, else t"
_LEAKY = "where(x > 0, x, t*x)"

CATALOGUE = {
    "relu": Entry("ReLU", "relu(x)", "Nair and Hinton 2010", explained="x for x > 0, else 0"),
    "lrelu": Entry("LReLU", _LEAKY, "Maas et al. 2013", "α", 0.01, sweep=(0.0, 0.4, 0.05)),
    "elu": Entry(
        "ELU",
        "where(x > 0, x, t*expm1(where(x > 0, 0, x)))",
        "Clevert et al. 2015",
        "α",
        1.0,
        usual=True,
        sweep=(0.25, 2.0, 0.25),
        explained="x for x > 0, else t*(exp(x) - 1)",
    ),
    "softplus": Entry("Softplus", "softplus(x)", "Dugas et al. 2000", explained="log(1 + exp(x))"),
    "swish": Entry(
        "Swish",
        "x*sigmoid(t*x)",
        "Ramachandran et al. 2017",
        "β",
        1.0,
        usual=True,
        sweep=(0.25, 2.0, 0.25),
    ),
    "frelu": Entry("FReLU", "relu(x) + t", "Qiu et al. 2017", "b", -0.398),
    "fts": Entry("FTS", "fts(x, t)", "Chieng et al. 2018", "T", -0.2, explained=_FTS, rival=False),
    "pfts": Entry(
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
    "prelu": Entry("PReLU", _LEAKY, "He et al. 2015", "α", 0.25, True, True, (0.0, 0.4, 0.05)),
    "gelu": Entry(
        "GELU", "gelu(x)", "Hendrycks and Gimpel 2016", explained="x*(1 + erf(x/sqrt(2)))/2"
    ),
    "mish": Entry("Mish", "mish(x)", "Misra 2019", explained="x*tanh(softplus(x))"),
    "selu": Entry("SELU", "selu(x)", "Klambauer et al. 2017", explained="1.0507*ELU, α = 1.6733"),
    "hardswish": Entry(
        "Hardswish", "hardswish(x)", "Howard et al. 2019", explained="x*clamp(x + 3, 0, 6)/6"
    ),
    "tanh": Entry("Tanh", "tanh(x)", "classical"),
    "sigmoid": Entry("Sigmoid", "sigmoid(x)", "classical", explained="1/(1 + exp(-x))"),
    "relu2": Entry("Squared ReLU", "relu(x)**2", "So et al. 2021"),
}

ALIASES = {
    "silu": "swish",
    "leaky_relu": "lrelu",
    "leakyrelu": "lrelu",
    "hard_swish": "hardswish",
    "squared_relu": "relu2",
    "squaredrelu": "relu2",
}
