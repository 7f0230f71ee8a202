"""Which true box each point and each proposal answers for, and their losses: quality focal loss, and GIoU."""

import numpy as np
import tensorflow as tf

from pipeline.formats.boxes import CLASS, REAL, STATE
from trainer import randomness
from trainer.model import Tensors
from trainer.models.detection_head import BoxHead, Proposals, sides

SPREAD = 0.15  # Of the Gaussian that is a class's target, as a share of its box's sides.
USUAL_MASS = 10  # The sum of that Gaussian. Each point of a box with less weighs more.
REGIONS, JITTER, LEAST_OVERLAP = 32, 0.1, 0.4
PLACEMENT_WEIGHT = 2
FAR = 1e3


def overlaps(some: tf.Tensor, others: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """IoU and generalised IoU, of boxes that broadcast."""

    def area(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        width, height = tf.unstack(tf.nn.relu(high - low), axis=-1)
        return width * height

    (low, high), (other_low, other_high) = tf.split(some, 2, -1), tf.split(others, 2, -1)
    shared = area(tf.maximum(low, other_low), tf.minimum(high, other_high))
    union = area(low, high) + area(other_low, other_high) - shared + 1e-6
    hull = area(tf.minimum(low, other_low), tf.maximum(high, other_high)) + 1e-6
    return shared / union, shared / union + union / hull - 1


def losses(head: BoxHead, found: Proposals, truth: tf.Tensor, size: tuple[int, int]) -> Tensors:
    """`truth` may reach outside the image of this size. A box that lies mostly there is ignored."""
    classes, random, points = found.logits.shape[3], randomness.current(), found.points.reshape(-1, 2)
    corners = tf.minimum(tf.nn.relu(truth[..., :4]), np.float32([size[1], size[0]] * 2))
    visible = overlaps(corners, truth[..., :4])[0]
    is_there, is_ignored = _flag(visible > 0), _flag((visible < 0.5) | (truth[..., STATE] < REAL))
    one_hot = _flag(tf.equal(truth[..., CLASS, None], np.arange(classes, dtype=np.float32)))
    rows = tf.concat([corners, is_ignored[..., None], one_hot], axis=2)

    # A point belongs to the box whose centre is nearest, in units of that box's sides.
    centres, spans = (corners[..., :2] + corners[..., 2:]) / 2, tf.maximum(sides(corners), 4 * float(points[0, 0]))
    across, down = (tf.square((points[:, n, None] - centres[:, None, :, n]) / spans[:, None, :, n]) for n in (0, 1))
    distance, owners = _nearest(across + down + (FAR * (1 - is_there) + 0.25 * is_ignored)[:, None])
    boxes, ignored, labels = tf.split(owners @ rows, [4, 1, classes], axis=2)
    gaussian, counts = (
        tf.exp(-distance / (2 * SPREAD**2)) * _flag(distance < 0.25),
        1 - ignored * _flag(distance < 0.75),
    )
    mass = owners @ tf.matmul(owners, gaussian, transpose_a=True)
    weights = counts * tf.where(gaussian > 0, tf.sqrt(USUAL_MASS / (mass + 1)), 1)
    logits, proposed = (
        tf.reshape(found.logits, (-1, len(points), classes)),
        tf.reshape(found.boxes, (-1, len(points), 4)),
    )
    first = _stage(logits, proposed, boxes, labels, gaussian, weights)

    # The second stage learns from proposals that are drawn where objects are, or seem to be.
    interest = tf.square(tf.sigmoid(tf.reduce_max(logits, axis=2)) + gaussian[..., 0] / 2) * weights[..., 0]
    keys = tf.math.log(random.uniform((len(points),), 1e-7)) / (interest + 1e-9)
    places = tf.math.top_k(keys, min(REGIONS, len(points))).indices
    regions = tf.stop_gradient(tf.gather(proposed, places, batch_dims=1))
    regions += sides(regions) * random.uniform(tuple(regions.shape[1:]), -JITTER, JITTER)
    gap, owners = _nearest(1 - overlaps(regions[:, :, None], corners[:, None])[0] * is_there[:, None])
    boxes, ignored, labels = tf.split(owners @ rows, [4, 1, classes], axis=2)
    counts = 1 - ignored * _flag(gap < 0.9)
    second = _stage(*head.refine(found, regions, training=True), boxes, labels, _flag(1 - gap > LEAST_OVERLAP), counts)

    loss = first[0] + second[0] + PLACEMENT_WEIGHT * (first[1] + second[1])
    return {
        "loss": loss,
        "classes": first[0],
        "placement": first[1],
        "refined_classes": second[0],
        "refined_placement": second[1],
    }


def _stage(
    logits: tf.Tensor, found: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor, shares: tf.Tensor, weights: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The losses of the classes and of the corners. A score is to foretell its box's IoU, times its share."""
    iou, generalised = (own[..., None] for own in overlaps(found, boxes))
    targets, total = labels * shares * tf.stop_gradient(iou), tf.maximum(tf.reduce_sum(weights * shares), 1)
    focal = (tf.nn.softplus(logits) - logits * targets) * tf.square(tf.sigmoid(logits) - targets)
    return tf.reduce_sum(weights * focal) / total, tf.reduce_sum(weights * shares * (1 - generalised)) / total


def _nearest(distances: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The least along the last axis, and where it lies as a one-hot row. Equals share the one."""
    least = tf.reduce_min(distances, axis=2, keepdims=True)
    is_least = _flag(distances <= least + 1e-6)
    return least, is_least / tf.reduce_sum(is_least, axis=2, keepdims=True)


def _flag(holds: tf.Tensor) -> tf.Tensor:
    return tf.cast(holds, tf.float32)
