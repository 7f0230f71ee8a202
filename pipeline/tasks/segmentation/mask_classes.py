"""Chooses a dataset's classes from the values in all of its masks, and turns values into class numbers."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from configs.errors import InputError
from pipeline.formats.masks import COLOUR, IGNORED, NEAR, Colour, Mask

MAX_UNNAMED_CLASSES = 200  # COCO-Stuff has 182.
MAX_TRACKED_VALUES = 300  # Past any dataset's classes, so photos given as masks cost no memory.
MAX_EDGE_VALUES = 8
GREY = 0x010101
AS_ONE_CLASS = "If all are objects of one class, add --set='data.mask_values={0: background, other: object}'."


@dataclasses.dataclass(frozen=True)
class Found:
    """What some masks hold. `a | b` joins two in any order, and `Found()` is that of no mask."""

    values: frozenset[int] = frozenset()
    solid: frozenset[int] = frozenset()  # Those that fill 2x2 pixels somewhere, as a blend along an edge does not.
    palette: frozenset[tuple[int, int]] = frozenset()  # Indices in use, with each 0xRRGGBB that they are shown in.

    def __or__(self, other: "Found") -> "Found":
        palette = frozenset(sorted(self.palette | other.palette, key=lambda entry: entry[::-1])[:MAX_TRACKED_VALUES])
        return Found(_lowest(self.values | other.values), _lowest(self.solid | other.solid), palette)

    def to_json(self) -> dict[str, list]:
        return {"values": sorted(self.values), "solid": sorted(self.solid), "palette": sorted(self.palette)}

    @classmethod
    def from_json(cls, saved: dict[str, list]) -> "Found":
        return cls(frozenset(saved["values"]), frozenset(saved["solid"]), frozenset(map(tuple, saved["palette"])))


@dataclasses.dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    numbers: dict[int, int]  # Each value in the masks, with its class number or IGNORED.
    colours: tuple[Colour, ...] | None  # Each class's colour in the masks, if they have colours.
    reading: str  # How the masks were taken, for the summary.
    warnings: tuple[str, ...] = ()


def found_in(mask: Mask) -> Found:
    values, corner = mask.values, mask.values[:-1, :-1]
    is_solid = (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    used, table = _distinct(values), [] if mask.palette is None else mask.palette.tolist()
    shown = frozenset((index, int.from_bytes(bytes(table[index]), "big")) for index in used if index < len(table))
    return Found(used, _distinct(corner[is_solid]), shown)


def binary_cut(values: Sequence[Sequence[int]], edges: Sequence[str], ignore_label: int | None) -> int | None:
    """The least value that is the object, if the masks have one class beside the background under several values."""
    if ignore_label is not None or max(own[-1] for own in values) > 255:
        return None
    if "area" not in edges and edges.count("soft") > edges.count("unclear"):
        return 128
    is_of_two_tools = {(0, 1), (0, 255)} <= set(map(tuple, values)) <= {(0,), (1,), (255,), (0, 1), (0, 255)}
    return 1 if is_of_two_tools else None


def check_not_instances(values: Sequence[Sequence[int]]) -> None:
    """Objects are numbered from 1 in each mask, or get colours at random. Classes come and go in any order."""
    objects = [[value for value in own if value not in (0, 255)] for own in values]
    counts, uses = set(map(len, objects)) - {0}, collections.Counter(itertools.chain(*objects))
    is_counted = len(counts) > 2 and np.mean([not own or own[-1] == len(own) for own in objects]) >= 0.95
    if is_counted or (len(uses) > 20 and len(values) > 4 and np.median(list(uses.values())) == 1):
        raise InputError(
            f"The masks seem to number objects, not classes: they hold from {min(counts)} to {max(counts)} values "
            f"beside the background. {AS_ONE_CLASS} If each value is a class, name them all in data.classes."
        )


def choose(
    found: Found, *, names: Sequence[str] | None = None, ignore_label: int | None = None, cut: int | None = None
) -> Classes:
    """`names` and `ignore_label` are data.classes and data.ignore_label. Raises InputError for unusable masks."""
    is_coloured = max(found.values, default=0) >= COLOUR
    if is_coloured and any(index * GREY != colour for index, colour in found.palette):
        raise InputError(
            "Some masks have a palette, whose indices are classes, and others have RGB colours. Save all the same way."
        )
    cut = (cut or 128 * _is_near_black_and_white(found.values)) if len(names or "01") == 2 else None
    # What each value stands for: its number, or its colour as 0xRRGGBB.
    labels = {value: _label(value, is_coloured, cut) for value in found.values}
    kept = sorted(set(labels.values()))
    if ignore_label is None and not is_coloured and _has_void(kept):
        ignore_label = 255
    kept = [label for label in kept if label != ignore_label]
    spell = "#{:06x}".format if is_coloured else str
    _check_count(found, kept, [spell(label) for label in kept], is_trusted=bool(cut or names))
    if names and len(names) != len(kept):
        if is_coloured or kept[-1] >= len(names) or len(names) > IGNORED:
            raise InputError(
                f"data.classes has {len(names)} names, but the masks hold {len(kept)} classes: "
                f"{listed([spell(label) for label in kept])}. Give a name for each, in that order, "
                "or set data.ignore_label to a value that is no class."
            )
        kept = [label for label in range(len(names) + 1) if label != ignore_label][: len(names)]  # Some are absent.
    places = {label: number for number, label in enumerate(kept)}
    shown = {label: label for label in kept} if is_coloured else dict(sorted(found.palette))
    kind = "colours" if is_coloured else "palette indices" if found.palette else "values"
    reading = f"the masks' {kind} {listed([spell(label) for label in kept])} are the classes"
    if names:
        reading = (
            f"the masks' classes are {listed([f'{n} = {spell(own)}' for n, own in zip(names, kept, strict=True)])}"
        )
    if cut:
        reading += f", and every value from {cut} up counts as 255"
    if ignore_label is not None and ignore_label in labels.values():
        reading += f", and {spell(ignore_label)} is ignored (data.ignore_label)"
    varies = "the masks' palettes differ, and their indices are the classes; if the colours are, save them as RGB"
    return Classes(
        names=tuple(names or map(spell, kept)),
        numbers={value: places.get(label, IGNORED) for value, label in labels.items()},
        colours=_colours(kept, shown),
        reading=reading,
        warnings=(varies,) if not is_coloured and len(shown) < len(found.palette) else (),
    )


def _label(value: int, is_coloured: bool, cut: int | None) -> int:
    if cut:
        return 255 * (value >= cut)
    if is_coloured:
        return value - COLOUR if value >= COLOUR else min(value, 255) * GREY
    return value


def _is_near_black_and_white(values: frozenset[int]) -> bool:
    """As a JPEG mask is after it was converted to PNG. Class numbers don't crowd below 255."""
    whites = {value for value in values if value > NEAR}
    return len(whites) > 2 and min(whites) >= 255 - NEAR and max(whites) <= 255


