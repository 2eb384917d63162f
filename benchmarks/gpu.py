"""The fused FTS and the cuda engine on one GPU, beside their peers at the same precision.

With `--device cpu` and TRITON_INTERPRET=1 it runs on tiny sizes, and its times mean nothing.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import peer_stacked
import peer_torch
import torch
from common import Work, median_seconds, parser, print_machine, print_table, subset, timed
from torch import Tensor
from torch.nn import functional

import fts_bench
from fts_bench.engines.contract import Backend
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.registry import CUDA
from fts_bench.models.registry import PAPER_WIDTHS
from fts_bench.paper.presets import PAPER_RIVALS
from fts_bench.util import seeding

ROWS = [*PAPER_RIVALS, *(f"fts:{0 - step / 20:g}" for step in range(9))]
SEEDS = 10


def elementwise(device: str, size: int) -> None:
    def seconds(function: Callable[[Tensor], Tensor], dtype: torch.dtype) -> float:
        x = torch.randn(size, device=device, dtype=dtype, requires_grad=True)
        incoming = torch.randn_like(x)

        def both_ways() -> None:
            for _ in range(20):
                (slope,) = torch.autograd.grad(function(x), x, incoming)
            slope[0].item()

        return median_seconds(both_ways)

    rows = []
    for dtype in (torch.float32, torch.bfloat16):
        fused, silu, eager = (
            seconds(function, dtype)
            for function in (fts_bench.fts, functional.silu, lambda x: x.relu() * x.sigmoid() - 0.2)
        )
        ratios = {"Time over silu's": f"{fused / silu:.2f}", "Eager ÷ FTS": f"{eager / fused:.2f}×"}
        rows.append({"Forward and backward": dtype, **ratios})
    print_table(rows)


def stacks(folder: Path, backend: Backend, models: list[str], names: list[str], steps: int) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    from peer_jax import Trainer

    tf32 = backend.precision == "tf32"
    torch.backends.cuda.matmul.fp32_precision = "tf32" if tf32 else "ieee"
    jax.config.update("jax_default_matmul_precision", "tensorfloat32" if tf32 else "float32")
    jax.config.update("jax_default_prng_impl", "unsafe_rbg")  # the GPU's own generator
    assert backend.device == "cpu" or jax.default_backend() == "gpu", "JAX does not see the GPU"
    data, rows = subset("mnist", folder, 64 * steps), []
    orders = {seed: seeding.batch_order(seed, 0, len(data.train)) for seed in range(SEEDS)}
    for work in map(Work, models):
        stack = [(name, seed) for name in names for seed in orders]
        engine = CUDA.start(work.job(data, backend, stack=stack))
        ours = median_seconds(partial(engine.train, orders, 0))
        peers = {
            "JAX vmap": median_seconds(Trainer(work, data, [name for name, _ in stack]).epoch),
            "baddbmm, graphs": median_seconds(
                peer_stacked.stacked(work, data, names, len(orders), backend.device)
            ),
            # The loop's runs are alike and go one after another, so one stands for all.
            "Eager loop": len(stack)
            * median_seconds(peer_torch.single(work, data, "eager", backend.device)),
        }
        torch.cuda.empty_cache()
        times = {who: f"{1e3 * s / steps:.2f}" for who, s in ({"fts-bench": ours} | peers).items()}
        ratios = {"Ratio": min(peers.values()) / ours, "To eager": peers["Eager loop"] / ours}
        rows.append({"Model": work.model, **times, **{k: f"{v:.2f}×" for k, v in ratios.items()}})
    print(f"Milliseconds for a step of {len(names) * SEEDS} runs, in {backend.precision}\n")
    print_table(rows)


def whole_table(folder: Path, device: str, precision: str) -> None:
    settings = {"device": device, "precision": precision, "no_cache": True, "quiet": True}
    first = timed(partial(fts_bench.sweep, data_dir=folder, seeds=1, epochs=1, **settings))
    table = timed(partial(fts_bench.sweep, data_dir=folder, seeds=SEEDS, **settings))
    print(f"The whole table, {SEEDS} seeds: {table:.0f} s, after {first:.0f} s to warm up\n")


def main(folder: Path, device: str, precision: str, chosen: list[str]) -> None:
    print_machine("torch", "triton", "jax")
    if device == "cpu":
        elementwise(device, 1000)
        return stacks(folder, Backend(CUDA, "cpu", "cpu"), ["16"], ["fts:-0.2"], 1)
    backend = choose_backend(device, "auto", precision)
    print(backend.description, "\n")
    parts = {
        "fts": partial(elementwise, device, 2**28),
        "stacks": partial(stacks, folder, backend, list(PAPER_WIDTHS), ROWS, 192),
        "table": partial(whole_table, folder, device, precision),
    }
    for name in chosen or parts:
        parts[name]()


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--device", default="cuda")
    options.add_argument("--precision", default="auto")
    options.add_argument("parts", nargs="*", help="any of fts, stacks and table; all by default")
    args = options.parse_args()
    main(args.data_dir, args.device, args.precision, args.parts)
