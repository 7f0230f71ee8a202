"""`shardline review`, through its routes and in browsers."""

import csv
import io
import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image

from pipeline.artifacts import evaluations, exports, places
from pipeline.files import storage
from pipeline.release import report
from shardline.reviewing import suggestions
from shardline.reviewing.app import PAGE, create_app
from shardline.reviewing.desk import Desk
from tests.support.browser import BROWSERS, browser, layout_faults, needs_browser, resize, serving, texts, wait_for
from tests.support.commands import call, finish, run_here, snapshot, start, wait_until
from tests.support.photos import COLOURS, class_folders, small, tagged, tinted
from tests.support.pictures import picture, write
from trainer.serving import app as try_it
from trainer.serving.watcher import Watcher

pytestmark = pytest.mark.xdist_group("review")
STRAYS = {"train/blue/=stray.jpg": "red", "test/green/<b>stray.jpg": "blue"}
ENGINE = "--engine=strategy"


class Page:
    def __init__(self, root="root", unlabelled=None, overrides=()):
        self.desk = Desk(storage.normalize(root), unlabelled and storage.normalize(unlabelled), None, overrides)
        self.desk.add_features()
        self.app = create_app(self.desk)
        self.client = self.app.test_client()

    def cards(self, queue, **filters):
        found = self.client.get(f"/queue/{queue}", query_string=filters).json
        return {card["file"]: card for card in found["cards"]}

    def key(self, file):
        return self.desk.catalog.items[self.desk.catalog.named[file]].key

    def decide(self, file, action, *labels, **more):
        decision = {"key": self.key(file), "action": action, "labels": labels, **more}
        return self.client.post("/decide", json={"decisions": [decision]}).json


def saved(root="root"):
    text = storage.read_bytes(f"{root}/corrections.csv").decode() if storage.is_file(f"{root}/corrections.csv") else ""
    return {row["file"]: (row["action"], row["label"]) for row in csv.DictReader(text.splitlines())}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("SHARDLINE_CACHE", str(folder / ".cache"))
        run_here(patch)
        class_folders("source", train=(24, 24, 24), test=(6, 6, 6))
        write("source", {name: tinted(500 + n, colour) for n, (name, colour) in enumerate(STRAYS.items())})
        shutil.copy("source/train/red/0.jpg", "source/train/green/twin.jpg")
        call("pipeline.run", *small(), ENGINE, "--source=source", "--root=root").succeeded()
    return folder


@pytest.fixture
def root(trained):
    shutil.copytree(trained / "root", "root")
    return trained / "source"


def test_every_image_is_reached_with_what_is_known_of_it(root):
    write("more", {f"{colour}.jpg": tinted(700, colour) for colour in COLOURS} | {"cut.jpg": tinted(1)[:99]})
    page = Page(unlabelled="more")
    listed = evaluations.read_table(f"{places.find_run('root')}/suspects.csv")
    assert list(suspects := page.cards("suspects")) == [row["file"] for row in listed]
    assert {name: suspects[name]["suggested"] for name in STRAYS} == {name: [own] for name, own in STRAYS.items()}
    assert set(STRAYS) <= set(page.cards("mistakes"))
    assert set(page.cards("conflicts")) == {"train/red/0.jpg", "train/green/twin.jpg"}
    offered = {Path(name).stem: card["suggested"] for name, card in page.cards("unlabelled").items()}
    assert offered == {"cut": None} | {colour: [colour] for colour in COLOURS}
    assert (
        len(page.cards("all")) == PAGE
        and len(page.cards("all") | page.cards("all", page=1) | page.cards("all", page=9)) == 97
    )
    assert len(page.cards("all", split="test", **{"class": "green"})) == 7
    part = page.client.get("/state").json["filters"]["slice"][0]
    assert len(found := page.cards("all", slice=part, split="test")) > 0
    assert all(part in page.client.get(f"/item/{own['key']}").json["slices"] for own in found.values())

    name = "train/blue/=stray.jpg"
    details = page.client.get(f"/item/{page.key(name)}").json
    assert (details["path"], [own["labels"] for own in details["neighbours"][:2]]) == (str(root / name), [["red"]] * 2)
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(page.client.get(f"/image/{page.key(name)}").data)), Image.open(root / name)
    )
    assert (
        Image.open(io.BytesIO(page.client.get(f"/heat/{page.key(name)}?class=red").data)).size
        == Image.open(root / name).size
    )
    assert (
        "cannot be read"
        in page.client.get(f"/image/{page.key(storage.normalize('more/cut.jpg'))}?side=99").json["error"]
    )


