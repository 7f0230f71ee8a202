import itertools
import os
import pickle
from pathlib import Path

import pytest

from pipeline.files import storage

CLEAN = ["a/1.png", "b/1.png", "c/1.png"]


@pytest.fixture
def source(tmp_path):
    for name in [*CLEAN, "../beside/1.png"]:
        storage.write_bytes(os.path.normpath(tmp_path / "source" / name), b"picture", durable=False)
    return tmp_path / "source"


def names(folder):
    return [entry.name for entry in storage.list_files(str(folder))]


def test_the_stamp_sees_an_edit_that_keeps_the_size_and_the_time(source):
    before = storage.list_files(str(source))
    path = str(source / CLEAN[0])
    storage.write_bytes(path, b"PICTURE")
    os.utime(path, ns=(0, before[0].stamp[0]))
    after = storage.list_files(str(source))
    assert after == before == [(name, 7, None) for name in CLEAN]
    assert [old.stamp == new.stamp for old, new in zip(before, after, strict=True)] == [False, True, True]
    assert pickle.loads(pickle.dumps(after[0])).stamp == after[0].stamp


@pytest.mark.parametrize(
    "links",
    [
        {"a/here": "."},
        {"a/up": ".."},
        {"above": ".."},
        {"a/b": "../b", "b/c": "../c", "c/a": "../a"},
        {f"{one}/{other}": f"../{other}" for one, other in itertools.product("abc", repeat=2)},
    ],
)
def test_links_that_go_in_a_circle_add_nothing(source, links):
    for name, target in links.items():
        (source / name).symlink_to(target)
    assert names(source) == CLEAN


@pytest.mark.parametrize("links", [{"a/a": "a"}, {"x": "y", "y": "x"}, {"x": "absent"}, {"x": "a/1.png/under"}])
def test_links_that_lead_nowhere_are_listed_as_empty(source, links):
    for name, target in links.items():
        (source / name).symlink_to(target)
    sizes = {entry.name: entry.size for entry in storage.list_files(str(source))}
    assert sizes == dict.fromkeys(CLEAN, 7) | dict.fromkeys(links, 0)


def test_other_links_are_followed(source):
    Path(source, "d").symlink_to("../beside")
    Path(source, "../beside/back").symlink_to(source)
    Path(source, "e").symlink_to("a")
    assert names(source) == [*CLEAN, "d/1.png", "e/1.png"]
