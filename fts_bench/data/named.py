"""The published data sets that `--dataset` knows by name, such as `mnist`.

Their files are looked for on disk, identified by their checksums, and downloaded if they are
missing.
"""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fts_bench.core.dataset import SAMPLES, Dataset
from fts_bench.data.decoded_cache import decode_once, file_checksum
from fts_bench.data.download import Unavailable, download
from fts_bench.data.prepare import prepare_published
from fts_bench.data.raw import Part, Raw
from fts_bench.data.readers.files import opened
from fts_bench.data.readers.idx import idx_files, read_idx, read_idx_set
from fts_bench.data.text import read_text
from fts_bench.util.errors import InputError
from fts_bench.util.listener import Listener

DEFAULT_TEXT_DATASET = "shakespeare"
_IDX_NAMES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


@dataclass(frozen=True)
class NamedSet:
    """A published data set: its names, its files and their checksums."""

    name: str
    title: str
    torchvision_class: str  # its name in torchvision.datasets; empty for a text
    files: tuple[str, ...] = _IDX_NAMES
    unpacked_sums: tuple[str, ...] = ()  # of `files` once unpacked, so that repacking is harmless
    algorithm: str = "md5"  # of `unpacked_sums`
    fingerprint: str = ""  # a hash of its examples, which identifies a copy in any format
    mirror: str = ""  # where to download a text, since torchvision has none

    @property
    def is_text(self) -> bool:
        return not self.torchvision_class

    @property
    def torchvision(self) -> Any:
        import torchvision

        return getattr(torchvision.datasets, self.torchvision_class)

    def mirrors_and_md5s(self) -> tuple[list[str], dict[str, str]]:
        """Return the URLs of the mirrors, and the MD5 that torchvision expects of each file."""
        if self.is_text:
            return [self.mirror], {}
        source = self.torchvision
        if self.files == _IDX_NAMES:
            return list(source.mirrors), dict(source.resources)
        if self.name == "cifar-10":
            entries = [(source.url, source.filename, source.tgz_md5)]
        else:
            entries = list(source.split_list.values())
        first_url = entries[0][0]
        return [first_url.rpartition("/")[0]], {file: md5 for _, file, md5 in entries}

    def which_file(self, path: Path) -> str | None:
        """Return the entry of `files` that has this file's contents, or None.

        Its name is ignored.
        """
        if self.unpacked_sums:
            with opened(path) as file:
                checksum = hashlib.file_digest(file, self.algorithm).hexdigest()
            return dict(zip(self.unpacked_sums, self.files, strict=True)).get(checksum)
        names = {
            md5: file for file, md5 in self.mirrors_and_md5s()[1].items() if file in self.files
        }
        return names.get(file_checksum(path, "md5"))


NAMED_SETS = {
    named_set.name: named_set
    for named_set in (
        NamedSet(
            "mnist",
            "MNIST",
            "MNIST",
            unpacked_sums=(
                "6bbc9ace898e44ae57da46a324031adb",
                "a25bea736e30d166cdddb491f175f624",
                "2646ac647ad5339dbf082846283269ea",
                "27ae3e4e09519cfbb04c329615203637",
            ),
            fingerprint="e27213e69e56aeeac8b3d5545d147692",
        ),
        NamedSet(
            "fashion-mnist",
            "Fashion-MNIST",
            "FashionMNIST",
            unpacked_sums=(
                "f4a8712d7a061bf5bd6d2ca38dc4d50a",
                "9018921c3c673c538a1fc5bad174d6f9",
                "8181f5470baa50b63fa0f6fddb340f0a",
                "15d484375f8d13e6eb1aabb0c3f46965",
            ),
            fingerprint="78c1341b54418e28f0d0a937d47966bc",
        ),
        NamedSet("kmnist", "KMNIST", "KMNIST"),
        NamedSet("cifar-10", "CIFAR-10", "CIFAR10", ("cifar-10-python.tar.gz",)),
        NamedSet("svhn", "SVHN", "SVHN", ("train_32x32.mat", "test_32x32.mat")),
        NamedSet(
            DEFAULT_TEXT_DATASET,
            "Tiny Shakespeare",
            "",
            ("input.txt",),
            ("86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",),
            "sha256",
            mirror="https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare",
        ),
    )
}


def plain_name(text: str) -> str:
    """Return one spelling for `CIFAR-10` and `cifar10`."""
    return re.sub(r"[-_ ]", "", text.lower())


