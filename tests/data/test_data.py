import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import idx_bytes

from fts_bench import InputError
from fts_bench.data.choices import Choices
from fts_bench.data.load import SAMPLE_FILE, load_dataset
from fts_bench.data.prepare import with_validation

IMAGES = np.random.RandomState(0).randint(0, 256, (60, 4, 4)).astype(np.uint8)
LABELS = np.arange(60) % 3
PARTS = {"train": slice(45), "test": slice(45, None)}
WORDS = np.array(["ant", "bee", "cat"])


def expected():
    return load_dataset([(IMAGES[part], LABELS[part]) for part in PARTS.values()]).fingerprint


def write_idx(names="{}-{}-ubyte", pack=bytes):
    for role, part in PARTS.items():
        for kind, array in (("images-idx3", IMAGES), ("labels-idx1", LABELS)):
            Path(names.format(role, kind)).write_bytes(pack(idx_bytes(array[part])))
    return "."


def write_npz(inputs=IMAGES, labels=LABELS):
    arrays = {"x": inputs, "y": labels}
    np.savez("set.npz", **{f"{k}_{r}": v[p] for k, v in arrays.items() for r, p in PARTS.items()})
    return "set.npz"


def write_csv(joint=",", end="\n", before="", cell=str, labels=LABELS, roles=PARTS):
    for role, part in roles.items():
        rows = [["Label", *(f"pixel{n}" for n in range(16))]]
        rows += [
            [y, *map(cell, x.ravel())] for x, y in zip(IMAGES[part], labels[part], strict=True)
        ]
        text = before + "".join(joint.join(map(str, row)) + end for row in rows)
        Path(f"{role}.csv").write_bytes(text.encode())
    return "."


def write_images(mode="L"):
    for role, part in PARTS.items():
        for number in range(60)[part]:
            folder = Path(role, WORDS[LABELS[number]])
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(IMAGES[number]).convert(mode).save(folder / f"{number}.PNG")
    Path("train/.DS_Store").touch()
    return "."


