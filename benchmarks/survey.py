"""Which engine does each activation of a real library get, and does its program match it?

    pip install --no-deps --target FOLDER torch_activation
    pip install --target FOLDER plotly psutil  # without which it leaves many classes out
    python benchmarks/survey.py FOLDER

Each class is given as a user would give it, without arguments, for a dense network.
"""

import argparse
import importlib
import json
import re
import sys
import warnings
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from fts_bench.activations.modules import make_module, trainable
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.core.recipe import Recipe
from fts_bench.core.run import RunSpec
from fts_bench.data.load import load_dataset
from fts_bench.engines.contract import Backend
from fts_bench.engines.registry import CPU
from fts_bench.execution.planning import Planner
from fts_bench.studies.model_names import parse_models
from fts_bench.tasks.classification import Classification
from fts_bench.util.errors import InputError
from fts_bench.util.listener import Listener

MODEL, WIDTH = "64-32", 32


@dataclass(frozen=True)
class Outcome:
    engine: str  # fast, fused or refused
    reason: str = ""
    body: str = ""
    mismatch: str = ""


def outcome(run: RunSpec) -> Outcome:
    name = run.activation.family
    try:
        (planned,) = Planner(Backend(CPU, "cpu", "cpu"), False, Listener()).plan([run])
    except InputError as refusal:
        return Outcome("refused", re.sub(rf"\b{name}\b", "it", str(refusal)))
    if not (program := planned.run.program):
        return Outcome("fused", planned.backend.reason.removeprefix(f"for {name}, "))
    module = make_module(run.activation, WIDTH)
    return Outcome("fast", body=program.body, mismatch=mismatch(program, module))


def mismatch(program: Program, module: nn.Module) -> str:
    """What differs from autograd, at inputs and parameters that the tracer has not tried."""
    torch.manual_seed(0)
    x = torch.randn(64, WIDTH) * torch.logspace(-2, 1.3, 64)[:, None]
    x += 0.01 * x.sign()  # nearer to 0, the slope of sin(x)/x is all rounding, in PyTorch too
    incoming = torch.rand_like(x)
    with torch.no_grad():
        for tensor in trainable(module).values():
            tensor += 0.1 * torch.rand_like(tensor)
    flat = [value for tensor in trainable(module).values() for value in tensor.detach().flatten()]
    sizes = [WIDTH if manner == "unit" else 1 for manner in program.learning]
    values = torch.stack(flat or [torch.zeros(())]).split(sizes)
    ours = {name: getattr(torch, name) for name in PRIMITIVES}
    ours |= {"x": x, "zero": torch.zeros_like(x)}
    ours |= {name: value.expand_as(x) for name, value in zip(program.names, values, strict=True)}
    exec(program.body, ours)
    found = [ours["value"], ours["slope"] * incoming]
    for place in program.learned:
        terms = ours[f"{program.names[place]}_slope"] * incoming
        found += list(terms.sum(0)) if program.learning[place] == "unit" else [terms.sum()]
    expected = _by_autograd(module, x, incoming)
    for place, (mine, theirs) in enumerate(zip(found, expected, strict=True)):
        if not torch.allclose(mine, theirs, rtol=1e-3, atol=1e-4, equal_nan=True):
            return ("value", "slope", "a parameter's slope")[min(place, 2)]
    return ""


def _by_autograd(module: nn.Module, x: Tensor, incoming: Tensor) -> list[Tensor]:
    inputs = [x.clone().requires_grad_(), *trainable(module).values()]
    value = module(inputs[0].clone())
    if not value.requires_grad:
        return [value, torch.zeros_like(x)]
    slope, *others = torch.autograd.grad(value, inputs, incoming, materialize_grads=True)
    return [value.detach(), slope, *(one for tensor in others for one in tensor.flatten())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where torch_activation is installed")
    parser.add_argument("--only", nargs="+", help="names of classes")
    parser.add_argument("--json", type=Path, help="write each class's outcome and program here")
    args = parser.parse_args()
    sys.path.insert(0, str(args.folder))
    library = importlib.import_module("torch_activation")
    warnings.simplefilter("ignore")

    (model,), task = parse_models(MODEL), Classification(load_dataset("mnist-5k"))
    outcomes = {
        name: outcome(
            RunSpec(model, parse_activation(getattr(library, name), name), task, Recipe(), 0)
        )
        for name in args.only or sorted(library.get_all_activations())
    }
    if args.json:
        args.json.write_text(json.dumps({name: asdict(o) for name, o in outcomes.items()}))

    print(f"torch_activation {library.__version__}, torch {torch.__version__}")
    for engine in ("fast", "fused", "refused"):
        reasons = {name: o.reason for name, o in outcomes.items() if o.engine == engine}
        print(f"\n{engine}: {len(reasons)} of {len(outcomes)}")
        for reason, count in Counter(filter(None, reasons.values())).most_common():
            print(f"{count:4} {reason}: {' '.join(n for n in reasons if reasons[n] == reason)}")
    if wrong := [f"{name} ({o.mismatch})" for name, o in outcomes.items() if o.mismatch]:
        sys.exit(f"\nThese programs differ from their modules: {', '.join(wrong)}")
    print("\nEach program matches its module.")


if __name__ == "__main__":
    main()
