"""MNIST and CIFAR-10 in every form that people have them."""

import gzip
import io
import os
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.loader import load_config
from pipeline.sources import pixel_csv
from pipeline.sources.items import SourceFile
from tests.support.commands import REAL_DATA, needs_real_data
from tests.support.pictures import examples, manifest, prepare, write

MNIST, CIFAR = ["--config=mnist_autoencoder"], ["--config=cifar10_cnn"]
RANDOM = np.random.default_rng(0)
DIGITS = {
    split: (RANDOM.integers(0, 256, (n, 28, 28), np.uint8), RANDOM.integers(0, 10, n, np.uint8))
    for split, n in (("train", 30), ("test", 8))
}
PHOTOS = {
    split: (RANDOM.integers(0, 256, (6, 3072), np.uint8), RANDOM.integers(0, 10, 6, np.uint8)) for split in DIGITS
}
HEADER = ["label", *(f"pixel{n}" for n in range(784))]


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def idx_files(pattern, pack=bytes):
    return {
        pattern.format(split=split.replace("test", "t10k"), part=part, rank=array.ndim): pack(idx(array))
        for split, arrays in DIGITS.items()
        for part, array in zip(("images", "labels"), arrays, strict=True)
    }


def npz():
    file = io.BytesIO()
    np.savez_compressed(file, **{f"{n}_{s}": a for s in DIGITS for n, a in zip("xy", DIGITS[s], strict=True)})
    return {"mnist.npz": file.getvalue()}


def table(split, above=(), delimiter=",", end="\n", encoding="utf-8", cell="{}"):
    pixels, labels = DIGITS[split]
    rows = [
        [cell.format(value) for value in (label, *image.ravel())] for label, image in zip(labels, pixels, strict=True)
    ]
    return "".join(delimiter.join(row) + end for row in [*above, *rows]).encode(encoding)


def assert_stored(split, pixels, labels):
    found = [example for _, example in sorted(examples(split).items())]
    np.testing.assert_array_equal(np.stack([example["image"] for example in found]).squeeze(), pixels)
    assert [example["label"] for example in found] == labels.tolist()


GZIPPED = idx_files("{split}-{part}-idx{rank}-ubyte.gz", gzip.compress)
FORMS = {
    "gzipped": GZIPPED,
    "dots": idx_files("{split}-{part}.idx{rank}-ubyte"),
    "unpacked by a browser": idx_files("{split}-{part}-idx{rank}-ubyte.gz"),
    "own folders, twice": idx_files("{split}-{part}-idx{rank}-ubyte/{split}-{part}-idx{rank}-ubyte") | GZIPPED,
    "npz": npz(),
    "csv": {f"mnist_{split}.csv": table(split) for split in DIGITS},
    "spreadsheet": {
        f"{s}.csv": table(s, [["My digits"], [], HEADER, [""] * 785], ";", "\r\n", "utf-8-sig") for s in DIGITS
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_mnist_gives_the_same_examples(form):
    prepare(write("source", FORMS[form]), config=MNIST).succeeded()
    for split, arrays in DIGITS.items():
        assert_stored(split, *arrays)


@given(
    above=st.sampled_from(
        [[], [HEADER], [["Digits, 2026"], [], HEADER], [["Digits"]], [["label", *map(str, range(784))]]]
    ),
    delimiter=st.sampled_from([",", ", ", ";", "\t"]),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    cell=st.sampled_from(["{}", '"{}"', "{}.0", "{:e}"]),
)
def test_a_csv_gives_the_same_numbers_however_it_was_saved(tmp_path_factory, **style):
    path = tmp_path_factory.getbasetemp() / "digits.csv"
    path.write_bytes(table("test", **style))
    (block,) = pixel_csv.read_csv([SourceFile(path.name, str(path))], load_config("mnist_autoencoder"))
    np.testing.assert_array_equal(block.arrays["image"][..., 0], DIGITS["test"][0])
    np.testing.assert_array_equal(block.arrays["label"], DIGITS["test"][1])


def test_named_columns_may_stand_in_any_order_beside_others():
    def shuffled(split):
        rows = [[*line.split(","), "a note"] for line in table(split, [HEADER]).decode().splitlines()]
        order = np.argsort(rows[0])[::-1]
        return "\n".join(",".join(np.array(row)[order]) for row in rows).encode()

    prepare(write("source", {f"{split}.csv": shuffled(split) for split in DIGITS}), config=MNIST).succeeded()
    assert_stored("test", *DIGITS["test"])


def python2_pickle(rows, labels):
    """As Python 2 and its NumPy wrote a batch: byte strings, and a reference to numpy.core."""
    shape = b"K" + bytes([len(rows)]) + b"M\x00\x0c\x86"
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01" + shape + dtype
    array += b"\x89T" + struct.pack("<I", rows.size) + rows.tobytes() + b"tb"
    return b"\x80\x02}(U\x04data" + array + b"U\x06labels](" + b"".join(b"K" + bytes([n]) for n in labels) + b"eu."


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        (".bin", lambda rows, labels: np.column_stack([labels, rows]).tobytes()),
        ("", python2_pickle),
        ("", lambda rows, labels: pickle.dumps({"data": rows, "labels": labels.tolist()})),
    ],
)
def test_every_form_of_cifar_gives_the_same_examples(suffix, pack):
    files = {f"cifar/data_batch_1{suffix}": pack(*PHOTOS["train"]), f"cifar/test_batch{suffix}": pack(*PHOTOS["test"])}
    prepare(write("source", files), config=CIFAR).succeeded()
    assert manifest()["classes"][:2] == ["airplane", "automobile"]
    for split, (rows, labels) in PHOTOS.items():
        assert_stored(split, rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels)


