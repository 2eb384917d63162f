"""The commands. Each hands its options to the function of the same name in the Python API."""

# mypy: disable-error-code="valid-type"
# Typer reads each parameter's annotation at run time, and `parameters` computes them.

from typing import Any

import typer

from fts_bench import __version__
from fts_bench.cli import parameters as p
from fts_bench.cli.outcome import carry_out
from fts_bench.options import USUAL_EVALUATIONS, USUAL_MARGIN


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  fts-bench {line}" for line in lines)


# Plain help, since Rich's takes longer to import than the rest of the answer.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    epilog=examples(
        "compare --model dfnn-5",
        "compare -a 'x*tanh(exp(x))'",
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
    version: p.option(
        bool, None, "Show the version.", "--version", callback=_version, is_eager=True
    ) = False,
) -> None:
    """Is this activation function really better than ReLU?"""


@app.command(epilog=examples("train", "train -a gelu -m dfnn-5 --layers --plot curves.png"))
@p.with_study_options
def train(
    activation: p.activations("fts:-0.2") = None,
    model: p.models("dfnn-5a") = None,
    layers: p.option(
        bool, None, "Show each layer's mean, dead units and zero gradients.", "--layers"
    ) = False,
    format: p.Printed = "table",
    output: p.Output = None,
    plot: p.Plot = None,
    seeds: p.Seeds = 1,
    **options: Any,
) -> None:
    """Train one activation, with loss and accuracy by epoch."""
    carry_out("train", locals())


@app.command(
    epilog=examples(
        "compare --model dfnn-5",
        "compare -a 'telu=x*tanh(exp(x))' -a gelu --seeds 10",
        "compare -a my_acts.py:telu --dataset fashion-mnist -o table.tex",
    )
)
@p.with_study_options
def compare(
    activation: p.activations("the paper's rivals, fts:0 and fts:-0.2") = None,
    model: p.models("dfnn-5a") = None,
    baseline: p.Baseline = None,
    margin: p.Margin = USUAL_MARGIN,
    format: p.Printed = "table",
    output: p.Output = None,
    plot: p.Plot = None,
    **options: Any,
) -> None:
    """Compare activations, with a verdict on each (Tables 2 and 3)."""
    carry_out("compare", locals())


@app.command(
    epilog=examples(
        "sweep --t-min -0.4 --step 0.05",
        "sweep -a frelu -m dfnn-5 --validation 5000",
        "sweep -a 'x*sigmoid(t*x)' --t-min 0.5 --t-max 2 --step 0.5",
    )
)
@p.with_study_options
def sweep(
    activation: p.activations("the paper's rivals, and fts") = None,
    model: p.models("all") = None,
    t_min: p.bound("The lowest value.  [default: -0.4, or the activation's own range]") = None,
    t_max: p.bound("The highest value.  [default: 0]") = None,
    step: p.bound("From one value to the next.  [default: 0.05]") = None,
    baseline: p.Baseline = None,
    margin: p.Margin = USUAL_MARGIN,
    format: p.Printed = "table",
    output: p.Output = None,
    plot: p.Plot = None,
    **options: Any,
) -> None:
    """Vary the threshold T, or another parameter (Table 5)."""
    carry_out("sweep", locals())


@app.command(epilog=examples("converge --plot fig7.png", "converge -a swish -m dfnn-5 --target 97"))
@p.with_study_options
def converge(
    activation: p.activations("fts:-0.2") = None,
    model: p.models("dfnn-8") = None,
    baseline: p.Baseline = None,
    target: p.option(list[float] | None, "PERCENT", "Another accuracy to time. Repeatable.") = None,
    evals_per_epoch: p.option(int, "N", "How often to evaluate.") = USUAL_EVALUATIONS,
    format: p.Printed = "table",
    output: p.Output = None,
    plot: p.Plot = None,
    **options: Any,
) -> None:
    """Measure the epochs needed to reach an accuracy (Figure 7)."""
    carry_out("converge", locals())


@app.command(epilog=examples("reproduce", "reproduce --seeds 10 --output paper"))
@p.with_study_options
def reproduce(
    output: p.option(str, "DIR", "The folder to write.", "--output", "-o") = "reproduction",
    format: p.Printed = "table",
    plot: p.Plot = None,
    **options: Any,
) -> None:
    """Run the paper's whole study, and score its claims."""
    carry_out("reproduce", locals())


@app.command(
    epilog=examples("activations", "activations -a fts -a swish -a relu --plot shapes.svg")
)
def activations(
    activation: p.activations("the whole catalogue") = None,
    format: p.Printed = "table",
    output: p.Output = None,
    plot: p.Plot = None,
) -> None:
    """List the activations, or plot any with their derivatives."""
    carry_out("catalogue", locals())
