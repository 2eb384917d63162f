"""What a user waits for: whole commands, with start-up and evaluation, and how they scale."""

import json
import os
import shlex
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from common import CORES, median_seconds, parse_with_isa, parser, print_machine, print_table, timed

import fts_bench
from fts_bench.data.load import load_dataset
from fts_bench.paper.presets import PAPER_RIVALS

SILENT: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def start(
    line: str, stderr: int = subprocess.DEVNULL, **environment: str
) -> "subprocess.Popen[bytes]":
    words = [sys.executable, "-m", "fts_bench", *shlex.split(line)]
    return subprocess.Popen(words, env=os.environ | environment, **SILENT | {"stderr": stderr})


def command(line: str, **environment: str) -> None:
    process = start(line, subprocess.PIPE, **environment)
    complaint = process.communicate()[1].decode()
    assert process.returncode == 0, f"{line}\n{complaint}"


def peak_megabytes(line: str) -> str:
    process, peak = start(line), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.02)
    assert process.returncode == 0
    return f"{peak / 1e6:.0f} MB"


def jax_script(folder: Path, model: str, runs: list[str], epochs: int, evaluations: int) -> None:
    """One process for each core, or one on all of them for a single run."""
    count, processes = min(len(CORES), len(runs)), []
    for cores, share in zip(np.array_split(CORES, count), np.array_split(runs, count), strict=True):
        study = json.dumps([str(folder), model, share.tolist(), epochs, evaluations])
        script = [sys.executable, str(Path(__file__).with_name("peer_jax.py")), study]
        pin = partial(os.sched_setaffinity, 0, cores.tolist())
        processes.append(subprocess.Popen(script, preexec_fn=pin, **SILENT))
    assert not any([process.wait() for process in processes])  # noqa: C419 (wait for all)


def beside_jax(folder: Path) -> None:
    table = [name for name in (*PAPER_RIVALS, "fts:0", "fts:-0.2") for _ in range(2)]
    rows = []
    for name, model, runs, epochs, seeds, evaluations in (
        ("train", "dfnn-5a", ["fts:-0.2"], 5, 1, 1),
        ("compare", "dfnn-5", table, 3, 2, 0),
        ("converge", "dfnn-8", ["relu", "fts:-0.2"], 2, 1, 8),
    ):
        line = f"{name} -m {model} --epochs {epochs} --seeds {seeds}"
        command(f"{name} -m 8 --dataset mnist-5k --epochs 1 --no-cache")
        cli = timed(partial(command, f"{line} --no-cache"))
        settings = {"epochs": epochs, "seeds": seeds, "no_cache": True, "quiet": True}
        api = timed(partial(getattr(fts_bench, name), model=model, **settings))
        jax = timed(partial(jax_script, folder, model, runs, epochs, evaluations))
        times = {"CLI": cli, "Python": api, "JAX script": jax}
        shown = {key: f"{value:.1f} s" for key, value in times.items()}
        rows.append({"Command": f"`{line}`", **shown, "Ratio": f"{jax / cli:.2f}×"})
    print_table(rows)
    alone = timed(partial(command, "train -m dfnn-5a --epochs 5 --no-cache --jobs 1"))
    print(f"That `train` on one core: {alone:.1f} s\n")


def waits(scratch: Path) -> None:
    sample, fresh = (
        "--dataset mnist-5k --epochs 1 --device cpu",
        {"FTS_BENCH_CACHE_DIR": str(scratch)},
    )
    rows = [("`--help`", median_seconds(partial(command, "compare --help")))]
    for name in ("train", "compare", "converge", "sweep"):
        rows.append((f"`{name} {sample}`", timed(partial(command, f"{name} {sample}"))))
    tiny = f"-m 8 {sample} --no-cache"
    rows.append(("The first start, compiling", timed(partial(command, f"train {tiny}", **fresh))))
    formula = f"train -a 'x*tanh(exp(x))' {tiny}"
    first, later = (timed(partial(command, formula, **fresh)) for _ in range(2))
    rows.append(("Extra for one new formula, with importing PyTorch", first - later))
    print_table([{"Wait": name, "Seconds": f"{seconds:.2f}"} for name, seconds in rows])