class _NotHere(InputError):
    """A folder lacks some of the set's files, or holds others under their names."""


def load_named(
    named_set: NamedSet,
    data_dir: Path,
    offline: bool,
    mirror: str | None,
    listener: Listener,
    context: int,
) -> Dataset:
    """Read the set from `data_dir`, after downloading it if need be. `context` is for a text."""
    home = data_dir / named_set.name
    problems = ""  # why local files were rejected
    for folder in (data_dir, home, data_dir / named_set.torchvision_class / "raw"):
        try:
            if candidates := _candidates(named_set, folder):
                return _load(named_set, candidates, context)
        except _NotHere as problem:
            problems += f"{problem} "
    remedy = f"Put {', '.join(named_set.files)} in {home}."
    for path in (home / file for file in named_set.files):
        if path.exists() and named_set.which_file(path) != path.name:
            raise InputError(f"{problems}Move {path} away. {remedy}")
    try:
        if offline:
            raise Unavailable("--offline forbids downloading it")
        mirrors = [mirror] if mirror else named_set.mirrors_and_md5s()[0]
        for file in named_set.files:
            download(mirrors, home / file, partial(_is_file_of, named_set, file), listener)
    except Unavailable as problem:
        raise Unavailable(
            f"{named_set.title} is not in {data_dir}, and {problem}. {problems}{remedy}"
        ) from None
    return _load(named_set, _candidates(named_set, home), context)


def _is_file_of(named_set: NamedSet, file: str, path: Path) -> bool:
    """Whether `path` has the contents of that one of the set's files."""
    try:
        return named_set.which_file(path) == file
    except InputError:
        return False


def _candidates(named_set: NamedSet, folder: Path) -> list[Path]:
    """Return the files in the folder that may belong to the set."""
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises where access is denied)
        return []
    if named_set.files == _IDX_NAMES:
        return idx_files(folder)
    return [folder / file for file in named_set.files if (folder / file).is_file()]


def _load(named_set: NamedSet, candidates: list[Path], context: int) -> Dataset:
    """Read the set from these files. Raises `_NotHere` if they do not make up all of it."""

    def decode() -> Dataset:
        found = {}
        for path in candidates:
            with suppress(InputError):  # a damaged file is described below
                if file := named_set.which_file(path):
                    found[file] = path
        if missing := [file for file in named_set.files if file not in found]:
            others = [path for path in candidates if path not in found.values()]
            if not others:
                raise _NotHere(f"{candidates[0].parent} lacks {', '.join(missing)}.")
            raise _NotHere(_describe(named_set, others[0]))
        paths = [found[file] for file in named_set.files]
        if named_set.is_text:
            return read_text(paths[0], named_set.name, context)
        return prepare_published(_read(named_set, paths), named_set.name)

    return decode() if named_set.is_text else decode_once(candidates, named_set.name, decode)


def _describe(named_set: NamedSet, path: Path) -> str:
    """Return a sentence on why `path` is not one of the set's files."""
    if named_set.files == _IDX_NAMES:
        try:
            read_idx(path)
        except InputError as damage:
            return str(damage)
        for other in NAMED_SETS.values():
            if other.unpacked_sums and other is not named_set and other.which_file(path):
                return f"{path.parent} holds {other.title}: for that, use --dataset {other.name}."
    return f"{path} does not have {named_set.title}'s contents: for other data, use --dataset PATH."


def _read(named_set: NamedSet, paths: list[Path]) -> Raw:
    if named_set.files == _IDX_NAMES:
        return read_idx_set(paths)
    if named_set.name == "svhn":
        parts = [named_set.torchvision(paths[0].parent, split) for split in ("train", "test")]
        train, test = (Part(named_set.title, part.data, part.labels) for part in parts)
        return Raw(train, test)
    from torchvision.datasets.utils import extract_archive

    # CIFAR-10 is published as pickles. Only an archive with the published checksum gets here.
    with tempfile.TemporaryDirectory() as folder:
        extract_archive(paths[0], folder)
        parts = [named_set.torchvision(folder, train) for train in (True, False)]
    train, test = (Part(named_set.title, part.data, part.targets) for part in parts)
    return Raw(train, test)


def title_of(data: Dataset) -> str:
    """Return the data's name as a report shows it."""
    return NAMED_SETS[data.name].title if data.name in NAMED_SETS else data.name


def is_own(data: Dataset) -> bool:
    """Whether it is the user's own data, and not a named set or a bundled sample."""
    return data.name not in (*NAMED_SETS, *SAMPLES)
