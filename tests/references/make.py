"""Rewrites outputs.json: `python -m tests.references.make`, with the packages that .ci/full installs."""

import json
import re
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from tests.references import cases

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
TIMM_LAYOUTS = {  # From the paper.
    "timm/resnet18.a1_in1k": {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]},
    "timm/resnet50.a1_in1k": {
        "layer_type": "bottleneck",
        "depths": [3, 4, 6, 3],
        "hidden_sizes": [256, 512, 1024, 2048],
    },
}


def from_timm(folder, layout):
    """timm's tensors in transformers' network. Every tensor must find its place."""
    renamed = {}
    for key, tensor in load_file(Path(folder, "model.safetensors")).items():
        key = re.sub(r"^conv1", "embedder.embedder.convolution", key)
        key = re.sub(r"^bn1", "embedder.embedder.normalization", key)
        key = re.sub(r"^layer(\d)\.", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers.", key)
        key = re.sub(r"\.conv(\d)", lambda match: f".layer.{int(match[1]) - 1}.convolution", key)
        key = re.sub(r"\.bn(\d)", lambda match: f".layer.{int(match[1]) - 1}.normalization", key)
        key = key.replace("downsample.0", "shortcut.convolution").replace("downsample.1", "shortcut.normalization")
        if not key.startswith("fc."):
            renamed[key] = tensor
    model = transformers.ResNetModel(transformers.ResNetConfig(**layout))
    model.load_state_dict(renamed, strict=True)
    return model.eval()


def from_transformers(folder):
    model, report = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
    assert not [key for key in report["missing_keys"] if "num_batches_tracked" not in key], report
    return model.eval()


def features(model, pixels):
    result = model((torch.tensor(pixels).permute(0, 3, 1, 2) - MEAN) / DEVIATION, output_hidden_states=True)
    if model.config.model_type == "resnet":
        maps = [found.permute(0, 2, 3, 1) for found in result.hidden_states[1:]]
        return {"pooled": result.pooler_output.flatten(1), "first": maps[0], "last": maps[-1]}
    leading = 1 + getattr(model.config, "num_register_tokens", 0)
    grid = (len(pixels), *(side // model.config.patch_size for side in pixels.shape[1:3]), -1)
    last, first = result.last_hidden_state[:, leading:], model.layernorm(result.hidden_states[1])[:, leading:]
    pooled = torch.cat([result.pooler_output, last.mean(1)], 1)
    return {"pooled": pooled, "first": first.reshape(grid), "last": last.reshape(grid)}


def sample(tensor):
    return [float(f"{value:.6g}") for value in cases.sample(tensor.numpy())]


def backbones():
    for name in cases.BACKBONES:
        with tempfile.TemporaryDirectory() as scratch:
            folder, pixels = cases.backbone(name, scratch)
            model = from_timm(folder, TIMM_LAYOUTS[name]) if name in TIMM_LAYOUTS else from_transformers(folder)
            for part, values in features(model, pixels).items():
                yield (
                    f"{name}, {part}",
                    {"shape": values.shape, "norm": float(values.double().norm()), "sample": sample(values)},
                )


class ClassToken(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = from_transformers(cases.published(cases.SCORER).folder)
        self.num_features = self.model.config.hidden_size

    def forward(self, pixels):
        side = 16 * self.model.config.patch_size
        resized = torch.nn.functional.interpolate(pixels / 255, (side, side), mode="bicubic", antialias=True)
        return self.model((resized.clamp(0, 1) - MEAN) / DEVIATION).pooler_output.double()


def distances():
    predicted, real = (torch.tensor(pixels).permute(0, 3, 1, 2) for pixels in cases.blurred_and_sharp())
    network = ClassToken()
    kid, fid = KernelInceptionDistance(network, subsets=1, subset_size=len(real)), FrechetInceptionDistance(network)
    for metric in (kid, fid):
        metric.update(predicted, real=False)
        metric.update(real, real=True)
    return {"kid": float(kid.compute()[0]), "fid": float(fid.compute())}


def muon():
    start, *gradients = (torch.tensor(values.T) for values in cases.muon_steps())
    kernel = torch.nn.Parameter(start)
    optimizer = torch.optim.Muon([kernel], lr=0.1, momentum=0.6, weight_decay=0, ns_steps=3)
    for gradient in gradients:
        kernel.data *= len(kernel) ** 0.5 / kernel.data.norm()  # Ours holds the kernel's size, and PyTorch's does not.
        kernel.grad = gradient
        optimizer.step()
    return sample(kernel.data.T)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    outputs = {**dict(backbones()), "distances": distances(), "muon": muon()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in outputs.items())
    cases.OUTPUTS.write_text(f"{{\n{lines}\n}}\n")
