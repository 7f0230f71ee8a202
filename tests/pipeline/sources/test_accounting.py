"""Files that may hold labels, and the patterns that leave files out."""

import re

from hypothesis import given
from hypothesis import strategies as st

from configs.errors import InputError
from tests.support.sources import counts, labels, names, read, refusal

PHOTOS = names("left/a{n}.jpg", "right/b{n}.jpg")
MAY_HOLD_LABELS = {
    "labels.xls": "old",
    "export.json": '{"project": {"items": [{"name": "a0.jpg", "tag": "cat"}]}}',
    "meta/[old], 2.xml": "<annotation/>",
    "left/a0.txt": "cat",
    "left/a1.json": '{"flags": {"cat": true}}',
    "cats.txt": "a0.jpg\nb1.jpg\n",
    "blurred.csv": "file\na0.jpg\n",
    "patients.csv": "patient,label\nleft,cat\nright,dog\n",
}
HARMLESS = {
    "README.txt": "a0.jpg is a cat",
    "LICENSE.txt": "left/a0.jpg by someone",
    "notes.txt": "Taken in May 2020.\nVersion 1\n",
    "dataset-metadata.json": "{}",
    "all.txt": "\n".join(PHOTOS),
}


@given(st.sets(st.sampled_from([*MAY_HOLD_LABELS, *HARMLESS])))
def test_no_file_of_labels_is_passed_over_and_the_advice_ignores_just_those(present):
    texts = {name: (MAY_HOLD_LABELS | HARMLESS)[name] for name in present}
    keys = {}
    try:
        read(PHOTOS, texts=texts)
    except InputError as error:
        assert any(name in str(error) for name in present & MAY_HOLD_LABELS.keys())
        keys = {"exclude": re.search(r"--set=data.exclude=([^'\n]*)", str(error))[1].split(",")}
    assert bool(keys) == bool(present & MAY_HOLD_LABELS.keys())
    assert counts(read(PHOTOS, texts=texts, **keys)) == {"train": 6}


def test_many_files_get_one_pattern():
    texts = dict.fromkeys(names("boxes/a{n}.xml", "boxes/b{n}.xml"), "<annotation/>")
    assert "'--set=data.exclude=*.xml'" in refusal(PHOTOS, texts=texts)


def test_patterns_choose_images_and_their_rows_are_not_lost():
    files = [*names("day/{n}.jpg"), *names("Night/n{n}.jpg", "day/thumbs/t{n}.png")]
    texts = {"labels.csv": "file,label\n0,a\n1,b\n2,a\nn0,a\nn1,b\nn2,b\n"}
    for keys in ({"exclude": ["night", "*.png"]}, {"include": "day/*.jpg"}):
        contents = read(files, texts=texts, **keys)
        assert (list(labels(contents)), contents.rejected, contents.unlabelled) == (files[:3], [], [])
    assert "`nihgt` in data.exclude matches no file" in read(PHOTOS, exclude="nihgt").notes[0]
