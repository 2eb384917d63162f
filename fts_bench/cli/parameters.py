"""The options, as Typer takes them."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from fts_bench.activations.activation import PASTED_SIGNS
from fts_bench.options import Options
from fts_bench.report.formats import FORMATS
from fts_bench.spec import LEAST_STEPS, USUAL_RATES, Protocol

Format = StrEnum("Format", list(FORMATS.values()))  # type: ignore[misc]


def number(text: str) -> float:
    return float(text.translate(PASTED_SIGNS))


def option(kind: Any, metavar: str | None, help: str, *names: str, **more: Any) -> Any:
    return Annotated[kind, Option(*names, metavar=metavar, help=help, **more)]


def models(default: str) -> Any:
    return option(
        list[str] | None,
        "MODEL",
        "dfnn-5a, dfnn-5, dfnn-6, dfnn-7, dfnn-8, all, hidden widths such as 300-100, or "
        f"file.py:name. Repeatable.  [default: {default}]",
        "--model",
        "-m",
    )


def activations(default: str) -> Any:
    return option(
        list[str] | None,
        "TEXT",
        "A name, name:value, a formula in x or file.py:name. Put 'short=' first to name the row. "
        f"Repeatable.  [default: {default}]",
        "--activation",
        "-a",
    )


def bound(help: str) -> Any:
    return option(float | None, "NUMBER", help, parser=number)


# --baseline and --dataset are lists so that the API sees a second one, and can refuse it.
Baseline = option(
    list[str] | None, "TEXT", "The row that the others are tested against.  [default: relu]"
)
Margin = option(float, "POINTS", "The largest difference that counts as equivalent.")
Seeds = option(int, "N", "How many seeds to train.")
Printed = option(Format, None, "How to print the result.", "--format", case_sensitive=False)
Output = option(
    list[str] | None, "FILE", "Also write .txt, .md, .tex, .csv or .json.", "--output", "-o"
)
Plot = option(list[str] | None, "FILE", "Draw the result as .png, .svg or .pdf.")

_Text = str | None
_STUDY_OPTIONS = {
    "seeds": Seeds,
    "seed": option(int, "S", "The first seed."),
    "epochs": option(
        int | None,
        "N",
        f"Passes over the training examples.  [default: {Protocol.epochs}; on your own data, "
        f"more if needed to make {LEAST_STEPS:,} steps]",
    ),
    "batch_size": option(int, "N", "Examples in a step."),
    "lr": option(
        list[float] | None,
        "RATE",
        "The learning rate. Repeat it, and each row gets the one that does best on held-out "
        f"training examples.  [default: {USUAL_RATES['sgd']}; with Adam, {USUAL_RATES['adam']}]",
    ),
    "dropout": option(float | None, "RATE", "After each hidden layer.  [default: 0.5]"),
    "optimizer": option(str, "sgd|adam", "Only plain SGD runs on the fast engines."),
    "momentum": option(float, "NUMBER", "For SGD."),
    "weight_decay": option(float, "NUMBER", "An L2 penalty, added to the gradient."),
    "init": option(_Text, "xavier|he", "Initial weights.  [default: xavier, or your network's]"),
    "validation": option(int | None, "N", "Hold out N training examples to choose T and --lr on."),
    "dataset": option(
        list[str] | None,
        "NAME|PATH",
        "mnist, fashion-mnist, kmnist, cifar-10, svhn, mnist-5k, or your own IDX, .npz, CSV or "
        "image files.  [default: mnist]",
    ),
    "data_dir": option(_Text, "DIR", "Where named sets are kept.  [env: FTS_BENCH_DATA_DIR]"),
    "label_column": option(_Text, "NAME|N", "Which column of a table holds the labels."),
    "drop_column": option(list[str] | None, "NAME|N", "Leave this column out. Repeatable."),
    "keep_column": option(
        list[str] | None, "NAME|N", "Keep a column that would be left out. Repeatable."
    ),
    "offline": option(bool, None, "Never download.  [env: FTS_BENCH_OFFLINE]", "--offline"),
    "mirror": option(_Text, "URL", "Download a named set from here."),
    "device": option(str, "DEVICE", "auto, cpu, cuda, cuda:N or mps."),
    "engine": option(str, "auto|reference", "reference is plain PyTorch."),
    "precision": option(str, "auto|fp32", "auto is TF32 on a GPU that has it, and else fp32."),
    "jobs": option(int | None, "N", "CPU cores to use.  [default: all]", "--jobs", "-j"),
    "scheduler": option(_Text, "ADDRESS", "Train on this Dask scheduler's workers."),
    "store": option(_Text, "FILE", "The database of finished runs.  [env: FTS_BENCH_STORE]"),
    "no_cache": option(bool, None, "Neither read nor write the store.", "--no-cache"),
    "quiet": option(bool, None, "Show no progress.", "--quiet", "-q"),
}


def with_study_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options that a command takes as `**options`."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=annotation,
            default=getattr(Options, name),
        )
        for name, annotation in _STUDY_OPTIONS.items()
        if name not in command.__annotations__
    ]
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return command
