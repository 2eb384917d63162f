"""--trainer, `make_activation`, and the examples that the manual shows."""

import os
import random
import shlex
import sys
import threading
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from loop_support import verdicts
from support import ROOT

import fts_bench
from fts_bench import Incomplete, InputError

QUICK = {"seeds": 3, "quiet": True}


def test_a_trainer_gets_what_it_asks_for_in_one_process_that_ends_with_the_study():
    Path("helper.py").write_text("X = -1.0\n")
    Path("my-loop.py").write_text(
        "import os, pickle, random, sys, torch\n"
        "class Model: pass\n"
        "def train(activation, name, seed, lr, budget, unused=5):\n"
        "    import helper\n"
        "    pickle.dumps(Model())\n"
        "    print('hello', name); os.system('echo from a child >&2')\n"
        "    layer = activation(4)\n"
        "    assert layer is not activation(4) and (lr, budget) == (0.5, 1)\n"
        "    value = layer(torch.full((1, 4), helper.X)).mean()\n"
        "    noise = random.Random(f'{name}{seed}').gauss(0, 0.001)\n"
        "    return {'accuracy': value + noise, 'pid': os.getpid(), 'model': Model()}\n"
    )
    activations = {"shifted": "relu(x) + t:learn_each(2)", "own": lambda x: x}
    result = fts_bench.compare(activations, trainer="my-loop.py:train", lr=0.5, **QUICK)
    assert [summary.mean for summary in result.table] == pytest.approx([0, 2, -1], abs=0.01)
    (pid,) = {run.returned["pid"] for run in result.runs}
    assert pid != os.getpid() and not psutil.pid_exists(int(pid))
    log = Path(result.runs[0].log)
    assert log.read_text() == "hello relu\n"
    assert log.with_suffix(".err").read_text() == "from a child\n"
    assert "relu(x) + t" in result.methods


def test_no_run_sees_the_variables_of_an_earlier_one_or_our_arguments():
    Path("history.py").write_text("losses = []\n")
    Path("loop.py").write_text(
        "import argparse, history, random\n"
        "argparse.ArgumentParser().parse_args()\n"
        "calls = []\n"
        "def train(name, seed):\n"
        "    calls.append(1); history.losses.append(1)\n"
        "    return len(calls + history.losses) + random.Random(f'{name}{seed}').random()\n"
    )
    result = fts_bench.compare("gelu", trainer="loop.py:train", goal="min", **QUICK)
    assert all(2 < run.score < 3 for run in result.runs)


def test_a_trainer_that_never_makes_the_activation_is_stopped():
    with pytest.raises(Incomplete, match=r"never called activation\(\)"):
        fts_bench.compare("gelu", trainer=lambda activation, seed: seed, goal="min", **QUICK)


def by_name(name, seed, offset=0.0):
    return offset + len(name) + random.Random(f"{name}{seed}").gauss(0, 0.01)


def test_a_callable_is_resumed_only_with_the_same_values():
    def reused(offset):
        trainer = partial(by_name, offset=offset)
        result = fts_bench.compare("no formula", trainer=trainer, goal="max", resume=True, **QUICK)
        assert verdicts(result) == {"no formula": "better"}
        return sum(run.cached for run in result.runs)

    assert [reused(1.0), reused(1.0), reused(2.0)] == [0, 6, 0]


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        (lambda activation: 0, "takes no seed"),
        (lambda seed, **others: 0, "takes no activation"),
        (lambda activation, seed, epochs: 0, "needs 'epochs'"),
        (partial(by_name, offset=threading.Lock()), "cannot be sent"),
        ("missing.py:train", "There is no file"),
        ("python train.py --fast", "use --command"),
    ],
)
def test_a_trainer_that_cannot_be_judged_is_refused(trainer, message):
    with pytest.raises(InputError, match=message):
        fts_bench.compare("gelu", trainer=trainer, **QUICK)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", r"(?s)ZeroDivisionError: division by zero, at loop.py line 3.*1 / 0"),
        ("return None", "returned None"),
        ("print('dying'); os._exit(7)", r"(?s)status 7.*dying"),
    ],
)
def test_a_failure_is_explained(body, message):
    Path("loop.py").write_text(f"import os\ndef train(name, seed):\n    {body}\n")
    with pytest.raises(Incomplete, match=message):
        fts_bench.compare("gelu", trainer="loop.py:train", **QUICK)


