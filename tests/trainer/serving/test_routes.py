"""Every kind of file that users bring gets one answer by every route, or a refusal that says why."""

import tests.support.devices  # noqa: F401  # isort: skip

import base64
import io
import json
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tensorflow as tf
from PIL import Image, ImageCms

import shardline
from pipeline.formats import images
from tests.support.commands import call
from tests.support.files import SWAPS_RED_AND_BLUE, exif, packed_tiff, tiff, without_adobe_marker
from tests.support.pictures import encoded, examples, manifest, picture, prepare, write
from tests.support.plain_exports import BrightestChannel, ChannelLabels, Mirror, write_export
from trainer.serving.app import create_app
from trainer.serving.live_model import LiveModel

PIXELS = picture(0, 16, 16)
IMAGE, DEEP = Image.fromarray(PIXELS), PIXELS.astype(np.uint16) * 257
ALPHA = picture(1, 16, 16)[..., :1]
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LEVELS = 1  # Of 255: rounding, where two libraries bring 16 bits to 8 or lay alpha over white.


def heic():
    pillow_heif.from_pillow(IMAGE).save(file := io.BytesIO())
    return file.getvalue()


def readable_files():
    """Those that a graph can read, and those that it cannot. An extension says nothing, so all but two are .png."""
    cmyk, grey = encoded(IMAGE.convert("CMYK"), "JPEG"), IMAGE.convert("L")
    for_any = {
        **{f"{mode}.png": encoded(IMAGE.convert(mode)) for mode in ("RGB", "L", "1", "P")},
        "alpha.png": encoded(np.dstack([PIXELS, ALPHA])),
        "grey alpha.png": encoded(np.dstack([grey, ALPHA])),
        "clear colour.png": encoded(IMAGE.convert("P"), transparency=IMAGE.convert("P").getpixel((0, 0))),
        "deep.png": imagecodecs.png_encode(DEEP),
        "deep grey.png": imagecodecs.png_encode(DEEP[..., 0].copy()),
        "plain.JPG": encoded(IMAGE, "JPEG"),
        "grün [1].jpeg": encoded(grey, "JPEG", progressive=True),
        "cmyk.png": cmyk,
        "cmyk unmarked.png": without_adobe_marker(cmyk),
        "srgb.png": encoded(IMAGE, icc_profile=SRGB),
        "srgb jpeg.png": encoded(IMAGE, "JPEG", icc_profile=SRGB),
        "profile.png": encoded(IMAGE, icc_profile=SWAPS_RED_AND_BLUE),
        "profile jpeg.png": encoded(IMAGE, "JPEG", icc_profile=SWAPS_RED_AND_BLUE),
    }
    for turn in range(2, 9):
        for_any |= {f"{f} {turn}.png": encoded(IMAGE, f, exif=b"Exif\0\0" + exif(turn)) for f in ("JPEG", "PNG")}
    others = {
        **{f"{name}.png": encoded(IMAGE, name) for name in ("BMP", "TIFF", "WEBP", "GIF")},
        "turned webp.png": encoded(IMAGE, "WEBP", exif=b"Exif\0\0" + exif(6)),
        "heic.png": heic(),
        "avif.png": (avif := encoded(IMAGE, "AVIF"))[:8] + b"mif1" + avif[12:],
        "deep tiff.png": tiff(DEEP),
        "fourth band.png": tiff(np.dstack([PIXELS, ALPHA]), photometric="rgb", extrasamples=["unspecified"]),
        "premultiplied.png": tiff(
            np.dstack([PIXELS // 2, ALPHA | 128]), photometric="rgb", extrasamples=["assocalpha"]
        ),
        "stack.png": tiff(PIXELS.transpose(2, 0, 1), photometric="minisblack"),
        "twelve bits.png": packed_tiff(DEEP >> 4, 12),
    }
    return for_any, others


def unreadable_files():
    noise = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    cut = {f"cut {name}.png": encoded(noise, name)[:-60] for name in ("PNG", "JPEG")}
    return cut | {"empty.png": b"", "dicom.png": bytes(128) + b"DICM" + bytes(99)}


def decoded(png):
    return images.decode(png, name="drawn", max_megapixels=1)


@pytest.mark.parametrize("applies_profiles", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_route_agrees_with_prepare_or_refuses_clearly(applies_profiles):
    (for_any, others), broken = readable_files(), unreadable_files()
    files = for_any | others | broken
    write("source/train/all", files)
    write("source/train/other", {"1.png": picture(9)})
    keys = ["data.size=16", "data.val_fraction=0", f"data.apply_color_profile={applies_profiles}"]
    prepare("source", config=["--config=images", *(f"--set={key}" for key in keys)]).succeeded()
    assert {Path(row["name"]).name for row in manifest()["rejected"]} == broken.keys()
    prepared = {Path(name).name: images.to_depth(own["image"], "uint8") for name, own in examples("train").items()}

    folder = write_export("export/1", Mirror, apply_color_profile=applies_profiles)
    call("trainer.predict", f"--model={folder}", "--input=source/train/all", "--output_dir=out").refused(*broken)
    library, graph = shardline.load(folder), tf.saved_model.load(folder).signatures["encoded"]
    server = create_app(types.SimpleNamespace(model=LiveModel(folder))).test_client()
    for name, content in files.items():
        request = {"signature_name": "encoded", "instances": [{"b64": base64.b64encode(content).decode()}]}
        page, rest = server.post("/preview", data=content), server.post("/v1/models/default:predict", json=request)
        if name in broken:
            with pytest.raises(shardline.InputError, match="cannot be used"):
                library.predict(f"source/train/all/{name}")
            assert page.status_code == 400 and "cannot be read" in page.json["error"], name
            assert not Path("out", name).exists()
        else:
            answers = {
                "library": library.predict(f"source/train/all/{name}")["output"][0],
                "page": decoded(base64.b64decode(dict(page.json["pictures"])["output"].partition(",")[2])),
            }
            if name.endswith(".png"):  # As a JPEG, the result would lose more.
                answers["predict"] = decoded(Path("out", name).read_bytes())
        is_beyond_graphs = name not in for_any or (applies_profiles and name.startswith("profile"))
        if is_beyond_graphs:
            reason = "colour profile" if name in for_any else "" if name.startswith("cut") else "not a PNG or JPEG"
            with pytest.raises(tf.errors.InvalidArgumentError, match=reason or "(?i)png|jpeg"):
                graph(image_bytes=tf.constant([content]))
            assert rest.status_code == 400 and reason in rest.json["error"], name
        else:
            answers["encoded"] = decoded(graph(image_bytes=tf.constant([content]))["output_bytes"][0].numpy())
            answers["rest"] = decoded(base64.b64decode(json.loads(rest.data)["predictions"][0]["output_bytes"]["b64"]))
        for route, pixels in answers.items() if name not in broken else ():
            np.testing.assert_allclose(pixels, prepared[Path(name).stem], atol=LEVELS, err_msg=f"{name} by {route}")
    assert (prepared["JPEG 6"] == np.rot90(prepared["plain"], -1)).all()


def test_16_bits_that_an_8_bit_model_would_see_as_black_are_refused_by_every_route():
    folder, dim = write_export("export/1", Mirror), PIXELS.astype(np.uint16)
    with pytest.raises(shardline.InputError, match="near black"):
        shardline.load(folder).predict(dim)
    write("in", {"dim.png": (file := imagecodecs.png_encode(dim * 16))})
    call("trainer.predict", f"--model={folder}", "--input=in", "--output_dir=out").refused("near black")
    server = create_app(types.SimpleNamespace(model=LiveModel(folder))).test_client()
    request = {"signature_name": "encoded", "instances": [{"b64": base64.b64encode(file).decode()}]}
    for response in (server.post("/preview", data=file), server.post("/v1/models/default:predict", json=request)):
        assert response.status_code == 400 and "near black" in response.json["error"]


@pytest.mark.parametrize("model", [Mirror, BrightestChannel, ChannelLabels])
@pytest.mark.parametrize("storage", ["raw", "encoded"])
def test_an_image_one_pixel_wide_or_high_is_answered(model, storage):
    folder = write_export("export/1", model, classes=("r", "g", "b") * (model is not Mirror), storage=storage)
    server = create_app(types.SimpleNamespace(model=LiveModel(folder))).test_client()
    for shape in ((40, 1), (1, 40), (1, 1), (3000, 1), (1, 3000)):
        for file in (encoded(picture(0, *shape)), encoded(picture(0, *shape)[..., 0])):
            request = {"signature_name": "encoded", "instances": [{"b64": base64.b64encode(file).decode()}]}
            assert server.post("/preview", data=file).status_code == 200, shape
            assert server.post("/v1/models/default:predict", json=request).status_code == 200, shape


def test_predictions_take_turns_and_a_fault_is_logged(capsys):
    running, most = [], []

    def answer(body):
        running.append(body)
        time.sleep(0.02)
        most.append(len(running))
        running.pop()
        raise ZeroDivisionError

    app = create_app(types.SimpleNamespace(model=types.SimpleNamespace(answer=answer, version="1")))
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda _: app.test_client().post("/v1/models/default:predict"), range(4)))
    assert [response.status_code for response in responses] == [500] * 4 and most == [1] * 4
    assert "ZeroDivisionError" in capsys.readouterr().err
