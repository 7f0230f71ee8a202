"""The sharp model's networks and losses in PyTorch, with parameters in the order in which Shardline makes them.

What Shardline fits before its first step is left at its neutral value, which costs the same.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

Batch = dict[str, Any]

JITTER, WIDEST = 16, 6
USUAL_GREY = 0.5
OPPONENTS = functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [-1, 2, -1]]))


class Convolution(nn.Module):
    def __init__(self, inputs: int, filters: int, side: int, stride: int = 1, gain: float = 1) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(filters, inputs, side, side) / side / inputs**0.5)
        self.bias, self.gain = nn.Parameter(torch.zeros(filters)), nn.Parameter(torch.full((filters,), float(gain)))
        self.stride, self.is_padded = stride, side > 2

    def forward(self, values: Any) -> Any:
        values = functional.pad(values, (1, 1, 1, 1), "replicate") if self.is_padded else values
        return functional.conv2d(values, self.kernel * self.gain[:, None, None, None], self.bias, self.stride)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Convolution(width, width, 3, gain=1.4), Convolution(width, width, 3, gain=0.3)

    def forward(self, values: Any) -> Any:
        normalized = values * (values.square().mean(1, keepdim=True) + 1e-2).rsqrt()
        return values + self.second(functional.leaky_relu(self.first(normalized), 0.2))


class Rising(nn.Module):
    def __init__(self, below: int | None, width: int, blocks: int) -> None:
        super().__init__()
        self.narrowing = Convolution(below, width, 1, gain=0.7) if below else None
        self.season = nn.ParameterList([0.1 * torch.randn(width)])
        self.tint = nn.Linear(6, width, bias=False)
        self.blocks = nn.Sequential(*(Residual(width) for _ in range(blocks)))

    def forward(self, values: Any, skip: Any, colours: Any) -> Any:
        if self.narrowing:
            doubled = functional.interpolate(self.narrowing(values), scale_factor=2)
            values = functional.avg_pool2d(doubled, 3, 1, 1, count_include_pad=False) + skip
        grain = 2 * torch.rand_like(values[:, :1]) - 1
        return self.blocks(values + grain * self.season[0][:, None, None] + self.tint(colours)[..., None, None])


class Generator(nn.Module):
    def __init__(self, settings: Any) -> None:
        super().__init__()
        widths = [settings.width * min(2**level, WIDEST) for level in range(settings.levels)]
        self.downs = nn.ModuleList([Convolution(3, widths[0], 4, 2)])
        for above, width in itertools.pairwise(widths):
            self.downs.append(nn.Sequential(Convolution(above, width, 2, 2), Residual(width)))
        levels = reversed(list(enumerate(zip([*widths[1:], None], widths, strict=True))))
        self.ups = nn.ModuleList(Rising(below, width, 2 if level == 1 else 1) for level, (below, width) in levels)
        self.last = Convolution(widths[0], 12, 3, gain=0)

    def forward(self, inputs: Any, colours: Any) -> Any:
        values, skips = 4 * inputs - 2, []
        for down in self.downs:
            skips.append(values := down(values))
        for up, skip in zip(self.ups, reversed(skips), strict=True):
            values = up(values, skip, colours)
        return functional.pixel_shuffle(self.last(values), 2)


class ResNetBlock(nn.Module):
    """Frozen, so each batch norm is folded into its convolution."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(inputs, width, 3, stride, 1), nn.Conv2d(width, width, 3, 1, 1)
        self.shortcut = nn.Conv2d(inputs, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, values: Any) -> Any:
        return (self.second(self.first(values).relu()) + self.shortcut(values)).relu()


class Bounded(nn.Conv2d):
    def forward(self, values: Any) -> Any:
        matrix = self.weight.flatten(1)
        with torch.no_grad():
            strongest = torch.ones_like(self.bias)
            for _ in range(3):
                strongest = functional.normalize(matrix @ (strongest @ matrix), dim=0)
        if self.kernel_size[0] > 1:  # As TensorFlow's SAME pads.
            before = int(self.stride[0] == 1 or values.shape[2] % 2)
            values = functional.pad(values, (before, 1, before, 1))
        return functional.conv2d(values, self.weight / (strongest @ matrix).norm(), self.bias, self.stride)


