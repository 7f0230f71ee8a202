"""DINOv2 (Oquab and others, 2023): a vision transformer of any size, with or without registers."""

import functools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from configs.errors import InputError
from trainer.backbones import bicubic
from trainer.backbones.parts import Features, Standardize, Statistics, Thaw
from trainer.backbones.published import Published, Reader

MOST_PATCHES = 80 * 80  # Attention grows with its square: here, 1 GB for one photo in the smallest size.


def features(published: Published, pixels: Any, thaw: Thaw) -> Features:
    """Its maps are each block's patch tokens, through the last norm, with one place for each patch."""
    embedding = Embedding(published, tuple(pixels.shape[1:3]))
    embedding.trainable = thaw.trains_stem()
    tokens = [embedding(Standardize(published)(pixels))]
    count = published.count("num_hidden_layers", 12)
    blocks = [Block(published, f"encoder.layer.{index}") for index in range(count)]
    # Frozen blocks differ only in their weights. With one trace for all, a graph builds, saves and loads much sooner.
    shared = tf.function(blocks[0].transform, autograph=False)
    for index, block in enumerate(blocks):
        block.trainable = thaw.trains_block(index, count)
        if not block.trainable:
            block.transform = functools.partial(shared)  # type: ignore[method-assign]
        tokens.append(block(tokens[-1]))
    norm = LastNorm(published)
    norm.trainable = thaw.trains_block(count - 1, count)

    def four_blocks() -> Any:
        normed = (norm(tokens[math.ceil(count * quarter / 4)]) for quarter in (4, 3, 2, 1))
        parts = [(ClassToken()(own), Statistics()(PatchMap(embedding.grid)(own))) for own in normed]
        return keras.layers.Concatenate(dtype="float32")([part for pair in parts for part in pair])

    return Features(
        lambda: Pooling(embedding.grid)(norm(tokens[-1])),
        [functools.partial(lambda found: PatchMap(embedding.grid)(norm(found)), found) for found in tokens[1:]],
        four_blocks,
    )


def pooled_width(published: Published) -> int:
    return 2 * published.count("hidden_size", 768)


