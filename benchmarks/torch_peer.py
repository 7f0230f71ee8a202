"""PyTorch on the same work, with its best ordinary settings: data in memory, and fused optimizers."""

import importlib
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from benchmarks import torch_models
from benchmarks.data import read_split, time_passes
from benchmarks.trial import (
    FIRST_STEP,
    MEMORY,
    RATE,
    START_UP,
    STEP,
    Rows,
    peak_megabytes,
    seconds_each,
    seconds_since_start,
)
from configs.loader import load_config
from configs.schema import Config
from pipeline.dataset import Dataset

FORMATS = {"channels_last": torch.channels_last, "contiguous": torch.contiguous_format}


def steps(row: str, preset: str, data_dir: str, warm_up: int, count: int, use_tpu: bool, **options: Any) -> Rows:
    run = _trainer(preset, data_dir, use_tpu, **options)
    start_up = seconds_since_start()
    run(1)
    first_step = seconds_since_start() - start_up
    run(warm_up - 1)
    began = time.perf_counter()
    run(count)
    each = (time.perf_counter() - began) / count
    rate = _batch_size(load_config(preset)) / each
    return {row: {STEP: 1000 * each, RATE: rate, START_UP: start_up, FIRST_STEP: first_step, MEMORY: peak_megabytes()}}


def passes(row: str, data_dir: str, length: int, count: int, use_tpu: bool) -> Rows:
    run = _trainer("cifar10_cnn", data_dir, use_tpu, memory_format="channels_last", augments=False)
    return {row: time_passes(lambda: run(length), count)}


def augmentation(data_dir: str, seconds: float) -> Rows:
    """On the CPU, where input pipelines run."""
    images = torch.from_numpy(read_split(data_dir, 128)["image"]).permute(0, 3, 1, 2) / 255
    rows = {}
    for name, memory_format in FORMATS.items():
        batch = images.contiguous(memory_format=memory_format)
        each = seconds_each(lambda batch=batch: torch_models.flip_and_rotate(batch, 30), seconds)  # type: ignore[misc]
        rows[f"PyTorch eager, {name}"] = {RATE: len(images) / each}
    # What a DataLoader's workers would do, and tf.data does, less the cost of passing batches between processes.
    cores = os.cpu_count() or 1
    torch.set_num_threads(1)
    with ThreadPoolExecutor(cores) as threads:
        batches = [images.contiguous()] * 8 * cores
        each = seconds_each(lambda: list(threads.map(lambda x: torch_models.flip_and_rotate(x, 30), batches)), seconds)
    return rows | {"PyTorch eager, a batch a core": {RATE: len(batches) * len(images) / each}}


def _batch_size(config: Config) -> int:
    return config.train.batch_size or config.train.batch_per_replica


def _group(model: Any, optimizer: str) -> tuple[str, list[Any]]:
    """The loss that an optimizer lowers, and the weights that it moves."""
    if hasattr(model, "groups"):
        return model.groups()[optimizer]  # type: ignore[no-any-return]
    if optimizer == "main":
        return "loss", list(model.parameters())
    return f"{optimizer}_loss", list(getattr(model, optimizer).parameters())


def _trainer(
    preset: str,
    data_dir: str,
    use_tpu: bool,
    memory_format: str = "contiguous",
    compiled: bool = False,
    augments: bool = True,
) -> Callable[[int], None]:
    """run(count), which returns once the device has finished."""
    config, layout = load_config(preset), FORMATS[memory_format]
    xla = importlib.import_module("torch_xla") if use_tpu else None
    device = xla.device() if xla else torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    model = torch_models.build(config).to(device, memory_format=layout)
    size, is_on_grid = _batch_size(config), config.model.has_frozen_features
    pool = (
        {} if is_on_grid else {name: torch.from_numpy(array).to(device) for name, array in read_split(data_dir).items()}
    )
    total = len(next(iter(pool.values()), ()))
    updates = []
    for name, settings in config.optimizers.items():
        loss, weights = _group(model, name)
        if settings.name == "muon":
            optimizer: Any = torch_models.Muon(weights, settings.learning_rate, settings.momentum)
        elif settings.name == "adam":
            optimizer = torch.optim.Adam(
                weights, settings.learning_rate, (settings.beta_1, settings.beta_2), fused=not xla
            )
        else:
            optimizer = torch.optim.RMSprop(weights, settings.learning_rate, settings.rho, foreach=True)
        updates.append((loss, weights, optimizer))
    by_loss = {loss: [w for own, weights, _ in updates if own == loss for w in weights] for loss, _, _ in updates}
    trained = [weight for weights in by_loss.values() for weight in weights]
    averages = [weight.detach().clone() for weight in trained if config.train.average_decay]
    if compiled:
        torch._functorch.config.donated_buffer = False  # A GAN goes back through its graph twice.
        model = torch.compile(model)

    def floats(name: str, values: Any) -> Any:
        return (
            values.long()
            if name == "label"
            else values.permute(0, 3, 1, 2) / 255
            if values.ndim == 4
            else values.float()
        )

    whole = {name: floats(name, values) for name, values in pool.items()} if size == total else None
    if is_on_grid:
        windows = torch_models.windows(model, config, Dataset.open(data_dir).schema, size).items()
        whole = {name: x.to(device, memory_format=layout) if x.ndim == 4 else x.to(device) for name, x in windows}

    def next_batch() -> dict[str, Any]:
        if whole:
            return whole
        chosen = torch.randint(0, total, (size,), device=device)
        batch = {name: floats(name, values.index_select(0, chosen)) for name, values in pool.items()}
        if augments and config.augment.rotate_degrees:
            batch["image"] = torch_models.flip_and_rotate(batch["image"], config.augment.rotate_degrees)
        if augments and config.augment.enlarge > 1:
            pair = torch_models.jitter(torch.cat([batch["input"], batch["target"]], 1), config.augment.enlarge)
            batch["input"], batch["target"] = pair.chunk(2, 1)
        return {name: x.contiguous(memory_format=layout) if x.ndim == 4 else x for name, x in batch.items()}

    def run(count: int) -> None:
        for step in range(1, count + 1):
            losses = model(next_batch())
            for index, (loss, weights) in enumerate(by_loss.items()):  # Every gradient first, as in Shardline.
                losses[loss].backward(inputs=weights, retain_graph=index < len(by_loss) - 1)
            for _, _, optimizer in updates:
                optimizer.step()
                optimizer.zero_grad()
            if averages:
                torch._foreach_lerp_(averages, [weight.detach() for weight in trained], 1 - config.train.average_decay)
            if xla:
                xla.sync()
            if step % config.train.log_every == 0 or step == count:
                print(step, {name: loss.item() for name, loss in losses.items()})

    return run
