"""Tables of labels, as people save them and as public downloads hold them."""

import csv
import io
import json
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from configs.errors import InputError
from pipeline.sources.items import SourceFile
from pipeline.sources.table_formats import read_sheets
from pipeline.sources.tables import as_table
from tests.support.sources import counts, labels, names, read, refusal

FILES = names("images/{n}.jpg", count=4)
PLAIN = "filename,label,site\n0.jpg,NA,s0\n1.jpg,007,s1\n2.jpg,NA,s0\n3.jpg,007,s2\n"
WANTED = dict(zip(FILES, ["NA", "007", "NA", "007"], strict=True))
SAVED = {
    "plain": PLAIN,
    "BOM and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", " , "),
    "titles": "Birds,,\nExported:,2024-05-01,\n,,\n" + PLAIN + ",,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in PLAIN.splitlines()),
    "guarded": PLAIN.replace("007", '="007"'),
    "header repeated": PLAIN.replace("2.jpg", "filename,label,site\n2.jpg"),
    "row numbers": "".join(
        f"{3 - n if n < 4 else ''},{line}\n" for n, line in zip([4, *range(4)], PLAIN.split(), strict=True)
    ),
    "ids as decimals": PLAIN.replace(".jpg", ".0"),
    "spaces alone": PLAIN.replace(",", "  "),
    "uploads": PLAIN.replace("\n", "\n/data/upload/3/0a1b2c3d-", 4),
    "added zeros": PLAIN.replace("\n", "\n00", 4),
    "addresses": PLAIN.replace("\n", "\nhttps://example.com/my%20set/%69mages/", 4).replace(".jpg", "%2Ejpg?token=a/b"),
    "no extension": PLAIN.replace(".jpg", ""),
    "another extension": PLAIN.replace(".jpg", ".PNG"),
    "paths": PLAIN.replace("\n", "\n./images/", 4),
    "another machine's paths": PLAIN.replace("\n", "\nC:\\Users\\me\\images\\", 4),
}


def table(text, files=FILES, **keys):
    return read(files, texts={"labels.csv": text}, **keys)


@pytest.mark.parametrize("saved", SAVED)
def test_a_table_gives_the_same_examples_however_it_is_saved(saved):
    contents = table(SAVED[saved])
    assert (labels(contents), contents.rejected) == (WANTED, [])
    assert [example.columns for example in contents.examples] == [(("site", s),) for s in ("s0", "s1", "s0", "s2")]
    assert contents.reading == "labels from labels.csv, column `label`"


CELLS = st.text(st.sampled_from('ab 07,;|\t"é猫\n'), min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    order=st.permutations(range(3)),
    title=st.sampled_from([[], [["My photos"], []]]),
)
def test_whatever_csv_writes_is_read_back(rows, delimiter, quoting, ending, order, title):
    lines = [("file", "label", "note"), *((f"{n}.jpg", *row) for n, row in enumerate(rows))]
    lines = [[line[column] for column in order] for line in lines]
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(
        title + lines
    )
    Path("labels.csv").write_bytes(text.getvalue().encode())
    is_name = {f"{n}.jpg" for n in range(6)}.__contains__
    found = as_table(*read_sheets(SourceFile("labels.csv", "labels.csv", "generation-1"), None, is_name), is_name)
    assert [found.header, *(row.cells for row in found.rows)] == lines


