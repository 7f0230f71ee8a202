"""Finds siblings: images of one thing, such as a burst, a video's frames or augmented copies. No file name is used."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from pipeline.preparation.similarity import connected

LEAST_IMAGES = 8  # Fewer cannot show how far apart unrelated images are.
NEIGHBOURS = 20
# Two images are linked if their distance is under a share of that to their last neighbours. The share rises from the
# first of LINK_SHARES to the second as the lower quartile of the images' own shares falls between these.
LINK_SHARES, QUARTILES = (0.4, 0.6), (0.65, 0.35)
COPY_SHARE = 0.05
CLOUD, MOST_CLOUDS, MOST_BY_CHANCE = 1024, 50, 0.25
# A cluster with more members than there are neighbours is known by its isolation: it is whole at one of these
# distances, and gains no member for two more, which is half as far again.
LADDER, LEAST_ISOLATED = np.geomspace(0.02, 0.68, 18), 8
WHOLE_SHARE, LEAST_IN_A_CLASS = 0.8, 10  # What holds this much of a class cannot be held out.
LARGE_SHARE, LEAST_IN_A_SCENE = 0.25, 40  # What holds this much of several is a scene, as under one camera.
ALL_PAIRS_UP_TO, LEAF, TREES, TREES_SUFFICE_FOR = 2048, 512, 6, 16_384
SAME_PIXELS = 0.03  # Beyond this, thumbnails may only share a layout.
LEAST_CONTRAST = 1  # In grey levels.


class Likeness(NamedTuple):
    """A vector of length 1 for each image. One of zeros is like no other."""

    vectors: np.ndarray
    mirrored: int = 0  # How many of its last numbers change their sign in a mirror.
    across_splits: float = 2  # The longest link that may cost a source one of its own held-out images.


def of_features(features: np.ndarray) -> Likeness:
    vectors = features.astype(np.float32)
    vectors -= vectors.mean(axis=0)
    return Likeness(_standardized(vectors))


def of_thumbnails(thumbnails: np.ndarray) -> Likeness:
    """It ignores exposure, contrast and a mirror."""
    half = thumbnails.shape[2] // 2
    left, right, width = thumbnails[..., :half], thumbnails[..., : half - 1 : -1], thumbnails[0].size // 2
    halves = np.stack([left, left], axis=1, dtype=np.float32)
    halves[:, 0] += right
    halves[:, 1] -= right
    vectors = halves.reshape(len(halves), -1)
    even = vectors[:, :width]
    even -= even.mean(axis=1, keepdims=True)
    contrast = np.sqrt(np.einsum("ij,ij->i", vectors, vectors) / (4 * width))[:, None]
    vectors /= np.maximum(contrast, LEAST_CONTRAST)
    even -= even.mean(axis=0)
    vectors *= contrast >= LEAST_CONTRAST
    return Likeness(_standardized(vectors), width, SAME_PIXELS)


def find(likeness: Likeness, classes: np.ndarray, is_train: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the first row of its siblings, and whether it hangs together with too much of its class."""
    rows = np.arange(len(classes))
    others, distances = neighbours(likeness)

    is_train = np.ones(len(rows), bool) if is_train is None else is_train
    is_allowed = (is_train[:, None] == is_train[others]) | (distances < likeness.across_splits)

    def linked(is_link: np.ndarray, roots: np.ndarray = rows) -> np.ndarray:
        is_link = is_link & is_allowed
        for part in np.array_split(rows, min(10, len(rows) // 10_000 + 1)):  # In parts, to save memory.
            roots = connected(roots, part[np.nonzero(is_link[part])[0]], others[part][is_link[part]])
        return roots

    # Within its class, or a small class would pass for one group.
    ranks = np.clip(np.bincount(classes)[classes] // 2, 1, distances.shape[1] - 1)
    shares = _shares(others, distances, ranks)
    groups = linked(shares < _link_share(shares, likeness, ranks))
    is_chained = _is_too_wide(groups, classes, is_train) | (_held(groups, classes, LARGE_SHARE, LEAST_IN_A_SCENE) > 0)
    groups, clusters = np.where(is_chained, rows, groups), [rows]
    for low, high in zip([-1, *LADDER], LADDER, strict=False):
        clusters.append(linked((distances >= low) & (distances < high), clusters[-1]))
    for own, wider in zip(clusters[1:], clusters[3:], strict=False):
        sizes, is_too_wide = np.bincount(own)[own], _is_too_wide(own, classes, is_train)
        is_isolated = (sizes == np.bincount(wider)[wider]) & (sizes < len(rows))
        is_group = is_isolated & ~is_too_wide & (sizes >= LEAST_ISOLATED)
        groups = connected(groups, rows[is_group], own[is_group])
        is_chained = (is_chained | (is_isolated & is_too_wide)) & ~(is_group & (sizes >= LEAST_IN_A_SCENE))
    return groups, is_chained


def in_runs(groups: np.ndarray, rows: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """Joins the groups of some rows into `count` runs of consecutive ones for each class."""
    for label in np.unique(classes[rows]):
        for run in np.array_split(np.unique(groups[rows[classes[rows] == label]]), count):
            groups = connected(groups, run[1:], run[:-1])
    return groups


def neighbours(likeness: Likeness) -> tuple[np.ndarray, np.ndarray]:
    """[image, neighbour]: their rows and their cosine distances, the nearest first."""
    vectors, count = likeness.vectors, min(NEIGHBOURS + 1, len(likeness.vectors) - 1)
    even, odd = np.hsplit(vectors, [vectors.shape[1] - likeness.mirrored])
    others, distances = np.full((len(vectors), count), -1, np.int32), np.full((len(vectors), count), 9, np.float32)
    for leaf in _leaves(even):
        own, mirrored = even[leaf], odd[leaf]
        found = 1 - own @ own.T - np.abs(mirrored @ mirrored.T)
        np.fill_diagonal(found, 9)
        places = np.minimum(np.searchsorted(leaf, others[leaf]), len(leaf) - 1)
        is_known = leaf[places] == others[leaf]
        found[np.nonzero(is_known)[0], places[is_known]] = 9
        found = np.hstack([distances[leaf], found])
        nearest = np.argpartition(found, count, axis=1)[:, :count]
        earlier = np.take_along_axis(others[leaf], np.minimum(nearest, count - 1), axis=1)
        others[leaf] = np.where(nearest < count, earlier, leaf[np.maximum(nearest - count, 0)])
        distances[leaf] = np.take_along_axis(found, nearest, axis=1)
    order = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(others, order, axis=1), np.take_along_axis(distances, order, axis=1)


def _shares(others: np.ndarray, distances: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Each distance, as a share of how far the two images' neighbours of these ranks are."""
    reach = distances[np.arange(len(ranks)), ranks]
    return np.asarray(np.maximum(distances, 1e-5) / np.maximum((reach[:, None] + reach[others]) / 2, 1e-5))


def _link_share(shares: np.ndarray, likeness: Likeness, ranks: np.ndarray) -> float:
    """Simple images lie close by chance. So it must link far more of them than of a normal cloud of their shape."""
    generator, count = np.random.RandomState(0), min(len(shares), CLOUD)
    rows, by_chance = generator.choice(len(shares), count, replace=False), []
    for _ in range(min(MOST_CLOUDS, 2 * CLOUD // count)):
        cloud = generator.standard_normal((count, count)).astype(np.float32) @ likeness.vectors[rows]
        cloud /= np.linalg.norm(cloud, axis=1, keepdims=True) + 1e-6
        by_chance.append(_shares(*neighbours(likeness._replace(vectors=cloud)), ranks[rows]))
    highest = np.interp(-np.quantile(shares[:, 0], 0.25), np.negative(QUARTILES), LINK_SHARES)
    for share in np.linspace(highest, COPY_SHARE, 12):
        # Plain copies are no evidence for looser links. Each pair is listed twice.
        found = ((shares < share) & (shares >= COPY_SHARE * (share > COPY_SHARE))).sum() / 2
        expected = np.mean(np.less(by_chance, share)) * shares.size / 2
        if expected <= MOST_BY_CHANCE * found and special.gammainc(found, expected) < 0.001:
            return float(share)
    return 0


def _leaves(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Sorted rows to compare with each other. Trees halve a large set where it varies most, so siblings seldom part."""
    generator, is_small = np.random.RandomState(0), len(vectors) <= ALL_PAIRS_UP_TO
    # Each further cut parts about a fifth of the siblings, so a larger set needs more trees.
    trees = 1 if is_small else round(TREES * max(1, len(vectors) / TREES_SUFFICE_FOR) ** (1 / 3))
    pending = [np.arange(len(vectors))] * trees
    while pending:
        rows = pending.pop()
        if is_small or len(rows) <= LEAF:
            yield np.sort(rows)
            continue
        sample = vectors[generator.choice(rows, LEAF // 4)]
        sample -= sample.mean(axis=0)
        direction = sample.T @ (sample @ sample[0])
        heights = np.concatenate([vectors[part] @ direction for part in np.array_split(rows, len(rows) // LEAF)])
        pending += np.array_split(rows[np.argsort(heights, kind="stable")], 2)


def _standardized(centred: np.ndarray) -> np.ndarray:
    """In place. The floor keeps rounding noise in a constant column from counting."""
    deviations = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    centred /= deviations + 0.01 * deviations.mean() + 1e-6
    centred /= np.sqrt(np.einsum("ij,ij->i", centred, centred))[:, None] + 1e-6
    return centred


def _is_too_wide(groups: np.ndarray, classes: np.ndarray, is_train: np.ndarray) -> np.ndarray:
    """Which images are in a group that is a whole class or a scene. A small class may be one thing, unless most are."""
    is_class = _held(groups, classes, WHOLE_SHARE, 2) > 0
    if is_class.mean() <= 0.5:
        is_class = _held(groups, classes, WHOLE_SHARE, LEAST_IN_A_CLASS) > 0
    # Half of a class is enough where the source has chosen to hold out some of it.
    is_divided = np.isin(groups, np.intersect1d(groups[is_train], groups[~is_train]))
    is_class |= is_divided & (_held(groups, classes, 0.51, LEAST_IN_A_CLASS) > 0)
    is_mixed = _held(groups, classes, LARGE_SHARE, LEAST_IN_A_CLASS // 2) >= min(2, classes.max() + 1)
    return np.asarray(is_class | (is_mixed & (np.bincount(groups)[groups] >= LEAST_IN_A_SCENE)))


def _held(groups: np.ndarray, classes: np.ndarray, share: float, least: int) -> np.ndarray:
    """For each image, of how many classes its group has this share, and at least so many images."""
    _, firsts, counts = np.unique(groups * len(classes) + classes, return_index=True, return_counts=True)
    is_held = counts >= np.maximum(share * np.bincount(classes)[classes[firsts]], least)
    return np.bincount(groups[firsts[is_held]], minlength=len(groups))[groups]
