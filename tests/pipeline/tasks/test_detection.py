"""The arithmetic of boxes: COCO's metrics, the kinds of error, thresholds, corrections and tiles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from configs.errors import InputError
from configs.schema import Data
from configs.sections.operating_point import OperatingPoint
from pipeline.fields import Field
from pipeline.formats import boxes, geometry
from pipeline.formats.samples import upright
from pipeline.formats.tiling import OVERLAP, Tiling
from pipeline.tasks.detection import edits, errors, thresholds
from pipeline.tasks.detection.metrics import Precision
from pipeline.tasks.detection.task import Detection

SCHEMA = Detection.schema_for(Data(kind="boxes", size=(200, 200), fit="pad"), "abc")


def random_batch(seed, images, slots):
    """Sources of twice the model's size. Whole pixels and few scores make ties and exact thresholds common."""
    random, truths = np.random.default_rng(seed), np.zeros((images, 25, 6))
    for own in truths:
        count = random.integers(8)
        starts = random.integers(0, 10, (count, 2)) * 8
        rows = [starts, starts + random.choice([8, 16, 20, 48, 60], (count, 2)), random.integers(0, 3, (count, 1))]
        own[:count] = np.hstack([*rows, random.choice([1, 1, 1, -1], (count, 1))])
    near = np.take_along_axis(truths, random.integers(0, 7, (images, slots, 1)), 1)
    corners = (near[..., :4] + random.choice([0, 0, 0, 2, -2, 4], (images, slots, 4))).clip(0)
    corners[..., 2:] = np.maximum(corners[..., 2:], corners[..., :2] + 1)
    labels = np.where(random.random((images, slots)) < 0.8, near[..., 4], 0).astype(int)
    scores = -np.sort(-random.integers(1, 20, (images, slots)) / 20)
    outputs = {"boxes": corners, "class_id": labels, "scores": scores, "count": (scores > 0.5).sum(axis=1)}
    return outputs | {"truth/boxes": truths, "size": np.full((images, 2), 400)}


@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([3, 12, 160]))
def test_average_precision_is_that_of_pycocotools(seed, images, slots):
    batch, truth = random_batch(seed, images, slots), COCO()
    rows = [(image, own) for image, each in enumerate(batch["truth/boxes"]) for own in each if own[5]]

    def bbox(own):
        return [*2 * own[:2], *2 * (own[2:4] - own[:2])]

    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label} for label in range(3)],
        "annotations": [
            {"id": number, "image_id": image, "category_id": int(own[4]), "iscrowd": int(own[5] < 0)}
            | {"bbox": bbox(own), "area": np.prod(bbox(own)[2:])}
            for number, (image, own) in enumerate(rows, 1)
        ],
    }
    truth.createIndex()
    found = [
        [image, *bbox(batch["boxes"][image, slot]), batch["scores"][image, slot], batch["class_id"][image, slot]]
        for image, slot in np.ndindex(images, slots)
    ]
    theirs = COCOeval(truth, truth.loadRes(np.array(found)), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()

    kept = Precision(SCHEMA).keep(batch)
    whole, *sizes = (Precision(SCHEMA, size).values(kept) for size in range(4))
    ours = np.nan_to_num([whole["map"], whole["map50"], *(own["map"] for own in sizes)], nan=-1)
    np.testing.assert_allclose(ours, theirs.stats[[0, 1, 3, 4, 5]], atol=1e-9)


def test_each_error_is_of_one_kind():
    truth = np.array([[100 * n, 0, 100 * n + 50, 50, 0, -1 if n == 4 else 1] for n in range(5)], float)
    found = truth[[0, 0, 1, 2, 4, 3], :4] + np.array([[0], [0], [0], [20], [0], [900]])
    labels = np.array([0, 0, 1, 0, 0, 0])
    kinds = [(errors.KINDS[kind], *rows) for kind, *rows in errors.sort(truth, found, labels)]
    assert kinds[:3] == [("found", 0, 0), ("wrong class", 1, 2), ("misplaced", 2, 3)]
    assert kinds[3:] == [("false", -1, 1), ("false", -1, 5), ("missed", 3, -1)]
    doubts = errors.doubts(truth, np.column_stack([found, labels, np.ones(6)]), 6)
    mended = edits.apply(truth, [edit for *_, own in doubts for edit in own], (2000, 2000), "")
    assert sorted(kind for kind, *_ in errors.sort(mended, found, labels)) == [errors.FOUND] * 4 + [errors.FALSE]


@pytest.mark.parametrize("seed", range(3))
def test_thresholds_reach_what_is_asked_on_new_examples(seed):
    random = np.random.default_rng(seed)

    def drawn():
        scores = random.random((400, 10))
        hits = (random.random(scores.shape) < scores)[..., None].astype(np.int16)
        truths = hits.sum(axis=1)[:, None]
        return {"scores": scores, "class_id": 0 * hits[..., 0], "hits": hits, "skips": 0 * hits, "truths": truths}

    def reached(**point):
        is_kept = new["scores"] >= thresholds.choose(held, OperatingPoint(**point), ["a"])
        return new["hits"][is_kept].mean(), new["hits"][is_kept].sum() / new["hits"].sum()

    held, new = drawn(), drawn()
    assert reached() == pytest.approx((0.69, 0.85), abs=0.05)  # The best F1 is at a score of 0.38.
    assert reached(least_precision=0.9)[0] == pytest.approx(0.9, abs=0.03)
    assert reached(least_recall={"a": 0.97})[1] == pytest.approx(0.97, abs=0.015)


def test_two_runtimes_may_differ_in_order_and_in_a_faint_box_but_in_no_kept_one():
    corners = np.arange(80, dtype=np.float32).reshape(1, 20, 4) * 9
    expected = {"boxes": corners, "scores": np.linspace(1, 0, 20)[None], "class_id": np.zeros((1, 20), int)}
    expected["count"], task = np.array([5]), Detection(SCHEMA, {})

    def agrees(moved):
        found = {name: own[:, ::-1].copy() if own.ndim > 1 else own for name, own in expected.items()}
        found["boxes"][0, moved] += 1000
        return all(np.array_equal(own, expected[name]) for name, own in task.aligned(found, expected).items())

    assert [agrees(moved) for moved in ([], [0], [19], [0, 1, 2])] == [True, True, False, False]


@given(st.integers(1, 8), st.integers(0, 4), st.integers(0, 6))
def test_boxes_turn_with_their_image(orientation, top, left):
    image = np.zeros((8, 12, 1))
    image[top : top + 3, left : left + 5] = 1
    rows, columns, _ = np.nonzero(upright(image, orientation))
    found = boxes.upright(np.array([[left, top, left + 5, top + 3]]), (8, 12), orientation)
    assert found.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]


