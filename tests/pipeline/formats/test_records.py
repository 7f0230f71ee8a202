import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.formats import records
from tests.support.examples import encode_example


@given(st.lists(st.binary(max_size=300)))
def test_framed_payloads_come_back(payloads):
    assert list(records.unframe(b"".join(map(records.frame, payloads)))) == payloads


@given(st.binary(min_size=1, max_size=50), st.data())
def test_any_changed_byte_or_cut_is_noticed(payload, data):
    content = records.frame(payload)
    position = data.draw(st.integers(1, len(content) - 1))
    for damaged in (content[:position], content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :]):
        with pytest.raises(ValueError, match="corrupt"):
            list(records.unframe(damaged))


@given(st.dictionaries(st.text("abc", min_size=1), st.binary() | st.integers(-(2**63), 2**63 - 1)))
def test_features_come_back_and_their_order_changes_no_byte(features):
    payload = encode_example(features)
    assert records.decode_example(payload) == features
    assert encode_example(dict(reversed(features.items()))) == payload


@given(
    st.lists(st.tuples(st.integers(0, 3) | st.integers(100, 140) | st.integers(16_350, 16_400), st.integers(0, 300)))
)
def test_columns_give_the_bytes_that_protobuf_writes_for_each_row(rows):
    columns = {"label": [label for _, label in rows], "image": [b"x" * length for length, _ in rows]}
    payloads = records.encode_examples(columns)
    assert [records.decode_example(p) for p in payloads] == [{"image": b"x" * n, "label": label} for n, label in rows]
    assert [records._MESSAGES["Example"].FromString(payload).SerializeToString() for payload in payloads] == payloads


@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4), min_size=1))
def test_lists_of_integers_come_back_as_lists(rows):
    payloads = records.encode_examples({"labels": rows, "label": [7] * len(rows)})
    assert [records.decode_example(p, lists=["labels"]) for p in payloads] == [{"label": 7, "labels": r} for r in rows]


def test_tensorflow_and_we_read_each_others_examples():
    from tensorflow.core.example.example_pb2 import Example

    example = Example()
    example.features.feature["image/encoded"].bytes_list.value.extend([b"a", b""])
    example.features.feature["labels"].int64_list.value.extend([-1, 300])
    example.features.feature["box"].float_list.value.extend([0.5, 2])
    example.features.feature["none"].float_list.SetInParent()
    expected = {"image/encoded": [b"a", b""], "labels": [-1, 300], "box": [0.5, 2], "none": []}
    assert records.decode_features(example.SerializeToString()) == expected
    ours = Example.FromString(encode_example({"some": [1, 2], "none": []})).features.feature
    assert (ours["some"].int64_list.value, ours["none"].WhichOneof("kind")) == ([1, 2], "int64_list")
    with pytest.raises(ValueError, match=r"not a tf\.train\.Example"):
        records.decode_features(b"\xff\xff\xff")


def test_a_file_is_read_a_record_at_a_time():
    file = io.BytesIO(records.frame(b"first") + b"\x7f" * 10_000)
    payloads = records.read_records(file)
    assert (next(payloads), file.tell()) == (b"first", 21)
    with pytest.raises(ValueError, match="byte 21 is corrupt"):
        next(payloads)
    assert file.tell() == 33
