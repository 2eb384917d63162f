"""The named sets: where they are looked for, how they are recognised, and how they are fetched."""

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
from fts_bench.data.decoded import decode_once, file_checksum
from fts_bench.data.download import Unavailable, download
from fts_bench.data.prepare import prepare_published
from fts_bench.data.raw import Part, Raw
from fts_bench.data.readers.files import opened
from fts_bench.data.readers.idx import idx_files, read_idx, read_idx_set
from fts_bench.data.text import read_text
from fts_bench.util.errors import InputError
from fts_bench.util.listener import Listener

USUAL_TEXT = "shakespeare"
_IDX_NAMES = tuple(
    f"{part}-{kind}-ubyte.gz"
    for part in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
)


@dataclass(frozen=True)
class NamedSet:
    name: str
    title: str
    torchvision_class: str
    files: tuple[str, ...] = _IDX_NAMES
    unpacked_sums: tuple[str, ...] = ()  # unlike an archive's sum, these survive repacking
    algorithm: str = "md5"  # of `unpacked_sums`
    fingerprint: str = ""  # by which a user's copy in any format is recognised
    mirror: str = ""  # of a text, which torchvision does not have

    @property
    def is_text(self) -> bool:
        return not self.torchvision_class

    @property
    def torchvision(self) -> Any:
        import torchvision

        return getattr(torchvision.datasets, self.torchvision_class)

    def published(self) -> tuple[list[str], dict[str, str]]:
        """torchvision's mirrors, and the MD5 that it expects of each file."""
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
        """Which of the set's files this is, going by its contents alone."""
        if self.unpacked_sums:
            with opened(path) as file:
                checksum = hashlib.file_digest(file, self.algorithm).hexdigest()
            return dict(zip(self.unpacked_sums, self.files, strict=True)).get(checksum)
        names = {md5: file for file, md5 in self.published()[1].items() if file in self.files}
        return names.get(file_checksum(path, "md5"))


NAMED_SETS = {
    known.name: known
    for known in (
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
            USUAL_TEXT,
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
    """One spelling for `CIFAR-10` and `cifar10`."""
    return re.sub(r"[-_ ]", "", text.lower())


class _NotHere(InputError):
    """A folder lacks some of the set's files, or holds others under their names."""


def load_named(
    known: NamedSet, data_dir: Path, offline: bool, mirror: str | None, listener: Listener
) -> Dataset:
    """Read the set from `data_dir`, after downloading it if need be."""
    home = data_dir / known.name
    problems = ""  # with the files that were found
    for folder in (data_dir, home, data_dir / known.torchvision_class / "raw"):
        try:
            if candidates := _candidates(known, folder):
                return _load(known, candidates)
        except _NotHere as problem:
            problems += f"{problem} "
    remedy = f"Put {', '.join(known.files)} in {home}."
    for path in (home / file for file in known.files):
        if path.exists() and known.which_file(path) != path.name:
            raise InputError(f"{problems}Move {path} away. {remedy}")
    try:
        if offline:
            raise Unavailable("--offline forbids downloading it")
        mirrors = [mirror] if mirror else known.published()[0]
        for file in known.files:
            download(mirrors, home / file, partial(_is_file_of, known, file), listener)
    except Unavailable as problem:
        raise Unavailable(
            f"{known.title} is not in {data_dir}, and {problem}. {problems}{remedy}"
        ) from None
    return _load(known, _candidates(known, home))


def _is_file_of(known: NamedSet, file: str, path: Path) -> bool:
    """Whether `path` has the contents of that one of the set's files."""
    try:
        return known.which_file(path) == file
    except InputError:
        return False


def _candidates(known: NamedSet, folder: Path) -> list[Path]:
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises where access is denied)
        return []
    if known.files == _IDX_NAMES:
        return idx_files(folder)
    return [folder / file for file in known.files if (folder / file).is_file()]


def _load(known: NamedSet, candidates: list[Path]) -> Dataset:
    def decode() -> Dataset:
        found = {}
        for path in candidates:
            with suppress(InputError):  # a damaged file is described below
                if file := known.which_file(path):
                    found[file] = path
        if missing := [file for file in known.files if file not in found]:
            others = [path for path in candidates if path not in found.values()]
            if not others:
                raise _NotHere(f"{candidates[0].parent} lacks {', '.join(missing)}.")
            raise _NotHere(_describe(known, others[0]))
        paths = [found[file] for file in known.files]
        if known.is_text:
            return read_text(paths[0], known.name)
        return prepare_published(_read(known, paths), known.name)

    return decode() if known.is_text else decode_once(candidates, known.name, decode)


def _describe(known: NamedSet, path: Path) -> str:
    """Why this is not one of the set's files."""
    if known.files == _IDX_NAMES:
        try:
            read_idx(path)
        except InputError as damage:
            return str(damage)
        for other in NAMED_SETS.values():
            if other.unpacked_sums and other is not known and other.which_file(path):
                return f"{path.parent} holds {other.title}: for that, use --dataset {other.name}."
    return f"{path} does not have {known.title}'s contents: for other data, use --dataset PATH."


def _read(known: NamedSet, paths: list[Path]) -> Raw:
    if known.files == _IDX_NAMES:
        return read_idx_set(paths)
    if known.name == "svhn":
        parts = [known.torchvision(paths[0].parent, split) for split in ("train", "test")]
        train, test = (Part(known.title, part.data, part.labels) for part in parts)
        return Raw(train, test)
    from torchvision.datasets.utils import extract_archive

    # CIFAR-10 is published as pickles. Only an archive with the published checksum gets here.
    with tempfile.TemporaryDirectory() as folder:
        extract_archive(paths[0], folder)
        parts = [known.torchvision(folder, train) for train in (True, False)]
    train, test = (Part(known.title, part.data, part.targets) for part in parts)
    return Raw(train, test)


def title_of(data: Dataset) -> str:
    return NAMED_SETS[data.name].title if data.name in NAMED_SETS else data.name


def is_own(data: Dataset) -> bool:
    return data.name not in (*NAMED_SETS, *SAMPLES)
