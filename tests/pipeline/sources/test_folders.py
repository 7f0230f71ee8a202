"""Users' own pairs and class folders, as they arrive."""

import io
import shutil
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile

from tests.support.commands import snapshot
from tests.support.pictures import CLASSES, encoded, examples, manifest, pair, picture, prepare, shard_hashes, write

SPLITS = {"train": range(4), "val": range(4, 6)}


def side_by_side(pattern="{split}/{n}.png", **names):
    return {pattern.format(split=names.get(s, s), n=n): pair(n) for s, numbers in SPLITS.items() for n in numbers}


def two_folders(input_pattern, target_pattern):
    patterns = {input_pattern: 0, target_pattern: 1000}
    return {
        p.format(split=s, n=n): picture(n + shift) for p, shift in patterns.items() for s in SPLITS for n in SPLITS[s]
    }


def assert_the_usual_examples():
    for split, numbers in SPLITS.items():
        found = examples(split)
        assert sorted(found) == [str(n) for n in numbers]
        for n in numbers:
            np.testing.assert_array_equal(found[str(n)]["input"], picture(n))
            np.testing.assert_array_equal(found[str(n)]["target"], picture(n + 1000))
    assert manifest()["rejected"] == manifest()["leaks"] == []


CLUTTER = dict.fromkeys([".DS_Store", "train/._0.png", "__MACOSX/train/0.png", "train/Thumbs.db", "README"], b"junk")
LAYOUTS = {
    "side by side": side_by_side(),
    "long split names": side_by_side(train="Training", val="VALIDATION"),
    "valid": side_by_side("wrapper/inner/{split}/{n}.png", val="valid"),
    "wrong extension": side_by_side("{split}/{n}.JPG"),
    "no extension": side_by_side("{split}/{n}"),
    "clutter": side_by_side() | CLUTTER | {"train/.ipynb_checkpoints/0.png": pair(9)},
    "A and B": two_folders("{split}/A/{n}.png", "{split}/b/{n}.jpeg"),
    "sides first": two_folders("Input/{split}/{n}.png", "TARGET/{split}/{n}.PNG"),
    "trainA": two_folders("{split}A/{n}.png", "{split}B/{n}.png"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_examples(layout):
    prepare(write("my [photos]", LAYOUTS[layout])).succeeded()
    assert_the_usual_examples()


@pytest.mark.parametrize(
    ("archive_format", "wrapped"), [("zip", True), ("zip", False), ("tar", False), ("gztar", True), ("xztar", False)]
)
def test_every_archive_gives_the_same_examples(archive_format, wrapped):
    write("source", LAYOUTS["clutter"])
    prepare(shutil.make_archive("packed", archive_format, *((".", "source") if wrapped else ("source",)))).succeeded()
    assert_the_usual_examples()


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("big", [False, True])
def test_every_kind_of_tiff_is_known_without_an_extension(big, byte_order):
    files = {}
    for name, pixels in side_by_side("{split}/{n}").items():
        tifffile.imwrite(file := io.BytesIO(), pixels, bigtiff=big, byteorder=byte_order)
        files[name] = file.getvalue()
    prepare(write("source", files)).succeeded()
    assert_the_usual_examples()


def test_the_input_can_be_on_the_right():
    prepare(write("source", side_by_side()), "--set=data.input_side=right").succeeded()
    np.testing.assert_array_equal(examples("train")["0"]["target"], picture(0))


def test_files_pair_by_name_and_the_rest_are_listed_with_reasons():
    names = ["café [2]", "two words", "sub/deep", *map(str, range(20))]
    files = {f"train/A/{name}.png": picture(seed) for seed, name in enumerate(names)}
    files |= {f"train/B/{unicodedata.normalize('NFD', name)}.PNG": picture(seed) for seed, name in enumerate(names)}
    files |= {f"train/B/{name}.png": picture(50) for name in ("cut", "empty", "twice")}
    files |= {"train/A/cut.png": encoded(picture(0))[:80], "train/A/empty.png": b"", "train/A/0alone.png": picture(1)}
    files |= {"train/A/twice.png": picture(2), "train/A/twice.jpg": picture(3)}
    assert "left out" in prepare(write("source", files), "--set=data.val_fraction=0").succeeded().text
    assert sorted(examples("train")) == sorted(names)
    assert all(np.array_equal(example["input"], example["target"]) for example in examples("train").values())
    reasons = {item["name"].removeprefix("train/A/"): item["reason"] for item in manifest()["rejected"]}
    for name, word in {
        "cut.png": "cut short",
        "empty.png": "empty",
        "0alone.png": "partner",
        "twice.jpg": "several",
    }.items():
        assert word in reasons[name]


def test_losing_too_many_is_refused_until_the_limit_is_raised():
    source = write("source", side_by_side() | {"train/a.png": b"", "train/b.png": b"x"})
    prepare(source).refused("2 of 8", "limits.max_rejected_share", "train/a.png")
    assert not Path("data").exists()
    prepare(source, "--set=limits.max_rejected_share=0.3").succeeded()


def test_the_split_goes_by_content_whatever_the_files_are_called_and_their_size_in_the_dataset():
    prepare(write("source", {f"{n}.png": pair(n) for n in range(40)})).succeeded()
    before = set(examples("val"))
    prepare(write("renamed", {f"new{n}.png": pair(n) for n in range(40)}), "--set=data.size=48").succeeded()
    assert len(before) == 8 and set(examples("val")) == {f"new{name}" for name in before}


def test_sizes_are_fitted_and_unlike_aspect_ratios_reported():
    files = {
        "A/big.png": picture(0, 64, 64),
        "B/big.png": picture(0, 16, 16),
        "A/wide.png": picture(1, 32, 64),
        "B/wide.png": picture(1),
    }
    assert (
        "wide.png: aspect ratios differ"
        in prepare(write("source", files), "--set=data.val_fraction=0").succeeded().text
    )
    assert [warning["id"] for warning in manifest()["warnings"]] == ["wide"]
    for field in ("input", "target"):
        np.testing.assert_array_equal(examples("train")["big"][field][4::8, 4::8], picture(0)[4::8, 4::8])


def test_a_mix_of_depths_is_scaled_to_sixteen_bits():
    deep = np.random.default_rng(0).integers(0, 65536, (32, 64, 3), dtype=np.uint16)
    prepare(write("source", side_by_side() | {"train/deep.png": bytes(imagecodecs.png_encode(deep))})).succeeded()
    np.testing.assert_array_equal(examples("train")["deep"]["input"], deep[:, :32])
    np.testing.assert_array_equal(examples("val")["4"]["input"], picture(4).astype(np.uint16) * 257)


def test_a_training_picture_in_val_is_a_leak_even_if_saved_again():
    copies = {"val/copy.png": pair(0), "test/jpeg.jpg": encoded(pair(1, side=128), "JPEG", quality=90)}
    assert "2 held-out images leak" in prepare(write("source", side_by_side() | copies)).succeeded().text
    assert [(leak["id"], leak["train_id"]) for leak in manifest()["leaks"]] == [("jpeg", "1"), ("copy", "0")]
    assert not {"jpeg", "copy"} & {name for split in manifest()["splits"] for name in examples(split)}


@pytest.mark.parametrize("pattern", ["{name}/{n}.png", "wrapper/{name}/{n}.png", "train/{name}/{n}.png"])
def test_class_folders_give_sorted_classes(pattern):
    names = ["train", "Zebra", "ant"]  # A train is also a vehicle.
    files = {
        pattern.format(name=name, n=n): picture(10 * index + n) for index, name in enumerate(names) for n in range(3)
    }
    prepare(write("source", files), "--set=data.val_fraction=0", config=CLASSES).succeeded()
    assert manifest()["classes"] == sorted(names)
    assert manifest()["statistics"]["class_counts"] == {"train": dict.fromkeys(names, 3)}
    assert examples("train")["ant/1"]["label"] == 1
    np.testing.assert_array_equal(examples("train")["ant/1"]["image"], picture(21))


def test_images_with_no_class_folders_are_refused():
    prepare(write("source", {"1.png": picture(1)}), config=CLASSES).refused("one folder per class")


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("../out.png", tarfile.REGTYPE, "outside"),
        ("/out.png", tarfile.REGTYPE, "outside"),
        ("a.png", tarfile.SYMTYPE, "link"),
        ("a.png", tarfile.LNKTYPE, "link"),
    ],
)
def test_an_archive_with_a_link_or_an_escape_is_refused(name, kind, message, tmp_path):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, "elsewhere"
    with tarfile.open("packed.tar", "w") as archive:
        archive.addfile(member, io.BytesIO())
    prepare("packed.tar").refused(message)
    assert list(snapshot(tmp_path)) == ["packed.tar"]


def test_limits_and_damage_are_refused_and_leave_the_old_dataset():
    prepare(write("source", side_by_side())).succeeded()
    before = snapshot("data"), shard_hashes()
    with zipfile.ZipFile("large.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", bytes(2_000_000))
    prepare("large.zip", "--set=limits.max_unpacked_gigabytes=0.001").refused("limits.max_unpacked_gigabytes")
    prepare(write("other", {"a.png": pair(0)}), "--set=limits.max_megapixels=0.001").refused("a.png has 64x32 pixels")
    for archive_format in ("zip", "tar", "gztar"):
        path = Path(shutil.make_archive("cut", archive_format, "source"))
        path.write_bytes(path.read_bytes()[:900])
        prepare(path).refused("cut short")
    prepare("nowhere").refused("does not exist", "--source")
    Path("empty").mkdir()
    prepare("empty").refused("is empty", "--source")
    assert (snapshot("data"), shard_hashes()) == before
