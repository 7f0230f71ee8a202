"""corrections.csv, from the file to the dataset."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.errors import InputError
from configs.loader import load_config
from pipeline.files import storage
from pipeline.release.preparing import prepare_in_root
from pipeline.sources.corrections import COLUMNS, Corrections
from tests.support.commands import snapshot
from tests.support.photos import class_folders, tagged, tinted
from tests.support.pictures import write

HEADER = "file,label,action,checksum,copies\n"


def prepared(table=None, *overrides, source="source"):
    if table is not None:
        write("root", {"corrections.csv": table if isinstance(table, bytes) else table.encode()})
    config = load_config("images", [f"data.source={source}", "data.size=16", "data.val_fraction=0", *overrides])
    with contextlib.ExitStack() as stack:
        return prepare_in_root(storage.normalize("root"), config, stack)[0]


def labels(dataset):
    field = list(dataset.schema.fields.items())[-1]
    return {
        name or own["id"]: field[1].describe(field[1].to_row(own[field[0]]), dataset.schema)
        for split in dataset.splits
        for name, own in zip(dataset.file_names(split), dataset.examples(split), strict=True)
    }


def row(file, label, action, copies=1):
    return f"{file},{label},{action},{storage.checksum(file if file[0] == '/' else f'source/{file}')},{copies}\n"


@pytest.fixture(autouse=True)
def source():
    class_folders("source", train=(4, 4, 4), test=(2, 2, 2))


@pytest.mark.parametrize(
    "table",
    [
        "file,label\ntrain/red/0.jpg,blue\ntest/red/1.jpg,green\n",
        "\ufeffLabel;Why;File\r\nBlue ;dark;train\\red\\0.jpg\r\n\r\ngreen;;./test/red/1.jpg\r\n",
        "# Mine\nfile,label\ntrain/red/0.jpg,green\ntrain/red/0.jpg,blue\n{source}/test/red/1.jpg,green",
    ],
)
def test_typed_rows_are_applied_and_counted_and_the_source_stays(table):
    before, plain = snapshot("source"), prepared()
    dataset = prepared(table.format(source=Path("source").absolute()))
    assert labels(dataset) == labels(plain) | {"train/red/0.jpg": "blue", "test/red/1.jpg": "green"}
    assert (dataset.corrections(), dataset.corrections("test")) == ("2 relabelled", "1 relabelled")
    assert snapshot("source") == before
    assert prepared("file,label,action\ntrain/red/0.jpg,red,confirm\n").folder == plain.folder


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("train/red/0.jpg,blue\n", "titles `file` and `label`"),
        ("file,label\ntrain/red/0.jpg,\n", "line 2, needs a file and its label"),
        ("file,label\ntrain/red/0.jpg,gren\n", "`gren`, and the classes include green"),
        ("file,label\ntrain/red/0.jpg,2\n", "the label `2`"),
        ("file,label\ntrain/red/0.jpg,red|blue\n", "or several as"),
        ("file,label\nred/0.jpg,blue\n", "such as .*red/0.jpg"),
        ("file,label,action\ntrain/red/0.jpg,blue,drop\n", "the action `drop`"),
        ("file,label,action\ntrain/red/0.jpg,cat,add\n", "data.layout=unlabelled"),
        ("file,label\ntrain/red/0.jpg,grün\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_doubtful_row_is_refused(table, words):
    with pytest.raises(InputError, match=words):
        prepared(table)


def test_rows_follow_a_rename_but_not_a_new_content_or_a_deleted_twin():
    shutil.copy("source/train/green/0.jpg", "source/train/blue/twin.jpg")
    write("more", {"new.jpg": tinted(90, "red")})
    rows = [row("train/red/0.jpg", "blue", "relabel"), row("train/red/1.jpg", "blue", "relabel")]
    rows += [row("train/blue/twin.jpg", "", "exclude", 2), row(storage.normalize("more/new.jpg"), "teal", "add")]
    dataset = prepared(HEADER + "".join(rows))
    assert dataset.corrections() == "2 relabelled, 1 newly labelled, 1 excluded"
    assert dataset.manifest["conflicts"] == []
    Path("source/train/red/0.jpg").rename("source/train/red/renamed.jpg")
    Path("more/new.jpg").rename("more/newer.jpg")
    Path("source/train/red/1.jpg").write_bytes(tinted(91, "red"))
    Path("source/train/blue/twin.jpg").unlink()
    found = labels(dataset := prepared())
    names = ("train/red/renamed.jpg", "train/red/1.jpg", "train/green/0.jpg", storage.normalize("more/newer.jpg"))
    assert [found[name] for name in names] == ["blue", "red", "green", "teal"]
    assert any("content has changed" in note and "train/red/1.jpg" in note for note in dataset.manifest["notes"])
    again = prepared("", source=f"{dataset.folder}/index.csv")
    assert sorted(labels(again).values()) == sorted(found.values())


def test_two_classes_merge_and_several_labels_change():
    files = [str(file.relative_to("source")) for file in Path("source").glob("*/blue/*")]
    assert prepared("file,label\n" + "".join(f"{file},red\n" for file in files)).schema.classes == ("green", "red")
    tagged("tags", 14)
    found = labels(prepared("file,label\nimages/0.jpg,blue|green\nimages/1.jpg,[]\n", source="tags"))
    assert (found["images/0.jpg"], found["images/1.jpg"], found["images/3.jpg"]) == (
        '["blue", "green"]',
        "[]",
        '["blue"]',
    )


def test_a_folder_with_no_labels_takes_them_all_from_corrections():
    write("flat", {f"IMG_{number}.jpg": tinted(number, "red") for number in range(9)})
    dataset = prepared("file,label\nIMG_0.jpg,a\nIMG_1.jpg,b\nIMG_2.jpg,B\n", source="flat")
    assert labels(dataset) == {"IMG_0.jpg": "a", "IMG_1.jpg": "b", "IMG_2.jpg": "b"}
    assert dataset.manifest["unlabelled"]["files"] == 6


def test_rows_of_an_array_go_by_their_ids():
    pixels = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
    np.savez("digits.npz", x_train=pixels, y_train=np.arange(6) % 2)
    dataset = prepared("file,label,action\ntrain-00000,1,\ntrain-00001,,exclude\n", source="digits.npz")
    assert labels(dataset) == {f"train-0000{n}": label for n, label in zip("02345", "10101", strict=True)}


@given(st.lists(st.tuples(st.text(min_size=1), st.text(min_size=1), st.text()), max_size=4))
def test_any_names_come_back_and_none_is_a_formula(cells):
    rows = tuple(dict.fromkeys(COLUMNS, "") | dict(zip(("file", "label", "why"), own, strict=True)) for own in cells)
    table = Corrections(rows, ("# A remark",))
    assert Corrections.parse(table.to_csv()) == table
    assert not any(line.startswith((b"=", b"@")) for line in table.to_csv().splitlines())


@pytest.mark.parametrize("is_remote", [False, True])
def test_no_update_is_lost(is_remote, request):
    path = request.getfixturevalue("cloud").url("count") if is_remote else "notes/count"
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda letter: storage.update(path, lambda old: old + bytes([letter])), b"abcdefghi"))
    assert bytes(sorted(storage.read_bytes(path))) == b"abcdefghi"
