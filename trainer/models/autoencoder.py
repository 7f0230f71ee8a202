"""A dense autoencoder, measured and drawn beside PCA with a code of the same size."""

import collections
import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipeline.console.command import printable
from pipeline.formats import charts, sheets
from pipeline.statistics import intervals
from trainer.model import Arrays, Model, Results, Signature, Summary, Tensors

SAMPLES = 10
MAX_POINTS = 10_000


class Autoencoder(Model):
    output_kinds = {"output": "picture"}

    def build(self) -> dict[str, keras.Model]:
        shape, widths, code_size = self.schema.shapes["image"], self.settings.widths, self.settings.code_size
        encoder = [keras.Input(shape), keras.layers.Flatten(), *_dense_stack(widths, code_size)]
        decoder = [keras.Input((code_size,)), *_dense_stack(widths[::-1], math.prod(shape))]
        decoder.append(keras.layers.Reshape(shape, dtype="float32"))
        return {"encoder": keras.Sequential(encoder), "decoder": keras.Sequential(decoder)}

    def losses(self, batch: Tensors) -> Tensors:
        errors = self.predict(batch["image"])["output"] - batch["image"]
        # The mean square, in one pass over the pixels forwards and one backwards.
        return {"loss": tf.nn.l2_loss(errors) * (2 / tf.cast(tf.size(errors), tf.float32))}

    def predict(self, inputs: tf.Tensor) -> Tensors:
        code = self._encode(inputs)
        return {**code, **self._decode(code["code"])}

    def metrics(self, batch: Tensors, predictions: Tensors) -> Tensors:
        return {"mse": tf.reduce_mean(tf.square(predictions["output"] - batch["image"]), axis=(1, 2, 3))}

    def signatures(self) -> dict[str, Signature]:
        return {
            "encode": Signature(self._encode, {"image": self.schema.shapes["image"]}),
            "decode": Signature(self._decode, {"code": (self.settings.code_size,)}),
        }

    def summarize(self, results: Results) -> Summary:
        pca = _Pca(results.read_split("train"), self.settings.code_size)
        train, _ = _collect(results.read_split("train"), pca, limit=MAX_POINTS)
        own, pca_errors = _collect(results.batches, pca, limit=results.examples)
        rows = [own[name][:SAMPLES] for name in ("image", "output", "pca_output")]
        sheet = sheets.draw_sheet(rows, title=results.title, row_labels=["original", "autoencoder", "PCA"])
        codes = self._draw_codes({"train": train, results.split: own}, results.title)
        found = {"pca_mse": interval} if (interval := intervals.of_mean(pca_errors)) else {}
        pictures = {"reconstructions": sheet, "codes": codes}
        return Summary({"pca_mse": float(pca_errors.mean())}, pictures, intervals=found)

    def _encode(self, image: tf.Tensor) -> Tensors:
        return {"code": self.networks["encoder"](image)}

    def _decode(self, code: tf.Tensor) -> Tensors:
        return {"output": self.networks["decoder"](code)}

    def _draw_codes(self, splits: dict[str, Any], title: str) -> bytes:
        figure = charts.new_figure(title, 10, 4.5 * len(splits))
        grid = figure.subplots(len(splits), 2, squeeze=False, sharex="col", sharey="col")
        for row, (split, points) in zip(grid, splits.items(), strict=True):
            labels = np.array(points["label"])
            for axes, (method, name) in zip(row, (("autoencoder", "code"), ("PCA", "pca_code")), strict=True):
                x, y = np.array(points[name])[:, :2].T
                dots = axes.scatter(x, y, c=labels % 10, s=2, cmap="tab10", vmin=-0.5, vmax=9.5)
                axes.set_title(f"{method}: {len(labels):,} {split} images")
        if len(self.schema.classes) <= 10:  # Beyond that, colours repeat.
            bar = figure.colorbar(dots, ax=grid, shrink=0.5, label="class")
            bar.set_ticks(range(len(self.schema.classes)), labels=map(printable, self.schema.classes), parse_math=False)
        return charts.to_png(figure)


def _dense_stack(widths: tuple[int, ...], outputs: int) -> list[Any]:
    return [*(keras.layers.Dense(w, activation="relu") for w in widths), keras.layers.Dense(outputs, dtype="float32")]


class _Pca:
    """Fitted from running sums, so that the split need not fit in memory."""

    def __init__(self, batches: Iterable[Arrays], size: int) -> None:
        count, total, products = 0, np.zeros(1), np.zeros(1)
        for batch in batches:
            flat = batch["image"].reshape(len(batch["image"]), -1)
            count, total, products = count + len(flat), total + flat.sum(axis=0), products + flat.T @ flat
        self.mean = total / count
        self.directions = np.linalg.eigh(products / count - np.outer(self.mean, self.mean))[1][:, ::-1][:, :size]

    def apply(self, images: np.ndarray) -> Arrays:
        code = (images.reshape(len(images), -1) - self.mean) @ self.directions
        return {"pca_code": code, "pca_output": (code @ self.directions.T + self.mean).reshape(images.shape)}


def _collect(batches: Iterable[Arrays], pca: _Pca, limit: int) -> tuple[dict[str, list[Any]], np.ndarray]:
    """The first points and images, and PCA's error per pixel for each of at least `limit` examples."""
    kept: dict[str, list[Any]] = collections.defaultdict(list)
    errors: list[float] = []
    for batch in batches:
        batch = {**batch, **pca.apply(batch["image"])}
        for name in ("label", "code", "pca_code", "image", "output", "pca_output"):
            room = (SAMPLES if name in ("image", "output", "pca_output") else MAX_POINTS) - len(kept[name])
            kept[name].extend(batch[name][:room])
        errors.extend(np.square(batch["pca_output"] - batch["image"]).mean(axis=(1, 2, 3)))
        if len(errors) >= limit:
            break
    return kept, np.array(errors)