PIECES = ["0.jpg", "1", "label", "split", "a", ",", ",", ";", '"', "\n", "\n", "\r", "[]", "# ", "\0"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_is_read_or_refused_with_a_message(text):
    try:
        contents = table(text)
    except InputError as error:
        assert "labels.csv" in str(error)
    else:
        assert set(labels(contents)) <= set(FILES)


def test_a_table_may_have_no_header():
    assert labels(table("9.jpg,a\n0.jpg,a\n1.jpg,b\n", FILES[:2])) == {"images/0.jpg": "a", "images/1.jpg": "b"}


@pytest.mark.parametrize("flags", [("0", "1"), ("0.0", "1.000e+00"), ("FALSE", "TRUE"), ("", "x"), ("-1", "1")])
def test_flags_give_several_labels(flags):
    text = "id,healthy,rust,scab,site\n0,{0},{1},{1},a\n1,{1},{0},{0},a\n2,{0},{1},{0},b\n3,{1},{0},{0},b\n"
    contents = table(text.format(*flags))
    assert contents.truth == "labels"
    assert list(labels(contents).values()) == ["rust scab", "healthy", "rust", "healthy"]
    assert contents.examples[0].columns == (("site", "a"),)


def test_one_flag_in_every_row_is_one_label():
    contents = table("id,a,b\n0,1,0\n1,0,1\n2,0,1\n3,1,0\n")
    assert (contents.truth == "labels", [example.label for example in contents.examples]) == (False, [0, 1, 1, 0])


def test_tags_are_split_only_on_request():
    text = "image_name,tags\n0,road water\n1,forest\n2,water\n3,forest\n"
    assert "data.label_separator" in refusal(text, reader=table)
    assert table(text, label_separator=False).classes == ("forest", "road water", "water")
    parted = table(text, label_separator=" ")
    assert (parted.classes, parted.examples[0].labels, parted.notes) == (("forest", "road", "water"), (1, 2), [])


@pytest.mark.parametrize("header", ["file,colour,shape", "file,label,category"])
def test_an_unclear_table_lists_its_columns(header):
    text = f"{header}\n0.jpg,c0,s0\n1.jpg,c1,s1\n2.jpg,c0,s2\n3.jpg,c1,s0\n"
    message = refusal(text, reader=table)
    assert all(word in message for word in (*header.split(","), "data.label_column"))
    assert table(text, label_column=header.split(",")[2].upper()).classes == ("s0", "s1", "s2")
    assert "`file`" in refusal(text, reader=table, label_column="size")


def test_captions_are_not_labels():
    assert "data.label_column" in refusal("file_name,text\n0.jpg,a cat\n1.jpg,a dog\n2.jpg,a cow\n", reader=table)


def test_every_row_and_file_left_out_has_its_true_reason():
    files = [*FILES, "images/4.jpg", "images/5.jpg", "images/6.jpg", "images/6.png", "images/7.jpg"]
    contents = table(PLAIN + "9.jpg,NA\n5.jpg,NA\n5.jpg,007\n6,NA\n7.jpg,,s1\n0.jpg,NA,s0\n", files)
    assert (labels(contents), [file.name for file in contents.unlabelled]) == (WANTED, ["images/7.jpg"])
    reasons = {rejection.name: rejection.reason for rejection in contents.rejected}
    assert reasons["9.jpg"].startswith("labels.csv, line 6, names no image; `9.jpg` is nearest to the file images/")
    assert reasons["6"] == "labels.csv, line 9, may mean images/6.jpg, images/6.png"
    assert "no row" in reasons["images/4.jpg"]
    assert "line 7 and labels.csv, line 8 label it differently" in reasons["images/5.jpg"]


def test_a_path_never_means_a_file_of_another_folder():
    contents = table(
        "path,label\nx/0.jpg,a\nx/1.jpg,b\ny/2.jpg,b\ny/0.jpg,a\n", [*names("x/{n}.jpg"), "y/2.jpg"], layout="table"
    )
    assert (list(labels(contents)), contents.rejected[0].name) == (["x/0.jpg", "x/1.jpg", "y/2.jpg"], "y/0.jpg")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN.replace("s1", "s1,more"), "line 3, has 4 values"),
        (PLAIN.replace("s1", '"s1'), "line 3, is not CSV"),
        (PLAIN.replace("007", "#N/A", 1), "line 3, has the label #N/A"),
        (PLAIN.replace("site", "label"), "data.label_column"),
        (PLAIN.replace("NA", "é").encode("cp1252"), "data.text_encoding"),
        (PLAIN.encode("utf-16"), "data.text_encoding"),
        ("id,a,b\n0,1,0\n1,0,1\n2,-1,1\n", "line 4, has `-1`"),
        ("id,a,b,c\n0,1,0,1\n1,0,1,0\n2,n/a,1,1\n3,1,0,0\n", "line 4, has `n/a`"),
        (PLAIN.replace("NA", "").replace("007", ""), "No row of labels.csv"),
        (PLAIN.replace("s1", "s1\0"), "line 3"),
    ],
)
def test_a_damaged_table_is_refused_with_the_cause(text, cause):
    assert cause in refusal(text, reader=table)


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-16"])
def test_another_encoding_is_named_in_the_config(encoding):
    assert table(PLAIN.replace("NA", "猫").encode(encoding), text_encoding=encoding).classes == ("007", "猫")


