"""The masks preset's decoder and loss in PyTorch, with parameters in the order in which Shardline makes them."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

Batch = dict[str, Any]

RARE_SHARE = 0.002


def units(depth: int, *convolutions: tuple[int, int, int]) -> Any:
    layers = []
    for filters, side, stride in convolutions:
        convolution = nn.Conv2d(depth, filters, side, stride, (side - 1) // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(filters, 1e-3), nn.ReLU(inplace=True)]
        depth = filters
    return nn.Sequential(*layers)


class Masks(nn.Module):
    def __init__(self, settings: Any, depth: int, class_count: int) -> None:
        super().__init__()
        self.settings, self.class_count = settings, class_count
        width, thin = settings.width, settings.width // 2
        self.head = nn.Conv2d(width + thin, 4 * class_count, 1)
        self.cells, self.neighbours = units(depth, (4 * width, 1, 1)), units(4 * width, (4 * width, 3, 1))
        self.corners, self.context = units(4 * width, (8 * width, 1, 1)), units(2 * width, (width, 3, 1))
        self.half_pixels, self.quarter_pixels = units(3, (thin, 4, 2)), units(thin, (width, 4, 2))
        self.at_quarter = units(2 * width, (width, 3, 1), (width, 3, 1))
        self.at_half = units(width + thin, (thin, 3, 1))

    def groups(self) -> dict[str, tuple[str, list[Any]]]:
        filters = [weight for weight in self.parameters() if weight.ndim == 4 and weight is not self.head.weight]
        others = [weight for weight in self.parameters() if weight.ndim < 4 or weight is self.head.weight]
        return {"filters": ("loss", filters), "head": ("loss", others)}

    def forward(self, batch: Batch) -> Batch:
        """The windows are already cut, and scaled."""
        cells = self.cells(functional.dropout2d(batch["features"], self.settings.dropout))
        context = self.context(functional.pixel_shuffle(self.corners(cells + self.neighbours(cells)), 2))
        half = self.half_pixels(batch["image"])
        quarter = self.quarter_pixels(half)
        context = functional.interpolate(context, quarter.shape[2:], mode="bilinear")
        quarter = self.at_quarter(torch.cat([context, quarter], 1))
        enlarged = functional.interpolate(quarter, half.shape[2:], mode="bilinear")
        logits = self.head(torch.cat([enlarged, self.at_half(torch.cat([enlarged, half], 1))], 1))
        return {"loss": self._loss(functional.pixel_shuffle(logits, 2), batch["mask"])}

    def _loss(self, logits: Any, mask: Any) -> Any:
        count = self.class_count
        truth = (mask[:, None] == torch.arange(count, device=mask.device)[:, None, None]).float()
        true, logarithms = truth.sum((0, 2, 3)), logits.log_softmax(1)
        weights = (true / true.sum().clamp(min=1) + RARE_SHARE) ** -self.settings.class_balance
        cross_entropy = functional.nll_loss(logarithms, mask, weights, ignore_index=count)
        probabilities = logarithms.exp() * (mask[:, None] < count)
        right, is_present = (probabilities * truth).sum((0, 2, 3)), true.clamp(max=1)
        ious = right / (true + probabilities.sum((0, 2, 3)) - right).clamp(min=1)
        return cross_entropy + self.settings.overlap_weight * (is_present - ious).sum() / is_present.sum().clamp(min=1)
