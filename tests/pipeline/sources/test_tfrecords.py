"""TFRecords that other tools wrote."""

import gzip
import hashlib
import tracemalloc
from pathlib import Path

import pytest

from pipeline.formats import records
from tests.support.examples import encode_example
from tests.support.pictures import encoded, picture, write
from tests.support.sources import counts, labels, read_path, refusal

PICTURES = [encoded(picture(seed)) for seed in range(3)]


def record_file(label_values, image_key="image/encoded", label_key="image/class/label", more=lambda n: {}):
    features = [{image_key: PICTURES[n % 3], label_key: label} | more(n) for n, label in enumerate(label_values)]
    return b"".join(records.frame(encode_example(each)) for each in features)


def test_the_usual_keys_give_labelled_pictures():
    def names(n):
        return {"image/class/text": [b"dog", b"cat", b"dog"][n], "image/filename": b"%d.JPEG" % n}

    files = {
        "train-00000-of-00001": record_file([1, 10, 1], more=names),
        "validation.tfrecord.gz": gzip.compress(record_file([1], more=names)),
        "test.tfrec": record_file([-1, -1]),
    }
    contents = read_path(write("source", files))
    assert (contents.classes, counts(contents)) == (("dog", "cat"), {"train": 3, "val": 1, "unlabelled": 2})
    example = contents.examples[-2]
    assert (example.id, example.label, Path(example.files[0].path).read_bytes()) == ("1", 1, PICTURES[1])
    assert example.files[0].checksum == hashlib.md5(PICTURES[1]).hexdigest()


def test_other_keys_are_listed_and_then_named():
    source = write("source", {"a.tfrecords": record_file([2, 10, (2, 10)], "image", "class")}) / "a.tfrecords"
    assert all(word in refusal(source, reader=read_path) for word in ("class, image", "data.image_key"))
    contents = read_path(source, image_key="image", label_key="class")
    assert (contents.classes, list(labels(contents).values())) == (("2", "10"), ["2", "10", "2 10"])


def test_masks_come_from_their_own_key():
    source = write("source", {"a.tfrecord": record_file(PICTURES[1:], label_key="image/segmentation/class/encoded")})
    assert [Path(file.path).read_bytes() for file in read_path(source, "masks").examples[0].files] == PICTURES[:2]


@pytest.mark.parametrize("end", [-3, 20])
def test_a_cut_file_is_refused(end):
    source = write("source", {"a.tfrecord": record_file([0, 1])[:end]})
    assert "a.tfrecord is cut short" in refusal(source, reader=read_path)


def test_memory_does_not_hold_the_pictures():
    large = {"image/encoded": PICTURES[0] + bytes(2**18)}
    source = write("source", {"a.tfrecord": record_file([0, 1] * 40, more=lambda n: large)})
    tracemalloc.start()
    try:
        assert len(read_path(source).examples) == 80
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20  # A quarter of the file.
    finally:
        tracemalloc.stop()
