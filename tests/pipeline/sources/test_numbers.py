"""A regression's labels."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.errors import InputError
from pipeline.fields import spell_values
from pipeline.sources import numbers
from tests.support.pictures import picture, write
from tests.support.sources import counts, names, read, read_path, refusal

FILES = names("images/{n}.jpg", count=4)


def table(*rows, header="file;weight"):
    return {"labels.csv": "\n".join([header, *(f"{n}.jpg;{row}" for n, row in enumerate(rows))])}


def values(contents):
    return [own.value for own in contents.examples]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "-0,25", "3", "1,250"], [1.5, -0.25, 3, 1.25]),
        (["1.5", "1.250", "2e-3", ".5"], [1.5, 1.25, 0.002, 0.5]),
        (["1,250", "1,250,000", "12", "007"], [1250, 1250000, 12, 7]),
        (["1.250,5", "1.250", "−4", "1 250"], [1250.5, 1250, -4, 1250]),  # noqa: RUF001
        (["1.250", "2.125", "3", "0"], [1.25, 2.125, 3, 0]),
        (["1,5", "2.5", "1'000", "+2"], [1.5, 2.5, 1000, 2]),
    ],
)
def test_numbers_are_read_as_people_write_them(cells, expected):
    assert values(read(FILES, "regression", table(*cells))) == [(own,) for own in expected]


def test_a_comma_that_may_part_thousands_needs_a_key():
    cells = table("1,250", "2,500", "3", "4")
    assert "line 2" in (text := refusal(FILES, "regression", cells)) and "data.decimal_mark" in text
    assert values(read(FILES, "regression", cells, decimal_mark="comma"))[0] == (1.25,)
    assert values(read(FILES, "regression", cells, decimal_mark="point"))[0] == (1250,)


@pytest.mark.parametrize("text", ["heavy", "12 kg", "NA", "nan", "inf", "1e400", "#DIV/0!", "1.2.3", "5-7", "-", "."])
def test_text_among_the_numbers_is_refused_with_its_row(text):
    assert f"labels.csv, line 4, column `weight`, has `{text}`" in refusal(FILES, "regression", table(1, 2, text, 4))


def test_a_blank_is_unlabelled_and_never_zero():
    found = read(FILES, "regression", table("1;2", ";3", "0;0", "5;", header="file;a;b"), label_column=["b", "a"])
    assert (found.classes, values(found), counts(found)) == (
        ("b", "a"),
        [(2, 1), (0, 0)],
        {"train": 2, "unlabelled": 2},
    )


def test_the_column_is_the_one_of_numbers_that_is_no_id():
    rows = "7;x;1.5", "7;y;2.5", "8;x;3.5", "9;x;4.5"
    found = read(FILES, "regression", table(*rows, header="file;patient_id;site;age"))
    assert (found.classes, [own.group for own in found.examples]) == (("age",), ["7", "7", "8", "9"])
    assert "data.label_column" in refusal(FILES, "regression", table(*rows, header="file;height;site;age"))
    assert read(FILES, "regression", table(*rows, header="file;height;site;target")).classes == ("target",)
    bare = {"labels.csv": "".join(f"{name}  0.{n}5   mono\n" for n, name in enumerate(FILES))}
    assert values(read(FILES, "regression", bare)) == [(0.05,), (0.15,), (0.25,), (0.35,)]


def test_a_test_split_keeps_numbers_that_train_lacks():
    rows = "1;train", "2;train", "3;test", "4;test"
    assert counts(read(FILES, "regression", table(*rows, header="file;age;split"))) == {"train": 2, "test": 2}


def test_a_lone_table_is_read_by_its_own_titles():
    write(".", {f"{n}.jpg": picture(n) for n in range(2)} | {"t.csv": b"file;age;size\n0.jpg;1,5;7\n1.jpg;2;8\n"})
    assert values(read_path("t.csv", "regression", label_column="age")) == [(1.5,), (2,)]
    assert values(read_path("t.csv", "regression", label_column=["size", "age"])) == [(7, 1.5), (8, 2)]
    assert "data.label_column" in refusal("t.csv", "regression", reader=read_path)


@given(st.lists(st.floats(-1e14, 1e14), min_size=1, max_size=3), st.text(max_size=5))
def test_what_is_spelled_reads_back(given, name):
    targets = [f"{name}{n}" for n in range(len(given))]
    assert numbers.from_text(spell_values(given, targets), targets, "") == pytest.approx(given, 1e-14, 0)


@given(st.integers(-(10**12), 10**12), st.sampled_from([1, 2, 4]), st.sampled_from([",.", ".,", " ,", " ."]))
def test_any_marks_give_one_number(digits, decimals, marks):
    text = f"{digits / 10**decimals:,.{decimals}f}".translate(str.maketrans(",.", marks))
    assert numbers.parse([text], [""]) == [digits / 10**decimals]


@given(st.text("0123456789.,-+e '", max_size=8))
def test_any_cell_is_a_number_or_a_message(cell):
    try:
        (found,) = numbers.parse([cell], ["here"])
    except InputError as error:
        assert str(error).startswith("here has")
    else:
        assert found is None if not cell else abs(found) < 1e3 * numbers.LARGEST
