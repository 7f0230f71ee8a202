"""Class folders and labels in names, as public downloads lay them out."""

import pytest

from pipeline.sources.name_labels import USUAL_PATTERN
from tests.support.sources import counts, labels, names, read, refusal


def pets(*folders):
    return names(*(f"{folder}/{pet}/{{n}}.jpg" for folder in folders for pet in ("cats", "dogs")))


@pytest.mark.parametrize("preset", ["photos", "images"])
@pytest.mark.parametrize(
    "folders",
    [
        ("training_set", "test_set"),
        ("Training Data", "Testing Data"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/asl_alphabet_train", "archive/asl_alphabet_test"),
        ("train2017", "test2017"),
        ("train/images", "test/images"),
        ("test/data/train", "test/data/test"),
        ("TrainImages", "holdout"),
    ],
)
def test_folders_named_for_splits_are_splits(folders, preset):
    contents = read(pets(*folders), preset)
    assert (contents.classes, counts(contents)) == (("cats", "dogs"), {"train": 6, "test": 6})
    assert {example.id for example in contents.examples} == set(names("cats/{n}", "dogs/{n}"))


@pytest.mark.parametrize(
    "classes",
    [
        ("ant", "train", "zebra"),
        ("test_tube", "train_station"),
        ("bullet_train", "steam_train"),
        ("a", "b", "c"),
        ("mask", "no_mask"),
        ("clean_images", "mask_images"),
        ("stage_1", "stage_2"),
    ],
)
def test_classes_that_only_sound_like_something_else_stay_classes(classes):
    contents = read(names(*(f"{name}/{{n}}.jpg" for name in classes)))
    assert (contents.classes, contents.notes) == (classes, [])


@pytest.mark.parametrize(
    "folders",
    [("train", "test"), ("training_set", "test_set"), ("train/train", "test1/test1"), ("images_1", "images_2")],
)
def test_splits_and_parts_are_never_classes_unless_listed(folders):
    files = names(*(f"{folder}/{{n}}.jpg" for folder in folders))
    message = refusal(files, "images")
    assert all(way in message for way in ("No labels", "one folder per class", "CSV", "data.label_pattern"))
    classes = tuple(folder.partition("/")[0] for folder in folders)
    assert read(files, classes=classes).classes == classes


@pytest.mark.parametrize("folder", ["test", "test/unknown", "test/test", "test1", "test/images", "seg_pred/seg_pred"])
def test_unlabelled_files_are_counted_and_not_lost(folder):
    labelled = pets("seg_train", "seg_test") if "seg" in folder else pets("train", "val")
    contents = read(labelled + names(f"{folder}/{{n}}.jpg", count=40))
    assert (contents.classes, len(contents.unlabelled), contents.rejected) == (("cats", "dogs"), 40, [])
    assert contents.reading == f"labels from class folders; 40 unlabelled files in {folder}/ left out"


def test_an_unknown_name_in_test_is_a_class():
    assert read(pets("train") + names("test/fox/{n}.jpg")).classes == ("cats", "dogs", "fox")


@pytest.mark.parametrize(
    "patterns", [("cats/train", "cats/test", "dogs/train", "dogs/test"), ("cats", "dogs", "test/cats", "test/dogs")]
)
def test_splits_may_lie_inside_or_beside_the_classes(patterns):
    contents = read(names(*(f"{pattern}/{{n}}.jpg" for pattern in patterns)))
    assert (contents.classes, counts(contents)) == (("cats", "dogs"), {"train": 6, "test": 6})


def test_a_test_folder_among_the_classes_is_doubted():
    files = names("cats/{n}.jpg", "dogs/{n}.jpg", "test/{n}.jpg")
    assert "data.split_folders" in refusal(files)
    assert "data.split_folders" in read(files, strict=False).notes[0]
    assert counts(read(files, split_folders={"test": "unlabelled"})) == {"train": 6, "unlabelled": 3}


def test_splits_with_unknown_names_are_doubted_until_named():
    files = pets("lernen", "pruefen")
    assert "data.split_folders" in refusal(files)
    assert counts(read(files, split_folders={"lernen": "train", "pruefen": "val"})) == {"train": 6, "val": 6}
    assert read(files, layout="class_folders").classes == ("lernen", "pruefen")


def test_classes_are_spelled_as_in_train():
    contents = read(names("train/Cat/{n}.jpg", "train/Dog/{n}.jpg", "val/cat/{n}.jpg", "val/DOG/{n}.jpg"))
    assert (contents.classes, labels(contents)["val/DOG/0.jpg"]) == (("Cat", "Dog"), "Dog")
    files = names("train/A/{n}.jpg", "train/a/{n}.jpg", "val/a/{n}.jpg")
    assert "letter case" in refusal(files, "images")
    letters = read(files, classes=["A", "a"])
    assert (letters.classes, labels(letters)["val/a/0.jpg"]) == (("A", "a"), "a")


def test_numbered_classes_are_in_numeric_order():
    files = names("1/{n}.jpg", "02/{n}.jpg", "10/{n}.jpg")
    assert read(files).classes == ("1", "02", "10")
    files = names("1/{n}.jpg", "2/{n}.jpg", "10/{n}.jpg")
    ordered = read(files, classes=[10, 2, 1])
    assert (ordered.classes, ordered.notes, labels(ordered)["10/0.jpg"]) == (("10", "2", "1"), [], "10")
    assert "does not list 10" in refusal(files, classes=[1, 2])


@pytest.mark.parametrize("folders", [["cats"], ["train/cats", "test/cats"]])
def test_one_class_is_refused(folders):
    assert "two class folders" in refusal(names(*(f"{folder}/{{n}}.jpg" for folder in folders)))


@pytest.mark.parametrize(
    "patterns",
    [
        ("images/{n}.jpg", "annotations/trimaps/{n}.png"),
        ("JPEGImages/{n}.jpg", "SegmentationClass/{n}.png", "SegmentationObject/{n}.png"),
        ("train/images/{n}.jpg", "train/masks/{n}.png"),
    ],
)
def test_images_and_masks_are_not_two_classes(patterns):
    assert "--config=masks" in refusal(names(*patterns), "images")


@pytest.mark.parametrize("patterns", [("images/{n}.png", "masks/{n}.png"), ("{n}.png", "{n}_mask.png")])
def test_masks_are_not_examples_of_a_class(patterns):
    contents = read(names(*(f"{name}/{pattern}" for name in ("ill", "well") for pattern in patterns)))
    assert list(labels(contents)) == names(f"ill/{patterns[0]}", f"well/{patterns[0]}")


def test_labels_in_names_need_a_pattern():
    files = names("train/train/cat.{n}.jpg", "train/train/great_dane_{n}.jpg", "test1/test1/{n}.jpg")
    assert "data.label_pattern" in refusal(files) and USUAL_PATTERN in refusal(files)
    for pattern in (USUAL_PATTERN, r"^[a-z]+(?:_dane)?", r"(?P<site>x)?(?P<label>cat|great_dane)"):
        contents = read(files, label_pattern=pattern)
        assert (contents.classes, counts(contents)) == (("cat", "great_dane"), {"train": 6, "unlabelled": 3})
    assert "matches no file" in refusal(files, label_pattern="zebra")
    (rejection,) = read([*files, "train/train/7.jpg"], label_pattern="[a-z_]{3,}(?=[._]\\d)").rejected
    assert (rejection.name, rejection.reason) == ("train/train/7.jpg", "data.label_pattern does not match its name")


def test_lists_of_splits_are_used():
    lists = {"meta/train.txt": "cats/0\ncats/1\ndogs/0\ndogs/1\n", "meta/test.txt": "cats/2\ndogs/2\n"}
    assert counts(read(pets("images"), texts=lists)) == {"train": 4, "test": 2}
    assert counts(read(pets("images"), texts=lists, split_lists=False)) == {"train": 6}
    assert counts(read(pets("images"), "images", lists)) == {"train": 4, "test": 2}
    assert counts(read(pets("images"), "images", lists, split_lists="meta")) == {"train": 4, "test": 2}


def test_a_format_that_is_not_read_is_named():
    assert "DICOM" in refusal(names("ill/{n}.dcm", "well/{n}.dcm"))
    assert "DICOM" in read(pets("train") + names("train/cats/{n}.dcm")).notes[0]


@pytest.mark.parametrize("start", ["", "train/"])
def test_classes_may_lie_at_either_depth(start):
    files = names(*(f"{start}{folder}/{{n}}.jpg" for folder in ("a/airfield", "a/alley", "b/beach")))
    assert "data.class_depth" in refusal(files)
    assert read(files, class_depth=1).classes == ("a", "b")
    assert read(files, class_depth=2).classes == ("airfield", "alley", "beach")
    assert read(files, class_depth=[1, 2]).classes == ("a/airfield", "a/alley", "b/beach")
    assert read(names("cat/clip_{n}/1.jpg", "dog/clip_1{n}/1.jpg")).classes == ("cat", "dog")


@pytest.mark.parametrize(
    "patterns",
    [
        ("exp1_num_{n}.jpg", "exp2_num_{n}.jpg"),
        ("a_jpg.rf.9fe{n}.jpg", "b_jpg.rf.1ab{n}.jpg"),
        ("IMG_{n}.jpg", "DSC_{n}.jpg"),
    ],
)
def test_no_pattern_is_proposed_for_exposures_hashes_or_cameras(patterns):
    assert USUAL_PATTERN not in refusal(names(*patterns))


def test_a_text_file_labels_a_flat_val():
    rows = "v0.JPEG\tcats\t0\t63\nv1.JPEG\tdogs\t1\t63\nv2.JPEG\tdogs\t0\t63\n"
    contents = read(pets("train") + names("val/images/v{n}.JPEG"), texts={"val/val_annotations.txt": rows})
    assert (counts(contents), labels(contents)["val/images/v1.JPEG"]) == ({"train": 6, "val": 3}, "dogs")