FORMS = {
    "idx": write_idx,
    "idx gzipped": lambda: write_idx("{}-{}-ubyte.gz", gzip.compress),
    "idx unpacked under its old name": lambda: write_idx("{}-{}-ubyte.gz"),
    "idx renamed": lambda: write_idx("{} {} (1).bin"),
    "npz": write_npz,
    "npz 0-1 in fp16": lambda: write_npz((IMAGES / 255).astype(np.float16)),
    "npz int64 from 1": lambda: write_npz(IMAGES.astype(np.int64), LABELS + 1),
    "npz one-hot": lambda: write_npz(labels=np.eye(3)[LABELS]),
    "npz words": lambda: write_npz(labels=WORDS[LABELS]),
    "csv": write_csv,
    "csv words": lambda: write_csv(labels=WORDS[LABELS]),
    "csv tabs": lambda: write_csv(joint="\t"),
    "csv title, BOM, CRLF, gaps": lambda: write_csv(end="\r\n\r\n", before="\ufeffMy digits\r\n"),
    "csv decimal commas": lambda: write_csv(
        joint=";", cell=lambda value: f"{value / 255:.4f}".replace(".", ",")
    ),
    "images": write_images,
    "grey images saved in colour": lambda: write_images("RGB"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_examples(form):
    path = FORMS[form]()
    assert load_dataset(path).fingerprint == expected()
    assert load_dataset(path).fingerprint == expected()  # now from the decoded copy


def test_an_edited_file_is_read_again():
    first = load_dataset(write_npz()).fingerprint
    assert load_dataset(write_npz(labels=LABELS[::-1])).fingerprint != first


def test_a_test_part_without_labels_gives_a_stratified_split():
    write_csv(roles={"train": slice(None)})
    Path("test.csv").write_text(",".join(f"pixel{n}" for n in range(16)) + "\n" + "7," * 15 + "7\n")
    data = load_dataset(".")
    assert np.bincount(data.test.labels).tolist() == [4, 4, 4] and "stratified" in data.notes[0]
    assert data.fingerprint == load_dataset((IMAGES, LABELS)).fingerprint


def test_scaling_is_fitted_on_the_training_part():
    train = [[10.5, -1], [20.5, 1], [10.5, 1], [20.5, -1]], [0, 1, 0, 1]
    data = load_dataset((train, ([[30.5, 0]], [1])))
    assert set(data.train.inputs.ravel()) == {0, 1} and data.test.inputs.tolist() == [[2, 0.5]]


def test_held_out_examples_leave_the_training_part():
    data = with_validation(load_dataset((IMAGES, LABELS)), 9)
    kept, held = ({row.tobytes() for row in part.inputs} for part in (data.train, data.validation))
    assert (len(kept), len(held), kept & held) == (39, 9, set())


def edit(name, change):
    Path(name).write_bytes(change(Path(name).read_bytes()))


IMAGE_FILE = "train-images-idx3-ubyte"


@pytest.mark.parametrize(
    ("write", "file", "change", "cause"),
    [
        (write_idx, IMAGE_FILE, lambda b: b[:-5], "cut short"),
        (write_idx, IMAGE_FILE, lambda b: gzip.compress(b)[:-30], "cut short"),
        (write_idx, IMAGE_FILE, lambda b: b"<!DOCTYPE html><p>404", "web page"),
        (write_idx, IMAGE_FILE, lambda b: idx_bytes(IMAGES[:44]), "44 examples but 45 labels"),
        (write_idx, IMAGE_FILE, lambda b: b[:4] + b"\xff" * 12 + b[16:], "at most"),
        (write_npz, "set.npz", lambda b: b[:-40], "cut short"),
        (lambda: write_npz(labels=LABELS.astype(object)), "set.npz", bytes, "pickled"),
        (lambda: write_npz(IMAGES * np.nan), "set.npz", bytes, "missing"),
        (write_csv, "train.csv", lambda b: b[:-20], "line 46.*missing"),
        (write_csv, "train.csv", lambda b: b.replace(b",172,", b",1o2,"), "'1o2' is not a number"),
        (write_images, "train/ant/0.PNG", lambda b: b[:50], "not a whole image"),
    ],
)
def test_a_damaged_file_is_named_with_its_cause(write, file, change, cause):
    path = write()
    edit(file, change)
    with pytest.raises(InputError, match=f"{file}.*{cause}"):
        load_dataset(path)


ROWS = [(n % 7, n % 5, n * n % 11, "dog" if n % 2 else "cat") for n in range(20)]


def table(header, row="{},{},{},{}", rows=ROWS, name="t.csv"):
    lines = [row.format(*cells, n=n) for n, cells in enumerate(rows)]
    Path(name).write_text("\n".join([header, *lines]))
    return name


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"a" "b" "c" "label"', '"r{n}" {} {} {} "{}"'),
        ("sample_id,a,b,c,label", "{n},{},{},{},{}"),
        ("x,y,z,target", "{},{},{},{}"),
        ("time,b,c,label", "170000000{},{},{},{}"),
    ],
)
def test_columns_are_told_apart(header, row):
    assert (
        load_dataset(table(header, row)).fingerprint
        == load_dataset(table("a,b,c,label")).fingerprint
    )


