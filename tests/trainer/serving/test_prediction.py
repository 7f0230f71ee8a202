"""Prediction and the try-it page, for each kind of output."""

import base64
import csv
import io
import json
import math
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from configs.errors import InputError
from pipeline.fields import Text
from pipeline.formats import geometry
from pipeline.tasks.base import Task
from tests.support.pictures import encoded, picture, write
from tests.support.plain_exports import COLOURS, BrightestChannel, ChannelLabels, Mirror, write_export
from trainer.evaluating.loaded_export import loaded
from trainer.serving import bulk, prediction
from trainer.serving.inference import Route
from trainer.serving.preview import preview

NUMBERS = np.arange(64 * 96).reshape(64, 96) % 96 // 24 % 3  # Four upright bands.
BANDS = np.array(COLOURS, np.uint8)[NUMBERS]
YELLOW = np.full((9, 9, 3), (255, 204, 0), np.uint8)


def export_of(model_class, **options):
    with loaded(write_export("export", model_class, **options)) as export:
        return export


def predict(export, files):
    options = prediction.Options(str(Path("out").absolute()), False, 4, 100)
    bulk.predict(str(Path("export").absolute()), export.config, str(write("in", files).absolute()), options)


def rows():
    return list(csv.DictReader(io.StringIO(Path("out/predictions.csv").read_text("utf-8"))))


def shown(export, pixels):
    answer = preview(export, encoded(pixels))
    pictures = {name: Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for name, url in answer["pictures"]}
    return pictures, answer["rows"]


def test_numbers_are_kept_beside_pictures_and_nearest_keeps_the_colours():
    export = export_of(Mirror, interpolation="nearest")
    predict(export, {"a.png": BANDS, "b.png": YELLOW})
    np.testing.assert_array_equal(Image.open("out/a.png"), BANDS)
    np.testing.assert_allclose([float(rows()[1][f"mean_{channel}"]) for channel in range(3)], [1, 0.8, 0], atol=1e-5)
    pictures, cells = shown(export, BANDS)
    np.testing.assert_array_equal(pictures["output"], BANDS)
    assert [name for name, _ in cells] == ["mean"]


def test_a_crop_is_read_as_prepare_reads_it_and_not_stretched_over_its_input():
    export, photo = export_of(Mirror, fit="crop"), picture(0, 32, 80)
    predict(export, {"a.png": photo})
    np.testing.assert_array_equal(Image.open("out/a.png"), geometry.fit(photo[:, 24:56], (16, 16, 3)))
    np.testing.assert_array_equal(shown(export, photo)[0]["input"], photo[:, 24:56])


def test_a_mask_is_a_palette_png_at_its_inputs_size_with_an_overlay():
    export = export_of(BrightestChannel, classes=["r", "g", "b"])
    predict(export, {"x/a.bmp": encoded(BANDS, "BMP"), "b.bmp": encoded(BANDS, "BMP"), "b.png": YELLOW})
    assert sorted(str(file.relative_to("out")) for file in Path("out").rglob("?*.*")) == [
        *("b.bmp.png", "b.png", "overlays/b.bmp.png", "overlays/b.png", "overlays/x/a.png"),
        *("predictions.csv", "x/a.png"),
    ]
    np.testing.assert_array_equal(Image.open("out/x/a.png"), NUMBERS)
    np.testing.assert_array_equal(Image.open("out/x/a.png").convert("RGB"), BANDS)
    overlay = np.asarray(Image.open("out/overlays/b.png"))
    np.testing.assert_allclose(overlay[:9, :9], np.full((9, 9, 3), (198, 78, 78)))
    assert [(overlay[9:] == colour).all(axis=2).any() for colour in COLOURS] == [True, False, False]  # The legend.
    pictures, cells = shown(export, BANDS)
    np.testing.assert_array_equal(pictures["mask"], NUMBERS)
    assert cells[0] == ["r", "50.0% of the pixels"]


def test_a_crops_mask_lies_among_ignored_pixels():
    predict(export_of(BrightestChannel, classes=["r", "g", "b"], fit="crop"), {"a.png": BANDS})
    expected = np.pad(NUMBERS[:, 16:80], ((0, 0), (16, 16)), constant_values=255)
    np.testing.assert_array_equal(Image.open("out/a.png"), expected)


def test_several_labels_are_one_list_in_a_cell():
    export = export_of(ChannelLabels, classes=["red, hot", "grün", "blue"], has_several_labels=True)
    predict(export, {"a.png": YELLOW, "b.png": YELLOW * 0 + 9})
    assert list(rows()[0]) == ["file", "labels", "p(red, hot)", "p(grün)", "p(blue)"]
    assert [json.loads(row["labels"]) for row in rows()] == [["red, hot", "grün"], []]
    expected = [["red, hot", "100.0%", "chosen"], ["grün", "80.0%", "chosen"], ["blue", "0.0%", ""]]
    assert shown(export, YELLOW)[1] == expected


def test_names_carry_no_control_character_and_the_table_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr("trainer.serving.chunks.MOST_FILES", 8)
    export = export_of(ChannelLabels, classes=["\x1b[2Jred", *map(str, range(999))])
    predict(export, {"\a0\n.png": YELLOW})  # Imports and loading don't count.
    tracemalloc.start()
    with pytest.raises(InputError, match=r"\\u001b\[1mcut\.png") as refusal:
        predict(export, {"\x1b[1mcut.png": b"", **{f"\a{number}\n.png": YELLOW for number in range(60)}})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6  # All 60,000 cells would take 10 MB.
    assert "\x1b" not in str(refusal.value)
    assert len(rows()) == 60
    assert all(text.isprintable() for pair in rows()[0].items() for text in pair)


@given(st.text(min_size=1))
def test_any_name_is_one_cell_of_text(name):
    ((_, cell),) = Task(None, {"note": Text()}).plain_cells({"note": name.encode()})
    assert cell.splitlines() == [cell]
    assert not cell.startswith(("=", "+", "-", "@")) or math.isfinite(float(cell))
    assert not name.isprintable() or cell in (name, f"'{name}")


@pytest.mark.parametrize("model", [Mirror, BrightestChannel])
def test_floats_are_refused_and_never_fitted_as_black(model):
    with pytest.raises(InputError, match="floats in 0-1"):
        Route(export_of(model, classes="rgb"), full_resolution=False, flag="").fit("a", YELLOW / 255)
