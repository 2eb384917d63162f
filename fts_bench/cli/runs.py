"""The group `runs`. Each command hands its options to the function of its name."""

from typing import Annotated, Any

import typer

from fts_bench.cli.common import FORMAT, Format, examples_of
from fts_bench.cli.outcome import carry_out

runs = typer.Typer(
    help="List, merge or delete stored runs.", no_args_is_help=True, rich_markup_mode=None
)


def _filter(*flags: str, metavar: str, only: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=f"Only {only}. Repeatable.")


Names = list[str] | None
Activation = Annotated[
    Names,
    _filter("--activation", "-a", metavar="NAME", only="this one: fts is every T, fts:-0.2 is one"),
]
Model = Annotated[Names, _filter("--model", "-m", metavar="NAME", only="this model")]
Dataset = Annotated[Names, _filter("--dataset", metavar="NAME|PATH", only="this data set")]
Seed = Annotated[list[int] | None, _filter("--seed", metavar="S", only="this seed")]
Engine = Annotated[Names, _filter("--engine", metavar="NAME", only="cpu, cuda, fused or reference")]
Details = Annotated[bool, typer.Option("--details", help="Show each run, however many.")]
Store = Annotated[
    str | None,
    typer.Option(
        "--store", metavar="FILE", help="The database of finished runs.  [env: FTS_BENCH_STORE]"
    ),
]
Printed = Annotated[Format, FORMAT]
_TABLE = Format("table")


def _call(function: str, given: dict[str, Any]) -> None:
    carry_out(function, given["format"], {name: v for name, v in given.items() if name != "format"})


@runs.command("list", epilog=examples_of("runs list", "runs list -a fts -m dfnn-5 --format json"))
def list_runs(
    activation: Activation = None,
    model: Model = None,
    dataset: Dataset = None,
    seed: Seed = None,
    engine: Engine = None,
    details: Details = False,
    store: Store = None,
    format: Printed = _TABLE,
) -> None:
    """Show what the store holds."""
    _call("list_runs", locals())


@runs.command("merge", epilog=examples_of("runs merge laptop.sqlite cluster.sqlite"))
def merge_runs(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Other stores, which stay as they are.")
    ],
    store: Store = None,
    format: Printed = _TABLE,
) -> None:
    """Add the runs of other stores: all of them, or none."""
    _call("merge_runs", locals())


@runs.command("delete", epilog=examples_of("runs delete -a fts:-0.4 --dataset mnist"))
def delete_runs(
    activation: Activation = None,
    model: Model = None,
    dataset: Dataset = None,
    seed: Seed = None,
    engine: Engine = None,
    details: Details = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    store: Store = None,
    format: Printed = _TABLE,
) -> None:
    """Show the runs that match, ask, and delete them."""
    _call("delete_runs", locals())
