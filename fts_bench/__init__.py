"""Is this activation function really better than ReLU?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fts_bench.util.errors import Incomplete, InputError, Interrupted, Rejected
from fts_bench.util.versions import __version__ as __version__

__all__ = [
    "FTS",
    "Incomplete",
    "InputError",
    "Interrupted",
    "Rejected",
    "catalogue",
    "compare",
    "converge",
    "delete_runs",
    "fts",
    "list_runs",
    "merge_runs",
    "reproduce",
    "suite",
    "sweep",
    "train",
]


if TYPE_CHECKING:
    from fts_bench.activations.fts.layer import FTS, fts
    from fts_bench.api.commands import catalogue, compare, converge, reproduce, suite, sweep, train
    from fts_bench.api.runs import delete_runs, list_runs, merge_runs
else:

    def __getattr__(name: str) -> Any:
        # On first use, so that `--help` waits for neither torch nor NumPy.
        if name not in __all__:
            raise AttributeError(f"module 'fts_bench' has no attribute '{name}'")
        home = "activations.fts.layer" if name in ("FTS", "fts") else "api.commands"
        home = "api.runs" if name.endswith("_runs") else home
        return getattr(import_module(f"fts_bench.{home}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
