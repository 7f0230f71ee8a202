"""Run as a script where PyTorch is: what transformers computes for each backbone in a JSON file."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def from_timm(folder, layout):
    """timm's tensors in transformers' network. `layout` is the paper's, and every tensor must find its place."""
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
    return model


def from_transformers(folder):
    model, report = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
    assert not [key for key in report["missing_keys"] if "num_batches_tracked" not in key], report
    return model


def compute(model, pixels):
    result = model.eval()(torch.tensor((pixels - MEAN) / DEVIATION).permute(0, 3, 1, 2), output_hidden_states=True)
    if model.config.model_type == "resnet":
        maps = [found.permute(0, 2, 3, 1) for found in result.hidden_states[1:]]
        return {"pooled": result.pooler_output.flatten(1), "first": maps[0], "last": maps[-1]}
    leading = 1 + getattr(model.config, "num_register_tokens", 0)
    grid = (len(pixels), *(side // model.config.patch_size for side in pixels.shape[1:3]), -1)
    last, first = result.last_hidden_state[:, leading:], model.layernorm(result.hidden_states[1])[:, leading:]
    pooled = torch.cat([result.pooler_output, last.mean(1)], 1)
    return {"pooled": pooled, "first": first.reshape(grid), "last": last.reshape(grid)}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for case in json.loads(Path(sys.argv[1]).read_text()):
        model = from_timm(case["folder"], case["layout"]) if case["layout"] else from_transformers(case["folder"])
        outputs = compute(model, np.load(case["pixels"]))
        np.savez(case["outputs"], **{name: value.numpy() for name, value in outputs.items()})
