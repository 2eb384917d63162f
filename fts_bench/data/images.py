"""Folders of images, one for each class."""

from pathlib import Path

import numpy as np

from fts_bench.data.prepare import Part, Raw, require_room
from fts_bench.data.reading import VALIDATION_NAMES, role, visible
from fts_bench.errors import InputError

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _by_class(folder: Path) -> list[Path]:
    entries = [entry for path in visible(folder) if path.is_dir() for entry in visible(path)]
    images = list(filter(is_image, entries))
    for inner in (entry for entry in entries if images and entry.is_dir()):
        if any(map(is_image, inner.rglob("*"))):
            raise InputError(
                f"{inner} holds images below a class's folder. Move them up into it, or away."
            )
    return images


def image_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """Training and test images. Those outside a class's folder have no label, and are left out."""
    parts = {path.name.lower(): path for path in visible(folder) if path.is_dir()}
    roles = {role(path): path for path in parts.values()}
    if "train" not in roles or not (train := _by_class(roles["train"])):
        # A class may be called "train", but then it has no sibling called "test".
        return ([] if {"train", "test"} <= set(roles) else _by_class(folder)), []
    tests = [roles.get("test"), *map(parts.get, VALIDATION_NAMES)]
    return train, next(filter(None, (_by_class(path) for path in tests if path)), [])


def read_images(train: list[Path], test: list[Path]) -> Raw:
    paths = train + test
    first = _pixels(paths[0])
    require_room(paths[0].parents[1], len(paths) * first.size, first.itemsize)
    images = [_pixels(path) for path in paths]
    for path, image in zip(paths, images, strict=True):
        if image.shape[:2] != first.shape[:2]:
            raise InputError(
                f"{path} is {image.shape[1]}×{image.shape[0]} pixels, but {paths[0]} is "
                f"{first.shape[1]}×{first.shape[0]}. Resize all images to one size."
            )
    shape = (*first.shape[:2], max(image.shape[2] for image in images))
    inputs = np.stack([np.broadcast_to(image, shape) for image in images]).transpose(0, 3, 1, 2)
    labels = np.array([path.parent.name for path in paths])

    def part(rows: slice) -> Part:
        return Part(str(paths[rows][0].parents[1]), inputs[rows], labels[rows])

    return Raw(part(slice(len(train))), part(slice(len(train), None)) if test else None)


def _pixels(path: Path) -> np.ndarray:
    """[height, width, channels], with one channel if the picture is grey."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            if image.mode[0] in "IF" or image.mode == "L":
                return np.atleast_3d(np.asarray(image))
            # On white, as a viewer shows it: a drawing may be all in the transparency.
            page = Image.new("RGBA", image.size, "white")
            pixels = np.asarray(Image.alpha_composite(page, image.convert("RGBA")))[..., :3]
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a whole image ({error}). Replace or remove it.") from None
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels
