"""What each metric means, which way is better, and how many of its digits are worth showing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

MOST_DIGITS = 4


class Meaning(NamedTuple):
    higher_is_better: bool
    text: str
    lowest: float = 0
    highest: float = math.inf


def _share(text: str) -> Meaning:
    return Meaning(True, text, 0, 1)


_NOT_INCEPTION = "It uses a frozen backbone's features, so it cannot be compared with published Inception figures."
MEANINGS = {
    "accuracy": _share("The share of examples that got the right class."),
    "balanced_accuracy": _share("Accuracy with every class counting alike, however rare."),
    "macro_f1": _share("The balance of precision and recall, with every class counting alike."),
    "micro_f1": _share("The balance of precision and recall over all labels together."),
    "mean_average_precision": _share("How well examples with a label rank above those without, averaged over labels."),
    "average_precision": _share("How well examples with this label rank above those without."),
    "log_loss": Meaning(False, "How surprised the model is by the truth. Confident mistakes cost the most."),
    "miou": _share("The overlap of predicted and true pixels over their union, averaged over classes."),
    "iou": _share("The overlap of predicted and true pixels over their union."),
    "dice": _share("Twice the overlap of predicted and true pixels over their sum."),
    "pixel_accuracy": _share("The share of pixels that got the right class."),
    "wrong_pixels": Meaning(False, "How many pixels of a picture got the wrong class, at the model's size."),
    "l1": Meaning(False, "The mean difference from the target, where black to white is 1. It rewards blur."),
    "mse": Meaning(False, "The mean squared difference from the target."),
    "pca_mse": Meaning(False, "The mse of PCA with a code of the same size, for comparison."),
    "psnr": Meaning(True, "Closeness to the target's pixels, in decibels. It rewards blur."),
    "ssim": Meaning(True, "Likeness to the target in local structure, where 1 is identical.", -1, 1),
    "swd": Meaning(False, "How far the textures are from the targets' textures. It punishes blur."),
    "kid": Meaning(False, f"How far the pictures are from looking like the targets. {_NOT_INCEPTION}", -math.inf),
    "fid": Meaning(False, f"As kid, but it reads too high on few examples. {_NOT_INCEPTION}"),
    "exact": _share("The share of answers that are right once rounded."),
}


def meaning(name: str) -> Meaning | None:
    """Of a built-in metric, or of one of a family such as accuracy/<class>."""
    return MEANINGS.get(name.partition("/")[0])


def show(value: float | None, interval: Sequence[float] | None = None, examples: int = 0) -> str:
    """Rounded where the interval leaves off. Without one, the number of examples decides."""
    if value is None:
        return "undefined"
    if interval and interval[0] < interval[1]:
        # The last digit is the first that is in doubt, or the second if the doubt is under two units of the first.
        in_doubt = math.ceil(-math.log10((interval[1] - interval[0]) / 4))
        decimals = min(in_doubt, _decimals(max(map(abs, interval)), MOST_DIGITS))
    else:
        decimals = _decimals(value, 2 if examples < 1000 else 3)
    return f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}"  # Adding zero turns -0 into 0.


def show_interval(interval: Sequence[float]) -> str:
    return f"{show(interval[0], interval)} to {show(interval[1], interval)}"


def show_with_interval(value: float | None, interval: Sequence[float] | None, examples: int = 0) -> str:
    """Such as `0.96 (0.80 to 0.99)`."""
    shown = show(value, interval, examples)
    return f"{shown} ({show_interval(interval)})" if interval and value is not None else shown


def _decimals(value: float, digits: int) -> int:
    return digits - 1 - math.floor(math.log10(abs(value))) if value else 0
