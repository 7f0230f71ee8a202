"""ICC colour profiles: whether one matters, and converting from it to sRGB."""

import functools
import itertools

import numpy as np

IGNORED = "a colour profile other than sRGB was ignored; data.apply_color_profile=true converts to sRGB"
CHANNELS = {"gray": 1, "rgb": 3, "cmyk": 4}
TOLERANCE = 4  # Of 255. The many profiles that are called sRGB differ from each other by less.


@functools.lru_cache(maxsize=16)
def changes_colours(profile: bytes, colour_space: str) -> bool:
    """Judges by what the profile does, not by its name. As in a viewer, a broken or unsuited one does nothing."""
    if profile[16:20].strip().lower() != colour_space.encode():
        return False
    levels = itertools.product((0, 16, 64, 128, 192, 255), repeat=CHANNELS[colour_space])
    probe = np.array([list(levels)], np.uint8)
    try:
        converted = to_srgb(probe, profile, colour_space)
    except (RuntimeError, ValueError):
        return False
    return colour_space == "cmyk" or int(np.abs(converted.astype(int) - probe).max()) > TOLERANCE


def to_srgb(samples: np.ndarray, profile: bytes, colour_space: str) -> np.ndarray:
    """Keeps the depth and any alpha. Grey stays grey."""
    import imagecodecs

    colours, alpha = np.split(samples, [CHANNELS[colour_space]], axis=2)
    converted = imagecodecs.cms_transform(
        (colours[..., 0] if colour_space == "gray" else colours).copy(),
        profile,
        imagecodecs.cms_profile("srgb"),
        colorspace=colour_space,
        outcolorspace="rgb",
    )
    return np.concatenate([converted[..., 1:2] if colour_space == "gray" else converted, alpha], axis=2)