@given(st.integers(1, 300), st.integers(1, 300))
def test_padding_keeps_an_images_shape_and_boxes_come_back_from_it(height, width):
    fitted = geometry.fit(np.full((height, width, 1), 255, np.uint8), (200, 200, 1), how="pad")[..., 0]
    rows, columns = fitted.any(axis=1).sum(), fitted.any(axis=0).sum()
    assert fitted[:rows, :columns].all() and abs(min(rows, columns) - 200 * min(height, width) / max(height, width)) < 1
    whole = SCHEMA.fields["boxes"].restore(np.float32([[0, 0, columns, rows]]), (height, width), SCHEMA)
    np.testing.assert_allclose(whole, [[0, 0, width, height]], 1e-6)


@given(st.integers(20, 900), st.integers(200, 900))
def test_tiles_overlap_and_join_into_the_image(height, width):
    tiling = Tiling.of((height, width), 40)
    for axis, (length, side) in enumerate(zip(*tiling, strict=True)):
        starts = tiling.starts(axis)
        assert starts[-1] + side == length and (side - np.diff(starts) >= OVERLAP * side).all()
        assert (starts[:, None] + np.arange(side)).ravel()[tiling.joined(axis)].tolist() == list(range(length))


@given(st.lists(st.tuples(*[st.integers(0, 9999)] * 4, st.integers(-1, 2)), min_size=1))
def test_a_correction_reads_back(found):
    classes = ("red fox", "7", "a;b")
    assert list(edits.parse(edits.spell(found, classes), classes, "1.jpg")) == found


@pytest.mark.parametrize(
    ("text", "cause"), [("a", "four corners"), ("a 1 2 3", "four"), ("d 1 2 3 4", "d is no class")]
)
def test_a_correction_that_is_no_box_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        edits.parse(text, "abc", "1.jpg")


@pytest.mark.parametrize(("lowest", "warns"), [(0.6, True), (0.1, False)])
def test_a_model_that_fills_every_slot_warns_of_more_objects(lowest, warns):
    outputs = {"boxes": np.ones((2, 4)), "scores": np.array([0.9, lowest]), "class_id": np.zeros(2, int)}
    task = Detection(SCHEMA, {"scores": Field((2,), "float32")})
    warning = task.present(outputs | {"threshold": np.full(3, 0.5)}).warning
    assert warning.startswith("there may be over 2 objects") if warns else warning == ""
