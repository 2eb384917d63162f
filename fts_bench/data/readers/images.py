"""Reads image files that lie in one folder for each class, perhaps under train/ and test/."""

from collections import Counter
from pathlib import Path

import numpy as np

from fts_bench.data.pixels import resized
from fts_bench.data.questions import Answer, Question, ask
from fts_bench.data.raw import Part, Raw, require_room
from fts_bench.data.readers.files import VALIDATION_NAMES, role, visible
from fts_bench.util.errors import InputError

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
_SUGGESTED_SIZE = 32  # CIFAR-10's, which the built-in networks suit

Images = dict[Path, Path]  # each image, and its class's folder


def image_files(folder: Path) -> tuple[Images, Images]:
    """Return the training images and the test images. Either may be empty.

    An image outside any class's folder has no label, and is left out.
    """
    by_name = {path.name.lower(): path for path in visible(folder) if path.is_dir()}
    by_role = {role(path): path for path in by_name.values()}
    train = _in_several_classes(by_role["train"]) if "train" in by_role else {}
    if not train:
        # A class may be called "train", but then it has no sibling called "test".
        if "train" in by_role and "test" in by_role:
            return {}, {}
        return _in_several_classes(folder), {}
    classes = {path.name for path in train.values()}
    for path in filter(None, [by_role.get("test"), *map(by_name.get, VALIDATION_NAMES)]):
        test = _by_class(path)
        names = {path.name for path in test.values()}
        if len(names) > 1 or names & classes:  # a lone images/ holds unlabelled ones
            return train, test
    return train, {}


def read_images(train: Images, test: Images, size: int | None) -> Raw:
    """Decode the images, labelled by their folders' names. With a `size`, each is resized."""
    paths, folders = [*train, *test], [*train.values(), *test.values()]
    source = str(folders[0].parent)
    first = _pixels(paths[0], size)
    remedy = "Use fewer images, or make them smaller with --image-size."
    require_room(source, len(paths) * first.size, first.itemsize, remedy)
    images = []
    for path in paths:
        images.append(_pixels(path, size))
        if images[-1].shape[1:] != first.shape[1:]:
            ask(source, [_size_question(paths[0], first, path, images[-1])])
    # If any image has colour, the grey ones get its channels too.
    shape = (max(len(image) for image in images), *first.shape[1:])
    inputs = np.stack([np.broadcast_to(image, shape) for image in images])
    labels = np.array([folder.name for folder in folders])

    def part(rows: slice) -> Part:
        parent = str(folders[rows][0].parent)
        return Part(
            parent, inputs[rows], labels[rows], declares_classes=True, may_lack_labels=False
        )

    return Raw(part(slice(len(train))), part(slice(len(train), None)) if test else None)


def _size_question(path: Path, image: np.ndarray, other_path: Path, other: np.ndarray) -> Question:
    finding = (
        f"The images differ in size: {path} is {image.shape[2]}×{image.shape[1]} pixels, and "
        f"{other_path} is {other.shape[2]}×{other.shape[1]}."
    )
    condition = f"To resize all to {_SUGGESTED_SIZE}×{_SUGGESTED_SIZE}"
    return Question(finding, [Answer(condition, [("image_size", _SUGGESTED_SIZE)])])


def _in_several_classes(folder: Path) -> Images:
    """Return the images by class, or none if they are all in one subfolder.

    A single subfolder is not a class: it only wraps the classes' folders.
    """
    images = _by_class(folder)
    return images if len(set(images.values())) > 1 else {}


def _by_class(folder: Path) -> Images:
    """Map each image, however deep it lies, to the subfolder of `folder` that holds it."""
    images: Images = {}
    inner_names = Counter[str]()  # how many classes have a folder of images by each name
    for class_folder in filter(Path.is_dir, visible(folder)):
        found = _images_below(class_folder)
        images |= dict.fromkeys(found, class_folder)
        nested = (image.relative_to(class_folder).parts for image in found)
        inner_names.update({parts[0] for parts in nested if len(parts) > 1})
    shared = sorted(name for name, classes in inner_names.items() if classes > 1)
    if len(shared) > 1:
        raise InputError(
            f"The folders in {folder} each hold {shared[0]}/ and {shared[1]}/, so either "
            "level could be the classes. Keep one folder for each class, or train/ and test/."
        )
    return images


def _images_below(folder: Path) -> list[Path]:
    images = []
    for entry in visible(folder):
        if entry.is_dir():
            images += _images_below(entry)
        elif entry.suffix.lower() in _SUFFIXES:
            images.append(entry)
    return images


def _pixels(path: Path, size: int | None) -> np.ndarray:
    """Return the image as [channel, height, width], with one channel if it is grey."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            if image.mode[0] in "IF" or image.mode == "L":  # grey: integers, floats or bytes
                pixels = np.asarray(image)[None]
            else:
                # On white, as a viewer shows it: a drawing may be all in the transparency.
                page = Image.new("RGBA", image.size, "white")
                on_white = Image.alpha_composite(page, image.convert("RGBA"))
                pixels = np.asarray(on_white).transpose(2, 0, 1)[:3]
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a whole image ({error}). Replace or remove it.") from None
    if (pixels == pixels[:1]).all():
        pixels = pixels[:1]
    return resized(pixels, size) if size else pixels
