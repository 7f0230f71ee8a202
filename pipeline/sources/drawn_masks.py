"""Makes the masks that a source only implies: from several masks, from outlines, or from none."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from configs.errors import InputError
from pipeline.formats import decoding, geometry, masks, recognition
from pipeline.formats.recognition import UnreadableImageError
from pipeline.machines.capacity import usable_cores
from pipeline.sources.folders import natural_order, some
from pipeline.sources.items import Contents, FileExample, Rejection, SourceFile
from pipeline.sources.survey import Survey

FOLDER, BACKGROUND = ".drawn", "background"
MOST_MISSING, FEW = 0.2, 3


class Drawing(NamedTuple):
    example: FileExample  # With its image alone.
    draw: Callable[[dict[str, int]], bytes]  # From each class's number to a mask's file.


def add(contents: Contents, drawings: Sequence[Drawing], classes: Sequence[str], survey: Survey) -> None:
    """`classes` are those beside the background."""
    names = [BACKGROUND, *(name for name in dict.fromkeys(classes) if name not in (BACKGROUND, masks.NO_CLASS))]
    if len(names) > masks.IGNORED:
        raise InputError(
            f"The source has {len(names):,} classes ({some(names)}), and masks take {masks.IGNORED}. Merge some."
        )
    numbers = {name: number for number, name in enumerate(names)}
    legend = tuple((str(number), name) for name, number in numbers.items()) if classes else ()

    def finish(drawing: Drawing) -> FileExample | Rejection:
        example, image = drawing.example, drawing.example.files[0]
        try:
            content = drawing.draw(numbers | {masks.NO_CLASS: masks.IGNORED})
        except (UnreadableImageError, OSError) as error:
            return Rejection(image.name, example.id, example.split, f"its mask cannot be drawn: {error}")
        return example._replace(files=(image, survey.save(f"{image.name} (mask)", content, FOLDER)), legend=legend)

    with ThreadPoolExecutor(min(8, usable_cores())) as pool:
        for result in pool.map(finish, drawings):
            if isinstance(result, Rejection):
                contents.rejected.append(result)
            else:
                contents.examples.append(result)


def add_layered(contents: Contents, layered: Sequence[tuple[FileExample, list[str]]], survey: Survey) -> None:
    """Each example has its image and then its masks, each of one object or class, whose name is in the list."""

    def drawing(example: FileExample, names: list[str]) -> Drawing:
        def draw(numbers: dict[str, int]) -> bytes:
            limit = survey.config.limits.max_megapixels
            whole, areas, is_upright = np.zeros((0, 0, 1), np.uint8), np.zeros(0), True
            for file, name in zip(example.files[1:], names, strict=True):
                mask = masks.read(file.read(), name=file.name, max_megapixels=limit)
                covered = (mask.values > (127 if mask.palette is None and mask.values.max() == 255 else 0))[..., None]
                if not whole.size:
                    whole, areas = np.zeros(covered.shape, np.uint8), np.full(covered.shape, np.inf, np.float32)
                covered, is_upright = geometry.resize(covered, whole.shape, "nearest"), is_upright and mask.is_upright
                area = covered.sum()
                on_top = covered & (areas > area)  # Where masks overlap, the smaller shows.
                whole[on_top], areas[on_top] = numbers[name], area
            return masks.encode(whole, is_upright=is_upright)

        return Drawing(example, draw)

    classes = sorted({name for _, names in layered for name in names}, key=natural_order)
    add(contents, [drawing(*own) for own in layered], classes, survey)


def add_unmasked(contents: Contents, unmasked: Sequence[FileExample], reason: str, survey: Survey) -> None:
    """A few masks may be lost. Where many are missing, those images may show nothing to mark."""
    choice, total = survey.data.missing_masks, len(unmasked) + len(contents.examples)
    folders = [{own.files[0].name.rpartition("/")[0] for own in part} for part in (unmasked, contents.examples)]
    if (
        choice is None
        and len(unmasked) >= FEW
        and (len(unmasked) > MOST_MISSING * total or folders[0].isdisjoint(folders[1]))
    ):
        survey.doubt(
            f"{len(unmasked):,} of {total:,} images have no mask, such as {unmasked[0].files[0].name}. If they show "
            "nothing to mark, add --set=data.missing_masks=background. If nobody has marked them yet, set it to skip."
        )
    if choice == "background":
        legend, first = contents.examples[0].legend if contents.examples else (), len(contents.examples)
        add(contents, [Drawing(own, lambda _, own=own: blank(own.files[0], survey)) for own in unmasked], (), survey)  # type: ignore[misc]
        contents.examples[first:] = [own._replace(legend=legend) for own in contents.examples[first:]]
        contents.reading += f"; {len(unmasked):,} images with no mask are all background"
    elif choice == "skip":
        contents.unlabelled += [own.files[0] for own in unmasked]
    else:
        contents.rejected += [Rejection(own.files[0].name, own.id, own.split, reason) for own in unmasked]


def canvas(image: SourceFile, size: tuple[int, int] | None, survey: Survey) -> np.ndarray:
    """Zeros, of the width and height that were stated for an image, or else of its own."""
    width, height = size or decoding.upright_size(image.read())
    recognition.check_size(width, height, image.name, survey.config.limits.max_megapixels)
    return np.zeros((height, width), np.uint8)


def blank(image: SourceFile, survey: Survey) -> bytes:
    return masks.encode(canvas(image, None, survey), is_upright=True)
