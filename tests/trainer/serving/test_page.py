"""The try-it page, for each kind of model, in Chromium where that is the point."""

import base64
import html
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.artifacts import exports
from pipeline.formats import images
from tests.support.browser import BROWSERS, browser, layout_faults, needs_browser, resize, serving, texts, wait_for
from tests.support.commands import wait_until
from tests.support.pictures import encoded, picture, write
from tests.support.plain_exports import COLOURS, BrightestChannel, ChannelLabels, Mirror, write_export
from trainer.serving.app import create_app
from trainer.serving.watcher import Watcher

MARKUP = "<img src=x onerror=document.title='owned'>"
CLASSES = [MARKUP, "Rhododendron" * 12, *(f"class {number}" for number in range(998))]
NUMBERS = np.arange(600 * 2000).reshape(600, 2000) % 2000 // 500 % 3  # Four upright bands.
BANDS = np.array(COLOURS, np.uint8)[NUMBERS]


def push(model_class, **options):
    folder = write_export("made", model_class, **options)
    exports.publish(folder, "serving", staging_parent=".")
    shutil.rmtree(folder)
    return str(Path("serving").absolute())


def choose(page, *names):
    page.find_element("id", "file").send_keys("\n".join(str(Path(name).absolute()) for name in names))


def assert_fits(page):
    wait_until(lambda: page.execute_script("return [...document.images].every(image => image.complete)"))
    for width in (320, 1280):
        resize(page, width)
        assert layout_faults(page) == []


def pasted_answer(watcher):
    with serving(create_app(watcher)) as url:
        text = create_app(watcher).test_client().get("/", base_url=url).text
        command = html.unescape(re.search(r'<pre id="command">(.*?)</pre>', text)[1])
        return json.loads(subprocess.run(command, shell=True, check=True, capture_output=True).stdout)["predictions"]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_command_works_in_an_empty_folder_and_a_result_keeps_its_size_and_depth():
    watcher = Watcher(push(Mirror, dtype="uint16", channels=1))
    scores = {"step": 1, "split": "val", "examples": 24, "metrics": {"l1": 0.1234}, "intervals": {"l1": [0.1, 0.15]}}
    Path("serving/1", exports.LINEAGE).write_text(json.dumps({"format_version": 1, "ranking_metric": "l1", **scores}))
    page = create_app(watcher).test_client().get("/").text
    assert re.search(r"l1 is <strong>0.12 \(0.10 to 0.15\)</strong> on 24 val examples.\s*Lower is better", page)
    assert pasted_answer(watcher)[0]["mean"] == pytest.approx([128 / 255], abs=1e-4)
    deep = np.full((700, 1900, 1), 40_001, np.uint16)
    answer = create_app(watcher).test_client().post("/preview", data=images.encode_quickly(deep)).json
    saved = base64.b64decode(dict(answer["pictures"])["output"].partition(",")[2])
    np.testing.assert_array_equal(Image.open(io.BytesIO(saved)), deep[..., 0])


@needs_browser
@pytest.mark.slow
def test_the_page_follows_pushes_through_every_kind_of_picture_model():
    files = {"<b>a.webp": encoded(picture(0) // 9 + np.uint8([200, 0, 0]), "WEBP"), "notes.txt": b"text"}
    write(".", files | {"bands.png": BANDS})
    watcher = Watcher(push(ChannelLabels, classes=CLASSES))
    with serving(create_app(watcher)) as url, browser(url) as page:
        choose(page, "notes.txt")
        wait_for(page, "#status", "cannot be read")
        for count in (1, 2):  # The same file again is predicted again.
            choose(page, "<b>a.webp")
            wait_for(page, f"article:nth-last-child({count + 1})", "version 1")
            wait_for(page, "#status", "<b>a.webp, through version 1")
        assert [re.fullmatch(r"(.*) \([\d.]+%\)", own)[1] for own in texts(page, ".answer")] == [MARKUP] * 2
        assert page.title == "plain: Shardline preview"
        assert_fits(page)

        def serve_next(number, model_class, **options):
            push(model_class, **options)
            watcher.poll()
            wait_for(page, "#about", f"Version {number}")
            wait_for(page, "article:first-child", f"version {number}")

        serve_next(2, ChannelLabels, classes=["red", "green", "blue", "warm"], has_several_labels=True)
        assert re.fullmatch(r"red \(.*%\) · warm \(.*%\)", texts(page, ".answer")[0])

        choose(page, "bands.png")
        serve_next(3, BrightestChannel, classes=CLASSES[:3])
        wait_for(page, "article:first-child table", "50.0% of the pixels")
        assert texts(page, "article:first-child td:first-child") == CLASSES[:3]
        swatch = page.find_element("css selector", ".swatch").value_of_css_property("background-color")
        assert swatch == "rgba(200, 0, 0, 1)"
        page.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(Path.cwd())})
        page.find_element("css selector", "a[download='bands.mask.png']").click()
        wait_until(Path("bands.mask.png").exists)
        np.testing.assert_array_equal(Image.open("bands.mask.png"), NUMBERS)
        assert_fits(page)


