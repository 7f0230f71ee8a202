"""The presets' networks and losses in PyTorch, with parameters in the order of Shardline's checkpoints."""

import itertools
import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.torch_detection import Detection
from benchmarks.torch_masks import Masks
from benchmarks.torch_sharp import Sharp
from configs.schema import Config
from pipeline.schema import Schema

Batch = dict[str, Any]  # Images are [batch, channel, row, column], in 0-1.

DINOV2_WIDTH, DINOV2_PATCH, CAMVID_CLASSES, BCCD_CLASSES = 384, 14, 11, 3


def build(config: Config) -> Any:
    if config.model.name == "sharp":
        return Sharp(config.model)
    if config.model.name == "masks":
        return Masks(config.model, 3 * DINOV2_WIDTH, CAMVID_CLASSES)
    if config.model.name == "detection":
        return Detection(config.model, 3 * DINOV2_WIDTH, BCCD_CLASSES)
    classes = {"times_table": TimesTable, "autoencoder": Autoencoder, "convnet": ConvNet, "pix2pix": Pix2Pix}
    return classes[config.model.name](config.model, config)


def _dense(widths: list[int], activation: Any = nn.ReLU) -> list[Any]:
    return [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), activation())][:-1]


class TimesTable(nn.Module):
    def __init__(self, settings: Any, config: Config) -> None:
        super().__init__()
        self.table = nn.Sequential(*_dense([2, settings.width, 1], nn.Tanh))

    def forward(self, batch: Batch) -> Batch:
        return {"loss": functional.mse_loss(self.table(batch["input"]), batch["target"])}


class Autoencoder(nn.Module):
    def __init__(self, settings: Any, config: Config) -> None:
        super().__init__()
        widths = [math.prod(config.data.height_width) * config.data.channels, *settings.widths, settings.code_size]
        self.encoder, self.decoder = nn.Sequential(*_dense(widths)), nn.Sequential(*_dense(widths[::-1]))

    def forward(self, batch: Batch) -> Batch:
        flat = batch["image"].permute(0, 2, 3, 1).flatten(1)
        return {"loss": functional.mse_loss(self.decoder(self.encoder(flat)), flat)}


class ConvNet(nn.Module):
    def __init__(self, settings: Any, config: Config) -> None:
        super().__init__()
        layers, channels = [], 3
        for stage, (depth, width) in enumerate(zip((3, 5, 3), settings.widths, strict=True)):
            layers += [nn.MaxPool2d(2)] if stage else []
            for _ in range(depth):
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                channels = width
        head = _dense([channels, *settings.dense_widths, config.data.label_count])
        self.classifier = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)

    def forward(self, batch: Batch) -> Batch:
        return {"loss": functional.cross_entropy(self.classifier(batch["image"]), batch["label"])}


def _block(layer: Any, inputs: int, outputs: int, *, stride: int = 2, normalize: bool = True) -> Any:
    convolution = layer(inputs, outputs, 4, stride, 1, bias=not normalize)
    nn.init.normal_(convolution.weight, std=0.02)
    return nn.Sequential(convolution, *([nn.InstanceNorm2d(outputs, affine=True)] if normalize else []))


class UNet(nn.Module):
    def __init__(self, settings: Any) -> None:
        super().__init__()
        widths = [settings.width * min(2**level, 8) for level in range(settings.levels)]
        self.dropout = settings.dropout
        downs = enumerate(itertools.pairwise([3, *widths]))
        self.downs = nn.ModuleList(_block(nn.Conv2d, *pair, normalize=0 < n < len(widths) - 1) for n, pair in downs)
        inputs, outputs = [widths[-1], *(2 * width for width in widths[-2::-1])], [*widths[-2::-1], 3]
        ups = enumerate(zip(inputs, outputs, strict=True))
        self.ups = nn.ModuleList(_block(nn.ConvTranspose2d, *pair, normalize=n < len(widths) - 1) for n, pair in ups)

    def forward(self, features: Any) -> Any:
        skips = []
        for level, down in enumerate(self.downs):
            features = down(functional.leaky_relu(features, 0.2) if level else features)
            skips.append(features)
        for depth, skip in enumerate(skips[-2::-1]):
            features = self.ups[depth](functional.relu(features))
            features = torch.cat([functional.dropout(features, self.dropout) if depth < 3 else features, skip], 1)
        return torch.tanh(self.ups[-1](functional.relu(features)))


