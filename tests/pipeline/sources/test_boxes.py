"""Boxes, as each tool exports them. They are compared in index.csv, which has them in upright pixels."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipeline.dataset import Dataset
from tests.support import boxes
from tests.support.pictures import encoded, manifest, picture, prepare, shard_hashes, write
from tests.support.sources import counts, names, read, refusal

WIDTH, HEIGHT = 100, 50
# The last image is background.
TRUTH = {"a": [("cat", 10, 5, 40, 25), ("red fox", 50, 20, 100, 50)], "b": [("cat", 0, 0, 20, 10)], "c": []}
SMALL = ["--config=detection", "--set=data.siblings=none", "--set=data.val_fraction=0", "--set=data.size=[32,64]"]


def images(folder="images", **others):
    return {f"{folder}/{name}.png": picture(ord(name), HEIGHT, WIDTH) for name in TRUTH} | others


def voc(rows, size=(WIDTH, HEIGHT), more=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    part = f"<part><name>head</name><bndbox>{corners.format(1, 1, 5, 5)}</bndbox></part>"
    objects = "".join(
        f"<object>{part}<name>{name}</name>{more}<bndbox>{corners.format(x and x + 1, y + 1, *ends)}</bndbox></object>"
        for name, x, y, *ends in rows
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<?xml version='1.0' encoding='utf-8'?><annotation><filename>x</filename>{sides}{objects}</annotation>"


def coco():
    ids, listed = {"cat": 3, "red fox": 17}, list(enumerate(TRUTH.items()))
    return {
        "images": [
            {"id": 7 * n, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT} for n, (name, _) in listed
        ],
        "categories": [{"id": 0, "name": "cat"}, *({"id": number, "name": name} for name, number in ids.items())],
        "annotations": [
            {"image_id": 7 * n, "category_id": ids[name], "bbox": [x, y, right - x, bottom - y], "segmentation": []}
            for n, (_, rows) in listed
            for name, x, y, right, bottom in rows
        ],
    }


def labelme(rows):
    shapes = [
        {"label": name, "shape_type": "rectangle", "points": [[x2, y1], [x1, y2]]} for name, x1, y1, x2, y2 in rows
    ]
    shapes.append({"label": "eye", "shape_type": "point", "points": [[3, 3]]})
    return {"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT}


def cvat():
    def turned(name, x1, y1, x2, y2):
        x, y, across, down = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        corners = f'xtl="{x - down}" ytl="{y - across}" xbr="{x + down}" ybr="{y + across}"'
        return f'<box label="{name}" {corners} rotation="90"/>'

    image = f'<image name="{{}}.png" width="{WIDTH}" height="{HEIGHT}"><tag label="day"/>{{}}</image>'
    each = (image.format(name, "".join(turned(*row) for row in rows)) for name, rows in TRUTH.items())
    return f"<annotations><version>1.1</version>{''.join(each)}</annotations>"


def studio(is_minimal):
    sizes = {"original_width": WIDTH, "original_height": HEIGHT}

    def turned(name, x1, y1, x2, y2):  # A quarter turn about the first corner, which is then the top right one.
        return {
            "x": x2,
            "y": 2 * y1,
            "width": y2 - y1,
            "height": 2 * (x2 - x1),
            "rotation": 90,
            "rectanglelabels": [name],
        }

    def task(image, rows):
        if is_minimal:
            return {"image": image, "label": [turned(*row) | sizes for row in rows]}
        done, guess = ([{"result": [{"value": turned(*row), **sizes} for row in own]}] for own in (rows, TRUTH["a"]))
        return {"data": {"image": image}, "annotations": [*done, {"was_cancelled": True}], "predictions": guess}

    return [task(f"/data/upload/1/0a1b2c3d-{name}.png", rows) for name, rows in TRUTH.items()]


def table(header, cells, chosen=TRUTH):
    rows = (cells(f"{file}.png", *row) for file in chosen for row in TRUTH[file])
    return {"boxes.csv": "\n".join([*header.split(), *rows])}


FORMATS = {
    "VOC": {f"Annotations/{name}.xml": voc(rows) for name, rows in TRUTH.items()},
    "VOC with no sizes": {f"images/{name}.xml": voc(rows, (0, 0)) for name, rows in TRUTH.items() if rows},
    "VOC with too small a size": {f"images/{name}.xml": voc(rows, (10, 10)) for name, rows in TRUTH.items()},
    "COCO": {"annotations/instances.json": coco()},
    "YOLO": {
        "labels/a.txt": "0 0.25 0.3 0.3 0.4\r\n1 0.5 0.4 1.01 0.4 0.8 1.0\r\n",
        "labels/b.txt": "0 0.1 0.1 0.2 0.2",
        "data.yaml": "train: ../elsewhere/images\rnames: {0: cat, 1: red fox, 2: unused}",
    },
    "LabelMe": {f"images/{name}.json": labelme(rows) for name, rows in TRUTH.items()},
    "CVAT": {"annotations.xml": cvat()},
    "Label Studio": {"project-1.json": studio(False)},
    "Label Studio, minimal": {"project-1.json": studio(True)},
    "corners, of images that were larger": table(
        "ymax,class,width,xmin,filename,height,ymin,xmax",
        lambda file, name, x, y, right, bottom: f"{2 * bottom},{name},200,{2 * x},{file},100,{2 * y},{2 * right}",
    ),
    "extents": table(
        "label_name;bbox_x;bbox_y;bbox_width;bbox_height;image_name",
        lambda file, name, x, y, right, bottom: f"{name};{x},0;{y};{right - x};{bottom - y};{file}",
    ),
    "centres": table(
        "image,label,x_center,y_center,w,h",
        lambda file, name, x, y, r, b: f"{file},{name},{(x + r) / 200},{(y + b) / 100},{(r - x) / 100},{(b - y) / 50}",
    ),
    "lists": table("image_id,bbox,category", lambda file, name, *corners: f'{file},"{list(corners)}",{name}'),
    "no titles": table("", lambda file, name, *corners: ",".join(map(str, (f"images/{file}", *corners, name)))),
}


def saved(files):
    texts = {name: own if isinstance(own, str) else json.dumps(own) for name, own in files.items()}
    return {name: text.encode() for name, text in texts.items()}


def indexed(files, *flags):
    outcome, found = prepare(write("source", files), *flags, config=SMALL).succeeded(), {}
    for row in csv.DictReader(Path("data/index.csv").read_text().splitlines()):
        corners = [round(float(row[name]), 2) for name in ("x_min", "y_min", "x_max", "y_max") if row[name]]
        found.setdefault(row["example_id"], []).extend([(row["label"], *corners, *row["ignore"][:1])] * bool(corners))
    return {name.rpartition("/")[2]: rows for name, rows in found.items()}, outcome.text


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_boxes(name):
    assert indexed(images() | saved(FORMATS[name]))[0] == TRUTH
    assert Dataset.open("data").schema.class_ids == {"COCO": (3, 17), "YOLO": (0, 1)}.get(name, ())


def test_one_scene_with_another_object_is_no_conflict_but_one_image_with_two_labels_is():
    scene, files = np.full((HEIGHT, WIDTH, 3), np.arange(WIDTH)[:, None], np.uint8), {}
    for name, level in {"cat": 0, "fox": 255, "dog": 255}.items():
        scene[5:8, 10:13] = level
        files |= {f"{name}.png": encoded(Image.fromarray(scene)), f"{name}.xml": voc([(name, 10, 5, 13, 8)]).encode()}
    indexed(files)
    assert [[own["label"] for own in copies] for copies in manifest()["conflicts"]] == [["dog", "fox"]]


def test_the_index_reads_back_as_the_same_records():
    files = FORMATS["VOC"] | {"Annotations/b.xml": voc(TRUTH["b"], more="<difficult>1</difficult>")}
    assert indexed(images() | saved(files))[0]["b"] == [("cat", 0, 0, 20, 10, "t")]
    assert "Taking --config=detection" in prepare("data/index.csv", *SMALL[1:], data_dir="again", config=[]).text
    assert shard_hashes("again") == shard_hashes("data")


def test_boxes_with_no_area_or_outside_or_twice_are_counted_and_a_misfit_image_is_named():
    odd = [("cat", 200, 5, 240, 25), ("cat", 6, 6, 7, 7), *TRUTH["a"], TRUTH["a"][0]]
    files = FORMATS["VOC"] | {"Annotations/a.xml": voc(odd), "Annotations/b.xml": voc(TRUTH["b"], (HEIGHT, WIDTH))}
    found, text = indexed(images() | saved(files), "--set=limits.max_rejected_share=0.5")
    assert found == {"a": TRUTH["a"], "c": []}
    assert "2 boxes have no area" in text and "1 boxes repeat" in text
    assert manifest()["rejected"][0]["reason"] == "its boxes are for 50x100 pixels, and it has 100x50"


@pytest.mark.parametrize(
    ("orientation", "stated", "flag", "expected"),
    [
        (6, (100, 50), "", (25, 10, 45, 40)),
        (6, (50, 100), "", (10, 5, 40, 25)),
        (3, (100, 50), "stored", (60, 25, 90, 45)),
        (3, (100, 50), "upright", (10, 5, 40, 25)),
        (3, (100, 50), "", None),
    ],
)
def test_the_stated_size_tells_whether_boxes_follow_the_orientation(orientation, stated, flag, expected):
    (exif := Image.Exif())[0x0112] = orientation
    files = {
        "a.jpg": encoded(picture(0, HEIGHT, WIDTH), "JPEG", exif=exif),
        **saved({"a.xml": voc(TRUTH["a"][:1], stated)}),
    }
    if expected:
        assert indexed(files, *[f"--set=data.box_frame={flag}"] * bool(flag))[0] == {"a": [("cat", *expected)]}
    else:
        prepare(write("source", files), config=SMALL).refused("a.jpg", "data.box_frame=stored")


def test_a_table_may_be_the_union_of_the_others_and_keeps_what_it_says_of_each_image():
    def of(chosen):
        return table(
            "file,x1,y1,x2,y2,site", lambda f, _, *corners: ",".join(map(str, (f, *corners, f[0] * 2))), chosen
        )["boxes.csv"]

    contents = read(list(images()), "detection", {"all.csv": of("ab"), "train.csv": of("a"), "test.csv": of("b")})
    found = [(own.split, len(own.marks.rows), own.columns) for own in contents.examples]
    assert found == [("train", 2, (("site", "aa"),)), ("test", 1, (("site", "bb"),)), ("train", 0, ())]
    assert contents.classes == ("object",)


def test_images_that_nobody_marked_are_not_taken_for_background_unasked():
    files, texts = names("train/{n}.jpg", "test/{n}.jpg", count=5), {"train/0.xml": voc(TRUTH["a"])}
    assert "Only 1 of 5 images are annotated" in refusal(files, "detection", texts)
    assert counts(read(files, "detection", texts, missing_boxes="background")) == {"train": 5, "unlabelled": 5}
    assert counts(read(files, "detection", texts, missing_boxes="skip")) == {"train": 1, "unlabelled": 9}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (FORMATS["VOC"] | FORMATS["COCO"], "--set=data.exclude="),
        ({"a.xml": voc(TRUTH["a"])[:-20]}, "a.xml cannot be read"),
        ({"a.xml": voc(TRUTH["a"]).replace("<name>cat</name>", "")}, "'name' is missing"),
        ({"v.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
        ({"b.csv": "file,label,xmin,ymin,xmax,ymax\na.png,cat,1,2,,4"}, "line 2, has a box without"),
        ({"b.csv": "file,label,xmin,ymin,xmax,ymax\na.png,cat,1,2,x,4"}, "line 2, has `x`"),
        ({"b.csv": "file,label,xmin,ymin,xmax,ymax\na.png,,1,2,3,4"}, "no class"),
        ({"labels/a.txt": "0 0.5 0.5 0.1 0.1\n" * 3201}, "limit is 3,200"),
        ({}, "No boxes were found"),
    ],
)
def test_what_cannot_be_read_is_named(files, cause):
    assert cause in refusal(list(images()), "detection", saved(files))


def test_yolo_rows_in_pixels_are_refused():
    rows = "".join(f"0 {50 + n} 20 10 10\n" for n in range(9))
    prepare(write("source", images() | saved({"labels/a.txt": rows})), config=SMALL).refused("in shares")


@pytest.mark.parametrize(
    ("size", "sides", "seen"),
    [((300, 400), (60, 61), (336, 448)), ((900, 1200), (60, 61), (462, 630)), ((1500, 2000), (8, 9), (1500, 2000))],
)
def test_the_models_size_follows_the_objects(size, sides, seen):
    prepare(boxes.squares("source", size=size, sides=sides, train=3), config=SMALL[:3]).succeeded()
    dataset = Dataset.open("data")
    assert dataset.schema.frame == seen
    for example in dataset.examples("train"):
        for left, top, right, bottom, label, _ in np.rint(example["boxes"]).astype(int):
            inside = example["image"][top + 1 : bottom - 1, left + 1 : right - 1].mean(axis=(0, 1))
            np.testing.assert_allclose(inside, boxes.COLOURS[dataset.schema.classes[label]], atol=3)
