"""Grey images with a thin, rare foreground, as from a microscope."""

import numpy as np
from PIL import Image, ImageDraw

from tests.support import backbones, photos
from tests.support.pictures import write

VOID = 7


def fibres(folder, height=60, width=80, **splits):
    """`splits` give the counts of images. Each mask holds 0 and 1, and its top rows VOID, which is to be ignored."""
    files, random = {}, np.random.default_rng(0)
    for split, count in splits.items():
        for number in range(count):
            drawing = Image.new("L", (width, height))
            ends = [(0, random.integers(height)), (width, random.integers(height))]
            ImageDraw.Draw(drawing).line(ends, 1, 3)
            mask = np.array(drawing)
            files[f"{split}/images/{number}.png"] = (random.integers(40, 100, mask.shape) + 90 * mask).astype(np.uint8)
            mask[:4] = VOID
            files[f"{split}/masks/{number}.png"] = mask
    return write(folder, files)


def specks(folder, **splits):
    """Each image has four squares of three pixels. In val, one of them is faint."""
    files, random = {}, np.random.default_rng(0)
    for split, count in splits.items():
        for number in range(count):
            mask, pixels = np.zeros((120, 160), np.uint8), random.integers(60, 70, (120, 160), np.uint8)
            for place, top in enumerate(random.integers(0, 117, 4)):
                spot = slice(top, top + 3), slice(40 * place + number, 40 * place + number + 3)
                mask[spot], pixels[spot] = 1, 85 if (split, place) == ("val", 0) else 250
            files |= {f"{split}/images/{number}.png": pixels, f"{split}/masks/{number}.png": mask}
    return write(folder, files)


def small(preset="masks", backbone=backbones.dinov2, steps=40):
    settings = {"data.size": "[48,64]", "data.channels": 1, "data.ignore_label": VOID, "model.width": 8}
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    kept = [flag for flag in photos.small(preset, backbone, steps=steps) if "size" not in flag]
    return [*kept, *flags, "--batch_size=4", "--source=source"]