def new_formulas(count: int = 60) -> None:
    """Print what each formula adds to a study of many: tracing, checking and compiling it."""
    shapes = ("x*tanh(exp({}*x))", "max(x,sin({}*x))", "softplus(x)*erf({}*x)", "{}*gelu(x)+cos(x)")
    random = np.random.default_rng()  # not seeded, so that no formula is in the cache
    formulas = [
        shapes[n % len(shapes)].format(random.uniform()) for n in range(len(shapes) + count)
    ]
    settings = {"model": "8", "dataset": "mnist-5k", "epochs": 1, "jobs": 1, "quiet": True}
    fts_bench.train(formulas[: len(shapes)], no_cache=True, **settings)  # imports PyTorch
    study = partial(fts_bench.train, formulas[len(shapes) :], no_cache=True, **settings)
    memory_before = psutil.Process().memory_info().rss
    first, later = timed(study), timed(study)
    megabytes = (psutil.Process().memory_info().rss - memory_before) / 1e6
    seconds = first - later
    print(f"Each of {count} new formulas: {seconds / count:.2f} s, {megabytes / count:.2f} MB\n")


def scale(folder: Path, store: Path) -> None:
    rows, stored = [], "compare -m 16 --epochs 1"
    command(stored)
    with closing(sqlite3.connect(store)) as database, database:
        database.execute(
            """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
            INSERT INTO runs SELECT lower(hex(randomblob(16))), plan, record, checksum
            FROM n, (SELECT * FROM runs LIMIT 1)"""
        )
    formats = ("table", "markdown", "latex", "csv", "json")
    slowest = max(timed(partial(command, f"{stored} --format {name}")) for name in formats)
    rows.append(("A stored `compare` among 100,000 runs, slowest format", f"{slowest:.2f} s"))
    rows.append(
        ("Memory of `compare -m dfnn-5a`, 1 epoch", peak_megabytes("compare --epochs 1 --seeds 1"))
    )
    for runs in (50, 500):
        line = f"compare -a fts -m dfnn-5 --dataset mnist-5k --epochs 1 --seeds {runs // 2}"
        rows.append((f"Memory with {runs} runs", peak_megabytes(line)))
    data = load_dataset("mnist", folder)
    for times in (1, 10):
        train = np.tile(data.train.inputs, (times, 1)), np.tile(data.train.labels, times)
        arrays = train, (data.test.inputs, data.test.labels)
        settings = {"dataset": arrays, "epochs": 2, "no_cache": True, "quiet": True}
        seconds = timed(partial(fts_bench.train, model="dfnn-5", **settings))
        rows.append(
            (f"`train` from arrays of {times}× MNIST, DFNN-5, 2 epochs", f"{seconds:.1f} s")
        )
    print_table([{"Measure": name, "Result": result} for name, result in rows])


def cluster() -> None:
    from distributed import Client, LocalCluster

    settings = {"activation": "fts", "epochs": 3, "seeds": 2, "no_cache": True, "quiet": True}
    workers = {"n_workers": len(CORES), "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **workers) as pool, Client(pool) as client:
        seconds = []
        for where in ({}, {"scheduler": client}):
            fts_bench.compare(**settings | {"dataset": "mnist-5k"}, **where)
            seconds.append(timed(partial(fts_bench.compare, **settings, **where)))
    local, remote = seconds
    print(f"One-core Dask workers: {local / remote:.0%} of local ({remote:.1f} s, {local:.1f} s)")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("parts", nargs="*", help="any of jax, waits, formulas, scale, cluster")
    args = parse_with_isa(options)
    data_dir = args.data_dir
    print_machine("numba", "jax", "distributed")
    with tempfile.TemporaryDirectory() as temporary:
        store_file = Path(temporary, "runs.sqlite")
        os.environ |= {"FTS_BENCH_DATA_DIR": str(data_dir), "FTS_BENCH_STORE": str(store_file)}
        os.environ |= {"CUDA_VISIBLE_DEVICES": ""}
        fts_bench.train(model="8", epochs=1, quiet=True)
        parts = {
            "jax": partial(beside_jax, data_dir),
            "waits": partial(waits, Path(temporary)),
            "formulas": new_formulas,
            "scale": partial(scale, data_dir, store_file),
            "cluster": cluster,
        }
        for name in args.parts or parts:
            parts[name]()
