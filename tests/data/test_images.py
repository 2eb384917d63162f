"""Only what is plainly an image is taken for one, and digits need no option."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from fts_bench import InputError
from fts_bench.data.choices import Choices
from fts_bench.data.load import SAMPLE_FILE, load_dataset


@pytest.fixture(scope="module")
def digits():
    with np.load(SAMPLE_FILE) as sample:
        return sample["x_test"][::5].reshape(-1, 28, 28), sample["y_test"][::5]


def pictures(shape, smooth_axes):
    noise = gaussian_filter(np.random.RandomState(0).randn(90, *shape), 1.5, axes=smooth_axes)
    return (128 + 50 * noise / noise.std()).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("heading", "pixel_names", "first", "header"),
    [
        ("label", "pixel{}", True, True),
        ("label", "1x{}", True, True),
        ("class", "pixel{}", False, True),
        ("digit", "V{}", False, True),
        ("", "{}", True, False),
        ("", "{}", False, False),
    ],
)
def test_digits_in_the_usual_csv_forms_need_no_option(digits, heading, pixel_names, first, header):
    images, labels = digits
    table = pd.DataFrame(images.reshape(len(images), -1)).rename(columns=pixel_names.format)
    table.insert(0 if first else 784, heading, labels)
    table.to_csv("digits.csv", header=header, index=False)
    data = load_dataset("digits.csv")
    assert data.fingerprint == load_dataset(digits).fingerprint
    assert data.shape == (1, 28, 28) and not data.is_table


def test_small_digits_of_few_grey_levels_need_no_option(digits):
    images, labels = digits
    small = images[:, 2:26, 2:26].reshape(-1, 8, 3, 8, 3).mean(axis=(2, 4)) // 16
    np.savetxt("digits.csv", np.c_[small.reshape(-1, 64), labels], "%d", ",")
    assert load_dataset("digits.csv").reading == "10 classes from column 65; 64 inputs."


@pytest.mark.parametrize(
    ("shape", "smooth_axes"), [((8, 8), (1, 2)), ((3, 12, 12), (2, 3)), ((12, 12, 3), (1, 2))]
)
def test_rows_that_look_like_pictures_are_pixels_and_have_classes(shape, smooth_axes):
    data = load_dataset((pictures(shape, smooth_axes).reshape(90, -1), np.arange(90) % 15))
    assert (data.train.inputs.dtype, data.classes) == (np.uint8, 15)


@pytest.mark.parametrize("width", [9, 16, 64, 100, 256, 1024])
def test_other_rows_of_bytes_are_standardised(width):
    random = np.random.RandomState(0)
    sensors = random.randint(0, 256, (90, width))
    alike = (random.randint(0, 200, (90, 1)) + sensors // 5).astype(np.uint8)
    for table in (sensors, sensors % 2, alike, pictures((width,), (1,))):
        data = load_dataset((table, np.arange(90) % 3))
        assert data.is_table and data.train.inputs.dtype == np.float32


def test_images_of_mixed_sizes_ask_for_one():
    random = np.random.RandomState(0)
    for number in range(20):
        shade = 200 if number % 2 else 50
        Path(str(shade)).mkdir(exist_ok=True)
        image = Image.new("RGB", tuple(random.randint(9, 30, 2)), (shade + number, shade, 0))
        (image.convert("L") if number == 3 else image).save(f"{shade}/{number}.png")
    with pytest.raises(InputError, match=r"(?s)differ in size.*--image-size 32"):
        load_dataset(".")
    for size in (6, 40):
        data = load_dataset(".", choices=Choices(image_size=size))
        assert data.shape == (3, size, size) and len(data.train) + len(data.test) == 20
        green = data.train.inputs.reshape(-1, 3, size * size)[:, 1]
        assert np.array_equal(green.min(axis=1), green.max(axis=1))
        assert np.array_equal(green[:, 0] > 128, data.train.labels == 1)


def test_arrays_are_resized_as_files_are(digits):
    for number, (image, label) in enumerate(zip(*digits, strict=True)):
        Path(str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(f"{label}/{number}.png")
    flat = digits[0].reshape(len(digits[0]), -1), digits[1]
    sets = [load_dataset(form, choices=Choices(image_size=14)) for form in (".", digits, flat)]
    assert {(data.shape, data.fingerprint) for data in sets} == {((1, 14, 14), sets[0].fingerprint)}


@pytest.mark.parametrize("names", [("ka", "na", "nan"), ("0.5", "1.0", "2.0")])
def test_each_folder_is_a_class_whatever_its_name(names):
    for number, picture in enumerate(pictures((8, 8), (1, 2))[:30]):
        folder = Path("photos", names[number % 3])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.png")
    data = load_dataset("photos")
    assert (data.task, data.classes, len(data.train) + len(data.test)) == ("classify", 3, 30)


def test_a_sequence_of_a_few_channels_is_no_image():
    random = np.random.RandomState(0)
    sequences = random.randint(200, size=(100, 20, 3)), random.randint(30, size=100)
    with pytest.raises(InputError, match="--task regress"):
        load_dataset(sequences)
    assert "60 inputs" in load_dataset(sequences, choices=Choices(task="regress")).reading