class Part(keras.layers.Layer):
    """Under mixed precision only the products are in 16 bits; sums, norms and softmax stay in float32."""

    def __init__(self, published: Published) -> None:
        super().__init__(dtype="float32")
        self.published = published
        self.product_dtype = keras.mixed_precision.global_policy().compute_dtype
        self.width = published.count("hidden_size", 768)
        self.epsilon = float(published.settings.get("layer_norm_eps", 1e-6))

    def build(self, shape: Any) -> None:
        self.built = True  # The weights exist already, since their shapes come from the publisher.

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def new_weight(self, name: str, shape: tuple[int, ...], read: Reader) -> Any:
        weight = self.add_weight(name=name, shape=shape, initializer="zeros")
        self.published.attach(weight, read)
        return weight

    def new_vector(self, name: str, key: str) -> Any:
        return self.new_weight(name, (self.width,), self.published.reader(key, (self.width,)))

    def new_norm(self, name: str, key: str) -> tuple[Any, Any]:
        return self.new_vector(f"{name}_gamma", f"{key}.weight"), self.new_vector(f"{name}_beta", f"{key}.bias")

    def new_dense(self, name: str, keys: list[str], inputs: int, outputs: int, biased: bool = True) -> tuple[Any, Any]:
        """The publisher's layers `keys`, side by side as one."""
        kernels = [self.published.reader(f"{key}.weight", (outputs, inputs), axes=(1, 0)) for key in keys]
        zeros = functools.partial(np.zeros, outputs, np.float32)
        biases = [self.published.reader(f"{key}.bias", (outputs,)) if biased else zeros for key in keys]
        total = len(keys) * outputs
        return (
            self.new_weight(f"{name}_kernel", (inputs, total), lambda: np.hstack([read() for read in kernels])),
            self.new_weight(f"{name}_bias", (total,), lambda: np.hstack([read() for read in biases])),
        )

    def narrowed(self, value: Any) -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(value), self.product_dtype)

    def dense(self, rows: tf.Tensor, kernel: Any, bias: Any) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(self.narrowed(rows), self.narrowed(kernel)), self.narrowed(bias))

    def normalize(self, values: tf.Tensor, gamma: Any, beta: Any) -> tf.Tensor:
        centred = values - tf.reduce_mean(values, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return centred * tf.math.rsqrt(variance + self.epsilon) * gamma + beta


class Embedding(Part):
    """From pixels to [batch, tokens, width]: the class token, the registers, then the patches row by row."""

    def __init__(self, published: Published, size: tuple[int, int]) -> None:
        super().__init__(published)
        self.side = side = published.count("patch_size", 14)
        if None in size or min(size) < side or (size[0] // side) * (size[1] // side) > MOST_PATCHES:
            raise InputError(
                f"The backbone {published.backbone.name} takes images of one size, with sides of at least {side} and "
                f"at most {MOST_PATCHES:,} patches of {side}x{side} pixels; not {size[0]}x{size[1]}. Resize them."
            )
        self.grid = rows, columns = size[0] // side, size[1] // side  # Pixels past the last whole patch are unused.
        has_registers = published.settings["model_type"] == "dinov2_with_registers"
        self.register_count = int(published.settings.get("num_register_tokens", 4)) if has_registers else 0
        width, projection = self.width, "embeddings.patch_embeddings.projection"
        read_kernel = published.reader(f"{projection}.weight", (width, 3, side, side), axes=(2, 3, 1, 0))
        self.kernel = self.new_weight("kernel", (side, side, 3, width), read_kernel)
        self.bias = self.new_vector("bias", f"{projection}.bias")
        self.token_count = 1 + self.register_count + rows * columns
        self.offsets = self.new_weight("offsets", (self.token_count, width), self._offsets_reader(has_registers))

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        # A product, since oneDNN takes half a second over this convolution for a lone image.
        (rows, columns), side = self.grid, self.side
        strips = tf.reshape(pixels[:, : rows * side, : columns * side], (-1, side, columns, side * 3))
        flat = tf.reshape(tf.transpose(strips, (0, 2, 1, 3)), (-1, side * side * 3))
        patches = tf.matmul(self.narrowed(flat), tf.reshape(self.narrowed(self.kernel), (-1, self.width)))
        patches = tf.reshape(tf.cast(patches, tf.float32) + self.bias, (-1, rows * columns, self.width))
        return tf.pad(patches, ((0, 0), (1 + self.register_count, 0), (0, 0))) + self.offsets

    def compute_output_shape(self, shape: Any) -> Any:
        return (shape[0], self.token_count, self.width)

    def _offsets_reader(self, antialias: bool) -> Reader:
        """All that does not depend on the image, with the positions resized once to this grid."""
        published, width, key = self.published, self.width, "embeddings.position_embeddings"
        (rows, columns), side = self.grid, math.isqrt(published.shape(key, rank=3)[1])
        read_positions = published.reader(key, (1, 1 + side * side, width))
        leading = [published.reader("embeddings.cls_token", (1, 1, width))]
        if self.register_count:
            leading.append(published.reader("embeddings.register_tokens", (1, self.register_count, width)))

        def read() -> np.ndarray:
            positions = read_positions()[0]
            resized = bicubic.resize(positions[1:].reshape(side, side, width), rows, columns, antialias=antialias)
            offsets = np.vstack([*(read_tokens()[0] for read_tokens in leading), resized.reshape(-1, width)])
            offsets[0] += positions[0]
            return offsets

        return read


class Block(Part):
    def __init__(self, published: Published, prefix: str) -> None:
        super().__init__(published)
        settings, width = published.settings, self.width
        self.heads, self.is_gated = published.count("num_attention_heads", 12), bool(settings.get("use_swiglu_ffn"))
        published.require(width % self.heads == 0, f"{self.heads} heads don't divide its width of {width}")
        published.require(self.is_gated or settings.get("hidden_act", "gelu") == "gelu", "its activation is not GELU")
        keys = [f"{prefix}.attention.attention.{name}" for name in ("query", "key", "value")]
        self.attention = (
            self.new_norm("attention_norm", f"{prefix}.norm1"),
            self.new_dense("attention_in", keys, width, width, settings.get("qkv_bias", True)),
            self.new_dense("attention_out", [f"{prefix}.attention.output.dense"], width, width),
            self.new_vector("attention_scale", f"{prefix}.layer_scale1.lambda1"),
        )
        first, second = (
            f"{prefix}.mlp.{n}" for n in (("weights_in", "weights_out") if self.is_gated else ("fc1", "fc2"))
        )
        hidden = published.shape(f"{second}.weight", rank=2)[1]
        self.mlp = (
            self.new_norm("mlp_norm", f"{prefix}.norm2"),
            self.new_dense("mlp_in", [first], width, 2 * hidden if self.is_gated else hidden),
            self.new_dense("mlp_out", [second], hidden, width),
            self.new_vector("mlp_scale", f"{prefix}.layer_scale2.lambda1"),
        )

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return self.transform(tokens, _read(self.attention), _read(self.mlp))

    def transform(self, tokens: tf.Tensor, attention: Any, mlp: Any) -> tf.Tensor:
        count = tokens.shape[1]
        rows = tf.reshape(tokens, (-1, self.width))  # One large product is faster than one for each image.
        rows += self._attend(rows, count, *attention)
        rows += self._mlp(rows, *mlp)
        return tf.reshape(rows, (-1, count, self.width))

    def _attend(self, rows: tf.Tensor, count: int, norm: Any, first: Any, last: Any, scale: tf.Tensor) -> tf.Tensor:
        depth = self.width // self.heads
        together = tf.reshape(self.dense(self.normalize(rows, *norm), *first), (-1, count, 3 * self.heads, depth))
        query, key, value = tf.split(tf.transpose(together, (0, 2, 1, 3)), 3, axis=1)  # [batch, head, token, depth]
        scores = tf.matmul(query * depth**-0.5, key, transpose_b=True)
        mixed = tf.matmul(self.narrowed(tf.nn.softmax(tf.cast(scores, tf.float32))), value)
        joined = tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (-1, self.width))
        return tf.cast(self.dense(joined, *last), tf.float32) * scale

    def _mlp(self, rows: tf.Tensor, norm: Any, first: Any, last: Any, scale: tf.Tensor) -> tf.Tensor:
        hidden = self._activate(self.dense(self.normalize(rows, *norm), *first))
        return tf.cast(self.dense(hidden, *last), tf.float32) * scale

    def _activate(self, hidden: tf.Tensor) -> tf.Tensor:
        if self.is_gated:
            gate, value = tf.split(hidden, 2, axis=1)
            return gate * tf.sigmoid(gate) * value
        # tf.nn.gelu uses Erfc, which ONNX's converter lacks. LiteRT has no Erf, and knows GELU only in this form.
        return 0.5 * hidden * (1 + tf.math.erf(hidden * math.sqrt(0.5)))


def _read(weights: Any) -> Any:
    """As tensors in plain tuples, or each block's variables would cause a trace of their own."""
    return tuple(map(_read, weights)) if isinstance(weights, tuple) else tf.convert_to_tensor(weights)


class LastNorm(Part):
    def __init__(self, published: Published) -> None:
        super().__init__(published)
        self.norm = self.new_norm("norm", "layernorm")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return self.normalize(tokens, *self.norm)


class Pooling(keras.layers.Layer):
    """The class token, then the mean of the patches."""

    def __init__(self, grid: tuple[int, int]) -> None:
        super().__init__(dtype="float32")
        self.patch_count = math.prod(grid)

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.concat([tokens[:, 0], tf.reduce_mean(tokens[:, -self.patch_count :], 1)], 1)

    def compute_output_shape(self, shape: Any) -> Any:
        return (shape[0], 2 * shape[2])


class ClassToken(keras.layers.Layer):
    def __init__(self) -> None:
        super().__init__(dtype="float32")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return tokens[:, 0]

    def compute_output_shape(self, shape: Any) -> Any:
        return (shape[0], shape[2])


class PatchMap(keras.layers.Layer):
    def __init__(self, grid: tuple[int, int]) -> None:
        super().__init__(dtype="float32")
        self.rows, self.columns = grid

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tokens[:, -self.rows * self.columns :], (-1, self.rows, self.columns, tokens.shape[2]))

    def compute_output_shape(self, shape: Any) -> Any:
        return (shape[0], self.rows, self.columns, shape[2])
