"""The choice among layouts, and what it means for datasets that release 0.1 made."""

import shutil
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from configs.errors import InputError
from pipeline.sources import archives, released_reading
from pipeline.sources.items import SourceFile
from pipeline.sources.revision import revision
from pipeline.sources.source import locate
from tests.support.pictures import write
from tests.support.sources import configured, names, read, read_path, refusal

STEMS = st.lists(
    st.sampled_from(["1", "2", "10", "IMG_1", "img_1", "é", "a.b", "x/1", "x/y/2"]), min_size=1, unique=True
)
WRAPPERS = st.sampled_from(["", "set/", "my data/v2/", "images/", "test_data/", "masks/"])
SPLITS = st.sampled_from([[""], ["train/"], ["Training/", "val/"], ["train/", "valid/", "TEST/"]])
FOLDERS = ["train", "test", "test_set", "val", "cats", "Cats", "dogs", "images", "masks", "A", "B", "unknown", "1", "_"]
PATHS = st.tuples(st.lists(st.sampled_from(FOLDERS), max_size=3), st.sampled_from(["1", "2", "1_mask", "1_A", "1_B"]))


def assert_as_released(files, preset):
    reader = released_reading.read_classes if preset == "images" else released_reading.read_pairs
    old, new = reader([SourceFile(name, "", name) for name in sorted(files)]), read(files, preset)

    def essence(contents):
        examples = [(e.id, e.split, e.label, [file.name for file in e.files]) for e in contents.examples]
        return contents.classes, examples, sorted(rejection[:3] for rejection in contents.rejected)

    assert essence(new) == essence(old)


@given(
    WRAPPERS, SPLITS, st.lists(st.sampled_from(["ant", "Bee", "10", "2", "a", "b"]), min_size=2, unique=True), st.data()
)
def test_class_folders_are_read_as_released(wrapper, splits, classes, data):
    files = [f"{wrapper}{split}{name}/{stem}.jpg" for split in splits for name in classes for stem in data.draw(STEMS)]
    assert_as_released([*files, *data.draw(st.sampled_from([[], ["cover.png"], [files[0][:-3] + "png"]]))], "images")


@given(WRAPPERS, SPLITS, STEMS, st.sampled_from(["{split}{side}/", "{side}/{split}", "{split}day/{side}/"]), st.data())
def test_pairs_are_read_as_released(wrapper, splits, stems, pattern, data):
    sides = data.draw(st.sampled_from([["A", "b"], ["input", "Targets"]]))
    files = [
        f"{wrapper}{pattern.format(split=s, side=side)}{stem}.png" for s in splits for side in sides for stem in stems
    ]
    assert_as_released([*files, *data.draw(st.sampled_from([[], ["cover.png"], [files[0][:-4] + "7.png"]]))], "pairs")
    assert_as_released([f"{wrapper}{split}{n}{stem}.png" for split in splits for n, stem in enumerate(stems)], "pairs")


@settings(max_examples=300)
@given(st.lists(PATHS, min_size=1, max_size=8), st.sampled_from(["images", "photos", "pairs", "masks"]))
def test_any_tree_is_refused_with_a_key_or_accounts_for_each_file_once(paths, preset):
    files = {"/".join([*folders, f"{stem}.png"]) for folders, stem in paths}
    try:
        contents = read(files, preset)
    except InputError as error:
        assert "data." in str(error) or "fewer than two" in str(error)
        return
    used = [file.name for example in contents.examples for file in example.files]
    accounted = used + [file.name for file in contents.unlabelled + contents.rejected]
    assert len(accounted) == len(set(accounted))
    assert set(accounted) == files or any("passed over" in note for note in contents.notes)
    assert len({(example.split, example.id) for example in contents.examples}) == len(contents.examples)
    assert {example.split for example in contents.examples} <= {"train", "val", "test"}
    assert set(contents.classes) != {"train", "test"} or any(name.count("/") > 1 for name in used)


def test_a_key_of_another_kinds_layout_is_refused():
    assert "data.input_folder asks for" in refusal(names("a/{n}.png", "b/{n}.png"), input_folder="a")


def test_a_download_that_holds_itself_twice_is_read_once():
    files = {f"{name}/{n}.jpg": f"{name}{n}".encode() for name in ("daisy", "rose") for n in range(2)}
    contents = read_path(write("flowers", files | {f"flowers/{name}": content for name, content in files.items()}))
    assert (contents.classes, len(contents.examples)) == (("daisy", "rose"), 4)
    assert "flowers/ is a copy" in contents.notes[0]


def legacy_zip(classes, encoding):
    class Legacy(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    with zipfile.ZipFile("legacy.zip", "w") as archive:
        for name in classes:
            archive.writestr(Legacy(f"{name}/0.jpg"), name)
    return "legacy.zip"


@pytest.mark.parametrize("preset", ["images", "photos"])
def test_an_archives_names_are_decoded_as_the_config_says(preset):
    classes = ("猫", "表紙", "表面")
    source = legacy_zip(classes, "shift_jis")
    assert "data.text_encoding" in refusal(source, preset, reader=read_path)
    assert read_path(source, preset, text_encoding="shift_jis").classes == classes
    with tarfile.open("legacy.tar", "w", format=tarfile.GNU_FORMAT, encoding="shift_jis") as archive:
        for name in classes:
            archive.addfile(tarfile.TarInfo(f"{name}/0.jpg"))
    assert read_path("legacy.tar", preset, text_encoding="shift_jis").classes == classes


def test_undeclared_names_are_utf8_or_else_doubted():
    assert read_path(legacy_zip(["café", "thé"], "utf-8")).classes == ("café", "thé")
    contents = read_path(legacy_zip(["café", "thé"], "cp437"), "images")
    assert contents.classes == ("café", "thé")
    assert "data.text_encoding" in contents.notes[0]
    assert "data.text_encoding" in refusal("legacy.zip", reader=read_path)


@pytest.mark.parametrize(
    ("preset", "folders", "stands"),
    [
        ("images", ["train/cats", "train/dogs", "val/cats"], True),
        ("images", ["train/Cats", "train/dogs", "val/cats"], False),
        ("images", ["train", "test"], False),
        ("images", ["training_set/a", "training_set/b", "test_set/a"], False),
        ("pairs", ["A", "B"], True),
        ("pairs", ["train", "val"], True),
        ("pairs", ["images", "masks"], False),
        ("pairs", ["blurred", "sharp"], False),
    ],
)
def test_only_a_misread_source_is_revised(preset, folders, stands, monkeypatch):
    folder = write("source", {name: name.encode() for name in names(*(f"{each}/{{n}}.png" for each in folders))})
    for path in (folder, shutil.make_archive("packed", "gztar", folder)):
        config = configured(preset, source=str(path))
        assert (revision(locate(config), config) is None) == stands
    if stands:
        monkeypatch.delattr(archives, "unpack_each")  # The answer is remembered.
        assert revision(locate(config), config) is None


@pytest.mark.parametrize("more", [{"a/0_mask.png": b""}, {"labels.csv": b"file,label\na/0,x\na/1,y\nb/0,x\nb/1,y\n"}])
def test_class_folders_are_revised_for_what_lies_among_them(more):
    files = {name: name.encode() for name in names("a/{n}.png", "c/{n}.png")}
    config = configured("images", source=str(write("source", files | more)))
    assert revision(locate(config), config) is not None