class Pix2Pix(nn.Module):
    def __init__(self, settings: Any, config: Config) -> None:
        super().__init__()
        self.generator, self.weight = UNet(settings), settings.reconstruction_weight
        widths, layers = [6, *(settings.width * 2**level for level in range(4))], []
        for level, pair in enumerate(itertools.pairwise(widths)):
            layers += [_block(nn.Conv2d, *pair, stride=2 if level < 3 else 1, normalize=level > 0), nn.LeakyReLU(0.2)]
        self.discriminator = nn.Sequential(*layers, _block(nn.Conv2d, widths[-1], 1, stride=1, normalize=False))

    def forward(self, batch: Batch) -> Batch:
        inputs, targets = 2 * batch["input"] - 1, 2 * batch["target"] - 1
        outputs = self.generator(inputs)
        real, fake = (self.discriminator(torch.cat([inputs, images], 1)) for images in (targets, outputs))
        return {
            "generator_loss": functional.softplus(-fake).mean() + self.weight * functional.l1_loss(outputs, targets),
            "discriminator_loss": (functional.softplus(-real).mean() + functional.softplus(fake).mean()) / 2,
        }


def flip_and_rotate(images: Any, degrees: float) -> Any:
    """Both flips and a bilinear turn, drawn for each example, in one sampling pass."""
    angles = (2 * torch.rand(len(images), device=images.device) - 1) * math.radians(degrees)
    signs = 2.0 * torch.randint(0, 2, (len(images), 2, 1), device=images.device) - 1
    cosine, sine, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    matrices = signs * torch.stack([cosine, -sine, zero, sine, cosine, zero], 1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, images.shape, align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def jitter(pair: Any, enlarge: float) -> Any:
    """Enlarges, crops back and mirrors a batch whose channels hold both the input and the target."""
    side = pair.shape[-1]
    larger = functional.interpolate(pair, round(side * enlarge), mode="bilinear")
    top, left = torch.randint(0, larger.shape[-1] - side + 1, (2,)).tolist()
    cropped = larger[..., top : top + side, left : left + side]
    return cropped.flip(-1) if torch.rand(()) < 0.5 else cropped


def windows(model: Any, config: Config, schema: Schema, count: int) -> Batch:
    """Random numbers in the shapes that a head on a grid learns from, already cut, which PyTorch is not timed for."""
    cells = [round(config.model.window * side / DINOV2_PATCH) for side in schema.frame]  # type: ignore[attr-defined]
    pixels = [DINOV2_PATCH * side for side in cells]
    batch = {
        "features": torch.randn(count, model.cells[0].in_channels, *cells),
        "image": torch.randn(count, 3, *pixels),
    }
    if "mask" in schema.fields:
        return batch | {"mask": torch.randint(0, CAMVID_CLASSES + 1, (count, *pixels))}
    starts = torch.rand(count, schema.fields["boxes"].shape[0], 2) * (min(pixels) - 60)
    labels = torch.randint(0, BCCD_CLASSES, starts[..., :1].shape)
    return batch | {"boxes": torch.cat([starts, starts + 60, labels, torch.ones_like(labels)], 2)}


class Muon(torch.optim.Optimizer):
    """Shardline's rule. PyTorch's own takes only matrices, and works in bfloat16, which most CPUs are slow at."""

    def __init__(self, weights: list[Any], rate: float, momentum: float) -> None:
        super().__init__(weights, {"lr": rate, "momentum": momentum})
        self._velocities = list(map(torch.zeros_like, weights))

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for weight, velocity in zip(group["params"], self._velocities, strict=True):
            velocity.mul_(group["momentum"]).add_(weight.grad)
            matrix = weight.grad.add(velocity, alpha=group["momentum"]).flatten(1)
            is_tall = matrix.shape[0] > matrix.shape[1]
            matrix = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
            for _ in range(3):
                gram = matrix @ matrix.T
                matrix = torch.addmm(
                    matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
                )
            weight.mul_(len(weight) ** 0.5 / (weight.norm() + 1e-7))
            weight.sub_((matrix.T if is_tall else matrix).reshape(weight.shape), alpha=group["lr"])
