"""Pairs and masks, as public downloads lay them out."""

import pytest

from tests.support.sources import counts, names, read, refusal

# An input's and its target's name, for one split.
LAYOUTS = {
    "folders": ("{s}/images/{n}.jpg", "{s}/masks/{n}.png"),
    "short": ("img/{s}/{n}.jpg", "gt/{s}/{n}.png"),
    "suffix": ("{s}/{n}.jpg", "{s}/{n}_mask.png"),
    "letters": ("{s}/{n}_A.png", "{s}/{n}_B.png"),
    "letters in folders": ("{s}A/{n}_A.png", "{s}B/{n}_B.png"),
    "prefix": ("{s}/img_{n}.png", "{s}/mask_{n}.png"),
    "prefix in folders": ("{s}_images/image{n}.png", "{s}_masks/mask{n}.png"),
    "a folder each": ("{s}/{n}/image.png", "{s}/{n}/mask.png"),
    "Roboflow": ("{s}/img_{n}_jpg.rf.9f.jpg", "{s}/img_{n}_jpg.rf.9f_mask.png"),
    "ADE20K": ("ADE/images/{s}/ADE_{s}_{n}.jpg", "ADE/annotations/{s}/ADE_{s}_{n}.png"),
    "Cityscapes": ("leftImg8bit/{s}/ulm/ulm_{n}_leftImg8bit.png", "gtFine/{s}/ulm/ulm_{n}_gtFine_labelIds.png"),
    "SegNet's CamVid": ("CamVid/{s}/{n}.png", "CamVid/{s}annot/{n}.png"),
    "Kaggle's CamVid": ("CamVid/{s}/{n}.png", "CamVid/{s}_labels/{n}_L.png"),
    "Carvana": ("{s}/{s}/{n}.jpg", "{s}_masks/{s}_masks/{n}_mask.gif"),
    "DeepGlobe": ("{s}/{n}_sat.jpg", "{s}/{n}_mask.png"),
    "ISIC": ("ISIC_Task1-2_{s}_Input/ISIC_{n}.jpg", "ISIC_Task1_{s}_GroundTruth/ISIC_{n}_segmentation.png"),
    "LoveDA": ("{s}/Urban/images_png/{n}.png", "{s}/Urban/masks_png/{n}.png"),
    "Keras's generators": ("{s}_images/img/{n}.png", "{s}_masks/img/{n}.png"),
    "masks of all splits together": ("images/{s}/{s}{n}.jpg", "masks/{s}{n}.png"),
    "a wrapper that says mask": ("mask_segmentation/{s}/images/{n}.jpg", "mask_segmentation/{s}/labels/{n}.png"),
}


def pairs_of(contents):
    return {(example.split, *(file.name for file in example.files)) for example in contents.examples}


