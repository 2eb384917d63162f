"""The functions of PyTorch that have a kernel on a CPU."""

from typing import Any

from fts_bench.engines.fused.swaps import Handler

KERNELS: dict[Any, Handler] = {}
