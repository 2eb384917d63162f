"""The options that every command takes, with their defaults and checks."""

import inspect
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any

from fts_bench.errors import InputError, suggestion
from fts_bench.files import default_store
from fts_bench.spec import (
    MAX_BATCH,
    MAX_EPOCHS,
    MAX_RUNS,
    USUAL_RATES,
    Model,
    Protocol,
    require,
    require_count,
)

PathLike = str | os.PathLike[str]
USUAL_MARGIN = 0.1  # points
USUAL_EVALUATIONS = 8  # for each epoch of `converge`

# Without these, a command would give other numbers or find no data.
_REPEATED = """dataset data_dir label_column drop_column keep_column validation epochs batch_size lr
dropout optimizer momentum weight_decay init device engine precision store scheduler"""


def as_list(given: Any) -> list[Any]:
    """One value or several, as a list."""
    if given is None:
        return []
    several = hasattr(given, "__iter__") and not isinstance(given, str | os.PathLike)
    return list(given) if several and not callable(given) else [given]


def only_one(option: str, given: Any) -> Any:
    """The value of an option that a study has one of, so that a second is not silently lost."""
    values = as_list(given)
    if len(values) != 1:
        raise InputError(
            f"--{option} is given {len(values)} times, but a study has one. Run one study for each."
        )
    return values[0]


def _names_data(given: Any) -> bool:
    """Tells a list of data sets from one set's arrays, which come in a list or tuple too."""
    several = isinstance(given, list | tuple | set)
    return several and any(isinstance(item, str | os.PathLike) for item in given)


def _path(given: PathLike | None, variable: str) -> Path | None:
    given = given or os.environ.get(variable)
    return Path(given).expanduser() if given else None


@dataclass(frozen=True, kw_only=True)
class Options:
    seeds: int = 5
    seed: int = 0
    epochs: int | None = None  # the recipe's, which depends on the data
    batch_size: int = Protocol.batch_size
    lr: float | Sequence[float] | None = None  # the optimizer's usual rate
    dropout: float | None = None  # the paper's, unless the user's network takes none
    optimizer: str = Protocol.optimizer
    momentum: float = Protocol.momentum
    weight_decay: float = Protocol.weight_decay
    init: str | None = None  # the paper's, unless the network is the user's
    validation: int | None = None
    dataset: Any = None
    data_dir: PathLike | None = None
    label_column: str | None = None
    drop_column: str | Sequence[str] | None = None
    keep_column: str | Sequence[str] | None = None
    offline: bool = False
    mirror: str | None = None
    device: str = "auto"
    engine: str = "auto"
    precision: str = "auto"
    jobs: int | None = None
    scheduler: Any = None  # an address, or a dask.distributed.Client
    store: PathLike | None = None
    no_cache: bool = False
    quiet: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Options":
        names = [field.name for field in fields(cls)]
        for name in given.keys() - set(names):
            hint = suggestion(name, {*names, "activation", "model"} - {name})
            raise InputError(f"There is no option '{name}' here.{hint}")
        words = ("optimizer", "init", "device", "engine", "precision")
        lowered: dict[str, Any] = {key: str(given[key]).lower() for key in words if given.get(key)}
        if _names_data(given.get("dataset")):
            given = given | {"dataset": only_one("dataset", given["dataset"])}
        try:
            return cls(**given | lowered)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"An option has the wrong type ({error}). Give a number.") from None

    def __post_init__(self) -> None:
        require_count("seeds", self.seeds, 1, MAX_RUNS)
        require_count("seed", self.seed, 0, 2**32 - 1)
        if self.epochs is not None:
            require_count("epochs", self.epochs, 1, MAX_EPOCHS)
        require_count("batch-size", self.batch_size, 1, MAX_BATCH)
        if self.jobs is not None:
            require_count("jobs", self.jobs, 1, 4096)
        known = re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device)
        require(known, "device", self.device, "auto, cpu, cuda, cuda:N or mps")
        require(self.engine in ("auto", "reference"), "engine", self.engine, "auto or reference")
        require(self.precision in ("auto", "fp32"), "precision", self.precision, "auto or fp32")
        require(self.init in (None, "xavier", "he"), "init", self.init, "xavier or he")
        require(self.rates, "lr", self.lr, "at least one number")
        for rate in self.rates:
            self.protocol(Model("any"), rate)

    @property
    def rates(self) -> list[float]:
        if self.lr is None:
            return [USUAL_RATES.get(self.optimizer, Protocol.lr)]
        return list(dict.fromkeys(map(float, as_list(self.lr))))

    @property
    def data_folder(self) -> Path | None:
        return _path(self.data_dir, "FTS_BENCH_DATA_DIR")

    @property
    def store_file(self) -> Path | None:
        return None if self.no_cache else _path(self.store, "FTS_BENCH_STORE") or default_store()

    @property
    def stays_offline(self) -> bool:
        setting = os.environ.get("FTS_BENCH_OFFLINE", "").lower()
        return self.offline or setting not in ("", "0", "false", "no", "off")

    def protocol(self, model: Model, rate: float) -> Protocol:
        has_dropout = not model.build or "dropout" in inspect.signature(model.build).parameters
        if self.dropout and not has_dropout:
            raise InputError(
                f"--dropout cannot reach {model.name}. Give its function a `dropout` argument."
            )
        usual_dropout = Protocol.dropout if has_dropout else 0
        # Plain ints and floats, so that 0 and 0.0 find the same stored run.
        return Protocol(
            epochs=int(self.epochs or Protocol.epochs),
            batch_size=int(self.batch_size),
            lr=rate,
            dropout=float(usual_dropout if self.dropout is None else self.dropout),
            optimizer=self.optimizer,
            momentum=float(self.momentum),
            weight_decay=float(self.weight_decay),
            init=self.init or ("own" if model.build else Protocol.init),
        )

    def arguments(self) -> list[str] | None:
        """These options on a command line, but for the seeds. None if they hold Python objects."""
        if not isinstance(self.dataset, str | os.PathLike | None):
            return None
        words = []
        for name in _REPEATED.split():
            given = self.rates if name == "lr" and self.lr is not None else getattr(self, name)
            values = [v for v in as_list(given) if isinstance(v, str | os.PathLike | Real)]
            if values != [getattr(Options, name)]:
                words += [w for v in values for w in (f"--{name.replace('_', '-')}", str(v))]
        return words
