"""Tiny backbones with random weights, in folders laid out as their publishers' are. They need no network."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


class _Tensors(dict):
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def draw(self, key, shape, scale=0.1, mean=0.0):
        self[key] = self.random.normal(mean, scale, shape).astype(np.float32)

    def product(self, key, *shape, bias=True):
        self.draw(f"{key}.weight", shape, (2 / np.prod(shape[1:])) ** 0.5)
        if bias:
            self.draw(f"{key}.bias", shape[:1])

    def norm(self, key, width):
        self.draw(f"{key}.weight", width, mean=1)
        self.draw(f"{key}.bias", width)


def dinov2(folder, *, width=16, depth=2, patch=4, registers=0, swiglu=False, shards=1, seed=0):
    """Returns the folder's path, for model.backbone. Its pooled features are 2 * width wide."""
    tensors, side = _Tensors(seed), 5
    tensors.draw("embeddings.cls_token", (1, 1, width))
    tensors.draw("embeddings.mask_token", (1, width))
    tensors.draw("embeddings.position_embeddings", (1, 1 + side * side, width), 0.5)
    if registers:
        tensors.draw("embeddings.register_tokens", (1, registers, width))
    tensors.product("embeddings.patch_embeddings.projection", width, 3, patch, patch)
    for prefix in (f"encoder.layer.{index}" for index in range(depth)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            tensors.product(f"{prefix}.attention.{name}", width, width)
        hidden = (4 * width * 2 // 3 + 7) // 8 * 8 if swiglu else 4 * width
        tensors.product(f"{prefix}.mlp.{'weights_in' if swiglu else 'fc1'}", hidden * (1 + swiglu), width)
        tensors.product(f"{prefix}.mlp.{'weights_out' if swiglu else 'fc2'}", width, hidden)
        for place in (1, 2):
            tensors.norm(f"{prefix}.norm{place}", width)
            tensors.draw(f"{prefix}.layer_scale{place}.lambda1", width, mean=0.5)
    tensors.norm("layernorm", width)
    config = {"model_type": "dinov2", "hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": 2}
    config |= {"patch_size": patch, "image_size": side * patch, "use_swiglu_ffn": swiglu}
    if registers:
        config |= {"model_type": "dinov2_with_registers", "num_register_tokens": registers}
    return _write(folder, config, tensors, shards)


def resnet(folder, *, widths=(8, 8, 16, 16), depths=(1, 1, 1, 1), bottleneck=False, timm=True, shards=1, seed=0):
    """Returns the folder's path, for model.backbone. Its pooled features are widths[-1] wide."""
    tensors = _Tensors(seed)

    def unit(timm_names, other_name, inputs, outputs, side):
        convolution, norm = timm_names if timm else (f"{other_name}.convolution", f"{other_name}.normalization")
        tensors.product(convolution, outputs, inputs, side, side, bias=False)
        tensors.norm(norm, outputs)
        tensors.draw(f"{norm}.running_mean", outputs)
        tensors.draw(f"{norm}.running_var", outputs, mean=1.5)

    stem = inputs = 8
    unit(("conv1", "bn1"), "embedder.embedder", 3, stem, 7)
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        for index in range(depth):
            short, long = f"layer{stage + 1}.{index}", f"encoder.stages.{stage}.layers.{index}"
            path = [(inputs, width, 3), (width, width, 3)]
            if bottleneck:
                path = [(inputs, width // 4, 1), (width // 4, width // 4, 3), (width // 4, width, 1)]
            for place, sizes in enumerate(path):
                unit((f"{short}.conv{place + 1}", f"{short}.bn{place + 1}"), f"{long}.layer.{place}", *sizes)
            if inputs != width or (stage and not index):
                unit((f"{short}.downsample.0", f"{short}.downsample.1"), f"{long}.shortcut", inputs, width, 1)
            inputs = width
    config = {"model_type": "resnet", "embedding_size": stem, "hidden_sizes": widths, "depths": depths}
    config["layer_type"] = "bottleneck" if bottleneck else "basic"
    return _write(folder, {"architecture": "resnet10"} if timm else config, tensors, shards)


def _write(folder, config, tensors, shards):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    names = [f"model-{shard + 1:05d}-of-{shards:05d}.safetensors" for shard in range(shards)]
    shard_of = {key: names[place % shards] if shards > 1 else "model.safetensors" for place, key in enumerate(tensors)}
    for name in set(shard_of.values()):
        save_file({key: tensors[key] for key in tensors if shard_of[key] == name}, folder / name, {"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shard_of}))
    return str(folder)
