"""Folders of images, one for each class."""

from collections import Counter
from pathlib import Path

import numpy as np

from fts_bench.data.raw import Part, Raw, require_room
from fts_bench.data.reading import VALIDATION_NAMES, role, visible
from fts_bench.util.errors import InputError

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}

Images = dict[Path, Path]  # each image, and its class's folder


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _images_below(folder: Path) -> list[Path]:
    return [
        image
        for entry in visible(folder)
        for image in (_images_below(entry) if entry.is_dir() else [entry] * is_image(entry))
    ]


def _by_class(folder: Path) -> Images:
    """Each image has the class of the subfolder that it is in, however deep."""
    classes = [path for path in visible(folder) if path.is_dir()]
    images = {image: path for path in classes for image in _images_below(path)}
    inner = {(path, image.relative_to(path).parts[:-1][:1]) for image, path in images.items()}
    shared = sorted(name for name, n in Counter(n for _, n in inner).items() if name and n > 1)
    if len(shared) > 1:
        raise InputError(
            f"The folders in {folder} each hold {shared[0][0]}/ and {shared[1][0]}/, so either "
            "level could be the classes. Keep one folder for each class, or train/ and test/."
        )
    return images


def image_files(folder: Path) -> tuple[Images, Images]:
    """Training and test images. Those outside a class's folder have no label, and are left out."""

    def with_classes(path: Path) -> Images:
        images = _by_class(path)
        return images if len(set(images.values())) > 1 else {}  # one folder only wraps the rest

    parts = {path.name.lower(): path for path in visible(folder) if path.is_dir()}
    roles = {role(path): path for path in parts.values()}
    if "train" not in roles or not (train := with_classes(roles["train"])):
        # A class may be called "train", but then it has no sibling called "test".
        return ({} if {"train", "test"} <= set(roles) else with_classes(folder)), {}
    classes = {path.name for path in train.values()}
    for path in filter(None, [roles.get("test"), *map(parts.get, VALIDATION_NAMES)]):
        test = _by_class(path)
        names = {path.name for path in test.values()}
        if len(names) > 1 or names & classes:  # a lone images/ holds unlabelled ones
            return train, test
    return train, {}


def read_images(train: Images, test: Images) -> Raw:
    paths, folders = [*train, *test], [*train.values(), *test.values()]
    first = _pixels(paths[0])
    require_room(folders[0].parent, len(paths) * first.size, first.itemsize)
    images = [_pixels(path) for path in paths]
    for path, image in zip(paths, images, strict=True):
        if image.shape[:2] != first.shape[:2]:
            raise InputError(
                f"{path} is {image.shape[1]}×{image.shape[0]} pixels, but {paths[0]} is "
                f"{first.shape[1]}×{first.shape[0]}. Resize all images to one size."
            )
    shape = (*first.shape[:2], max(image.shape[2] for image in images))
    inputs = np.stack([np.broadcast_to(image, shape) for image in images]).transpose(0, 3, 1, 2)
    labels = np.array([folder.name for folder in folders])

    def part(rows: slice) -> Part:
        return Part(str(folders[rows][0].parent), inputs[rows], labels[rows])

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
