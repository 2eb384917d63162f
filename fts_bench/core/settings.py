"""The options that say where a study's data comes from, and where it trains."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_data_path

from fts_bench.core.options import Options, lists_several, option
from fts_bench.util.files import PathLike

Columns = str | Iterable[str | int] | int | None  # by heading, or by number from 1


@dataclass(frozen=True, kw_only=True)
class DataSource(Options):
    dataset: Any = option(
        None,
        "NAME|PATH",
        "mnist, fashion-mnist, kmnist, cifar-10, svhn, shakespeare, mnist-5k, or your own IDX, "
        ".npz, CSV, Excel, Parquet, image or text files. Repeatable. In Python, also arrays or "
        "frames.",
        usual="mnist; for resnet-N, fashion-mnist; for a language model, shakespeare",
        repeated=True,
        listed=True,
    )
    task: Literal["classify", "regress", "text"] | None = option(
        None, "", "What to learn, where the data and the model leave doubt.", repeated=True
    )
    data_dir: PathLike | None = option(
        None, "DIR", "Where named sets are kept.", variable="FTS_BENCH_DATA_DIR", repeated=True
    )
    label_column: str | int | None = option(
        None, "NAME|N", "Which column of a table holds the labels.", repeated=True
    )
    drop_column: Columns = option(
        None, "NAME|N", "Leave this column out. Repeatable.", repeated=True
    )
    keep_column: Columns = option(
        None,
        "NAME|N",
        "Use this column as it is, though it would be left out or asked about. Repeatable.",
        repeated=True,
    )
    group_column: str | int | None = option(
        None,
        "NAME|N",
        "Keep rows with the same value in this column on one side of every split. It is no input.",
        repeated=True,
        once=True,
    )
    image_size: int | None = option(
        None, "N", "Resize your images to N×N pixels.", within=(1, 4096), repeated=True
    )
    validation: int | None = option(
        None,
        "N",
        "Hold out N training examples to choose T and --lr on.",
        within=(1, 2**31),
        repeated=True,
    )
    offline: bool = option(False, "", "Never download.", variable="FTS_BENCH_OFFLINE")
    mirror: str | None = option(None, "URL", "Download a named set from here.")

    @property
    def datasets(self) -> list[Any]:
        """Each once. None stands for a model's usual one."""
        given = self.dataset if lists_several(self.dataset) else [self.dataset]
        by_name = {str(each) if isinstance(each, str | Path) else id(each): each for each in given}
        return list(by_name.values())


@dataclass(frozen=True, kw_only=True)
class Machine(Options):
    device: str = option(
        "auto",
        "DEVICE",
        "auto, cpu, cuda, cuda:N or mps.",
        must=(re.compile(r"auto|cpu|mps|cuda(:\d+)?").fullmatch, "auto, cpu, cuda, cuda:N or mps"),
        repeated=True,
    )
    engine: Literal["auto", "fused", "reference"] = option(
        "auto", "", "reference is plain PyTorch, and fused adds our kernels.", repeated=True
    )
    precision: Literal["auto", "fp32"] = option(
        "auto", "", "auto is TF32 on a GPU that has it, and else fp32.", repeated=True
    )
    jobs: int | None = option(
        None, "N", "CPU cores to use.", short="-j", usual="all", within=(1, 4096)
    )
    scheduler: Any = option(
        None,
        "ADDRESS",
        "Train on this Dask scheduler's workers. In Python, also a Client.",
    )
    store: PathLike | None = option(
        None, "FILE", "The database of finished runs.", variable="FTS_BENCH_STORE"
    )
    no_cache: bool = option(False, "", "Neither read nor write the store.")

    @property
    def store_path(self) -> Path:
        """Where the store is, whether or not this command uses it."""
        return Path(self.store or user_data_path("fts-bench") / "runs.sqlite").expanduser()

    @property
    def store_file(self) -> Path | None:
        """The store to read and write, if any."""
        return None if self.no_cache else self.store_path
