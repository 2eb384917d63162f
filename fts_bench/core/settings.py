"""The options that every study shares: where its data comes from, and where it trains."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_data_path

from fts_bench.core.options import Options, lists_several, option
from fts_bench.util.files import PathLike

Columns = str | Iterable[str | int] | int | None  # of a table: by heading, or by number from 1


@dataclass(frozen=True, kw_only=True)
class DataSource(Options):
    """Which data to train on, and how to read it."""

    dataset: Any = option(
        None,
        "NAME|PATH",
        "mnist, fashion-mnist, kmnist, cifar-10, svhn, shakespeare, mnist-5k, or your own IDX, "
        ".npz, CSV, Excel, Parquet, image or text files. Repeatable. In Python, also arrays or "
        "data frames.",
        default_text="mnist; for resnet-N, fashion-mnist; for a language model, shakespeare",
        repeatable=True,
    )
    task: Literal["classify", "regress", "text"] | None = option(
        None, "", "What to learn from the data. Needed only if that is ambiguous."
    )
    data_dir: PathLike | None = option(
        None, "DIR", "The folder for named data sets such as mnist.", env_var="FTS_BENCH_DATA_DIR"
    )
    label_column: str | int | None = option(
        None, "NAME|N", "The column of a table that holds the labels."
    )
    drop_column: Columns = option(None, "NAME|N", "Leave this column out. Repeatable.")
    keep_column: Columns = option(
        None,
        "NAME|N",
        "Use this column as an input, even if it looks like an id or a leak. Repeatable.",
    )
    group_column: str | int | None = option(
        None,
        "NAME|N",
        "Keep rows with the same value in this column on one side of every split. The column is "
        "not used as an input.",
        refuse_repeats=True,
    )
    image_size: int | None = option(
        None, "N", "Resize your images to N×N pixels.", within=(1, 4096)
    )
    context: int | None = option(
        None,
        "N",
        "The characters in each window of text that a language model reads.",
        default_text="64",
        within=(4, 4096),
    )
    validation: int | None = option(
        None,
        "N",
        "Hold out N training examples. A sweep's best value and tuned learning rates are chosen "
        "on them.",
        within=(1, 2**31),
    )
    offline: bool = option(
        False, "", "Never download.", env_var="FTS_BENCH_OFFLINE", in_rerun_command=False
    )
    mirror: str | None = option(
        None, "URL", "Download a named data set from this address.", in_rerun_command=False
    )

    @property
    def datasets(self) -> list[Any]:
        """The data sets that were given, without repeats. None stands for the model's default."""
        given = self.dataset if lists_several(self.dataset) else [self.dataset]
        distinct = {}
        for dataset in given:
            key = str(dataset) if isinstance(dataset, str | Path) else id(dataset)
            distinct[key] = dataset
        return list(distinct.values())


@dataclass(frozen=True, kw_only=True)
class Machine(Options):
    """Which hardware trains the runs, and where they are stored."""

    device: str = option(
        "auto",
        "DEVICE",
        "auto, cpu, cuda, cuda:N or mps.",
        must=(re.compile(r"auto|cpu|mps|cuda(:\d+)?").fullmatch, "auto, cpu, cuda, cuda:N or mps"),
    )
    engine: Literal["auto", "fused", "reference"] = option(
        "auto",
        "",
        "How to train. reference is plain PyTorch, and fused adds faster kernels to it. auto is "
        "fused, or for plain dense networks the still faster cpu or cuda engine.",
    )
    precision: Literal["auto", "fp32"] = option(
        "auto", "", "auto is TF32 on a GPU that has it, and otherwise fp32."
    )
    jobs: int | None = option(
        None,
        "N",
        "How many CPU cores to use. With your own training loop, how many runs train at once.",
        short="-j",
        default_text="all cores; one run",
        within=(1, 4096),
        in_rerun_command=False,
    )
    scheduler: Any = option(
        None,
        "ADDRESS",
        "Train on this Dask scheduler's workers. In Python, also a Client.",
        in_rerun_command=False,
    )
    store: PathLike | None = option(
        None,
        "FILE",
        "The database in which finished runs are stored for reuse.",
        env_var="FTS_BENCH_STORE",
        in_rerun_command=False,
    )
    no_cache: bool = option(
        False, "", "Train every run again, and store none.", in_rerun_command=False
    )

    @property
    def store_path(self) -> Path:
        """Where the store is, whether or not this command uses it."""
        return Path(self.store or user_data_path("fts-bench") / "runs.sqlite").expanduser()

    @property
    def store_file(self) -> Path | None:
        """The store to read and write, or None with --no-cache."""
        return None if self.no_cache else self.store_path