def test_decisions_are_stored_at_once_shared_and_undone(root):
    Path("root/corrections.csv").write_text("file,label,why\ntrain/red/5.jpg,green,my reason\n")
    one, other = Page(), Page()
    first = one.decide("train/blue/=stray.jpg", "label", "red")
    other.decide("test/green/<b>stray.jpg", "confirm")
    one.decide("train/red/0.jpg", "exclude", whole_group=True)
    other.decide("train/red/5.jpg", "label", "=new")
    assert saved() == {
        "train/blue/=stray.jpg": ("relabel", "red"),
        "test/green/<b>stray.jpg": ("confirm", "green"),
        "train/red/0.jpg": ("exclude", ""),
        "train/green/twin.jpg": ("exclude", ""),
        "train/red/5.jpg": ("relabel", "'=new"),
    }
    assert "my reason" in Path("root/corrections.csv").read_text()
    assert not set(STRAYS) & {*one.cards("suspects"), *one.cards("mistakes")} and not one.cards("conflicts")
    assert (
        "stray" not in re.search(r'(?s)id="suspects".*?</section>', Path(report.refresh(one.desk.root)).read_text())[0]
    )
    second = other.decide("train/blue/=stray.jpg", "exclude")
    assert "changed again" in one.client.post("/undo", json=first).json["error"]
    for changes in (second, first):
        one.client.post("/undo", json=changes)
    assert "train/blue/=stray.jpg" in other.cards("suspects")
    call("pipeline.clean", "--root=root", "--yes").succeeded()
    assert len(saved()) == 4
    Path("root/corrections.csv").write_text("broken,by,hand\n")
    assert "titles `file` and `label`" in one.decide("train/red/1.jpg", "exclude")["error"]
    assert Path("root/corrections.csv").read_text() == "broken,by,hand\n"


def test_a_decision_outlives_a_renumbering_of_the_files(trained):
    write("flat", {f"{n}.jpg": tinted(n, "red") for n in range(3)})
    own = ("root", "flat", [f"model.backbone={trained}/backbone", "data.size=32"])
    Page(*own).decide("0.jpg", "label", "first")
    Path("flat/0.jpg").rename("flat/9.jpg")
    Path("flat/1.jpg").rename("flat/0.jpg")
    Page(*own).decide("0.jpg", "label", "second")
    assert saved() == {"9.jpg": ("add", "first"), "0.jpg": ("add", "second")}