@pytest.mark.parametrize("first", ["1,2,3,cat", ",,3,cat", "2,4,1,owl"])
def test_an_unusual_first_row_is_data(first):
    data = load_dataset(table(first), choices=Choices(label="4"))
    assert len(data.train) + len(data.test) == 21


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: table("4,2,3"), "line 1.*missing"),
        (lambda: table("a,b,c,label", rows=[*ROWS, (1, 1, "1,1", "cat")]), "line 22.*too many"),
        (lambda: table("a,b,c,label", rows=[*ROWS, (1, "inf", 1, "cat")]), "infinite.*'b'"),
        (lambda: table("a;b;c;label", "{},5;1.33{};{};{}"), "'1.330' is not a number"),
        (lambda: table("a,b,c,label", "{},{},{},NA"), "No example .* has a label"),
        (lambda: table("a,b,c,label", rows=[*ROWS, (1, 1, 1, "do")]), "cut short"),
        (lambda: table("a,b,c,label", "1,1,1,{3}"), "are the same"),
        (lambda: ((IMAGES, LABELS), (IMAGES / 255, LABELS)), "one scale"),
        (lambda: {"x_train": IMAGES, "y_train": LABELS, "y_test": LABELS}, "labels but no inputs"),
    ],
)
def test_doubtful_data_is_refused(write, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(write())


def test_idx_parts_of_one_size_are_not_mixed_up():
    for role, images in (("train", IMAGES[:30]), ("t10k", IMAGES[30:])):
        Path(f"{role}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        Path(f"{role}-labels-idx1-ubyte").write_bytes(idx_bytes(LABELS[:30]))
    assert len(load_dataset(".").test) == 30
    Path("train-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match="1 of labels"):
        load_dataset(".")


def test_images_below_a_class_belong_to_it():
    write_images()
    Path("train/ant").rename("ant")
    Path("train/ant").mkdir()
    Path("ant").rename("train/ant/more")
    assert load_dataset(".").fingerprint == expected()


def test_two_levels_that_could_be_the_classes_are_refused():
    write_images()
    Path("train").rename("monday")
    Path("test").rename("tuesday")
    with pytest.raises(InputError, match="either level"):
        load_dataset(".")


def test_a_folder_that_only_wraps_the_classes_is_no_class():
    write_images()
    Path("outer").mkdir()
    Path("train").rename("outer/pictures")
    assert load_dataset("outer").classes == 3


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_any_damage_to_an_npz_file_is_a_short_error(save):
    save("whole.npz", x=np.tile(IMAGES, (9, 1, 1)), y=np.tile(LABELS, 9))
    whole, random = Path("whole.npz").read_bytes(), np.random.RandomState(0)
    right = load_dataset("whole.npz").fingerprint
    for place in [*range(0, 180, 3), *range(len(whole) - 130, len(whole), 2)]:
        flipped = whole[:place] + bytes([random.randint(256)]) + whole[place + 1 :]
        for content in (flipped, whole[:place]):
            Path("set.npz").write_bytes(content)
            try:
                assert load_dataset("set.npz").fingerprint == right
            except InputError as error:
                assert "set.npz" in str(error) and len(str(error)) < 300


def test_an_npz_file_that_does_not_fit_is_refused():
    with zipfile.ZipFile("set.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            with archive.open(name, "w") as entry:
                header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**8)}
                np.lib.format.write_array_header_1_0(entry, header)
    with pytest.raises(InputError, match=r"out of memory while reading set\.npz"):
        load_dataset("set.npz")


def test_the_sample_and_its_validation_split_are_as_released():
    data = load_dataset("mnist-5k")
    assert (data.fingerprint, data.reading) == ("9584b18a9ffb23195cb2e449aacfada2", "")
    assert with_validation(data, 500).fingerprint == "da815d3699a959f14cb75ebf8a08c221"
    assert load_dataset(SAMPLE_FILE).name == "mnist-5k" and not load_dataset(SAMPLE_FILE).reading


def test_the_sample_is_balanced():
    data = load_dataset("MNIST-5k")
    assert np.bincount(data.train.labels).tolist() == [400] * 10
    assert np.bincount(data.test.labels).tolist() == [100] * 10


def test_other_contents_do_not_pass_for_mnist():
    write_idx()
    with pytest.raises(InputError, match="does not have MNIST's contents"):
        load_dataset("mnist", Path(), offline=True)


def test_only_an_unnamed_set_falls_back_to_the_sample(tmp_path):
    assert load_dataset(offline=True).name == "mnist-5k"
    for named in ({"dataset": "mnist"}, {"data_dir": tmp_path}):
        with pytest.raises(InputError, match="Put train-images"):
            load_dataset(offline=True, **named)