def test_kaggle_keeps_test_and_the_submission_unlabelled():
    texts = {
        "train.csv": "image_id,healthy,rust\nTrain_0,1,0\nTrain_1,0,1\nTrain_2,0,1\n",
        "test.csv": "image_id\nTest_0\nTest_1\n",
        "sample_submission.csv": "image_id,healthy,rust\nTest_0,1,0\nTest_1,1,0\nTest_2,1,0\n",
    }
    contents = read(names("images/Train_{n}.jpg", "images/Test_{n}.jpg"), texts=texts)
    assert (contents.classes, counts(contents)) == (("healthy", "rust"), {"train": 3, "unlabelled": 3})


@pytest.mark.parametrize("preset", ["photos", "images"])
@pytest.mark.parametrize("folders", [("train", "test"), ("train_images", "test_images"), ("train/train", "test/test")])
def test_a_table_for_train_never_labels_test(folders, preset):
    texts = {"trainLabels.csv": "id,sex,target\n0,f,0\n1,m,1\n2,m,0\n", "test.csv": "id,sex\n0,f\n1,f\n2,m\n"}
    contents = read(names(*(f"{folder}/{{n}}.png" for folder in folders)), preset, texts)
    assert labels(contents) == dict(zip(names(f"{folders[0]}/{{n}}.png"), "010", strict=True))
    assert contents.reading.endswith(f"column `target`; 3 unlabelled files in {folders[1]}/ left out")


def test_stand_in_labels_in_test_are_no_class():
    texts = {"train.csv": "id,label\n0,0\n1,1\n", "test.csv": "id,label\n2,-1\n3,-1\n"}
    assert counts(read(FILES, texts=texts)) == {"train": 2, "unlabelled": 2}


def test_roboflow_has_a_table_in_each_split():
    texts = {
        "train/_classes.csv": "filename, cat, dog, fox\n0.jpg, 1, 1, 0\n1.jpg, 0, 0, 1\n2.jpg, 0, 0, 0\n",
        "valid/_classes.csv": "filename, dog, cat\n0.jpg, 0, 1\n1.jpg, 1, 0\n2.jpg, 1, 1\n",
    }
    contents = read(names("train/{n}.jpg", "valid/{n}.jpg"), texts=texts)
    assert counts(contents) == {"train": 3, "val": 3}
    assert [labels(contents)[name] for name in ("train/0.jpg", "valid/0.jpg", "train/2.jpg")] == ["cat dog", "cat", ""]


@pytest.mark.parametrize(("values", "wanted"), [([0, 1, 0], "0"), ([["a", "b"], ["b"], []], "a b")])
def test_hugging_face_metadata(values, wanted):
    lines = "".join(json.dumps({"file_name": f"in/{n}.png", "label": value}) + "\n" for n, value in enumerate(values))
    texts = {f"data/{split}/metadata.jsonl": lines for split in ("train", "test")}
    contents = read(names("data/train/in/{n}.png", "data/test/in/{n}.png"), texts=texts)
    assert (counts(contents), labels(contents)["data/test/in/0.png"]) == ({"train": 3, "test": 3}, wanted)


def test_numbered_labels_take_their_names_from_the_config():
    contents = table("id,label\n0,1\n1,0\n2,2\n3,1\n", classes=["ant", "bee", "fly"])
    assert list(labels(contents).values()) == ["bee", "ant", "fly", "bee"]


