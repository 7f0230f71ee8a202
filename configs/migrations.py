"""Brings what earlier releases stored up to today's formats. Each function takes a parsed document and writes nothing.

tests/compatibility stores things with each release, and opens them with today's code.
"""

import datetime
import functools
import hashlib
import json
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from configs.schema import FORMAT_VERSION, model_section
from configs.yaml_reader import parse_yaml

Document = dict[str, Any]

UNKNOWN = "unknown"  # Stands for a digest that a run did not record.

# Their defaults have changed since format 1, in ways that leave a search on the same examples the same search.
_NEW_DEFAULTS = (
    "data.strict",
    "data.val_split",
    "data.apply_color_profile",
    "data.background",
    "data.levels",
    "export.checkpoint",
    "model.backbone",
    "evaluate.kid_backbone",
)

# What a key means where a config of format 1 omits it. No value here may change. A new key joins with the
# value that behaves as format 1 did.
_FORMAT_1 = """
config:
  seed: 0
  data: {
    kind: pairs, source: null, size: 256, channels: 3, target_channels: null, input_side: left,
    interpolation: bilinear, label_count: 10, val_fraction: null, seed: 0, shard_megabytes: 32, storage: raw,
    fit: stretch, keep_aspect: false, val_split: hash, siblings: none, ignore_label: null, apply_color_profile: false,
    layout: null, strict: false, classes: null, text_encoding: null, split_folders: null, split_lists: null,
    label_pattern: null, label_table: null, file_column: null, label_column: null, label_separator: null,
    split_column: null, group_column: null, input_folder: null, target_folder: null, input_affix: null,
    target_affix: null, image_key: null, label_key: null, include: null, exclude: null, class_depth: null,
    presence_column: null, uncertain_flags: null, numbers_as_classes: false, mask_values: null, mask_frame: null,
    missing_masks: null, several_masks: null, good_classes: null, decimal_mark: null, background: white, levels: false,
    box_frame: null, missing_boxes: null}
  limits: {max_megapixels: 120, max_unpacked_gigabytes: 100, max_rejected_share: 0.2}
  augment: {
    crop_area: 1, crop_aspect: 1.3333333333333333, enlarge: 1, flip_horizontal: false, flip_vertical: false,
    rotate_degrees: 0, shift_pixels: 0, cutout_pixels: 0, brightness: 0, contrast: 0, saturation: 0, hue: 0,
    fill: reflect, nearest_fields: []}
  schedule: {total_steps: null, epochs: 10, least_steps: 0, warmup_share: 0, decay_share: 0, shape: linear}
  train: {
    steps: null, batch_per_replica: 1, batch_size: null, shuffle_megabytes: 256, accumulate: 1, clip_norm: null,
    average_decay: 0, patience: null, max_minutes: null, stall_seconds: 1800, log_every: 100, evaluate_every: 1000,
    checkpoint_every: 1000, checkpoint_seconds: 300, keep_checkpoints: 3}
  runtime: {precision: float32, xla: null, steps_per_call: null, memory_megabytes: 1024, cpu_replicas: 1}
  evaluate: {
    batch_per_replica: 16, closing_test: false, test_time_augmentation: none, kid: false,
    kid_backbone: facebook/dinov2-small, kid_examples: 1000}
  operating_point: {least_recall: {}, least_precision: null, false_alarm_rate: null}
  export: {checkpoint: last, formats: [saved_model], tvm_cpu: generic}
  gate: {at_least: {}, at_most: {}, compare: true, tolerance: 0.02, beat_baseline: false}
optimizer: {
  name: adam, learning_rate: 0.001, beta_1: 0.9, beta_2: 0.999, rho: 0.9, momentum: 0.9, epsilon: 1.0e-7,
  weight_decay: 0}
own_model: {options: {}, backbone: null}
models:
  autoencoder: {widths: [128, 64, 12], code_size: 2}
  convnet: {widths: [32, 128, 256], dense_widths: [1000, 128]}
  fast_convnet: {widths: [32, 128, 128], label_smoothing: 0.2}
  times_table: {width: 7}
  photos: {
    backbone: facebook/dinov2-small, class_balance: 1, penalties: [0.2, 0.04, 0.008], four_blocks: false, folds: 0,
    familiar_examples: 0}
  regression: {
    backbone: facebook/dinov2-small, penalties: [5, 1, 0.2, 0.04], four_blocks: true, folds: 5, familiar_examples: 2048}
  anomaly: {backbone: facebook/dinov2-small, bank_patches: 8192, worst_share: 0.01, folds: 10}
  photos_finetune: {backbone: facebook/dinov2-small, class_balance: 1, frozen_share: 0, train_batch_norm: false}
  detection: {
    backbone: facebook/dinov2-small, tile: null, width: 96, dropout: 0.1, max_boxes: null, window: 0.75,
    flips: horizontal}
  detection_finetune: {
    backbone: facebook/dinov2-small, tile: null, width: 96, dropout: 0.1, max_boxes: null, frozen_share: 0,
    train_batch_norm: false}
  masks: {
    backbone: facebook/dinov2-small, width: 32, dropout: 0.1, class_balance: 0.25, overlap_weight: 1, window: 0.5,
    tile: null}
  masks_finetune: {
    backbone: facebook/dinov2-small, width: 32, dropout: 0.1, class_balance: 0.25, overlap_weight: 1,
    frozen_share: 0, train_batch_norm: false, tile: null}
  pix2pix: {
    width: 64, levels: 8, normalize: true, dropout: 0.5, discriminator: patch, reconstruction: l1,
    reconstruction_weight: 100}
  sharp: {
    backbone: timm/resnet18.a1_in1k, width: 32, levels: 4, blocks: 1, window: 128, pixel_weight: 1,
    feature_weight: 3, adversarial_weight: 0.25, colour_variety: 0}
"""


