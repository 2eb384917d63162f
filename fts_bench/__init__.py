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
    "judge",
    "list_runs",
    "make_activation",
    "merge_runs",
    "reproduce",
    "search",
    "suite",
    "sweep",
    "train",
]


# The module of each name that is imported on first use, so that `--help` need not wait for torch.
_LAZY_MODULES = {
    "FTS": "activations.fts.layer",
    "fts": "activations.fts.layer",
    "make_activation": "activations.modules",
    "catalogue": "api.commands",
    "compare": "api.commands",
    "converge": "api.commands",
    "reproduce": "api.commands",
    "search": "api.search",
    "suite": "api.commands",
    "sweep": "api.commands",
    "train": "api.commands",
    "judge": "api.judging",
    "delete_runs": "api.runs",
    "list_runs": "api.runs",
    "merge_runs": "api.runs",
}

if TYPE_CHECKING:
    from fts_bench.activations.fts.layer import FTS, fts
    from fts_bench.activations.modules import make_activation
    from fts_bench.api.commands import catalogue, compare, converge, reproduce, suite, sweep, train
    from fts_bench.api.judging import judge
    from fts_bench.api.runs import delete_runs, list_runs, merge_runs
    from fts_bench.api.search import search
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'fts_bench' has no attribute '{name}'")
        return getattr(import_module(f"fts_bench.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
