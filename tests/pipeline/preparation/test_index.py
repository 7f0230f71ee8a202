"""index.csv, as prepare writes it and as users do, and the preset that a source calls for."""

import csv
import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardline
from configs.loader import load_config
from deploy.launcher.job import source_address
from pipeline import run
from pipeline.console import command
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.formats import records
from pipeline.release import run_request
from shardline import running
from tests.support.examples import encode_example
from tests.support.pictures import CLASSES, PAIRS, encoded, examples, manifest, pair, picture, prepare, write

PHOTOS = {f"{'ab'[n % 2]}nt/{n}.png": picture(n) for n in range(12)}
FLAT = {f"{n}.png": picture(n) for n in range(6)}
MASKS = {f"images/{n}.png": picture(n) for n in range(6)} | {
    f"masks/{n}.png": (picture(n)[..., 0] > 127).astype(np.uint8) for n in range(6)
}


def contents(data_dir):
    classes = Dataset.open(data_dir).schema.classes

    def plain(name, value):
        return (
            [classes[n] for n in np.ravel(value).astype(int)]
            if name.startswith("label")
            else repr(np.array(value).tolist())
        )

    found = {split: examples(split, data_dir) for split in Dataset.open(data_dir).splits}
    return {
        (split, key): {name: plain(name, value) for name, value in own.items() if name != "group"}
        for split, part in found.items()
        for key, own in part.items()
    }


def assert_reads_back(source, *flags, config=CLASSES, folder="."):
    prepare(source, *flags, config=config, data_dir=f"{folder}/data").succeeded()
    copy = shutil.copy(f"{folder}/data/index.csv", f"{folder}/elsewhere.csv")
    prepare(copy, *flags, config=config, data_dir=f"{folder}/again").succeeded()
    assert contents(f"{folder}/again") == contents(f"{folder}/data")


WORDS = st.text(st.sampled_from(list("ab7 ,;=-+'\"#%é\u0301猫\n.")), min_size=1, max_size=4)
NAMES = WORDS.filter(lambda name: not name.startswith("."))


@settings(max_examples=20)
@given(
    st.lists(NAMES, min_size=2, max_size=2), st.lists(NAMES, min_size=4, max_size=8), st.sampled_from(["", "train/"])
)
def test_any_index_that_prepare_writes_reads_back(classes, stems, start):
    files = {f"{start}{classes[n % 2]}{'xy'[n % 2]}/{stem}_{n}.png": picture(n) for n, stem in enumerate(stems)}
    with tempfile.TemporaryDirectory(dir=".") as folder:
        assert_reads_back(write(f"{folder}/source", files), "--set=data.layout=class_folders", folder=folder)


def npz():
    np.savez(file := io.BytesIO(), x_train=[picture(n) for n in range(30)], y_train=np.arange(30) % 10)
    return {"a.npz": file.getvalue()}


def tfrecord():
    rows = ({"image/encoded": encoded(picture(n)), "image/class/label": n % 2} for n in range(8))
    return {"a.tfrecord": b"".join(records.frame(encode_example(row)) for row in rows)}


TAGS = "file,tags,group,note\n" + "".join(f'{n},"{[["a"], ["a", "b"], []][n % 3]}",g{n},=1+{n}\n' for n in range(6))
SOURCES = {
    "tags": (FLAT | {"a.csv": TAGS.encode()}, CLASSES),
    "arrays": (npz(), CLASSES),
    "published arrays": (npz(), ["--config=cifar10_fast"]),
    "records": (tfrecord(), CLASSES),
    "side by side": ({f"{n}.png": pair(n) for n in range(6)}, PAIRS),
    "two folders": ({f"{side}/{n}.png": picture(n + 9 * (side == "B")) for side in "AB" for n in range(6)}, PAIRS),
}


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("name", SOURCES)
def test_every_layout_ends_as_an_index(name, is_packed):
    files, config = SOURCES[name]
    source = write("source", files)
    assert_reads_back(shutil.make_archive("packed", "zip", source) if is_packed else source, config=config)


