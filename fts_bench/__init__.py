"""Is this activation function really better than ReLU?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fts_bench.errors import Incomplete, InputError, Interrupted

if TYPE_CHECKING:
    from fts_bench.activations.flatten_t import FTS, fts
    from fts_bench.api import catalogue, compare, converge, reproduce, sweep, train

__version__ = "0.1.0"
__all__ = [
    "FTS",
    "Incomplete",
    "InputError",
    "Interrupted",
    "catalogue",
    "compare",
    "converge",
    "fts",
    "reproduce",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    # On first use, so that `--help` waits for neither torch nor NumPy.
    if name not in __all__:
        raise AttributeError(f"module 'fts_bench' has no attribute '{name}'")
    home = "activations.flatten_t" if name in ("FTS", "fts") else "api"
    return getattr(import_module(f"fts_bench.{home}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