def test_a_column_may_give_the_split_and_another_the_group():
    text = "file,dx,Split,patient\n0,a,Train,p\n1,b,train,p\n2,a,valid,q\n3,b,TEST,r\n"
    contents = table(text, group_column="patient")
    assert [(e.split, e.group) for e in contents.examples] == [
        ("train", "p"),
        ("train", "p"),
        ("val", "q"),
        ("test", "r"),
    ]
    assert counts(table(text, split_column=False)) == {"train": 4}
    assert "`patient`" in refusal(text, reader=table, group_column="ward")
    assert "line 5, has `tset`" in refusal(text.replace("TEST", "tset"), reader=table)


def test_two_tables_for_the_same_pictures_need_a_choice():
    texts = {"old.csv": PLAIN.replace("NA", "x"), "new.csv": PLAIN}
    assert "data.label_table" in refusal(FILES, texts=texts)
    assert labels(read(FILES, texts=texts, label_table="new.csv")) == WANTED


def test_a_table_outranks_folders_only_if_it_names_every_image():
    files = ["x/0.jpg", "x/1.jpg", "y/2.jpg", "y/3.jpg"]
    assert table(PLAIN, files).classes == ("007", "NA") and "folders x, y are not" in table(PLAIN, files).notes[0]
    message = refusal(PLAIN, [*files, "y/4.jpg"], reader=table, preset="images")
    assert "data.layout=table" in message and "data.layout=class_folders" in message
    assert table(PLAIN, files, layout="table").classes == ("007", "NA")
    assert table(PLAIN, files, layout="class_folders").classes == ("x", "y")
    agreeing = ["x/0.jpg", "y/1.jpg", "x/2.jpg", "y/3.jpg"]
    assert table(PLAIN, agreeing).examples[0].columns == (("site", "s0"),)


def test_a_table_of_credits_beside_class_folders_is_only_doubted():
    files, text = ["x/0.jpg", "x/1.jpg", "y/2.jpg", "y/3.jpg"], "file,author\n0.jpg,A\n1.jpg,B\n2.jpg,A\n3.jpg,A\n"
    assert table(text, files, strict=False).classes == ("x", "y")
    assert "data.label_column" in refusal(text, files, reader=table)


def test_folders_that_only_part_the_files_are_no_rival():
    files = ["HAM_images_part_1/0.jpg", "HAM_images_part_1/1.jpg", "HAM_images_part_2/2.jpg", "HAM_images_part_2/3.jpg"]
    assert table(PLAIN, files).classes == ("007", "NA")


def test_a_row_of_totals_is_listed_and_spoils_no_flag():
    contents = table("id,a,b\n0,1,0\n1,0,1\n2,0,1\n3,1,0\nTotal,2,2\n")
    assert (contents.classes, [rejection.name for rejection in contents.rejected]) == (("a", "b"), ["Total"])


def test_labels_that_look_alike_are_merged_or_reported():
    contents = table("id,label\n0,a b\n1,a\xa0b\n2,cat\n3,Cat.\n", strict=False)
    assert contents.classes == ("Cat.", "a b", "cat")
    assert "Cat., cat differ only" in contents.notes[0]


def test_tables_that_also_label_test_come_before_the_folders_that_they_agree_with():
    texts = {
        "Train.csv": "ClassId,Path\n0,Train/0/0.png\n1,Train/1/0.png\n",
        "Test.csv": "ClassId,Path\n1,Test/0.png\n",
    }
    assert labels(read(["Train/0/0.png", "Train/1/0.png", "Test/0.png"], texts=texts))["Test/0.png"] == "1"


@pytest.mark.parametrize(
    ("cells", "are_tags"),
    [
        (["a|b", "c|d", "e", "e"], True),
        (['{""a"": 1}', "b", "b", "b"], True),
        (["[a, b]", "[a]", "[b]", "[b]"], True),
        (["no tumor", "tumor", "tumor", "no tumor"], False),
        (["collie", "border collie", "great dane", "saint bernard"], False),
    ],
)
def test_cells_that_look_like_lists_are_refused_and_names_of_two_words_are_not(cells, are_tags):
    text = "file,label\n" + "".join(f'{n}.jpg,"{cell}"\n' for n, cell in enumerate(cells))
    assert "list of tags" in refusal(text, reader=table) if are_tags else table(text).classes == tuple(sorted({*cells}))


