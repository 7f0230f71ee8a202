"""The detection preset's head and losses in PyTorch, with parameters in the order in which Shardline makes them."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.torch_masks import Batch, units

REGIONS, SIDE = 32, 12


class Detection(nn.Module):
    def __init__(self, settings: Any, depth: int, class_count: int) -> None:
        super().__init__()
        self.dropout, self.classes = settings.dropout, class_count
        width, half, quarter = settings.width, settings.width // 2, settings.width // 4
        self.cells, self.near = units(depth, (width, 1, 1)), units(width, (width, 3, 1))
        self.far, self.mixed = units(width, (width, 4, 2), (width, 3, 1), (width, 3, 1)), units(width, (width, 3, 1))
        self.corners, self.edges = units(width, (4 * half, 1, 1)), units(3, (width // 8, 4, 2), (quarter, 4, 2))
        self.fine, self.first = units(half + quarter, (half, 3, 1)), nn.Conv2d(half, class_count + 4, 1)
        self.thin = units(half, (width // 3, 1, 1))
        self.region = units(width // 3 + quarter, (half, 1, 1), (half, 4, 2))
        self.summary = units(half * (SIDE // 2) ** 2 + width, (4 * width // 3, 1, 1))
        self.second = nn.Conv2d(4 * width // 3, class_count + 4, 1)

    def groups(self) -> dict[str, tuple[str, list[Any]]]:
        last = {id(self.first.weight), id(self.second.weight)}
        filters = [weight for weight in self.parameters() if weight.ndim == 4 and id(weight) not in last]
        others = [weight for weight in self.parameters() if weight.ndim < 4 or id(weight) in last]
        return {"filters": ("loss", filters), "head": ("loss", others)}

    def forward(self, batch: Batch) -> Batch:
        """The windows are already cut, scaled and mirrored, and every box lies inside."""
        image, truth = batch["image"], batch["boxes"]
        cells = self.cells(functional.dropout2d(batch["features"], self.dropout))
        cells = cells + self.near(cells)
        cells = cells + _resized(self.far(cells), cells)
        cells = cells + self.mixed(cells)
        coarse, edges = functional.pixel_shuffle(self.corners(cells), 2), self.edges(image)
        fine = self.fine(torch.cat([coarse, _resized(edges, coarse)], 1))
        logits, distances = self.first(fine).flatten(2).mT.split([self.classes, 4], 2)
        stride = image.new_tensor([image.shape[3] / fine.shape[3], image.shape[2] / fine.shape[2]])
        points = (torch.cartesian_prod(*map(torch.arange, fine.shape[2:])).flip(1).to(image) + 0.5) * stride
        logits = logits - 4
        proposed = points.repeat(1, 2) + distances.clamp(-4, 4).exp() * 3 * torch.cat([-stride, stride])

        corners, is_there = truth[..., :4], truth[..., 5]
        rows = torch.cat([corners, functional.one_hot(truth[..., 4].long(), self.classes)], 2)
        spans = torch.maximum(corners[..., 2:] - corners[..., :2], 2 * stride[0])
        gaps = (points[:, None] - (corners[:, None, :, :2] + corners[:, None, :, 2:]) / 2) / spans[:, None]
        distance, owners = (gaps.square().sum(3) + 1e3 * (1 - is_there)[:, None]).min(2, keepdim=True)
        gaussian = torch.exp(-distance / (2 * 0.15**2)) * (distance < 0.25)
        mass = torch.zeros_like(truth[..., :1]).scatter_add(1, owners, gaussian).gather(1, owners)
        weights = torch.where(gaussian > 0, (10 / (mass + 1)).sqrt(), 1)
        loss = _stage(logits, proposed, rows.take_along_dim(owners, 1), gaussian, weights)

        with torch.no_grad():
            interest = (logits.amax(2, keepdim=True).sigmoid() + gaussian / 2).square() * weights
            places = (torch.rand_like(interest).log() / (interest + 1e-9)).topk(REGIONS, 1).indices
            regions = proposed.take_along_dim(places, 1)
            regions += _sides(regions) * (0.2 * torch.rand_like(regions) - 0.1)
            iou, owners = (_overlaps(regions[:, :, None], corners[:, None])[0] * is_there[:, None]).max(2, keepdim=True)
        parts = _sampled(self.thin(fine), stride, regions, SIDE, 1.4), _sampled(edges, (4, 4), regions, SIDE, 1.4)
        region = self.region(torch.cat(parts, 1)).permute(0, 2, 3, 1).flatten(1)
        joined = torch.cat([region, _sampled(cells, 2 * stride, regions, 1, 0.5).flatten(1)], 1)
        found = self.second(self.summary(joined[..., None, None])).view(len(image), REGIONS, -1)
        refined = regions + 0.4 * torch.tanh(found[..., self.classes :] / 2) * _sides(regions)
        owned, shares = rows.take_along_dim(owners, 1), (iou > 0.4).float()
        return {"loss": loss + _stage(found[..., : self.classes] - 2, refined, owned, shares, 1)}


def _resized(maps: Any, like: Any) -> Any:
    return functional.interpolate(maps, like.shape[2:], mode="bilinear")


def _sides(boxes: Any) -> Any:
    return (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)


def _overlaps(some: Any, others: Any) -> tuple[Any, Any]:
    def area(low: Any, high: Any) -> Any:
        width, height = (high - low).relu().unbind(-1)
        return width * height

    (low, high), (other_low, other_high) = some.chunk(2, -1), others.chunk(2, -1)
    shared = area(torch.maximum(low, other_low), torch.minimum(high, other_high))
    union = area(low, high) + area(other_low, other_high) - shared + 1e-6
    hull = area(torch.minimum(low, other_low), torch.maximum(high, other_high)) + 1e-6
    return shared / union, shared / union + union / hull - 1


def _stage(logits: Any, found: Any, owned: Any, shares: Any, weights: Any) -> Any:
    iou, generalised = (own[..., None] for own in _overlaps(found, owned[..., :4]))
    targets = owned[..., 4:] * shares * iou.detach()
    focal = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    classes = (weights * focal * (logits.sigmoid() - targets).square()).sum()
    return (classes + 2 * (weights * shares * (1 - generalised)).sum()) / (weights * shares).sum().clamp(min=1)


def _sampled(maps: Any, strides: Any, boxes: Any, side: int, reach: float) -> Any:
    def mixing(axis: int) -> Any:
        low, high = boxes[..., axis, None] / strides[axis], boxes[..., axis + 2, None] / strides[axis]
        step = (high - low) * reach / side
        centres = (low + high) / 2 + step * (torch.arange(side).to(maps) - (side - 1) / 2)
        width = step.clamp(min=1)[..., None]
        return (
            1 - (centres[..., None] - 0.5 - torch.arange(maps.shape[3 - axis]).to(maps)).abs() / width
        ).relu() / width

    strips = torch.einsum("bnir,bcrw->bnciw", mixing(1), maps)
    return torch.einsum("bnjw,bnciw->bncji", mixing(0), strips).flatten(0, 1)