def _judge(inputs: int, width: int, middle: int, stride: int) -> Any:
    layers = Bounded(inputs, width, 1), nn.LeakyReLU(0.2), Bounded(width, middle, 3, stride), nn.LeakyReLU(0.2)
    return nn.Sequential(*layers, Bounded(middle, 1, 1))


class Sharp(nn.Module):
    def __init__(self, settings: Any, stages: Sequence[int] = (64, 128, 256), depth: int = 2) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        stem = nn.Conv2d(3, stages[0], 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        self.backbone = nn.ModuleList()
        for index, (inputs, outputs) in enumerate(zip((stages[0], *stages), stages, strict=False)):
            later = (ResNetBlock(outputs, outputs, 1) for _ in range(depth - 1))
            first = ResNetBlock(inputs, outputs, 2 if index else 1)
            self.backbone.append(nn.Sequential(*(() if index else stem), first, *later))
        self.backbone.requires_grad_(False)
        self.register_buffer("usual", torch.tensor([USUAL_GREY * 3**0.5, 0, 0, 0, 0, 0]))
        self.generator = Generator(settings)
        self.discriminator = nn.ModuleList(
            _judge(stage + 96, width * (4 if index else 2), 4 * width, 1 if index == 2 else 2)
            for index, stage in enumerate(stages)
        )

    def groups(self) -> dict[str, tuple[str, list[Any]]]:
        weights = list(self.generator.parameters())
        return {
            "filters": ("generator_loss", [weight for weight in weights if weight.ndim == 4]),
            "generator": ("generator_loss", [weight for weight in weights if weight.ndim < 4]),
            "discriminator": ("discriminator_loss", list(self.discriminator.parameters())),
        }

    def forward(self, batch: Batch) -> Batch:
        settings, inputs, targets = self.settings, batch["input"], batch["target"]
        colours = _colours(targets)
        lighting = (colours[:, :3] @ OPPONENTS.to(colours.device) + 0.05) / (USUAL_GREY + 0.05)
        outputs = self.generator(inputs, colours - self.usual) * lighting[..., None, None]
        errors, served = outputs - targets, outputs + (outputs.clamp(0, 1) - outputs).detach()
        # Always the same window, which spares PyTorch the gathers that Shardline's random ones take.
        inputs, targets, served = (x[..., :-JITTER, :-JITTER] for x in (inputs, targets, served))
        true, drawn = ([4 * torch.cat([inputs, x], 1) - 2, *self._features(x)] for x in (targets, served))
        real, fake = self._verdicts(true), self._verdicts(drawn)
        hues = errors - errors.mean(1, keepdim=True)
        fringes = (hues[:, :, 2:] - hues[:, :, :-2]).abs().mean() + (hues[..., 2:] - hues[..., :-2]).abs().mean()
        phases = functional.avg_pool2d(functional.pixel_unshuffle(errors, 2), 8).unflatten(1, (3, 4))
        generator_loss = (
            settings.pixel_weight * errors.abs().mean()
            + 4 * (phases - phases.mean(2, keepdim=True)).abs().mean()
            + 2 * fringes
            + settings.feature_weight * _mean([(a - b).abs() for a, b in zip(drawn[1:], true[1:], strict=True)])
            - settings.adversarial_weight * _mean(fake)
            + 0.5 * (_colours(targets) - _colours(served))[:, :4].abs().mean()
        )
        hinges = _mean([(1 - x).relu() for x in real]) + _mean([(1 + x).relu() for x in fake])
        return {"generator_loss": generator_loss, "discriminator_loss": hinges}

    def _features(self, values: Any) -> list[Any]:
        return [values := stage(values) for stage in self.backbone]

    def _verdicts(self, seen: list[Any]) -> list[Any]:
        pixels, verdicts = functional.pixel_unshuffle(seen[0], 4), []
        for index, (judge, stage) in enumerate(zip(self.discriminator, seen[1:], strict=True)):
            pixels = functional.avg_pool2d(pixels, 2, ceil_mode=True) if index else pixels
            verdicts.append(3 * judge(torch.cat([stage, pixels], 1)))
        return verdicts


def _mean(maps: list[Any]) -> Any:
    return sum(values.mean() for values in maps) / len(maps)


def _colours(pictures: Any) -> Any:
    pixels = functional.conv2d(pictures, OPPONENTS.to(pictures.device)[..., None, None])
    return torch.cat([pixels.mean((2, 3)), (pixels.var((2, 3), correction=0) + 1e-6).sqrt()], 1)