def config(tree: Document) -> Document:
    """Format 1 omitted values at their defaults. They are filled in, unless the file takes them from a `base`."""
    if tree.get("format_version") != 1:
        return tree
    filled = tree if tree.get("base") else _filled(tree, _format_1_defaults(tree))
    return {**filled, "format_version": FORMAT_VERSION}


def schema(document: Document) -> Document:
    """b4d5964 stored neither the fields' kinds nor how images were fitted and stored."""
    kinds = dict.fromkeys(document["shapes"], "numbers" if document["kind"] == "table" else "picture")
    kinds |= {"label": "label"} if document["kind"] == "classes" else {}
    return {"kinds": kinds, "colours": [], "fit": "stretch", "storage": "raw", "interpolation": "bilinear", **document}


def manifest_schema(manifest: Document) -> Document:
    """A manifest of format 1 may have the interpolation only among its settings."""
    return {"interpolation": manifest.get("settings", {}).get("interpolation", "bilinear"), **manifest["schema"]}


def run(document: Document) -> Document:
    """A run.json of b4d5964 has no origins, changes or date."""
    origins = document.get("origins") or {
        "model_file": UNKNOWN if ":" in document["config"]["model"]["name"] else None,
        "warm_start": UNKNOWN if document["warm_start"] else None,
        "pretrained": None,
        "stage_version": 1,
    }
    return {"changes": [], "trained_at": None, **document, "origins": origins}


def training_date(file_names: Iterable[str]) -> str:
    """For a run with no date. Unlike a file's time, the one in TensorBoard's file names survives a copy."""
    times = [int(found[1]) for name in file_names if (found := re.search(r"tfevents\.(\d{10})\.", name))]
    return datetime.datetime.fromtimestamp(max(times), datetime.timezone.utc).isoformat() if times else ""


def came_from(lineage: Document, run_name: str, export_digests: Container[str]) -> bool:
    """Whether a version is of this run. A lineage of b4d5964 names no run, so the run's exports decide."""
    return lineage["run"] == run_name if "run" in lineage else lineage.get("export_digest", "") in export_digests


def weights_digest(lineage: Document) -> str | None:
    """Up to 9f4c32d, an export's digest was that of its weights."""
    return lineage.get("weights_digest") or lineage.get("export_digest")


def run_folder_name(
    tree: Document, identity: Mapping[str, Any], data_digest: str, model_file: str | None, warm_start: str | None
) -> str:
    """What b4d5964 called this run's folder: its only record of the model's file and the warm start."""
    keys = {**_changed(tree, identity), "data.size": identity["data.size"]}
    return _folder_name(data_digest, (keys, tree["schedule"]["decay_share"], model_file), warm_start)


def search_name(tree: Document, latest: Document, data_digest: str, recipe: Mapping[str, Any], *rest: Any) -> str:
    """What this search was called under config format 1. `latest` is the config of its root's latest search."""
    values = {key: value for key, value in recipe.items() if key not in _NEW_DEFAULTS}
    values |= {key: value for key in _NEW_DEFAULTS if (value := _at(latest, key)) != ()}
    return _folder_name("search", data_digest, _changed(tree, values), *rest)


def _folder_name(*inputs: Any) -> str:
    return hashlib.sha256(json.dumps(["train", 1, inputs], sort_keys=True).encode()).hexdigest()[:12]


def _changed(tree: Document, values: Mapping[str, Any]) -> Document:
    """Of values by dotted key, those that format 1 would have stored."""
    defaults = _format_1_defaults(tree)
    return {key: value for key, value in values.items() if value != _at(defaults, key)}


def _at(tree: Document, key: str) -> Any:
    """The value of a dotted key, or () if it is absent."""
    return functools.reduce(lambda part, name: (part or {}).get(name, ()), key.split("."), tree)


@functools.cache
def _table() -> Document:
    return dict(parse_yaml(_FORMAT_1, "The defaults of format 1"))


def _format_1_defaults(tree: Document) -> Document:
    table = _table()
    name = str(tree["model"].get("name")) if isinstance(tree.get("model"), dict) else ""
    has_main = model_section(name).optimizer_names in (None, ("main",))
    optimizers = tree["optimizers"] if isinstance(tree.get("optimizers"), dict) else ["main"] * has_main
    model = {"model": table["own_model"] if ":" in name else table["models"].get(name, {})} if name else {}
    return {**table["config"], **model, "optimizers": dict.fromkeys(optimizers, table["optimizer"])}


def _filled(value: Any, defaults: Any) -> Any:
    if not (isinstance(value, dict) and isinstance(defaults, dict)):
        return value
    return {**defaults, **{key: _filled(part, defaults.get(key)) for key, part in value.items()}}