def test_a_cell_may_be_long():
    assert labels(table(PLAIN.replace("s2", "7 " * 100_000))) == WANTED


def grouped(columns, files="images/{n}.jpg", **keys):
    rows = [[f"{n}.jpg", *(value(n) for value in columns.values())] for n in range(24)]
    text = "\n".join(",".join(map(str, row)) for row in [["file", *columns], *rows])
    return read([files.format(n=n, c=n % 2) for n in range(24)], texts={"labels.csv": text}, **keys)


@pytest.mark.parametrize(
    ("title", "value", "groups"),
    [
        *[(title, lambda n: n // 3, 8) for title in ("patient_id", "Subject ID", "lesionId", "patient", "board_id")],
        ("patient_id", lambda n: n // 12, 2),
        ("site_id", lambda n: n // 12, 0),
        ("scan_id", lambda n: n + 100, 0),
        ("age", lambda n: n // 3, 0),
        ("subject_id", lambda n: f"s{n % 2}", 0),  # The subjects are the classes.
    ],
)
def test_a_column_of_repeated_ids_is_the_group(title, value, groups):
    sources = [grouped({"label": lambda n: "ab"[n % 2], title: value})]
    for contents in sources + ([grouped({title: value}, "{c}/{n}.jpg")] if groups else []):
        assert len({example.group for example in contents.examples} - {None}) == groups
        assert (f"groups by the column `{title}`" in contents.reading) == bool(groups)


def test_of_several_columns_of_ids_the_user_chooses():
    columns = {
        "label": lambda n: "ab"[n % 2],
        "patient_id": lambda n: f"p{n // 4}",
        "lesion_id": lambda n: f"l{n // 2}",
    }
    assert "data.group_column" in refusal(columns, reader=grouped)
    assert grouped(columns, group_column="patient_id").examples[5].group == "p1"
    assert grouped(columns, group_column=False).examples[5].group is None


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


RECORDS = list(csv.DictReader(io.StringIO(PLAIN)))
FORMATS = {
    "a.xlsx": workbook(Notes=[["Checked in May"]], Birds=[["Birds"], [], *csv.reader(io.StringIO(PLAIN))]),
    "a.parquet": parquet(RECORDS),
    "records.json": json.dumps(RECORDS, indent=1),
    "by_name.json": json.dumps({own["filename"]: own["label"] for own in RECORDS}),
    "a.txt": "".join(f"{own['filename']} {own['label']}\n" for own in RECORDS),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_labels_or_says_that_it_is_cut(name):
    assert labels(read(FILES, texts={name: FORMATS[name]})) == WANTED
    if not name.endswith(".txt"):
        assert name in refusal(FILES, texts={name: FORMATS[name][:-9]})


def test_sheets_are_splits_or_can_be_chosen():
    texts = {"a.xlsx": workbook(train=[["id", "label"], [0, 1], [1, 2.0], [2, 1]], test=[["id", "label"], [3, 2]])}
    contents = read(FILES, texts=texts)
    assert (contents.classes, counts(contents)) == (("1", "2"), {"train": 3, "test": 1})
    assert counts(read(FILES, texts=texts, label_table="a.xlsx#train")) == {"train": 3, "rejected": 1}


def test_a_changed_name_is_matched_only_where_one_file_fits():
    files = ["007.jpg", "07.jpg", "008.jpg", "009.jpg", "my cat é.jpg"]
    contents = table("id,label\n7,a\n8,a\n9,b\nmy%20cat%20%C3%A9.jpg,b\n", files)
    assert labels(contents) == {"008.jpg": "a", "009.jpg": "b", "my cat é.jpg": "b"}


@pytest.mark.parametrize("keys", [{}, {"file_column": "file"}])
def test_where_no_row_matches_a_value_is_shown_beside_the_nearest_file(keys):
    message = refusal("file,label\nold_ant,a\nold_bee,b\n", ["bee.jpg", "ant.jpg"], reader=table, **keys)
    assert "`old_ant` is nearest to the file ant.jpg" in message


def test_label_studios_choices_mix_with_plain_cells():
    contents = table('image,choice\n0.jpg,a\n1.jpg,"{""choices"": [""b"", ""\\u732b""]}"\n2.jpg,b\n3.jpg,a\n')
    assert list(labels(contents).values()) == ["a", "b 猫", "b", "a"]


def test_whole_numbers_are_one_class_however_pandas_wrote_them():
    contents = read(FILES, texts={"train.csv": "id,label\n0,0.0\n1,1.0\n2,\n", "test.csv": "id,label\n3,1\n"})
    assert (contents.classes, counts(contents)) == (("0", "1"), {"train": 2, "test": 1, "unlabelled": 1})


@pytest.mark.parametrize(("meaning", "wanted"), [("absent", "b"), ("present", "a b"), ("skip", None)])
def test_a_key_says_what_an_uncertain_flag_means(meaning, wanted):
    text = "id,a,b\n0,1.0,\n1,0.0,1.0\n2,-1.0,1.0\n3,1.0,1.0\n"
    assert "data.uncertain_flags" in refusal(text, reader=table)
    found = labels(table(text, uncertain_flags=meaning))
    assert (found["images/0.jpg"], found.get("images/2.jpg")) == ("a", wanted)


@pytest.mark.parametrize("columns", [{"target": lambda n: 20 + n / 10}, {"age": lambda n: n + 30}])
def test_measurements_are_no_classes(columns):
    assert "regression" in refusal(columns, reader=grouped)
    assert len(grouped(columns, numbers_as_classes=True).classes) == 24


def test_a_column_may_deny_a_label():
    text = "ImageID,LabelName,Confidence\n0,a,1\n0,b,0\n1,a,1\n1,b,1\n2,a,0\n2,b,0\n3,b,0\n"
    contents = table(text)
    assert (list(labels(contents).values()), len(contents.unlabelled)) == (["a", "a b", ""], 1)
    text = text.replace("Confidence", "seen")
    assert "data.presence_column" in refusal(text, reader=table)
    assert labels(table(text, presence_column="seen")) == labels(contents)


def test_patients_folders_are_groups_and_not_classes():
    files = "patient{c}{n}/view/{n}.jpg"
    columns = {"patient_id": lambda n: f"p{n}", "finding": lambda n: "abc"[n % 3]}
    assert "data.label_column" in refusal(columns, files, reader=grouped)
    files = [f"patient{n // 2}/{n}.jpg" for n in range(12)]
    contents = table("file,label\n" + "".join(f"{n}.jpg,{'ab'[n % 2]}\n" for n in range(12)), files)
    assert (contents.classes, contents.examples[3].group) == (("a", "b"), "patient1")


def sheets_of(name, text):
    Path(name).write_text(text)
    return read_sheets(SourceFile(name, name, "generation-1"), None, bool)


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_numbers_in_json_stay_as_they_are_written(suffix):
    records = [f'{{"file": "{n}.jpg", "label": {code}}}' for n, code in enumerate(["1.1", "1.10", "1e3"])]
    text = "\n".join(records) if suffix == "jsonl" else f"[{','.join(records)}]"
    (sheet,) = sheets_of(f"labels.{suffix}", text)
    assert [row.cells[1] for row in sheet.rows] == ["1.1", "1.10", "1e3"]


def test_a_small_file_whose_lines_all_have_other_keys_is_refused():
    with pytest.raises(InputError, match="2,000 different keys"):
        sheets_of("labels.jsonl", "".join(f'{{"{n}.jpg": "cat"}}\n' for n in range(2000)))


def test_spaces_around_a_listed_tag_make_no_other_class():
    contents = table("id,label\n0,\"['a', ' b']\"\n1,['b']\n2,['a ']\n3,['a']\n")
    assert contents.classes == ("a", "b")
