"""Finds the files of the data set at a path, and picks the reader for their format."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fts_bench.data.raw import Raw
from fts_bench.data.readers.arrays import read_npz
from fts_bench.data.readers.delimited import read_csv
from fts_bench.data.readers.files import VALIDATION_NAMES, head, role, visible
from fts_bench.data.readers.frames import read_parquet
from fts_bench.data.readers.idx import has_idx_header, idx_files, read_idx_set
from fts_bench.data.readers.images import image_files, read_images
from fts_bench.data.readers.sheet import Sheet, Tables
from fts_bench.data.readers.workbook import WORKBOOK_SUFFIXES, read_workbook
from fts_bench.util.errors import InputError
from fts_bench.util.files import PathLike

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".data", ".train", ".test"}
_ZIP_STARTS = (b"PK\3", b"PK\5")


class Reader(NamedTuple):
    """The files of a data set, and a function that reads them if they are not in the cache."""

    files: list[Path]
    read: Callable[[], Raw | Tables]


def could_be_text(location: PathLike) -> bool:
    """Whether it is a file whose name does not say that it holds examples."""
    path = Path(location).expanduser()
    holds_examples = _has_suffix(path, {*_TABLE_SUFFIXES, *WORKBOOK_SUFFIXES, ".npz"})
    return os.path.isfile(path) and not holds_examples  # noqa: PTH113 (Path.is_file may raise)


def reader_for(path: Path, image_size: int | None) -> Reader:
    """Return the reader for a file or a folder. Raises if it holds no single data set."""
    if path.is_file():
        return _file_reader(path)
    if files := idx_files(path):
        return Reader(files, lambda: read_idx_set(files))
    train, test = image_files(path)
    if train:
        return Reader([*train, *test], lambda: read_images(train, test, image_size))

    entries = visible(path)
    tables = [f for f in entries if _has_suffix(f, _TABLE_SUFFIXES) and f.suffix != ".zip"]
    archives = [file for file in entries if file.suffix.lower() == ".npz"]
    if not tables and not archives:  # beside those, a workbook usually only describes them
        tables = [file for file in entries if _is_workbook(file)]
    if parts := _train_and_test(tables):
        # A validation file beside a test file is not read. Listing it keeps outputs off its path.
        unread = [file for file in tables if _is_validation_part(file) and file not in parts]
        return Reader([*parts, *unread], lambda: _read_tables(*parts))
    inner = [*tables, *archives] or [folder for folder in entries if folder.is_dir()]
    if len(inner) == 1:
        return reader_for(inner[0], image_size)
    raise InputError(
        f"{path} holds no single labelled data set. Give a CSV, Excel, Parquet or .npz file, or a "
        "folder with IDX files, with train.csv and test.csv, or with one folder of images for each "
        "class."
    )


def _file_reader(path: Path) -> Reader:
    if not _is_workbook(path):
        start = head(path)
        if has_idx_header(start):
            raise InputError(
                f"{path} is one IDX file of a set. Give the folder that holds them all."
            )
        if start.startswith(_ZIP_STARTS):
            return Reader([path], lambda: read_npz(path))
    return Reader([path], lambda: _read_tables(path))


def _train_and_test(tables: list[Path]) -> list[Path]:
    """The training file, and then the test file if there is one. Empty if names do not tell."""
    tests = [file for file in tables if role(file) == "test"]
    if not tests:
        tests = [file for file in tables if _is_validation_part(file)]
    trains = [file for file in tables if role(file) == "train"]
    if not trains:  # UCI names its parts adult.data and adult.test
        trains = [f for f in tables if f.suffix == ".data" and f.with_suffix(".test") in tests]
    return [*trains, *tests] if len(trains) == 1 and len(tests) <= 1 else []


def _read_tables(train: Path, test: Path | None = None) -> Tables:
    return Tables(_read_sheet(train), _read_sheet(test) if test else None)


def _read_sheet(path: Path) -> Sheet:
    if _is_workbook(path):
        return read_workbook(path)
    return read_parquet(path) if head(path).startswith(b"PAR1") else read_csv(path)


def _is_validation_part(path: Path) -> bool:
    return path.name.lower().split(".")[0] in VALIDATION_NAMES


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def _has_suffix(path: Path, suffixes: set[str]) -> bool:
    """Whether any of its suffixes is one of these, so that train.csv.gz counts as .csv."""
    return any(suffix.lower() in suffixes for suffix in path.suffixes)