def test_a_users_index_is_read_literally():
    rows = [("test/0.png", "a b", "", "p"), ("1.png", "a|b", "train", ""), ("2.png", "a b", "Validation", "q")]
    rows += [("3.png", "", "", ""), ("4.png", "a b", "test", "p"), ("5.png", "a b", "", ""), ("05.png", "a b", "", "")]
    write("my", FLAT | {"test/0.png": picture(0), "other.json": b"{}"})
    with open("my/index.csv", "w") as file:
        csv.writer(file, delimiter=";").writerows([["Survey"], ["File", "label", "split", "group"], *rows])
    text = prepare("my/index.csv", config=CLASSES).succeeded().text
    assert {key: own["label"] for key, own in contents("data").items()} == {
        ("train", "test/0"): ["a b"],
        ("train", "1"): ["a|b"],
        ("train", "5"): ["a b"],
        ("val", "2"): ["a b"],
    }
    assert "`05.png` is nearest to the file" in text
    assert (manifest()["unlabelled"]["files"], manifest()["leaks"][0]["id"]) == (1, "4")
    assert "up to date" in prepare("my/index.csv", config=CLASSES).text
    write("my", {"1.png": picture(99)})
    assert "up to date" not in prepare("my/index.csv", config=CLASSES).text


def test_an_edited_index_is_never_overwritten():
    prepare(write("source", PHOTOS), config=CLASSES).succeeded()
    assert "would be replaced" in prepare("data/index.csv", config=CLASSES).text
    Path("data/index.csv").write_text(edited := Path("data/index.csv").read_text().replace("ant", "bee"))
    assert prepare("source", "--set=data.seed=1", config=CLASSES).code == 2
    assert Path("data/index.csv").read_text() == edited


def test_a_refusal_shows_a_table_that_works():
    text = prepare(write("source", FLAT), config=CLASSES).text
    table = text.rpartition("source:\n")[2].replace("ITS_CLASS", "a", 1).replace("ITS_CLASS", "b")
    Path("source/index.csv").write_text(table)
    prepare("source/index.csv", config=CLASSES).succeeded()
    assert examples("train").keys() == {"0", "5"}


def chosen(source, *flags):
    command.parse_flags(values := run.define_flags(), [f"--source={source}", *flags])
    config = run_request.config_from(values)
    return values.config, config.name


@pytest.mark.parametrize(
    ("files", "preset"),
    [
        (PHOTOS, "photos"),
        (MASKS, "masks"),
        (npz(), "images"),
        ({f"{n}.png": pair(n) for n in range(6)}, "pairs_sharp"),
        (
            {
                f"{s}/{n}.png": np.random.default_rng(n).integers(0, 255, (32, 32), np.uint8)
                for s in "AB"
                for n in range(4)
            },
            "pairs_sharp",
        ),
    ],
)
def test_a_source_calls_for_its_preset_and_another_names_it(files, preset):
    assert chosen(write("source", files))[0] == preset
    wrong = prepare("source", config=["--config=photos" if preset in ("masks", "pairs_sharp") else "--config=pairs"])
    assert wrong.code == 2 and f"--config={preset}" in wrong.text


def test_two_projects_do_not_share_a_root():
    (_, first), (_, second) = (chosen(write(f"{project}/data", PHOTOS)) for project in "xy")
    assert first != second and first.startswith("data-") and first == chosen(Path("x/data").absolute())[1]
    assert chosen("x/data", "--config=images") == ("images", "images")


def test_where_two_presets_fit_both_are_named():
    files = {f"{kind}/{name}": own for kind in ("crack", "dent") for name, own in MASKS.items()}
    result = prepare(write("source", files), config=[])
    assert result.code == 2 and "--config=photos" in result.text and "--config=masks" in result.text


def test_an_index_in_a_bucket_and_one_that_a_launcher_uploads_give_the_same(cloud):
    assert_reads_back(write("source", PHOTOS))
    config, uploads = load_config("images", ["data.source=data/index.csv"]), {}
    address = source_address(config, cloud.url("job"), uploads, dry_run=False)
    for url, path in uploads.items():
        storage.copy_in(path, url)
    shutil.rmtree("source")
    prepare(address, config=CLASSES, data_dir="remote").succeeded()
    assert contents("remote") == contents("data")


def test_a_dataframe_is_an_index():
    pandas = pytest.importorskip("pandas", reason="needs the current stack, which has pandas")
    files = [write("my", FLAT) / name for name in FLAT]
    frame = pandas.DataFrame({"file": files, "label": [1, 2, 1, 2, 1, None], "seen by": [["a", "b"]] * 6})
    with pytest.raises(shardline.InputError, match="does not list 2"):
        shardline.run("images", frame, settings={"data.classes": ["1", "3"]}, progress=False)
    prepare(running._saved(frame), "--set=data.val_fraction=0", config=CLASSES).succeeded()
    assert [own["label"] for _, own in sorted(contents("data").items())] == [["1"], ["2"], ["1"], ["2"], ["1"]]
