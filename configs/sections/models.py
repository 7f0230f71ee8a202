"""The `model` section of each built-in model."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from configs.sections.base import DINOV2_SMALL, BelowOne, Fixed, ModelSettings, Share
from configs.sections.masks_model import Masks, MasksFinetune
from configs.sections.sharp_model import Sharp


class UserModel(ModelSettings):
    options: Fixed[dict[str, Any]] = {}
    backbone: Fixed[str | None] = None
    optimizer_names = None


class NoModel(ModelSettings):
    """Of a config that only prepares data."""

    optimizer_names = None


class Pix2Pix(ModelSettings):
    width: Fixed[PositiveInt] = 64
    levels: Fixed[Annotated[int, Field(ge=2, le=12)]] = 8
    normalize: Fixed[bool] = True
    dropout: Fixed[BelowOne] = 0.5
    discriminator: Fixed[Literal["patch", "dense"]] = "patch"
    reconstruction: Fixed[Literal["l1", "l2"]] = "l1"
    reconstruction_weight: Fixed[NonNegativeFloat] = 100
    kind = "pairs"
    optimizer_names = ("generator", "discriminator")

    def size_problem(self, height: int, width: int) -> str | None:
        if height % 2**self.levels or width % 2**self.levels:
            return f"model.levels={self.levels} needs sides that are multiples of {2**self.levels}"
        if self.discriminator == "patch" and min(height, width) < 32:
            return "the patch discriminator needs sides of at least 32"
        return None


class Autoencoder(ModelSettings):
    widths: Fixed[tuple[PositiveInt, ...]] = (128, 64, 12)
    code_size: Fixed[Annotated[int, Field(ge=2)]] = 2
    kind = "classes"

    def size_problem(self, height: int, width: int) -> str | None:
        return "the PCA beside the autoencoder takes at most 32x32 pixels" if height * width > 1024 else None


class ConvNet(ModelSettings):
    widths: Fixed[Annotated[tuple[PositiveInt, ...], Field(min_length=3, max_length=3)]] = (32, 128, 256)
    dense_widths: Fixed[tuple[PositiveInt, ...]] = (1000, 128)
    kind = "classes"

    def size_problem(self, height: int, width: int) -> str | None:
        return "two poolings need sides of at least 4" if min(height, width) < 4 else None


class FastConvNet(ModelSettings):
    widths: Fixed[Annotated[tuple[PositiveInt, ...], Field(min_length=1)]] = (32, 128, 128)
    label_smoothing: Fixed[BelowOne] = 0.2
    kind = "classes"
    optimizer_names = ("filters", "biases", "head")

    def size_problem(self, height: int, width: int) -> str | None:
        least = 2 ** len(self.widths) + 1
        return f"{len(self.widths)} blocks need sides of at least {least}" if min(height, width) < least else None


class PhotoClassifier(ModelSettings):
    backbone: Fixed[str] = DINOV2_SMALL
    class_balance: Fixed[Share] = 1
    kind = "classes"

    def size_problem(self, height: int, width: int) -> str | None:
        return "a backbone needs sides of at least 32" if min(height, width) < 32 else None


class Photos(PhotoClassifier):
    penalties: Fixed[Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1, max_length=8)]] = (0.2, 0.04, 0.008)


class PhotosFinetune(PhotoClassifier):
    frozen_share: Fixed[BelowOne] = 0
    train_batch_norm: Fixed[bool] = False
    optimizer_names = ("backbone", "head")


class TimesTable(ModelSettings):
    width: Fixed[PositiveInt] = 7
    kind = "table"


BUILT_IN_MODELS: dict[str, type[ModelSettings]] = {
    "none": NoModel,
    "pix2pix": Pix2Pix,
    "sharp": Sharp,
    "masks": Masks,
    "masks_finetune": MasksFinetune,
    "autoencoder": Autoencoder,
    "convnet": ConvNet,
    "fast_convnet": FastConvNet,
    "photos": Photos,
    "photos_finetune": PhotosFinetune,
    "times_table": TimesTable,
}
