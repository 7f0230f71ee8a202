"""docs/tutorial.md, as it is written."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import backbones
from tests.support.browser import browser, needs_browser, wait_for
from tests.support.commands import CHECKOUT, PATIENCE_SECONDS, Outcome
from tests.support.photos import COLOURS, class_folders, tinted
from tests.support.pictures import write

PROGRAMS = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}


def blocks(number):
    text = re.search(rf"(?ms)^## {number}\. .*?(?=^## |\Z)", (CHECKOUT / "docs/tutorial.md").read_text())[0]
    return re.findall(r"(?s)```(\w+)\n(.*?)```", text)


def step(number):
    output, options = "", {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": PATIENCE_SECONDS}
    for language, block in blocks(number):
        finished = subprocess.run([*PROGRAMS[language], block], text=True, **options)
        output += Outcome(finished.returncode, finished.stdout).succeeded().text
    return output


@needs_browser
@pytest.mark.full
def test_the_tutorial_goes_from_mislabelled_photos_to_a_shipped_model(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    backbones.dinov2("facebook/dinov2-small", patch=56)  # A folder wins over the hub's name.
    class_folders("drawn", train=(40, 40, 40))
    shutil.move("drawn/train", "photos")
    write("photos", {"blue/stray.jpg": tinted(500, "red")})
    write("new_photos", {f"{colour}.jpg": tinted(600, colour) for colour in COLOURS})

    assert "served as version 1" in step(1)
    assert "Suspect labels" in Path("runs/photos/report.html").read_text()
    server = subprocess.Popen([*blocks(3)[0][1].split(), "--port=0"], stdout=subprocess.PIPE, text=True)
    try:
        with browser(re.search(r"http://\S+", server.stdout.readline())[0]) as page:
            wait_for(page, "#path", "blue/stray.jpg")
            page.find_element("tag name", "body").send_keys("\n")
            page.find_element("id", "train").click()
            wait_for(page, "#training", "Released as version 2")
    finally:
        server.terminate()
    assert server.wait() == 0 and Path("photos/blue/stray.jpg").is_file()
    assert re.search("(?s)Corrections applied: 1.*already served, as version 2", step(4))
    assert "exit code 4" in step(5)
    assert json.loads(Path("runs/photos/outcome.json").read_text())["status"] == "refused"
    shipped = step(6)
    assert str(sorted(COLOURS)) in shipped and "Training photos" not in shipped
    rows = csv.DictReader(Path("results/predictions.csv").read_text().splitlines())
    assert [row["class"] for row in rows] == sorted(COLOURS)
    assert Path("runs/photos/serving/3/edge/model.onnx").is_file()
