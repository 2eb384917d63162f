"""The built-in activations, by the names that `-a` accepts.

Each is defined in the same formula language that users write, with `t` for its parameter.
`CatalogueEntry` explains the fields. A formula's text is part of the hash under which runs are
stored, so rewording one makes its stored runs unreachable.
"""

from fts_bench.core.activation import CatalogueEntry

_FTS_EXPLAINED = "x*sigmoid(x) + t for x >= 0, else t"
_LEAKY_RELU = "where(x > 0, x, t*x)"

CATALOGUE = {
    "relu": CatalogueEntry(
        label="ReLU",
        formula="relu(x)",
        source="Nair and Hinton 2010",
        explained="x for x > 0, else 0",
    ),
    "lrelu": CatalogueEntry(
        label="LReLU",
        formula=_LEAKY_RELU,
        source="Maas et al. 2013",
        symbol="α",
        default=0.01,
        sweep=(0.0, 0.4, 0.05),
    ),
    "elu": CatalogueEntry(
        label="ELU",
        # Without the inner `where`, the unused branch could overflow and give NaN gradients.
        formula="where(x > 0, x, t*expm1(where(x > 0, 0, x)))",
        source="Clevert et al. 2015",
        symbol="α",
        default=1.0,
        default_is_standard=True,
        sweep=(0.25, 2.0, 0.25),
        explained="x for x > 0, else t*(exp(x) - 1)",
    ),
    "softplus": CatalogueEntry(
        label="Softplus",
        formula="softplus(x)",
        source="Dugas et al. 2000",
        explained="log(1 + exp(x))",
    ),
    "swish": CatalogueEntry(
        label="Swish",
        formula="x*sigmoid(t*x)",
        source="Ramachandran et al. 2017",
        symbol="β",
        default=1.0,
        default_is_standard=True,
        sweep=(0.25, 2.0, 0.25),
    ),
    "frelu": CatalogueEntry(
        label="FReLU",
        formula="relu(x) + t",
        source="Qiu et al. 2017",
        symbol="b",
        default=-0.398,
    ),
    "fts": CatalogueEntry(
        label="FTS",
        formula="fts(x, t)",
        source="Chieng et al. 2018",
        symbol="T",
        default=-0.2,
        explained=_FTS_EXPLAINED,
        rival=False,
    ),
    "pfts": CatalogueEntry(
        label="PFTS",
        formula="fts(x, t)",
        source="Chieng et al. 2018, future work",
        symbol="T",
        default=-0.2,
        learnable=True,
        default_is_standard=True,
        explained=_FTS_EXPLAINED,
        rival=False,
    ),
    "prelu": CatalogueEntry(
        label="PReLU",
        formula=_LEAKY_RELU,
        source="He et al. 2015",
        symbol="α",
        default=0.25,
        learnable=True,
        default_is_standard=True,
        sweep=(0.0, 0.4, 0.05),
    ),
    "gelu": CatalogueEntry(
        label="GELU",
        formula="gelu(x)",
        source="Hendrycks and Gimpel 2016",
        explained="x*(1 + erf(x/sqrt(2)))/2",
    ),
    "mish": CatalogueEntry(
        label="Mish",
        formula="mish(x)",
        source="Misra 2019",
        explained="x*tanh(softplus(x))",
    ),
    "selu": CatalogueEntry(
        label="SELU",
        formula="selu(x)",
        source="Klambauer et al. 2017",
        explained="1.0507*ELU, α = 1.6733",
    ),
    "hardswish": CatalogueEntry(
        label="Hardswish",
        formula="hardswish(x)",
        source="Howard et al. 2019",
        explained="x*clamp(x + 3, 0, 6)/6",
    ),
    "tanh": CatalogueEntry(
        label="Tanh",
        formula="tanh(x)",
        source="classical",
    ),
    "sigmoid": CatalogueEntry(
        label="Sigmoid",
        formula="sigmoid(x)",
        source="classical",
        explained="1/(1 + exp(-x))",
    ),
    "relu2": CatalogueEntry(
        label="Squared ReLU",
        formula="relu(x)**2",
        source="So et al. 2021",
    ),
}

# Gated activations that have names (Shazeer 2020): each one's label, and the entry that it gates.
NAMED_GATED = {
    "swiglu": ("SwiGLU", "swish"),
    "geglu": ("GEGLU", "gelu"),
    "reglu": ("ReGLU", "relu"),
}

# Other names that `-a` accepts, and the entries that they stand for.
ALIASES = {
    "silu": "swish",
    "leaky_relu": "lrelu",
    "leakyrelu": "lrelu",
    "hard_swish": "hardswish",
    "squared_relu": "relu2",
    "squaredrelu": "relu2",
}
# A user who types one of these aliases sees it in reports too, in place of the entry's label.
ALIAS_LABELS = {"silu": "SiLU", "leaky_relu": "Leaky ReLU", "leakyrelu": "LeakyReLU"}