def test_a_pickle_cannot_run_code():
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    prepare(write("source", {"data_batch_1": pickle.dumps(MakesFolder())}), config=CIFAR).refused(
        "data_batch_1", "mkdir"
    )
    assert not Path("made").exists()


IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


@pytest.mark.parametrize(
    ("files", "phrases"),
    [
        (GZIPPED | {LABELS: idx(DIGITS["train"][1][:29])}, [LABELS, "30 images", "29 labels"]),
        (GZIPPED | {IMAGES: idx(DIGITS["train"][0])[: 16 + 784 * 7 + 5]}, [IMAGES, "example 7 of 30"]),
        (GZIPPED | {IMAGES: GZIPPED[IMAGES][:5000]}, [IMAGES, "cut short"]),
        (GZIPPED | {LABELS: idx(np.arange(30, dtype=np.uint8))}, [LABELS, "label 10 at example 10"]),
        ({IMAGES: GZIPPED[IMAGES]}, ["no train labels"]),
        ({"train.csv": table("train")[:-500]}, ["train.csv, line 30"]),
        ({"train.csv": table("train") + b"12" + b",0" * 784}, ["line 31", "label '12'"]),
        ({"train.csv": table("train") + b"1" + b",0.5" * 784}, ["line 31, column 2", "whole numbers"]),
        ({"train.csv": table("train") + b"#N/A" + b",0" * 784}, ["line 31", "label '#N/A'"]),
        ({"data_batch_1.bin": bytes(3073 * 2 + 9)}, ["data_batch_1.bin", "example 2"]),
        ({"data_batch_1.bin": bytes(3073) + b"\x0a" + bytes(3072)}, ["label 10 at example 1"]),
    ],
)
def test_a_bad_file_is_named_with_the_position(files, phrases):
    prepare(write("source", files), config=MNIST).refused(*phrases)
    assert not Path("data").exists()


def test_a_config_key_carves_a_seeded_val_out_of_train():
    carved = []
    for seed in (0, 0, 1):
        flags = ["--set=data.val_fraction=0.3", f"--set=data.seed={seed}"]
        prepare(write("source", GZIPPED), *flags, config=MNIST, data_dir=f"data{len(carved)}").succeeded()
        carved.append(set(examples("val", f"data{len(carved)}")))
    assert carved[0] == carved[1] != carved[2]
    assert sorted([*carved[0], *examples("train", "data0")]) == [f"train-{n:05d}" for n in range(30)]


@pytest.mark.slow
@needs_real_data
def test_the_real_mnist_comes_back_pixel_for_pixel():
    prepare(REAL_DATA / "mnist", config=MNIST).succeeded()
    for split, stem in (("train", "train"), ("test", "t10k")):
        pixels, labels = (
            gzip.decompress(next(REAL_DATA.glob(f"mnist/{stem}-{part}*")).read_bytes()) for part in ("images", "labels")
        )
        assert_stored(
            split, np.frombuffer(pixels[16:], np.uint8).reshape(-1, 28, 28), np.frombuffer(labels[8:], np.uint8)
        )


@pytest.mark.full
@needs_real_data
def test_the_real_cifar_comes_back_pixel_for_pixel():
    prepare(REAL_DATA / "cifar-10-binary.tar.xz", config=CIFAR).succeeded()
    with tarfile.open(REAL_DATA / "cifar-10-binary.tar.xz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.name.endswith(".bin")}
    for split, word in (("train", "data_batch"), ("test", "test_batch")):
        rows = np.frombuffer(b"".join(files[n] for n in sorted(files) if word in n), np.uint8).reshape(-1, 3073)
        assert_stored(split, rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, 0])
