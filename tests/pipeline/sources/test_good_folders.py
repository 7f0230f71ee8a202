"""Sources for anomaly detection."""

import pytest

from pipeline.tasks.anomaly import names as good_names
from tests.support.sources import configured, counts, labels, names, read, refusal


def sides(contents, **keys):
    """The folders of the good images, and of the others."""
    good = good_names.good_among(contents.classes, configured("anomaly", **keys).data)
    found = {(name.rpartition("/")[0], label in good) for name, label in labels(contents).items()}
    return [sorted(folder for folder, is_good in found if is_good == wanted) for wanted in (True, False)]


@pytest.mark.parametrize(
    ("good", "others"),
    [
        ([""], []),
        (["shots/2026-01-01", "shots/2026-01-02"], []),
        (["test/good", "train/good"], []),
        (["OK"], ["NG", "not_ok"]),
        (["no defect", "undamaged"], ["Defective", "no good"]),
        (["x/ok_front"], ["x/def_front"]),
        (["MT_Free/Imgs"], ["MT_Crack/Imgs", "MT_Fray/Imgs"]),
        (["normal_or_not/normal"], ["normal_or_not/abnormal"]),
        (["Images/Normal"], ["Images/Anomaly"]),
        (["good/test", "good/train"], ["bad/test"]),
        (["test/good", "train"], ["test/bent"]),
        (["test/good", "train/good"], ["test/wrong_label", "test/broken"][::-1]),
    ],
)
def test_folders_say_which_images_are_good(good, others):
    found = read(names(*(f"{folder}/{{n}}.png".lstrip("/") for folder in good + others)), "anomaly")
    assert sides(found) == [good, others] and not found.rejected


def test_names_that_say_nothing_need_a_key():
    files = names("shiny/{n}.png", "rough/{n}.png")
    assert "data.good_classes" in refusal(files, "anomaly")
    assert sides(read(files, "anomaly", good_classes="Shiny"), good_classes="Shiny") == [["shiny"], ["rough"]]
    assert "names dull" in refusal(files, "anomaly", good_classes=["shiny", "dull"])


def test_a_defect_among_loose_files_is_never_taken_for_good():
    assert {*labels(read(names("normal-{n}.jpg", "test-anomaly-{n}.jpg"), "anomaly")).values()} == {"good", "anomaly"}
    assert labels(read([*names("part{n}.jpg"), "part7_Scratch.jpg"], "anomaly"))["part7_Scratch.jpg"] == "scratch"
    assert counts(read(names("ok{n}.jpg", "IMG{n}.jpg"), "anomaly")) == {"train": 3, "rejected": 3}
    assert counts(read(names("train/{n}.jpg", "test/{n}.jpg"), "anomaly")) == {"train": 3, "unlabelled": 3}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("test/{kind}/{n}.png", "ground_truth/{kind}/{n}_mask.png"),
        ("test/{kind}/{n}.jpg", "test/{kind}/{n}.png"),
        ("test/{kind}/{n}.png", "test/{kind}/{n}_GT.png"),
        ("test/{kind}/{n}.png", "Masks/{kind}/{n}.png"),
    ],
)
def test_each_mask_goes_with_its_own_image(image, mask):
    pairs = {tuple(own.format(kind=kind, n=n) for own in (image, mask)) for kind in ("cut", "hole") for n in range(3)}
    found = read([*names("train/good/{n}.png", "test/good/{n}.png"), *(f for own in pairs for f in own)], "anomaly")
    assert {tuple(file.name for file in own.files) for own in found.examples if own.files[1:]} == pairs
    assert counts(found) == {"train": 3, "test": 9}


def test_a_table_gives_labels_or_only_groups():
    def table(title, *cells):
        return {"t.csv": "\n".join([f"file,{title}", *(f"{n}.jpg,{cell}" for n, cell in enumerate(cells))])}

    files = names("{n}.jpg")
    assert [*labels(read(files, "anomaly", table("status", "ok", "dent", "ok"))).values()] == ["ok", "dent", "ok"]
    assert [*labels(read(files, "anomaly", table("label", 0, 1, 0))).values()] == ["good", "1", "good"]
    assert "data.good_classes" in refusal(files, "anomaly", table("is_good", 1, 0, 1))
    assert read(files, "anomaly", table("part_id", "a", "a", "b")).classes == ("good",)
    grouped = read(
        ["good/0.jpg", "good/1.jpg", "bad/2.jpg"], "anomaly", table("tile", "a", "a", "b"), group_column="tile"
    )
    assert sides(grouped) == [["good"], ["bad"]] and {own.group for own in grouped.examples} == {"a", "b"}


def test_the_mask_of_a_defect_that_is_gone_goes_to_no_good_image():
    found = read(names("good/{n}.png", "ground_truth/cut/{n}_mask.png"), "anomaly")
    assert [len(own.files) for own in found.examples] == [1] * 3 and "fit no one image" in found.notes[0]