def test_make_activation_takes_what_the_command_line_does():
    x = torch.linspace(-2, 2, 6).reshape(2, 3)
    assert torch.allclose(fts_bench.make_activation("gelu")(x), torch.nn.functional.gelu(x))
    assert torch.equal(fts_bench.make_activation("sq=a*relu(x)**2:3")(x), 3 * x.relu() ** 2)
    per_unit = fts_bench.make_activation("swish:learn_each(1)", width=3)
    assert sum(parameter.numel() for parameter in per_unit.parameters()) == 3
    with pytest.raises(InputError, match="no value for a"):
        fts_bench.make_activation("a*x")


def test_making_a_random_activation_leaves_later_weights_paired():
    Path("acts.py").write_text("import torch\ndef noisy():\n    return torch.nn.Linear(3, 3)\n")
    torch.manual_seed(0)
    expected = torch.rand(3)
    torch.manual_seed(0)
    fts_bench.make_activation("acts.py:noisy")
    assert torch.equal(torch.rand(3), expected)


def shortened(example, function, steps):
    """Return a trainer file that calls an example with fewer steps."""
    Path("short.py").write_text(
        f"import functools, runpy\n"
        f"full = runpy.run_path({str(ROOT / 'examples' / example)!r})[{function!r}]\n"
        f"train = functools.partial(full, steps={steps})\n"
    )
    return "short.py:train"


def test_the_pinn_example():
    trainer = shortened("pinn.py", "solve", steps=150)
    result = fts_bench.compare("sin", trainer=trainer, lr=0.02, **QUICK)
    relu, sine = (summary.mean for summary in result.table)
    assert sine < 0.2 < relu  # ReLU has no second derivative to learn with


def test_the_siren_example():
    trainer = shortened("siren.py", "fit", steps=30)
    result = fts_bench.compare("sin", trainer=trainer, lr=0.005, goal="max", **QUICK)
    assert verdicts(result) == {"sin": "better"}


def test_the_jax_example():
    program = shlex.join([sys.executable, str(ROOT / "examples/spirals_jax.py")])
    command = f"{program} --act {{activation}} --seed {{seed}} --steps 300"
    result = fts_bench.compare("gelu", command=command, seeds=1, quiet=True)
    assert all(0 < run.score < 0.69 and run.validation_score for run in result.runs)


def test_a_gated_activation_needs_a_trainer_that_makes_room_for_it():
    def unaware(activation, seed):
        return activation()(torch.randn(4, 8)).mean()

    Path("unaware.py").write_text("def train(activation, seed):\n    return 1  # propagated\n")
    for trainer in (unaware, "unaware.py:train"):
        with pytest.raises(InputError, match=r"never looks at activation\.gated"):
            fts_bench.compare("swiglu", trainer=trainer, goal="min", **QUICK)

    def aware(activation, seed):
        torch.manual_seed(seed)
        x = torch.randn(4, 16 if activation.gated else 8)
        return (activation()(x) @ torch.ones(8, 1)).mean()

    result = fts_bench.compare("swiglu", trainer=aware, goal="min", **QUICK)
    for words in (result.conclusion, result.methods):
        assert "matched only if the trainer" in words

    def by_name(activation, name, seed):
        return (activation()(torch.randn(4, 8)) @ torch.ones(8, 1)).mean()

    with pytest.raises((InputError, Incomplete), match="twice as wide"):
        fts_bench.compare("relu", baseline="swiglu", trainer=by_name, goal="min", **QUICK)
    with pytest.raises(InputError, match="never see your trainer's"):
        fts_bench.compare("gelu", trainer=aware, goal="min", layers=True, **QUICK)
