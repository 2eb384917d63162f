"""What each feature costs through the CLI and through Python, on a small input and a large one."""

import io
import os
import shlex
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import chdir, closing, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from commands import command
from common import parse_with_isa, parser, print_machine, print_table, timed

import fts_bench
from fts_bench.util.digests import digest

PUBLISHED = Path(__file__).resolve().parents[1] / "docs" / "results"
STORE = "runs.sqlite"


class Call(NamedTuple):
    title: str
    name: str  # of the command
    options: dict[str, Any]
    stored: Path | str | None = None  # a copy of this store is there at the start

    def _prepare(self) -> None:
        Path(STORE).unlink(missing_ok=True)
        if self.stored:
            shutil.copy(self.stored, STORE)

    def cli(self) -> float:
        words = self.name.split()
        for option, values in self.options.items():
            flag = [] if option in ("file", "files") else [f"--{option.replace('_', '-')}"]
            for value in values if isinstance(values, list) else [values]:
                words += flag if value is True else [*flag, str(value)]
        self._prepare()
        return timed(partial(command, shlex.join(words)))

    def python(self) -> float:
        function = getattr(fts_bench, "_".join(reversed(self.name.split())))
        self._prepare()
        with redirect_stderr(io.StringIO()):
            return timed(lambda: str(function(**self.options)))


def exports() -> Iterator[Call]:
    paper = PUBLISHED / "runs.sqlite"
    yield Call("The paper's `sweep`, from its 400 stored runs", "sweep", {}, paper)
    for option, file in (("output", "t.tex"), ("plot", "t.pdf"), ("output", "t.html")):
        yield Call(f"The same with `--{option} {file}`", "sweep", {option: file}, paper)
    decided = {
        "activation": "fts",
        "model": [f"dfnn-{n}" for n in range(5, 9)],
        "baseline": "swish",
    }
    decided |= {"until_decided": True, "max_seeds": 20}
    store = PUBLISHED / "until-decided.sqlite"
    yield Call(
        "`compare --until-decided`, on four networks, from stored runs", "compare", decided, store
    )


def suites() -> Iterator[Call]:
    stored = PUBLISHED / "suite.sqlite"
    yield Call("`suite -a fts`, from its stored runs", "suite", {"activation": "fts"}, stored)
    options = {"activation": "x*erf(softplus(x))", "dry_run": True}
    yield Call("`suite --dry-run` for a new formula", "suite", options)


def stores() -> Iterator[Call]:
    for copies in (1, 250):
        store, size = f"{copies}.sqlite", f"{400 * copies:,} runs"
        shutil.copy(PUBLISHED / "runs.sqlite", store)
        with closing(sqlite3.connect(store)) as database, database:
            rows = database.execute("SELECT key, plan, record FROM runs").fetchall()
            others = ((digest(key, str(n)), *rest) for n in range(1, copies) for key, *rest in rows)
            signed = ((key, plan, text, digest(key, text)) for key, plan, text in others)
            database.executemany("INSERT INTO runs VALUES (?, ?, ?, ?)", signed)
        yield Call(f"`runs list`, {size}", "runs list", {}, store)
        yield Call(f"`runs merge`, {size}", "runs merge", {"files": store})
        yield Call(
            f"`runs delete --seed 0`, {size}", "runs delete", {"seed": 0, "yes": True}, store
        )


def tables() -> Iterator[Call]:
    generator = np.random.default_rng(0)
    for rows in (700, 70_000):
        table = pd.DataFrame(generator.normal(size=(rows, 11)).round(3)).add_prefix("x")
        table["colour"] = generator.choice(["red", "green", "blue", "grey"], rows)
        score = table.x0 * table.x1 + np.sin(table.x2) + (table.colour == "red")
        table["x3"] = table.x3.mask(generator.random(rows) < 0.1)
        for task, target in (("classes", np.where(score > 0, "yes", "no")), ("regression", score)):
            table.assign(target=target).to_csv(file := f"{task}-{rows}.csv", index=False)
            options = {"activation": "gelu", "model": "48-24", "dataset": file}
            yield Call(f"`compare` on a CSV of {rows:,} rows, {task}", "compare", options)


def networks() -> Iterator[Call]:
    for model in ("gpt", "resnet-8"):
        for steps in (10, 300):
            options = {"model": model, "steps": steps}
            yield Call(f"`train -m {model} --steps {steps}`", "train", options)


def loops() -> Iterator[Call]:
    """The loops return at once, so these are the times that fts-bench adds."""
    Path("loop.py").write_text(
        "import random\n"
        "def train(name, seed):\n"
        "    return {'loss': random.Random(f'{name}{seed}').random()}\n"
    )
    ways = {"trainer": "loop.py:train", "command": "expr {seed} + {activation}"}
    for way, loop in ways.items():
        for seeds in (5, 500):
            options = {"activation": "2", "baseline": "1", "goal": "min", "seeds": seeds, way: loop}
            yield Call(f"`compare --{way}`, {2 * seeds:,} runs", "compare", options)
    Path("ideas.txt").write_text("\n".join(f"idea{number}" for number in range(5000)))
    options = {"candidates": "ideas.txt", "trainer": "loop.py:train"}
    yield Call("`search --trainer`, 5,000 candidates", "search", options)


def judged() -> Iterator[Call]:
    generator = np.random.default_rng(0)
    for activations, seeds in ((3, 5), (200, 500)):
        names = ["relu", *(f"idea{number}" for number in range(activations - 1))]
        table = pd.MultiIndex.from_product([names, range(seeds)], names=["activation", "seed"])
        losses = pd.DataFrame({"loss": generator.normal(2, 0.1, len(table))}, table)
        losses.to_csv(file := f"runs-{seeds}.csv")
        yield Call(f"`judge` on {len(table):,} rows", "judge", {"file": file})


if __name__ == "__main__":
    everything = (exports, suites, stores, tables, networks, loops, judged)
    groups = {group.__name__: group for group in everything}
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=groups, action="append")
    args = parse_with_isa(arguments)
    os.environ |= {"FTS_BENCH_DATA_DIR": str(args.data_dir.resolve()), "FTS_BENCH_STORE": STORE}
    os.environ |= {"CUDA_VISIBLE_DEVICES": ""}
    print_machine("numba", "torch")
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        for group in args.only or groups:
            rows = []
            for call in groups[group]():
                call.python()  # for imports, kernels and decoded data
                times = {"CLI": call.cli(), "Python": call.python()}
                rows.append({"Work": call.title} | {k: f"{v:.2f} s" for k, v in times.items()})
            print_table(rows)
