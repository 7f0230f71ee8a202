"""Masks as tools export them, from the source to the stored class of each pixel."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as runs

from pipeline.dataset import Dataset
from tests.support.pictures import encoded, examples, picture, prepare, write

MASKS = ["--config=masks", "--set=data.size=[24,32]", "--set=data.siblings=none", "--set=data.val_fraction=0"]
PHOTOS = {f"images/{n}.png": picture(n, 24, 32) for n in range(6)}


def scene(first=1, second=2):
    """Two boxes, which no turn or flip leaves in place."""
    mask = np.zeros((24, 32), np.uint8)
    mask[2:10, 4:14], mask[12:20, 18:30] = first, second
    return mask


def each(pattern, make):
    made = {pattern.format(n=n): make(n) for n in range(6)}
    return {name: own.encode() if isinstance(own, str) else own for name, own in made.items() if own is not None}


def stored(files, *keys):
    """The classes and the masks. The index must give the same."""
    keys, found = [f"--set=data.{key}" for key in keys], []
    for source, folder in ((write("source", files), "data"), ("data/index.csv", "again")):
        prepare(source, *keys, config=MASKS, data_dir=folder).succeeded()
        schema = Dataset.open(folder).schema
        found.append((schema, {name: own["mask"][..., 0].tolist() for name, own in examples("train", folder).items()}))
    assert found[0] == found[1]
    return found[0][0].classes, [found[0][1][name] for name in sorted(found[0][1])]


def refusal(files):
    result = prepare(write("source", files), config=MASKS)
    assert result.code == 2
    return result.text


def coco(segmentation):
    images = [{"id": n * 3, "file_name": f"{n}.png", "width": 32, "height": 24} for n in range(6)]
    shapes = [
        {"image_id": n * 3, "category_id": c * 5, "segmentation": segmentation(c)} for n in range(6) for c in (1, 2)
    ]
    kinds = [{"id": 0, "name": "all"}, {"id": 5, "name": "cat"}, {"id": 10, "name": "dog"}]
    return {"a.json": json.dumps({"images": images, "annotations": shapes, "categories": kinds}).encode()}


def packed(value):
    return {"size": [24, 32], "counts": runs.encode(np.asfortranarray(scene() == value))["counts"].decode()}


def plain_runs(value):
    changes = np.flatnonzero(np.diff((scene() == value).ravel("F"))) + 1
    return {"size": [24, 32], "counts": np.diff([0, *changes, 24 * 32]).tolist()}


CORNERS = {1: [[4, 2], [14, 2], [14, 10], [4, 10]], 2: [[18, 12], [30, 12], [30, 20], [18, 20]]}
LABELME = [
    {"label": "cat", "points": CORNERS[1]},
    {"label": "dog", "points": CORNERS[2][::-2], "shape_type": "rectangle"},
]
YOLO = "".join(f"{c - 1} {' '.join(map(str, (np.array(CORNERS[c]) / (32, 24)).ravel()))}\n" for c in (1, 2))
COLOURS = np.array([(0, 0, 0), (250, 50, 83), (50, 183, 250)], np.uint8)
CATS_AND_DOGS = {
    "COCO's polygons": coco(lambda c: [np.ravel(CORNERS[c]).tolist()]),
    "COCO's run lengths": coco(plain_runs),
    "COCO's packed run lengths": coco(packed),
    "LabelMe": each("images/{n}.json", lambda n: json.dumps({"shapes": LABELME, "imageWidth": 32, "imageHeight": 24})),
    "YOLO": each("labels/{n}.txt", lambda n: YOLO) | {"data.yaml": b"train: ../x\nnames: [cat, dog]\n"},
    "CVAT": each("masks/{n}.png", lambda n: COLOURS[scene()])
    | {"labelmap.txt": b"# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:250,50,83::\ndog:50,183,250::\n"},
    "CamVid": each("masks/{n}.png", lambda n: COLOURS[scene()])
    | {"label_colors.txt": b"0 0 0\tbackground\n250 50 83\tcat\n50 183 250\t\tdog\n"},
    "names beside each mask": each("masks/{n}.png", lambda n: scene(1 + n % 2, 2 - n % 2))
    | each("masks/{n}.txt", lambda n: "background\n" + ("dog\ncat" if n % 2 else "cat\ndog")),
    "a JSON beside each mask": each("masks/{n}.png", lambda n: scene(n + 1, 9))
    | each("masks/{n}.json", lambda n: json.dumps({"dog": 9, "cat": n + 1, "background": 0})),
}


@pytest.mark.parametrize("layout", CATS_AND_DOGS)
def test_the_sources_own_names_reach_each_pixel(layout):
    assert stored(PHOTOS | CATS_AND_DOGS[layout]) == (("background", "cat", "dog"), [scene().tolist()] * 6)


def test_the_summary_shows_each_classes_colour_and_the_config_only_orders_them():
    files = PHOTOS | CATS_AND_DOGS["CVAT"]
    assert "cat = #fa3253" in prepare(write("source", files), config=MASKS).succeeded().text
    assert stored(files, "classes=[background,dog,cat]")[1][0] == scene(2, 1).tolist()


def test_labelmes_folders_each_number_their_own_classes():
    files = each("{n}/img.png", lambda n: picture(n, 24, 32)) | each("{n}/label_viz.png", lambda n: picture(9 + n))
    files |= each("{n}/label.png", lambda n: scene(1, 0))
    files |= each("{n}/label_names.txt", lambda n: "_background_\n" + ("dog" if n % 2 else "cat"))
    classes, masks = stored(files)
    assert (classes, masks[:2]) == (("_background_", "cat", "dog"), [scene(1, 0).tolist(), scene(2, 0).tolist()])


@pytest.mark.parametrize("pattern", ["masks/{c}/{{n}}.png", "masks/{{n}}_{c}.png", "images/{{n}}_mask_{c}.png"])
def test_several_masks_for_one_image_need_a_key(pattern):
    files = PHOTOS | each(pattern.format(c="cat"), lambda n: scene(255, 0))
    files |= each(pattern.format(c="dog"), lambda n: scene(0, 1) if n else None)
    assert "data.several_masks" in refusal(files)
    classes, masks = stored(files, "several_masks=classes")
    assert (classes, masks[:2]) == (("background", "cat", "dog"), [scene(1, 0).tolist(), scene().tolist()])
    assert stored(files, "several_masks=union")[1][1] == scene(1, 1).tolist()


def test_a_folder_of_masks_for_each_image():
    files = each("s{n}/images/s{n}.png", lambda n: picture(n, 24, 32))
    files |= each("s{n}/masks/f{n}e.png", lambda n: scene(255, 0)) | each(
        "s{n}/masks/a{n}.png", lambda n: scene(0, 255)
    )
    assert "data.several_masks" in refusal(files)
    assert stored(files, "several_masks=union")[1] == [scene(1, 1).tolist()] * 6


def test_numbered_objects_are_no_classes():
    def objects(n):
        return np.tile(np.where(np.arange(32) < 4 * (n + 2), np.arange(32) // 4, 0).astype(np.uint8), (24, 1))

    files = PHOTOS | each("masks/{n}.png", objects)
    assert "data.mask_values" in refusal(files)
    classes, masks = stored(files, "mask_values={0: soil, other: seed}")
    assert (classes, masks[5]) == (("soil", "seed"), (objects(5) > 0).astype(int).tolist())


def test_one_and_255_from_two_tools_are_one_class():
    files = PHOTOS | each("masks/{n}.png", lambda n: scene(*[255 if n % 3 else 1] * 2))
    assert stored(files)[1] == [scene(1, 1).tolist()] * 6


@pytest.mark.parametrize("second", [255, 128])
def test_soft_edges_are_cut_at_half_unless_there_is_a_third_class(second):
    soft = np.asarray(Image.fromarray(scene(255, second)).resize((160, 120), Image.Resampling.BILINEAR))
    files = PHOTOS | each("masks/{n}.png", lambda n: soft)
    assert stored(files)[1][0] == scene(1, 1).tolist() if second == 255 else "antialiased" in refusal(files)


def turned(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    return each(
        "images/{n}.png", lambda n: encoded(picture(n, *((32, 24) if orientation == 6 else (24, 32))), exif=exif)
    )


def test_a_mask_turns_with_its_image_where_its_size_says_so():
    masks = each("masks/{n}.png", lambda n: np.rot90(scene()) if n % 2 else scene())
    assert stored(turned(6) | masks)[1] == [scene().tolist()] * 6


def test_where_size_cannot_tell_a_key_does():
    files = turned(3) | each("masks/{n}.png", lambda n: scene())
    assert "data.mask_frame" in refusal(files)
    assert stored(files, "mask_frame=stored")[1][0] == scene()[::-1, ::-1].tolist()
    assert stored(files, "mask_frame=upright")[1][0] == scene().tolist()


def test_missing_masks_are_background_only_on_request():
    files = PHOTOS | each("masks/{n}.png", lambda n: scene() if n % 2 else None)
    assert "data.missing_masks" in refusal(files)
    assert "data.missing_masks" in prepare("source", "--set=limits.max_rejected_share=1", config=MASKS).text
    assert stored(files, "missing_masks=background")[1][:2] == [scene(0, 0).tolist(), scene().tolist()]
