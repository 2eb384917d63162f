"""The commands, each made from its request's options and handed to the function of its name."""

from dataclasses import field, make_dataclass
from typing import Annotated, Any

import typer

from fts_bench.api.requests import (
    Catalogue,
    Compare,
    Converge,
    Reproduce,
    Request,
    StudyRequest,
    Suite,
    Sweep,
    Train,
)
from fts_bench.cli.common import FORMAT, Format, examples_of
from fts_bench.cli.outcome import carry_out
from fts_bench.cli.runs import runs
from fts_bench.core.options import Option
from fts_bench.util.phrases import PASTED_SIGNS
from fts_bench.util.versions import __version__

_RECIPES = (
    "The defaults of training are the paper's. A ResNet, a language model and a regression each "
    "have their own, which the result names."
)

# Plain help, since Rich's takes longer to import than the rest of the answer.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    epilog=examples_of(
        "compare --model dfnn-5",
        "compare -a 'x*tanh(exp(x))'",
        "suite -a 'x*tanh(exp(x))' --until-decided",
        "sweep --t-min -0.4 --step 0.05",
        "converge --plot fig7.png",
    ),
)


def _version(asked: bool) -> None:
    if asked:
        print(f"fts-bench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_version, is_eager=True)
    ] = False,
) -> None:
    """Is this activation function really better than ReLU?"""


def number(text: str) -> float:
    return float(text.translate(PASTED_SIGNS))


def _flag(option: Option) -> Any:
    """As Typer takes it. It is None unless it is typed, so that the request's default holds."""

    def number_or_word(text: str) -> float | str:
        return text if text.lower() in option.keywords else number(text)

    number_or_word.__name__ = "number"  # which an error message quotes
    kind = (
        list[option.value_type] if option.repeatable or option.refuse_repeats else option.value_type
    )  # type: ignore[name-defined]
    flag = typer.Option(
        *filter(None, [option.flag, option.short]),
        metavar="|".join(option.choices) or option.metavar or None,
        help=option.explanation,
        parser=number_or_word if option.value_type is float else None,
    )
    return Annotated[kind | None, flag]


def _add(name: str, request: type[Request], *examples: str) -> None:
    def run(typed: Any) -> None:
        given = vars(typed)
        carry_out(request.__name__.lower(), given.pop("format"), given)

    # Typer reads a command's parameters from whatever it calls, and a dataclass has its fields.
    fields = [(each.name, _flag(each), field(default=None)) for each in request.declared()]
    fields.append(("format", Annotated[Format, FORMAT], field(default="table")))  # type: ignore[arg-type]
    command = make_dataclass(name, fields, namespace={"__post_init__": run}, eq=False, repr=False)
    about = f"{request.__doc__}\n\n{_RECIPES * issubclass(request, StudyRequest)}"
    epilog = examples_of(*(f"{name} {example}" for example in examples))
    app.command(name, help=about, epilog=epilog)(command)


_add("train", Train, "", "-a gelu -m dfnn-5 --layers --plot curves.png")
_add(
    "compare",
    Compare,
    "--model dfnn-5",
    "-a 'telu=x*tanh(exp(x))' -a gelu --seeds 10",
    "-a my_acts.py:telu --dataset fashion-mnist -o table.tex",
)
_add(
    "sweep",
    Sweep,
    "--t-min -0.4 --step 0.05",
    "-a frelu -m dfnn-5 --validation 5000",
    "-a 'x*sigmoid(t*x)' --t-min 0.5 --t-max 2 --step 0.5",
)
_add(
    "suite",
    Suite,
    "-a 'telu=x*tanh(exp(x))'",
    "-a my_acts.py:telu --until-decided --fail-on worse",
)
_add("converge", Converge, "--plot fig7.png", "-a swish -m dfnn-5 --target 97")
_add("reproduce", Reproduce, "", "--seeds 10 --output paper")
_add("activations", Catalogue, "", "-a fts -a swish -a relu --plot shapes.svg")
app.add_typer(runs, name="runs")
