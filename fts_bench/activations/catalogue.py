"""The built-in activations, by the names that `-a` accepts.

Each is defined in the same formula language that users write, with `t` for a sole parameter.
`CatalogueEntry` explains the fields. A formula's text is part of the hash under which runs are
stored, so rewording one makes its stored runs unreachable.
"""

import re

from fts_bench.core.activation import CatalogueEntry, Parameter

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
        parameters=(Parameter("α", 0.01),),
        sweep=(0.0, 0.4, 0.05),
    ),
    "elu": CatalogueEntry(
        label="ELU",
        # Without the inner `where`, the unused branch could overflow and give NaN gradients.
        formula="where(x > 0, x, t*expm1(where(x > 0, 0, x)))",
        source="Clevert et al. 2015",
        parameters=(Parameter("α", 1.0),),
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
        parameters=(Parameter("β", 1.0),),
        default_is_standard=True,
        sweep=(0.25, 2.0, 0.25),
    ),
    "frelu": CatalogueEntry(
        label="FReLU",
        formula="relu(x) + t",
        source="Qiu et al. 2017",
        parameters=(Parameter("b", -0.398),),
    ),
    "fts": CatalogueEntry(
        label="FTS",
        formula="fts(x, t)",
        source="Chieng et al. 2018",
        parameters=(Parameter("T", -0.2),),
        explained=_FTS_EXPLAINED,
        rival=False,
    ),
    "pfts": CatalogueEntry(
        label="PFTS",
        formula="fts(x, t)",
        source="Chieng et al. 2018, future work",
        parameters=(Parameter("T", -0.2, "layer"),),
        default_is_standard=True,
        explained=_FTS_EXPLAINED,
        rival=False,
    ),
    "prelu": CatalogueEntry(
        label="PReLU",
        formula=_LEAKY_RELU,
        source="He et al. 2015",
        parameters=(Parameter("α", 0.25, "layer"),),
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
    "starrelu": CatalogueEntry(
        label="StarReLU",
        formula="s*relu(x)**2 + b",
        source="Yu et al. 2022",
        parameters=(Parameter("s", 1.0, "layer"), Parameter("b", 0.0, "layer")),
        default_is_standard=True,
        sweep=(0.25, 2.0, 0.25),
    ),
    "telu": CatalogueEntry(
        label="TeLU",
        # The bound changes no value. Without it, exp would overflow and give NaN gradients.
        formula="x*tanh(exp(min(x, 20)))",
        source="Fernandez and Mali 2024",
        explained="x*tanh(exp(x))",
    ),
    "xielu": CatalogueEntry(
        label="xIELU",
        # The paper's αp is softplus(p), which keeps it positive. Its αn is 0.5 + softplus(n), which
        # keeps it above the fixed β of 0.5. These initial values make both 0.8.
        formula=(
            "0.5*x + softplus(p)*relu(x)**2 + (0.5 + softplus(n))*(expm1(min(x, 0)) - min(x, 0))"
        ),
        source="Huang and Schlag 2024",
        parameters=(Parameter("p", 0.2033823, "layer"), Parameter("n", -1.0502256, "layer")),
        default_is_standard=True,
        sweep=(-1.0, 1.0, 0.25),
        explained=(
            "x/2 + softplus(p)*x**2 for x > 0, else x/2 + (0.5 + softplus(n))*(exp(x) - 1 - x)"
        ),
    ),
    "golu": CatalogueEntry(
        label="GoLU",
        formula="x*exp(-exp(-max(x, -20)))",  # bounded as TeLU is
        source="Das et al. 2025",
        explained="x*exp(-exp(-x))",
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
    "star_relu": "starrelu",
}
# A user who types one of these aliases sees it in reports too, in place of the entry's label.
ALIAS_LABELS = {"silu": "SiLU", "leaky_relu": "Leaky ReLU", "leakyrelu": "LeakyReLU"}


def is_established(name: str) -> bool:
    """Whether a name from elsewhere, such as `SiLU`, `nn.GELU()` or `swiglu`, is a known rival."""
    word = re.sub(r"^(torch\.)?(nn\.)?|\(\)$|[-_ ]", "", name.lower())
    if gated := re.fullmatch(r"gated\((\w+)\)", word):
        function = ALIASES.get(gated[1], gated[1])
        return any(function == named for _, named in NAMED_GATED.values())
    entry = CATALOGUE.get(ALIASES.get(word, word))
    return entry.rival if entry else word in NAMED_GATED
