"""The Typer app: each command, with the Python function that it calls and its examples."""

from typing import Annotated

import typer

from fts_bench.api.requests.commands import (
    Catalogue,
    Compare,
    Converge,
    Judge,
    Reproduce,
    Search,
    Suite,
    Sweep,
    Train,
)
from fts_bench.api.requests.stored_runs import DeleteRuns, ListRuns, MergeRuns
from fts_bench.cli.flags import add_command, examples_text
from fts_bench.util.versions import __version__

_ABOUT_DEFAULTS = (
    "The training options default to the protocol of the Flatten-T Swish (FTS) paper. A ResNet, a "
    "language model and a regression each have defaults of their own, which the result's "
    "caption shows."
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # importing Rich would take longer than printing the help
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    epilog=examples_text(
        [
            "compare --model dfnn-5",
            "compare -a 'x*tanh(exp(x))'",
            "suite -a 'x*tanh(exp(x))' --until-decided",
            "sweep --t-min -0.4 --step 0.05",
            "converge --plot fig7.png",
        ]
    ),
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"fts-bench {__version__}")
        raise typer.Exit


_VERSION_OPTION = typer.Option(
    "--version", help="Show the version.", callback=_print_version, is_eager=True
)


@app.callback()
def _root(version: Annotated[bool, _VERSION_OPTION] = False) -> None:
    """Is this activation function really better than ReLU?

    "The paper" is Chieng et al. 2018 (arXiv 1812.06247), which proposed Flatten-T Swish (FTS).
    """


add_command(
    app,
    Train,
    "train",
    ["train", "train -a gelu -m dfnn-5 --layers --plot curves.png"],
    _ABOUT_DEFAULTS,
)
add_command(
    app,
    Compare,
    "compare",
    [
        "compare --model dfnn-5",
        "compare -a 'lisht=x*tanh(x)' -a gelu --seeds 10",
        "compare -a my_acts.py:lisht --dataset fashion-mnist -o table.tex",
        "compare -a sin --baseline tanh --trainer pinn.py:solve",
        "compare -a mish --command 'python train.py {activation} {seed}' --goal min",
    ],
    _ABOUT_DEFAULTS,
)
add_command(
    app,
    Sweep,
    "sweep",
    [
        "sweep --t-min -0.4 --step 0.05",
        "sweep -a frelu -m dfnn-5 --validation 5000",
        "sweep -a 'x*sigmoid(t*x)' --t-min 0.5 --t-max 2 --step 0.5",
    ],
    _ABOUT_DEFAULTS,
)
add_command(
    app,
    Search,
    "search",
    [
        "search -m dfnn-5 -a 'x*sigmoid(b*x)+c:b=grid(0.5,1,2,4),c=grid(-0.4,-0.2,0)'",
        "search -m gpt --candidates ideas.txt --baseline gelu",
        "search -m dfnn-5 --space --dry-run",
    ],
    _ABOUT_DEFAULTS,
)
add_command(
    app,
    Suite,
    "suite",
    [
        "suite -a 'lisht=x*tanh(x)'",
        "suite -a mish -m gpt -m gpt-glu",
        "suite -a my_acts.py:lisht --until-decided --fail-on worse",
    ],
    _ABOUT_DEFAULTS,
)
add_command(
    app,
    Judge,
    "judge",
    [
        "judge results.csv --score psnr --goal max",
        "judge wandb_export.csv --score val/loss --goal min --baseline gelu -o table.tex",
    ],
)
add_command(
    app,
    Converge,
    "converge",
    ["converge --plot fig7.png", "converge -a swish -m dfnn-5 --target 97"],
    _ABOUT_DEFAULTS,
)
add_command(
    app,
    Reproduce,
    "reproduce",
    ["reproduce", "reproduce --seeds 10 --output paper"],
    _ABOUT_DEFAULTS,
)
add_command(
    app,
    Catalogue,
    "catalogue",
    ["activations", "activations -a fts -a swish -a relu --plot shapes.svg"],
)

runs = typer.Typer(
    help="List, merge or delete stored runs.", no_args_is_help=True, rich_markup_mode=None
)
add_command(runs, ListRuns, "list_runs", ["runs list", "runs list -a fts -m dfnn-5 --format json"])
add_command(runs, MergeRuns, "merge_runs", ["runs merge laptop.sqlite cluster.sqlite"])
add_command(runs, DeleteRuns, "delete_runs", ["runs delete -a fts:-0.4 --dataset mnist"])
app.add_typer(runs, name="runs")