@needs_browser
@pytest.mark.slow
@pytest.mark.xdist_group("times_table")
def test_a_model_of_numbers_gets_a_form(tiny):
    watcher = Watcher(str(tiny.exported("times_table") / "export"))
    expected = watcher.model.export.serve(np.array([[6, 7], [6, 2.5]]))["output"][:, 0]
    assert pasted_answer(watcher) == [[pytest.approx(expected[0], rel=1e-4)]]
    for body in ("[1]", "[1, NaN]", "[1, 1e99]", '["a", 2]', "{}", "[1, null]", "[" * 9999):
        answer = create_app(watcher).test_client().post("/preview", data=body)
        assert (answer.status_code, "2 finite numbers" in answer.json["error"]) == (400, True)
    with serving(create_app(watcher)) as url, browser(url) as page:
        second = page.find_elements("css selector", "form input")[1]
        second.clear()
        second.send_keys("2.5\n")
        wait_for(page, "#status", "6, 2.5, through version 1")
        assert float(texts(page, "td")[1]) == pytest.approx(expected[1], rel=1e-4)
        assert_fits(page)


def test_a_plain_file_is_taken_as_curl_sends_it():
    watcher = Watcher(push(BrightestChannel, classes=CLASSES[:3]))
    client, content = create_app(watcher).test_client(), encoded(BANDS, "TIFF")
    for route in ("/predict", "/v1/models/default:predict"):
        raw = client.post(route, data=content, content_type="application/x-www-form-urlencoded")
        form = client.post(route, data={"image": [(io.BytesIO(content), name) for name in "ab"]})
        assert form.json["predictions"] == raw.json["predictions"] * 2
        mask = base64.b64decode(raw.json["predictions"][0]["mask_bytes"]["b64"])
        np.testing.assert_array_equal(Image.open(io.BytesIO(mask)), NUMBERS)
        for body in (b"\x80 no image", {"image": (io.BytesIO(b"text"), "notes.txt")}):
            assert (answer := client.post(route, data=body)).status_code == 400
            assert "utf-8" not in answer.text.lower()
    overlay = dict(client.post("/preview", data=content).json["pictures"])["mask over the input"]
    assert Image.open(io.BytesIO(base64.b64decode(overlay.partition(",")[2]))).height > 480  # With its legend.


@pytest.mark.slow
@pytest.mark.parametrize("name", BROWSERS)
def test_the_page_outlasts_an_edited_file_an_outage_and_a_restart(name):
    write(".", {"notes.txt": b"text", **{f"{number}.png": BANDS[:40, :40] for number in range(6)}})
    apps = [create_app(Watcher(push(ChannelLabels, classes=["red", "green", "blue"])))]

    def app(environment, start):
        if apps:
            return apps[0](environment, start)
        start("502 Bad Gateway", [])
        return []

    with serving(app) as url, browser(url, name) as page:
        choose(page, "notes.txt", *(f"{number}.png" for number in range(5)))
        wait_for(page, "#status.failed", "1 of 6 failed. notes.txt")
        page.execute_script("document.dispatchEvent(new DragEvent('drop', {dataTransfer: new DataTransfer()}))")
        wait_for(page, "#status.failed", "not an image file")
        Path("0.png").write_bytes(b"edited")
        apps.clear()
        choose(page, "5.png")
        wait_for(page, "#status", "sent again when it is back")
        apps.append(create_app(Watcher("serving")))
        wait_for(page, "article:first-child .answer", "red")

        page.execute_script("scrollTo(0, 900)")
        shutil.rmtree("serving")
        push(ChannelLabels, classes=["rot", "grün", "blau"])
        Path("serving/1", exports.LINEAGE).write_text('{"format_version": 1, "copy_of": 7}')
        apps[0] = create_app(Watcher("serving"))
        wait_for(page, "article:last-child .answer", "rot")
        assert [own[:3] for own in texts(page, ".answer")] == ["rot"] * 6
        assert "a rollback to version 7" in texts(page, "#about")[0] and "grün" in texts(page, "#about")[0]
        assert abs(page.execute_script("return scrollY") - 900) < 100
