"""Run as a script where PyTorch is: KID and FID from pixels to numbers, by transformers and torchmetrics alone."""

import json
import sys

import numpy as np
import torch
import transformers
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class ClassToken(torch.nn.Module):
    def __init__(self, folder):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(folder).eval()
        self.num_features = self.model.config.hidden_size

    def forward(self, pixels):
        side = 16 * self.model.config.patch_size
        resized = torch.nn.functional.interpolate(pixels / 255, (side, side), mode="bicubic", antialias=True)
        return self.model((resized.clamp(0, 1) - MEAN) / DEVIATION).pooler_output.double()


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    network, (predicted, real) = ClassToken(sys.argv[1]), torch.tensor(np.load(sys.argv[2])).permute(0, 1, 4, 2, 3)
    kid, fid = KernelInceptionDistance(network, subsets=1, subset_size=len(real)), FrechetInceptionDistance(network)
    for metric in (kid, fid):
        metric.update(predicted, real=False)
        metric.update(real, real=True)
    print(json.dumps({"kid": float(kid.compute()[0]), "fid": float(fid.compute())}))