@pytest.mark.parametrize("preset", ["masks", "pairs"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_pairs_by_name(layout, preset):
    wanted = {(s, *(p.format(s=s, n=n) for p in LAYOUTS[layout])) for s in ("train", "val") for n in range(3)}
    contents = read([name for _, *files in wanted for name in files], preset)
    assert (pairs_of(contents), contents.rejected, contents.notes) == (wanted, [], [])


def test_pascal_voc():
    files = names("VOC/JPEGImages/{n}.jpg", count=20) + names("VOC/SegmentationClass/{n}.png")
    lists = {"Segmentation/train": "0\n1\n", "Segmentation/val": "2\r\n", "Segmentation/trainval": "0\n1\n2\n"}
    lists |= {"Main/train": "2\n5\n", "Main/val": "0\n1\n", "Main/cat_train": "0 -1\n"}
    texts = {f"VOC/ImageSets/{name}.txt": text for name, text in lists.items()}
    contents = read(files + names("VOC/SegmentationObject/{n}.png"), "masks", texts)
    assert counts(contents) == {"train": 2, "val": 1, "unlabelled": 17}
    assert ("val", "VOC/JPEGImages/2.jpg", "VOC/SegmentationClass/2.png") in pairs_of(contents)
    both = files + names("VOC/SegmentationClassAug/{n}.png")
    assert "data.target_folder" in refusal(both, "masks")
    chosen = read(both, "masks", target_folder="SegmentationClassAug")
    assert ("train", "VOC/JPEGImages/0.jpg", "VOC/SegmentationClassAug/0.png") in pairs_of(chosen)


def test_oxford_pets():
    files = names("images/pug_{n}.jpg", "annotations/trimaps/pug_{n}.png", count=4)
    texts = {"annotations/trainval.txt": "pug_0 1 2 1\npug_1 1 2 1\n", "annotations/test.txt": "pug_2 1 2 1\n"}
    contents = read(files, "masks", texts)
    assert counts(contents) == {"train": 2, "test": 1, "rejected": 1}
    assert "no split" in contents.rejected[0].reason


def test_cityscapes_takes_the_classes_and_not_the_blank_test_masks():
    kinds = ["leftImg8bit/{s}/ulm/{{n}}_leftImg8bit.png"]
    kinds += [f"gtFine/{{s}}/ulm/{{{{n}}}}_gtFine_{kind}.png" for kind in ("color", "instanceIds", "labelIds")]
    files = names(*(kind.format(s=split) for kind in kinds for split in ("train", "test")))
    contents = read(files, "masks")
    assert counts(contents) == {"train": 3, "unlabelled": 3}
    assert all(example.files[1].name.endswith("labelIds.png") for example in contents.examples)
    files += names("gtFine/train/ulm/{n}_gtFine_labelTrainIds.png")
    assert "data.target_affix" in refusal(files, "masks")
    chosen = read(files, "masks", target_affix="labelTrainIds")
    assert [example.files[1].name for example in chosen.examples] == files[-3:]


def test_roboflow_names_the_masks_classes():
    texts = {"train/_classes.csv": "Pixel Value, Class\n0, background\n1, crack\n"}
    assert read(names("train/{n}.jpg", "train/{n}_mask.png"), "masks", texts).classes == ("background", "crack")


def test_a_split_with_no_masks_is_unlabelled_but_a_lone_file_is_lost():
    files = [*names("train/images/{n}.jpg", "train/masks/{n}.png", "test/images/{n}.jpg"), "train/images/7.jpg"]
    contents = read([*files, "train/masks/8.png", "test/masks.txt"], "masks")
    assert counts(contents) == {"train": 3, "unlabelled": 3, "rejected": 2}
    assert [rejection.reason.rpartition(": ")[2] for rejection in sorted(contents.rejected)] == [
        "no mask has its name",
        "no image has its name",
    ]


@pytest.mark.parametrize("preset", ["masks", "pairs"])
@pytest.mark.parametrize("pattern", ["{}/{{n}}.png", "train/scene/{}/{{n}}.png", "train_{}/{{n}}.png"])
def test_folders_with_other_names_need_the_keys(pattern, preset):
    blurred, sharp = names(pattern.format("blurred")), names(pattern.format("sharp"))
    message = refusal(blurred + sharp, preset)
    assert all(part in message for part in ("same names", "data.input_folder", "data.target_folder"))
    contents = read(blurred + sharp, preset, input_folder="sharp", target_folder="blurred")
    assert pairs_of(contents) == {("train", *pair) for pair in zip(sharp, blurred, strict=True)}
    assert "is soft, but" in refusal(blurred + sharp, preset, input_folder="soft", target_folder="sharp")


def test_either_folder_key_is_enough_for_two_folders():
    files = names("blurred/{n}.png", "sharp/{n}.png")
    wanted = {("train", f"blurred/{n}.png", f"sharp/{n}.png") for n in range(3)}
    assert pairs_of(read(files, "pairs", input_folder="blurred")) == wanted
    assert pairs_of(read(files, "pairs", target_folder="sharp")) == wanted


def test_names_with_other_endings_need_the_keys():
    files = names("{n}_noisy.png", "{n}_clean.png")
    assert "data.target_affix" in refusal(files, "pairs")
    contents = read(files, "pairs", input_affix="_noisy", target_affix="_clean")
    assert ("train", "0_noisy.png", "0_clean.png") in pairs_of(contents)
    assert len(read(files, "pairs", layout="side_by_side").examples) == 6


def test_a_png_beside_a_jpeg_is_its_mask():
    files = names("{n}.jpg", "{n}.png")
    assert ("train", "0.jpg", "0.png") in pairs_of(read(files, "masks"))
    assert ("train", "0.png", "0.jpg") in pairs_of(read(files, "pairs", target_affix=".jpg"))


@pytest.mark.parametrize(
    "patterns", [("images/a{n}.jpg", "masks/b{n}.png"), ("trainA/horse{n}.jpg", "trainB/zebra{n}.jpg")]
)
def test_sides_that_share_no_names_are_never_paired_by_position_or_cut_in_half(patterns):
    assert "few files have a partner" in refusal(names(*patterns), "pairs")


@pytest.mark.parametrize(
    "files", [[*names("images/{n}.png", count=9), "images/0_b.png"], names("{n}_AB.jpg", "{n}1_m.jpg")]
)
def test_a_chance_name_leaves_files_side_by_side(files):
    assert {example.files[0].name for example in read(files, "pairs").examples} == set(files)


def test_masks_take_their_groups_from_a_table():
    texts = {"patients.csv": "image,patient\n0.jpg,p\n1.jpg,p\n2.jpg,q\n"}
    contents = read(names("images/{n}.jpg", "masks/{n}.png"), "masks", texts, group_column="patient")
    assert [example.group for example in contents.examples] == ["p", "p", "q"]
