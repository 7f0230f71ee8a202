"""The cache keyed by content, on a disk and in a bucket."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.files import content_cache, storage
from pipeline.files.content_cache import Cache

KEYS = [f"key {number}" for number in range(10)]


@pytest.fixture(params=["disk", "bucket"])
def root(request, tmp_path):
    return str(tmp_path / "cache") if request.param == "disk" else request.getfixturevalue("cloud").url("cache")


def fill(root, keys=KEYS, user="first", recipe=1, size=4):
    """Returns the keys that had to be computed."""
    computed = []

    def compute(items):
        computed.extend(items)
        return [item.upper().encode() for item in items]

    chunks = Cache(root, "values", recipe, user).fill(keys, keys, compute, size)
    assert [value for _, values in chunks for value in values] == [key.upper().encode() for key in keys]
    return computed


def files(root, suffix):
    return [storage.join(root, entry.name) for entry in storage.list_files(root) if entry.name.endswith(suffix)]


def test_a_value_is_computed_once_in_any_order_and_again_for_another_recipe(root):
    assert fill(root) == KEYS
    assert fill(root, ["new", *KEYS[::-1], KEYS[0]], "second", size=3) == ["new"]
    assert fill(root, recipe=2) == KEYS


@pytest.mark.parametrize("suffix", [content_cache.PACK, content_cache.INDEX])
@pytest.mark.parametrize("harm", [storage.remove, lambda path: storage.write_bytes(path, b"cut")])
def test_what_a_kill_or_a_bad_disk_leaves_is_only_a_miss(root, suffix, harm):
    fill(root)
    harm(files(root, suffix)[0])
    assert 0 < len(fill(root)) <= 4
    assert fill(root) == []


def test_writers_at_the_same_time_need_no_lock(root):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: fill(root, user=f"user{n // 2}", size=2 + n // 2), range(4)))
    assert fill(root) == []


def test_cleaning_keeps_what_a_remaining_user_made_or_read(root):
    fill(root)
    fill(root, KEYS[:4], "second")
    storage.write_bytes(storage.join(root, "notes.txt"), b"mine")
    for entry in content_cache.unneeded(root, {"second"}):
        storage.remove(storage.join(root, entry.name))
    assert fill(root, user="third") == KEYS[4:] and files(root, "notes.txt")


@given(st.lists(st.binary(max_size=2), min_size=1, max_size=6), st.data())
def test_any_rows_are_read_in_any_order_though_empty_values_share_a_start(values, data):
    table = Cache("cache", "test", None, "user").put([str(row) for row in range(len(values))], values)
    rows = data.draw(st.lists(st.integers(0, len(values) - 1), min_size=1, unique=True))
    assert content_cache.read(content_cache.take(table, rows)) == [values[row] for row in rows]
