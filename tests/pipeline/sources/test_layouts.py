"""The choice among layouts."""

import re
import struct
import tarfile
import zipfile
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from configs.errors import InputError
from tests.support.pictures import write
from tests.support.sources import labels, names, read, read_path, refusal

STEMS = st.lists(
    st.sampled_from(["1", "2", "10", "IMG_1", "img_1", "é", "a.b", "x/1", "x/y/2"]), min_size=1, unique=True
)
WRAPPERS = st.sampled_from(["", "set/", "my data/v2/", "images/", "test_data/", "masks/"])
SPLITS = st.sampled_from([[""], ["train/"], ["Training/", "val/"], ["train/", "valid/", "TEST/"]])
FOLDERS = ["train", "test", "test_set", "val", "cats", "Cats", "dogs", "images", "masks", "A", "B", "unknown", "1", "_"]
PATHS = st.tuples(st.lists(st.sampled_from(FOLDERS), max_size=3), st.sampled_from(["1", "2", "1_mask", "1_A", "1_B"]))
PLAIN = st.sampled_from([(), (), ("cats", "dogs"), ("A", "B")])
TWO_TARGETS = "could each hold the targets. Choose with data.target_folder"
SPLIT_OF = {"": "train", "train/": "train", "Training/": "train", "val/": "val", "valid/": "val", "TEST/": "test"}


def splits_by_files(contents):
    return {tuple(file.name for file in example.files): example.split for example in contents.examples}


@given(
    WRAPPERS, SPLITS, st.lists(st.sampled_from(["ant", "Bee", "10", "2", "a", "b"]), min_size=2, unique=True), st.data()
)
def test_class_folders_give_each_file_its_class_and_split(wrapper, splits, classes, data):
    files = {
        f"{wrapper}{s}{name}/{stem}.jpg": (s, name) for s in splits for name in classes for stem in data.draw(STEMS)
    }
    contents = read([*files, *data.draw(st.sampled_from([[], ["cover.png"]]))], "images")
    assert labels(contents) == {file: name for file, (_, name) in files.items()}
    assert splits_by_files(contents) == {(file,): SPLIT_OF[split] for file, (split, _) in files.items()}


@given(WRAPPERS, SPLITS, STEMS, st.sampled_from(["{split}{side}/", "{side}/{split}", "{split}day/{side}/"]), st.data())
def test_pairs_are_matched_by_name_or_lie_side_by_side(wrapper, splits, stems, pattern, data):
    sides = data.draw(st.sampled_from([["A", "b"], ["input", "Targets"]]))
    pairs = {
        tuple(f"{wrapper}{pattern.format(split=split, side=side)}{stem}.png" for side in sides): SPLIT_OF[split]
        for split in splits
        for stem in stems
    }
    strays = data.draw(st.sampled_from([[], ["cover.png"], [next(iter(pairs))[0][:-4] + "7.png"]]))
    assert splits_by_files(read([*(file for pair in pairs for file in pair), *strays], "pairs")) == pairs
    joined = {(f"{wrapper}{s}{n}{stem}.png",): SPLIT_OF[s] for s in splits for n, stem in enumerate(stems)}
    assert splits_by_files(read([file for (file,) in joined], "pairs")) == joined


def assert_is_rightly_refused(files, preset, message):
    if re.match("No (labels|targets|masks) were found", message):
        plain = {name.partition("/")[0] for name in files if re.fullmatch(r"(cats|dogs|A|B)/1\.png", name)}
        assert not plain >= ({"cats", "dogs"} if preset in ("images", "photos") else {"A", "B"})
    elif re.search(r"can be read in \d ways|may be held-out or unlabelled|two sides of pairs", message):
        layouts = re.findall(r"data\.layout=(\w+)", message)
        assert layouts
        # Each choice on offer leads on: to files that are read or rejected, or to the next question.
        for layout in layouts:
            try:
                contents = read(files, preset, layout=layout, strict=False)
                assert contents.examples or contents.rejected
            except InputError as error:
                assert TWO_TARGETS in str(error)
    elif "differ only in letter case" in message:
        assert {"Cats", "cats"} <= set(read(files, preset, strict=False).classes)
    elif "either level may be the classes" in message:
        assert read(files, preset, class_depth=1, strict=False).examples
    elif "have no mask" in message:
        assert read(files, preset, missing_masks="skip").unlabelled
    else:
        assert TWO_TARGETS in message or "may be masks of different classes" in message


@settings(max_examples=300)
@given(st.lists(PATHS, min_size=1, max_size=8), PLAIN, st.sampled_from(["images", "photos", "pairs", "masks"]))
def test_any_tree_is_refused_with_a_key_or_accounts_for_each_file_once(paths, plain, preset):
    files = {"/".join([*folders, f"{stem}.png"]) for folders, stem in paths} | {f"{name}/1.png" for name in plain}
    try:
        contents = read(files, preset)
    except InputError as error:
        assert_is_rightly_refused(files, preset, str(error))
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
    contents = read_path(legacy_zip(["café", "thé"], "cp437"), strict=False)
    assert contents.classes == ("café", "thé")
    assert "data.text_encoding" in contents.notes[0]
    assert "data.text_encoding" in refusal("legacy.zip", reader=read_path)


def test_a_zips_unicode_names_win_on_every_python():
    with zipfile.ZipFile("named.zip", "w") as archive:
        for legacy, name in (("x/0.jpg", "猫/0.jpg"), ("y/0.jpg", "犬/0.jpg")):
            member, field = zipfile.ZipInfo(legacy), struct.pack("<BL", 1, zlib.crc32(legacy.encode())) + name.encode()
            member.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(member, b"")
    assert read_path("named.zip").classes == ("犬", "猫")