def _has_void(labels: list[int]) -> bool:
    """255 beside small numbers, but not as the white of 0 and 255, or the last of greys such as 0, 128 and 255."""
    return len(labels) > 2 and labels[-1] == 255 and labels[-2] < min(max(64, 2 * len(labels)), 254)


def _check_count(found: Found, kept: list[int], spelled: list[str], is_trusted: bool) -> None:
    on_edges = len(found.values - found.solid)
    looks_blended = on_edges > max(MAX_EDGE_VALUES, len(found.values) / 2) or len(kept) > MAX_UNNAMED_CLASSES
    if len(kept) > IGNORED or (looks_blended and not is_trusted):
        count = f"{len(found.values)}{' or more' * (len(found.values) == MAX_TRACKED_VALUES)}"
        raise InputError(
            f"The masks hold {count} different values ({listed(spelled)}), as antialiased or smoothly resized masks "
            "do, and photos, which --config=pairs_sharp learns. Save masks with hard edges, and resize with nearest "
            "neighbour. If each value is a class, "
            f"name them all in data.classes, which takes up to {IGNORED}. {AS_ONE_CLASS}"
        )
    if len(kept) < 2:
        raise InputError(
            f"The masks hold {f'only the class {spelled[0]}' if kept else 'no class'}, and a model needs two. "
            "Check the masks, and data.ignore_label."
        )


def _colours(kept: list[int], shown: dict[int, int]) -> tuple[Colour, ...] | None:
    """None unless they tell the classes apart to the eye, which a palette that maps 1 to (1, 1, 1) does not."""
    if any(label not in shown for label in kept) or all(shown[label] == label * GREY for label in kept):
        return None
    colours = tuple((shown[label] >> 16, shown[label] >> 8 & 255, shown[label] & 255) for label in kept)
    return colours if len(set(colours)) == len(colours) else None


def distinct(values: np.ndarray) -> np.ndarray:
    flat = values.ravel()
    run_starts = flat[1:][flat[1:] != flat[:-1]]  # Masks are long runs, so this leaves little to sort.
    return np.unique(np.append(flat[:1], run_starts))


def _distinct(values: np.ndarray) -> frozenset[int]:
    return frozenset(distinct(values)[:MAX_TRACKED_VALUES].tolist())


def _lowest(values: frozenset[int]) -> frozenset[int]:
    return frozenset(sorted(values)[:MAX_TRACKED_VALUES])


def listed(words: list[str]) -> str:
    return ", ".join(words if len(words) <= 24 else [*words[:8], "...", words[-1]])