def test_it_answers_only_its_own_page_and_only_about_its_images(root):
    page = Page()
    body = {"decisions": [{"key": page.key("train/red/1.jpg"), "action": "exclude"}]}
    for headers in (
        {"Host": "example.com"},
        {"Origin": "http://example.com"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
    ):
        assert page.client.post("/decide", json=body, headers=headers).status_code == 403
        assert page.client.get("/state", headers=headers).status_code == 403
    assert [page.client.post(route, data=json.dumps(body)).status_code for route in ("/decide", "/train")] == [415] * 2
    for name in ("train/red/1.jpg", "..%2Fcorrections.csv", "%2Fetc%2Fhostname", "0" * 32):
        assert page.client.get(f"/image/{name}").status_code == 404
    assert saved() == {}


def test_what_a_version_says_of_its_input_is_right_and_stays_on_this_machine(root, capsys):
    client = try_it.create_app(Watcher("root")).test_client()
    assert "A training input" in client.get("/").text
    assert "A training input" not in client.get("/", environ_base={"REMOTE_ADDR": "192.0.2.1"}).text
    expected = client.post("/predict", data=(photo := tinted(800, "red"))).json["predictions"][0]
    write(".", {"photo.jpg": photo})
    code = re.search(r"(?s)```python\n(.*?)```", Path("root/serving/1", exports.MODEL_CARD).read_text())[1]
    exec(code.replace('load(".")', 'load("root/serving/1")').replace("print(", "found = ("), scope := {})
    np.testing.assert_allclose(scope["found"]["probabilities"][0], expected["probabilities"], atol=1e-5)
    assert expected["class_name"] == "red"


def test_few_varied_labels_are_enough_and_a_wrong_one_stands_out():
    generator, classes = np.random.default_rng(0), np.repeat(np.arange(5), [200, 60, 20, 10, 10])
    features = (generator.standard_normal((5, 40))[classes] + generator.standard_normal((300, 40)) / 2).astype(
        np.float32
    )
    rows, truth = np.arange(300), classes[:, None] == np.arange(5)
    suggester = suggestions.Suggester(features, rows, rows >= 0)
    first = suggester.most_useful(rows, rows[:0], np.ones(300))
    assert sorted(first) == rows.tolist() and set(classes[first[:8]]) == set(range(5))
    assert (suggester.fit(truth, np.isin(rows, first[:8]), False).probabilities.argmax(1) == classes).mean() > 0.95
    truth[7] = np.roll(truth[7], 1)
    chances = suggestions.chance_wrong(suggester.fit(truth, rows >= 0, False).probabilities, truth, False)
    assert np.flatnonzero(chances > 0.5).tolist() == [7]


def press(page, *keys):
    from selenium.webdriver import ActionChains

    ActionChains(page).send_keys(*keys).perform()


@needs_browser
@pytest.mark.slow
def test_labels_of_train_and_test_are_corrected_and_a_better_model_is_released(root):
    before, server = snapshot(root), start("shardline", "review", "--root=root", "--port=0")
    try:
        url = re.search(r"http://127.0.0.1:\d+/", server.stdout.readline())[0]
        with browser(url) as page:
            wait_for(page, "#focus", "Nearest neighbours")
            for name in STRAYS:
                wait_until(lambda: texts(page, "#cards .card"))
                page.execute_script(
                    "[...document.querySelectorAll('#cards .card')].find(own => own.title === arguments[0]).click()",
                    name,
                )
                press(page, "\n")
                wait_until(lambda: name in saved())  # noqa: B023
            assert saved() == {name: ("relabel", colour) for name, colour in STRAYS.items()}
            wait_for(page, "#train", "2 changed")
            page.find_element("id", "train").click()
            wait_for(page, "#training", "Released as version 2")
            verdict = texts(page, "#training")[0]
            assert re.search(r"on the same \d+ labels: accuracy [\d.]+ for version 1, and [\d.]+ now", verdict)
            assert re.search(r"on test, \d+ examples: 1\.0.*among these: 1 relabelled", verdict)
            wait_until(lambda: texts(page, "#train") == ["Train again"])
        assert "1 relabelled in test" in requests.get(f"{url}report").text
    finally:
        server.send_signal(signal.SIGINT)
    finish(server).succeeded()
    assert json.loads(Path("root/serving/2", exports.LINEAGE).read_text())["corrections"]["applied"] == 2
    assert (
        "Corrections applied: 2"
        in call("pipeline.run", *small(folder=root.parent / "backbone"), ENGINE, f"--source={root}", "--root=root").text
    )
    assert snapshot(root) == before


@pytest.mark.full
@pytest.mark.parametrize("name", BROWSERS)
def test_from_nothing_with_a_root_in_a_bucket(name, cloud, trained):
    write("flat", {f"day {n % 2}/{COLOURS[n % 3]}{n}.jpg": tinted(n, COLOURS[n % 3]) for n in range(30)})
    root = cloud.url("root")
    own = Page(root, "flat", [f"model.backbone={trained}/backbone", "data.size=32"])
    with serving(own.app) as url, browser(url, name) as page:

        def colour():
            return re.search("red|green|blue", page.execute_script("return document.querySelector('.current').title"))[
                0
            ]

        wait_for(page, "#verdict", "No label yet")
        for text in COLOURS:
            page.find_element("id", "typed").send_keys(text)
            page.find_element("id", "only").click()
        press(page, "\ue00c")  # Escape
        for count in range(1, 10):
            press(page, str(COLOURS.index(colour()) + 1))
            wait_for(page, "#queues", f"Reviewed {count}")
        press(page, "x")
        wait_for(page, "#queues", "Reviewed 10")
        press(page, "u")
        wait_for(page, "#queues", "Reviewed 9")
        wait_for(page, "#views", f"Where it sees {colour()}")
        press(page, "z")
        wait_until(lambda: page.find_element("id", "zoom").is_displayed())
        press(page, "z")
        for width in (320, 1280):
            resize(page, width)
            assert layout_faults(page) == []
        press(page, "a", "\ue007")  # Enter
        wait_for(page, "#count", "Nothing is left")
        if name == "chromium":
            page.find_element("id", "train").click()
            wait_for(page, "#training strong:nth-child(2)", "")
            assert "Released as version 1" in texts(page, "#training")[0]
            assert own.desk.follow_runs() and all(item.stored for item in own.desk.catalog.items)
    assert len(found := saved(root)) == 30 and all(label in file for file, (_, label) in found.items())


@pytest.mark.full
@needs_browser
def test_several_labels_are_put_together_and_trained_on(trained, monkeypatch):
    run_here(monkeypatch)
    tagged("source", 42)
    flags = [*small(folder=trained / "backbone"), ENGINE, "--source=source", "--root=root"]
    call("pipeline.run", *flags).succeeded()
    with serving(Page().app) as url, browser(f"{url}#all") as page:
        wait_for(page, "#verdict", "Labelled red")
        offered = set(page.execute_script("return current().suggested"))
        press(page, *(str(sorted(COLOURS).index(own) + 1) for own in offered ^ {"red", "blue"}), "n", "shiny\n")
        wait_for(page, "#accept", "shiny")
        press(page, "\n")
        wait_until(saved)
    assert sorted(json.loads(saved()["images/0.jpg"][1])) == ["blue", "red", "shiny"]
    assert "4 classes: blue, green, red, shiny" in call("pipeline.run", *flags).text


@pytest.mark.full
@pytest.mark.parametrize("preset", ["masks", "images"])
def test_other_models_show_what_they_make_of_an_image(preset, trained, monkeypatch):
    run_here(monkeypatch)
    if preset == "masks":
        write("source/images", {f"{n}.png": picture(n) for n in range(20)})
        write("source/masks", {f"{n}.png": np.uint8(picture(n)[..., 0] > 127) for n in range(20)})
        flags = small(preset, folder=trained / "backbone", steps=4)
    else:
        class_folders("source", train=(8, 8, 8))
        flags = ["--config=images", "--set=data.size=32", "--train_steps=4", "--batch_size=8"]
    flags += [ENGINE, "--source=source", "--root=root", "--set=gate.beat_baseline=false", "--set=gate.compare=false"]
    call("pipeline.run", *flags).succeeded()
    page = Page()
    name, card = next(iter(page.cards("mistakes" if preset == "masks" else "all").items()))
    assert page.client.get(f"/item/{card['key']}").json["neighbours"]
    if preset == "masks":
        shown = page.client.get(f"/presentation/{card['key']}").json["pictures"]
        assert [title for title, _ in shown] == ["output over the input", "ground truth"]
        assert "take no label" in page.decide(name, "label", "cat")["error"]
    else:
        assert page.client.get(f"/heat/{card['key']}?class=red").mimetype == "image/png"
    page.decide(name, "confirm")
    assert saved()[name][0] == "confirm" and name not in page.cards("mistakes")
    page.decide(name, "exclude")
    assert "Corrections applied: 1 (1 excluded)" in call("pipeline.run", *flags).succeeded().text


def test_a_wrong_start_is_explained(root):
    call("shardline.review", "--root=nowhere", "--port=0").refused("holds no run", "--unlabelled")
    call("shardline.review", "--root=root", "--port=0", "--unlabelled=nowhere").refused("needs a folder of images")
    call("shardline.review", "--root=root", "--port=0", "--set=seed=1").refused("whose config is used")
    assert not Path("nowhere").exists()
