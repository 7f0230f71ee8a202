"""Encoded photos, labels from tables and masks: what is stored, and what the summary says."""

import numpy as np
import pytest
from PIL import Image

from configs.loader import load_config
from pipeline import tasks
from pipeline.dataset import Dataset
from pipeline.formats import decoding, geometry, images, records
from pipeline.formats.samples import EXIF_ORIENTATION
from tests.support.files import SWAPS_RED_AND_BLUE
from tests.support.pictures import CLASSES, PAIRS, encoded, examples, manifest, pair, picture, prepare, write

ALONE = "--direct_num_workers=1"
PHOTOS = ["--config=photos", "--set=model.name=none", "--set=data.size=24", ALONE]
MASKS = ["--config=masks", "--set=data.size=[24,32]", ALONE]


def everything(data_dir="data"):
    return {name: e for split in Dataset.open(data_dir).splits for name, e in examples(split, data_dir).items()}


def mask(number, values):
    """Stripes, so that any blending or shift shows."""
    return np.array(values, np.uint8)[(np.arange(32) // 8 + number) % len(values)][None].repeat(24, axis=0)


def test_a_jpeg_keeps_its_bytes_unless_it_is_far_too_large_or_turned():
    turned = Image.Exif()
    turned[EXIF_ORIENTATION] = 6
    files = {
        "a/kept.jpg": encoded(picture(0, 30, 45), "JPEG"),
        "a/large.jpg": encoded(picture(1, 240, 480), "JPEG"),
        "b/turned.jpg": encoded(picture(2, 30, 45), "JPEG", exif=turned),
        "b/drawing.png": encoded(picture(3, 30, 45)),
    }
    prepare(write("source", files), "--set=data.val_fraction=0", "--set=data.fit=crop", config=PHOTOS).succeeded()
    stored = {e["id"].decode(): e["image"] for e in map(records.decode_example, Dataset.open("data").payloads("train"))}
    assert stored["a/kept"] == files["a/kept.jpg"]
    assert [decoding.size_of(stored[name]) for name in ("a/large", "b/turned")] == [(24, 24), (24, 24)]
    centre = np.asarray(Image.fromarray(picture(3, 30, 45)[:, 7:37]).resize((24, 24), Image.Resampling.BILINEAR))
    np.testing.assert_array_equal(examples("train")["b/drawing"]["image"], centre)
    pixels = np.stack([example["image"] for example in examples("train").values()]).reshape(-1, 3) / 255
    np.testing.assert_allclose(manifest()["statistics"]["channels"]["image"]["mean"], pixels.mean(axis=0))


def test_several_labels_columns_and_groups():
    rows = [f"{n}.png,{n % 2},{int(n % 3 == 0)},{int(n % 5 == 0)},p{n // 4}" for n in range(40)]
    files = {f"{n}.png": picture(n) for n in range(40)} | {"labels.csv": "\n".join(["file,a,b,c,who", *rows]).encode()}
    text = prepare(write("source", files), "--set=data.group_column=who", config=PHOTOS).succeeded().text
    assert text.splitlines()[1].startswith("Read as: labels from labels.csv")
    found = {int(name): example for name, example in everything().items()}
    assert [found[n]["labels"] for n in (2, 3, 15, 10)] == [[], [0, 1], [0, 1, 2], [2]]
    assert found[9]["columns"] == {"who": "p2"}
    sides = [{example["columns"]["who"] for example in examples(split).values()} for split in ("train", "val")]
    assert sides[1]
    assert not sides[0] & sides[1]
    assert sum(counts["a"] for counts in manifest()["statistics"]["class_counts"].values()) == 20
    assert "too small" in text


@pytest.mark.parametrize("storage", ["encoded", "raw"])
def test_masks_become_class_numbers_and_are_numbered_again_when_a_class_arrives(storage):
    def add(numbers, values):
        files = {f"masks/{n}.png": mask(n, values).repeat(3, 0).repeat(3, 1) for n in numbers}
        write("source", files | {f"images/{n}.png": picture(n, 72, 96) for n in numbers})

    flags = [f"--set=data.storage={storage}", "--set=data.ignore_label=11"]
    add(range(6), [0, 7, 7, 11])
    prepare("source", *flags, config=MASKS).succeeded()
    assert manifest()["classes"] == ["0", "7"]
    assert manifest()["statistics"]["pixel_shares"]["train"] == pytest.approx({"0": 1 / 3, "7": 2 / 3})
    np.testing.assert_array_equal(everything()["1"]["mask"][..., 0], mask(1, [0, 1, 1, 255]))
    add([6], [0, 3])
    prepare("source", *flags, config=MASKS).succeeded()
    np.testing.assert_array_equal(everything()["1"]["mask"][..., 0], mask(1, [0, 2, 2, 255]))
    add([7], [7, 3])
    prepare("source", *flags, config=MASKS).succeeded()
    np.testing.assert_array_equal(everything()["1"]["mask"][..., 0], mask(1, [0, 2, 2, 255]))
    np.testing.assert_array_equal(everything()["7"]["mask"][..., 0], mask(7, [2, 1]))


def test_the_summary_names_what_a_user_must_know():
    files = {f"train/{name}/{n}.png": picture(n + 50 * k) for k, name in enumerate("ab") for n in range(45 - 42 * k)}
    files["train/b/again.jpg"] = encoded(picture(7), "JPEG", quality=95, subsampling=0)
    pages = [Image.fromarray(picture(n)) for n in range(200, 203)]
    files["train/a/stack.tif"] = encoded(pages[0], "TIFF", save_all=True, append_images=pages[1:])
    files |= {f"test/{n}.png": picture(300 + n) for n in range(3)}
    text = prepare(write("my source", files), config=PHOTOS).succeeded().text
    for phrase in (
        "a/7 is a; b/again is b",
        "imbalanced",
        "very few",
        "stack.tif",
        "--mode=predict",
        "my source/test'",
    ):
        assert phrase in text


def test_pixels_that_speak_against_pairs():
    squares = write("squares", {f"{n}.png": picture(n) for n in range(4)})
    prepare(squares, ALONE).refused("cut in half", "data.layout=side_by_side")
    assert "cut in half" in prepare(squares, ALONE, "--set=data.strict=false").succeeded().text
    assert "cut in half" not in prepare(squares, ALONE, "--set=data.layout=side_by_side").succeeded().text
    assert "cut in half" not in prepare(write("pairs", {f"{n}.png": pair(n) for n in range(4)}), ALONE).succeeded().text
    files = {f"A/{n}.png": picture(n, 24) for n in range(4)} | {f"B/{n}.png": mask(n, [0, 1, 2]) for n in range(4)}
    assert "--config=masks" in prepare(write("masked", files), ALONE).succeeded().text


@pytest.mark.parametrize(
    ("sizes", "turn", "expected"),
    [
        ([(30, 45)], 1, (224, 224)),
        ([(20, 80)], 1, (112, 448)),
        ([(18, 32)], 6, (322, 154)),
        ([(20, 80), (80, 20)], 1, (224, 224)),
    ],
)
def test_photos_are_seen_whole_and_keep_a_shape_that_is_far_from_square(sizes, turn, expected):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = turn
    files = {f"{n % 3}/{n}.png": encoded(picture(n, *sizes[n % len(sizes)]), exif=exif) for n in range(8)}
    prepare(write("source", files), "--set=data.val_fraction=0", config=["--config=photos"]).succeeded()
    whole = images.decode(files["0/0.png"], name="", max_megapixels=1)
    np.testing.assert_array_equal(examples("train")["0/0"]["image"], geometry.fit(whole, (*expected, 3)))
    schema = Dataset.open("data").schema
    assert tasks.schema_like(schema, load_config("photos").data) == schema


def test_a_class_that_loses_most_of_its_files_stops_the_job():
    files = {f"{n % 2}/{n}.png": picture(n) for n in range(40)}
    source = write("source", files | {"rare/0.png": picture(50), "rare/1.heic": b"cut", "rare/2.heic": b"cut"})
    prepare(source, config=PHOTOS).refused("The class rare loses 2 of its 3", "rare/1.heic")
    prepare(source, "--set=limits.max_rejected_share=1", config=PHOTOS).succeeded()
    scans = write("scans", files | {f"ill/{n}.dcm": b"DICM" for n in range(3)})
    prepare(scans, config=PHOTOS).refused("The class ill loses 3 of its 3", "DICOM")
    rows = [f"{name},{name[0]}" for name in files] + ["gone.png,rare", "lost.png,rare"]
    listed = write("listed", files | {"labels.csv": "\n".join(["file,label", *rows]).encode()})
    prepare(listed, "--set=data.layout=table", config=PHOTOS).refused("The class rare loses 2 of its 2", "gone.png")


@pytest.mark.parametrize(("config", "is_converted"), [(PAIRS, True), (CLASSES, False)])
def test_only_image_to_image_converts_colour_profiles_by_default(config, is_converted):
    red, sides = np.full((32, 32, 3), (255, 0, 0), np.uint8), "AB" if config is PAIRS else "xy"
    files = {
        f"{side}/0.png": encoded(red - n, icc_profile=SWAPS_RED_AND_BLUE)
        for n, side in zip((0, red // 255), sides, strict=True)
    }
    prepare(write("source", files), "--set=data.val_fraction=0", config=config).succeeded()
    stored = next(iter(examples("train").values()))[Dataset.open("data").schema.input_field]
    assert stored[0, 0].argmax() == (2 if is_converted else 0)
