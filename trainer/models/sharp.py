"""Image to image, judged on a frozen ResNet's features: by their distance, and by discriminators (Sauer et al., 2021).

The generator pads by repeating the edge and normalises each pixel by itself. So it cannot tell where an image ends:
it has nowhere to leave marks, and draws a tile as it would draw the whole.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from configs.errors import InputError
from pipeline.artifacts import pretrained
from trainer import augment, backbones, randomness
from trainer.kernels import cpu_convolutions, ordered_sums
from trainer.model import Arrays, Tensors, Update
from trainer.models.pix2pix import Pix2Pix

STAGES = (0, 1, 2)  # Of the ResNet, at 1/4, 1/8 and 1/16 of the image's size.
JITTER = 16  # One cell of the last of them.
WIDEST = 6  # Times model.width.
GRAIN_SIDE = 128
FITTED_PIXELS, FITTED_PICTURES = 2**18, 16
LEAST_ERROR = 0.004  # One step of an 8-bit pixel.
POWER_STEPS = 3
JUDGE_GAIN = 3  # With less, the bounded judges seldom reach the hinge's margin.
PALETTE_WEIGHT, GRID_WEIGHT, FRINGE_WEIGHT = 0.5, 4, 2
# Brightness, red against blue, and green against both. In photos these hardly depend on each other.
OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]], np.float32).T / np.sqrt([3, 2, 6], dtype=np.float32)


class Sharp(Pix2Pix):
    """It is scored, drawn and served as pix2pix is."""

    def build(self) -> dict[str, keras.Model]:
        self.ranking_metric = "kid" if self.config.evaluate.kid else "swd"
        settings, (height, width, channels) = self.settings, self.schema.shapes["input"]
        if pretrained.find(settings.backbone).family != "resnet":
            raise InputError(
                f"The sharp model trains against a ResNet's stages, and {settings.backbone} is no ResNet. "
                "Set model.backbone to one, such as timm/resnet18.a1_in1k."
            )
        drawn = self.schema.shapes["target"][2]
        self.window = min(height, settings.window or height), min(width, settings.window or width)
        self.judged = self.window[0] - JITTER, self.window[1] - JITTER
        self.start = LinearStart(channels, drawn)
        self.palette = Palette(channels, drawn) if settings.colour_variety else None
        backbone = backbones.load(settings.backbone, (*self.judged, drawn), maps=STAGES)
        self.scalers = [Standardize() for _ in STAGES]
        features = [scale(stage) for scale, stage in zip(self.scalers, backbone.outputs, strict=True)]
        return {
            "generator": self._generator(),
            "features": keras.Model(backbone.inputs[0], features),
            "discriminator": self._discriminator(features, channels + drawn),
        }

    def initialize(self, sample: Arrays) -> None:
        self.start.fit(sample["input"], sample["target"])
        if self.palette:
            self.palette.fit(sample["input"], sample["target"], self.settings.colour_variety)
        pictures = sample["target"][:FITTED_PICTURES, : self.judged[0], : self.judged[1]]
        for scaler, stage in zip(self.scalers, self.networks["features"](pictures), strict=True):
            scaler.fit(stage.numpy())

    def updates(self) -> list[Update]:
        generator = self.networks["generator"]
        filters = [layer.kernel for layer in generator.layers if isinstance(layer, Convolution)]
        others = [weight for weight in generator.trainable_weights if not any(weight is f for f in filters)]
        return [
            Update("filters", "generator_loss", filters),
            Update("generator", "generator_loss", others),
            Update("discriminator", "discriminator_loss", self.networks["discriminator"].trainable_weights),
        ]

    def losses(self, batch: Tensors) -> Tensors:
        settings = self.settings
        inputs, targets = _random_windows([batch["input"], batch["target"]], self.window)
        grain = randomness.current().uniform((self.window[0] // 2, self.window[1] // 2, settings.levels), -1, 1)
        outputs = self._draw(inputs, grain, _colours(targets) if self.palette else None)
        pixels = tf.reduce_mean(tf.abs(outputs - targets))
        # The judges see what would be served, and never twice on the same grid, which a pattern could exploit.
        served = outputs + tf.stop_gradient(tf.clip_by_value(outputs, 0, 1) - outputs)
        inputs, *pictures = _random_windows([inputs, targets, served], self.judged)
        true, drawn = ([4 * tf.concat([inputs, one], 3) - 2, *self.networks["features"](one)] for one in pictures)
        # Cut off, or tracing the judges' gradient would go on through the backbone and the generator, for nothing.
        true, held = ([tf.stop_gradient(part) for part in seen] for seen in (true, drawn))
        real, fake, fooled = map(self.networks["discriminator"], (true, held, drawn))
        distance = _mean([tf.abs(stage - wanted) for stage, wanted in zip(drawn[1:], true[1:], strict=True)])
        adversarial = -_mean(fooled)
        # On what the judges see, or the generator would make up its colours at the edges.
        disobedience = self.palette.distance(*map(_colours, pictures)) if self.palette else 0.0
        terms = [
            # The nearer a target is to its input, the more each pixel's error counts.
            (settings.pixel_weight * pixels + _blemishes(outputs - targets)) / self.start.error,
            settings.feature_weight * distance,
            settings.adversarial_weight * adversarial,
            PALETTE_WEIGHT * disobedience,
        ]
        return {
            "generator_loss": ordered_sums.add(terms),
            "discriminator_loss": _mean([tf.nn.relu(1 - x) for x in real]) + _mean([tf.nn.relu(1 + x) for x in fake]),
            "adversarial": adversarial,
            "features": distance,
            "pixels": pixels,
        }

    def predict(self, inputs: tf.Tensor) -> Tensors:
        colours = self.palette.colours_for(inputs) if self.palette else None
        return {"output": tf.clip_by_value(self._draw(inputs, self._fixed_grain(inputs), colours), 0, 1)}

    def _draw(self, inputs: tf.Tensor, grain: tf.Tensor, colours: tf.Tensor | None) -> tf.Tensor:
        if self.palette is None:
            return self.networks["generator"]([inputs, grain])
        return self.networks["generator"]([inputs, grain, colours]) * self.palette.lighting(colours)

    def _fixed_grain(self, inputs: tf.Tensor) -> tf.Tensor:
        """Noise to make texture from, the same for every image so that a prediction can be repeated."""
        shape = 1, GRAIN_SIDE, GRAIN_SIDE, self.settings.levels
        grain = (randomness.hash32(np.arange(np.prod(shape))) / 2**31 - 1).astype(np.float32).reshape(shape)
        for axis in (1, 2):
            side = inputs.shape[axis]
            places = tf.range(tf.shape(inputs)[axis] // 2) if side is None else np.arange(side // 2)
            grain = tf.gather(grain, places % GRAIN_SIDE, axis=axis)
        return grain

    def _generator(self) -> keras.Model:
        """A residual U-Net that corrects the linear start. All its work is at half the size or less."""
        settings, drawn = self.settings, self.schema.shapes["target"][2]
        inputs = keras.Input((None, None, self.schema.shapes["input"][2]))
        grain, colours = keras.Input((None, None, settings.levels)), keras.Input((2 * drawn,))
        scores = self.palette(colours) if self.palette else None
        widths = [settings.width * min(2**level, WIDEST) for level in range(settings.levels)]

        def blocks(values: Any, count: int) -> Any:
            for _ in range(count * settings.blocks):
                change = Convolution(values.shape[-1], 3, gain=1.4, activates=True)(PixelNorm()(values))
                values = keras.layers.Add()([values, Convolution(values.shape[-1], 3, gain=0.3)(change)])
            return values

        values, skips = keras.layers.Rescaling(4.0, -2.0)(inputs), []
        for level, width in enumerate(widths):  # Each level halves the height and the width.
            values = blocks(Convolution(width, 2 if level else 4, stride=2)(values), 1 if level else 0)
            skips.append(values)
        for level in reversed(range(settings.levels)):
            if values is not skips[level]:
                values = keras.layers.Add()([Enlarge()(Convolution(widths[level], 1, gain=0.7)(values)), skips[level]])
            values = Season(level)([values, grain])
            if self.palette:
                tint = keras.layers.Dense(widths[level], use_bias=False, kernel_initializer="zeros")(scores)
                values = keras.layers.Add()([values, keras.layers.Reshape((1, 1, widths[level]))(tint)])
            values = blocks(values, 2 if level == 1 else 1)
        corrections = Convolution(4 * drawn, 3, gain=0)(values)
        return keras.Model([inputs, grain, *([colours] if self.palette else [])], self.start([inputs, corrections]))

    def _discriminator(self, features: list[Any], channels: int) -> keras.Model:
        """A small judge for each stage. They see the pair's pixels too, since the features say little of colour."""
        pair, stages = keras.Input((*self.judged, channels)), [keras.Input(stage.shape[1:]) for stage in features]
        pixels, logits = keras.layers.Lambda(lambda values: tf.nn.space_to_depth(values, 4))(pair), []
        for index, stage in enumerate(stages):
            pixels = keras.layers.AveragePooling2D(2, padding="same")(pixels) if index else pixels
            width = self.settings.width * (4 if index else 2)
            values = BoundedConvolution(width, 1, activates=True)(keras.layers.Concatenate()([stage, pixels]))
            stride = 1 if stage is stages[-1] else 2
            values = BoundedConvolution(4 * self.settings.width, 3, stride=stride, activates=True)(values)
            logits.append(keras.layers.Rescaling(JUDGE_GAIN, dtype="float32")(BoundedConvolution(1, 1)(values)))
        return keras.Model([pair, *stages], logits)


def _mean(maps: list[tf.Tensor]) -> tf.Tensor:
    return ordered_sums.add([tf.reduce_mean(values) for values in maps]) / len(maps)


def _blemishes(errors: tf.Tensor) -> tf.Tensor:
    """Two faults that the backbone hardly sees."""
    fringes = [FRINGE_WEIGHT * _fringes(errors)] if errors.shape[3] == 3 else []
    return ordered_sums.add([GRID_WEIGHT * _grid(errors), *fringes])


def _fringes(errors: tf.Tensor) -> tf.Tensor:
    """How fast the error in hue changes from pixel to pixel."""
    hues = errors - tf.reduce_mean(errors, 3, keepdims=True)
    rows = tf.reshape(hues, (-1, hues.shape[1], 3 * hues.shape[2]))  # A CPU slices long rows far faster than pixels.
    return tf.reduce_mean(tf.abs(rows[:, 2:] - rows[:, :-2])) + tf.reduce_mean(tf.abs(rows[..., 6:] - rows[..., :-6]))


def _grid(errors: tf.Tensor) -> tf.Tensor:
    """How differently the four pixels of 2x2 blocks err in a neighbourhood. Left alone, that grows into a mesh."""
    phases = tf.nn.avg_pool2d(tf.nn.space_to_depth(errors, 2), 8, 8, "VALID")
    phases = tf.reshape(phases, (-1, 4, errors.shape[3]))
    return tf.reduce_mean(tf.abs(phases - tf.reduce_mean(phases, 1, keepdims=True)))


def _random_windows(pictures: list[tf.Tensor], size: tuple[int, int]) -> list[tf.Tensor]:
    """The same window of each. It often touches an edge, which would otherwise hardly ever be seen."""
    sides = tuple(pictures[0].shape[1:3])
    if sides == size:
        return pictures
    top, left = (
        tf.clip_by_value(tf.floor(randomness.current().uniform((), -JITTER, slack + 1 + JITTER)), 0, slack)
        for slack in (sides[0] - size[0], sides[1] - size[1])
    )
    return [augment.crop(picture, top, left, size) for picture in pictures]


def _with_edges(values: tf.Tensor) -> tf.Tensor:
    return tf.pad(values, ((0, 0), (1, 1), (1, 1), (0, 0)), "SYMMETRIC")


class Convolution(keras.layers.Layer):
    """Muon holds each filter's length near 1, so a gain for each sets its strength."""

    def __init__(
        self, filters: int, side: int, stride: int = 1, gain: float = 1, activates: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        self.filters, self.side, self.stride, self.first_gain, self.activates = filters, side, stride, gain, activates

    def build(self, shape: Any) -> None:
        sides = self.side, self.side, shape[-1], self.filters
        self.kernel = self.add_weight(name="kernel", shape=sides, initializer="lecun_normal")
        self.bias = self.add_weight(name="bias", shape=(self.filters,), initializer="zeros")
        gain = keras.initializers.Constant(self.first_gain)
        self.gain = self.add_weight(name="gain", shape=(self.filters,), initializer=gain)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        values = _with_edges(values) if self.side > 2 else values
        values = tf.nn.bias_add(cpu_convolutions.unpadded(values, self.kernel * self.gain, self.stride), self.bias)
        return tf.nn.leaky_relu(values) if self.activates else values


class BoundedConvolution(keras.layers.Layer):
    """Spectrally normalised (Miyato et al., 2018). The norm is estimated anew each time, so there is no state."""

    def __init__(self, filters: int, side: int, stride: int = 1, activates: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.filters, self.side, self.stride, self.activates = filters, side, stride, activates

    def build(self, shape: Any) -> None:
        sides = self.side, self.side, shape[-1], self.filters
        self.kernel = self.add_weight(name="kernel", shape=sides, initializer="lecun_normal")
        self.bias = self.add_weight(name="bias", shape=(self.filters,), initializer="zeros")

    def call(self, values: tf.Tensor) -> tf.Tensor:
        kernel = tf.cast(tf.convert_to_tensor(self.kernel), tf.float32)
        matrix, strongest = tf.reshape(kernel, (-1, self.filters)), tf.ones((self.filters, 1))
        for _ in range(POWER_STEPS):
            strongest = tf.math.l2_normalize(tf.matmul(matrix, matrix @ strongest, transpose_a=True))
        bounded = tf.cast(kernel / tf.norm(matrix @ tf.stop_gradient(strongest)), values.dtype)
        values = tf.nn.bias_add(tf.nn.conv2d(values, bounded, self.stride, "SAME"), self.bias)
        return tf.nn.leaky_relu(values) if self.activates else values


class PixelNorm(keras.layers.Layer):
    def call(self, values: tf.Tensor) -> tf.Tensor:
        power = tf.reduce_mean(tf.square(tf.cast(values, tf.float32)), 3, keepdims=True)
        return values * tf.cast(tf.math.rsqrt(power + 1e-2), values.dtype)


class Enlarge(keras.layers.Layer):
    """Doubles the sides smoothly. XLA has no gradient for TensorFlow's bilinear resizing."""

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return tf.nn.avg_pool2d(tf.nn.depth_to_space(tf.concat([values] * 4, 3), 2), 3, 1, "SAME")


class Season(keras.layers.Layer):
    """Adds one level's noise, as strongly as each channel has learnt to want it."""

    def __init__(self, level: int) -> None:
        super().__init__()
        self.level = level

    def build(self, shapes: Any) -> None:
        first = keras.initializers.RandomNormal(stddev=0.1)
        self.strength = self.add_weight(name="strength", shape=(shapes[0][-1],), initializer=first)

    def call(self, given: list[tf.Tensor]) -> tf.Tensor:
        (values, grain), step = given, 2**self.level
        noise = grain[:, ::step, ::step, self.level : self.level + 1] * self.strength
        return ordered_sums.add([tf.ensure_shape(values, values.shape), noise])  # Kept apart from the sums around it.


class Fitted(keras.layers.Layer):
    """Its weights are set once, from a sample of the training data."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")

    def constant(self, name: str, shape: tuple[int, ...], initializer: str = "zeros") -> Any:
        return self.add_weight(name=name, shape=shape, initializer=initializer, trainable=False)


class Standardize(Fitted):
    """One scale for all channels. With one each, rare ones such as slanted edges get drawn everywhere."""

    def build(self, shape: Any) -> None:
        self.mean, self.scale = self.constant("mean", (shape[-1],)), self.constant("scale", (), "ones")

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return (values - self.mean) * self.scale

    def fit(self, values: np.ndarray) -> None:
        self.mean.assign(values.mean((0, 1, 2)))
        self.scale.assign(np.float32(1 / np.sqrt(values.var((0, 1, 2)).mean() + 1e-6)))


class LinearStart(Fitted):
    """The best linear map from an input pixel to its target, plus corrections in units of that map's error.

    Where the target is close to the input the map is the identity, so training starts from handing the input back.
    """

    def __init__(self, channels: int, drawn: int) -> None:
        super().__init__()
        self.mixing, self.offset = self.constant("mixing", (channels, drawn)), self.constant("offset", (drawn,))
        self.error = self.constant("error", (), "ones")

    def call(self, given: list[tf.Tensor]) -> tf.Tensor:
        inputs, corrections = given
        start = tf.nn.bias_add(tf.nn.conv2d(inputs, self.mixing[None, None], 1, "VALID"), self.offset)
        return start + tf.nn.depth_to_space(corrections, 2) * self.error

    def fit(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        inputs, targets = (pixels.reshape(-1, pixels.shape[-1]) for pixels in (inputs, targets))
        chosen = np.random.default_rng(0).integers(len(inputs), size=FITTED_PIXELS)
        inputs, targets = inputs[chosen].astype(np.float64), targets[chosen].astype(np.float64)
        mixing = _ridge(inputs - inputs.mean(0), targets - targets.mean(0), 1e-6)
        offset = targets.mean(0) - inputs.mean(0) @ mixing
        self.mixing.assign(mixing.astype(np.float32))
        self.offset.assign(offset.astype(np.float32))
        self.error.assign(np.float32(max(np.abs(inputs @ mixing + offset - targets).mean(), LEAST_ERROR)))


class Palette(Fitted):
    """An image's overall colour and contrast, as a few standard scores.

    Where the input leaves them open, every loss pulls the generator to the one average colour. So in training it is
    told the target's. To predict, they are guessed from the input, and the hues spread as widely as the targets' are.
    """

    def __init__(self, channels: int, drawn: int) -> None:
        super().__init__()
        self.mean, self.scale = self.constant("mean", (2 * drawn,)), self.constant("scale", (2 * drawn,), "ones")
        self.centre, self.guess = (
            self.constant("centre", (3 * channels,)),
            self.constant("guess", (3 * channels, 2 * drawn)),
        )

    def call(self, colours: tf.Tensor) -> tf.Tensor:
        return (colours - self.mean) * self.scale

    def distance(self, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        """In mean colour and contrast. To ask for a spread of hues too would get stray patches of colour."""
        return tf.reduce_mean((tf.abs(first - second) * self.scale)[:, : first.shape[-1] // 2 + 1])

    def lighting(self, colours: tf.Tensor) -> tf.Tensor:
        """[batch, 1, 1, channels]: the factors that take the average image's mean colour to this one."""
        drawn = colours.shape[-1] // 2
        wanted, usual = colours[:, :drawn], self.mean[None, :drawn]
        if drawn == 3:
            wanted, usual = tf.matmul(wanted, OPPONENTS.T), tf.matmul(usual, OPPONENTS.T)
        return tf.reshape((wanted + 0.05) / (usual + 0.05), (-1, 1, 1, drawn))  # The offset is for a black channel.

    def colours_for(self, inputs: tf.Tensor) -> tf.Tensor:
        scores = tf.matmul(_cues(inputs) - self.centre, self.guess)
        return self.mean + 2 * tf.tanh(scores / 2) / self.scale  # Bounded, so that an odd input gets no odd colour.

    def fit(self, inputs: np.ndarray, targets: np.ndarray, variety: float) -> None:
        colours, cues = _colours(targets).numpy(), _cues(inputs).numpy()
        self.mean.assign(colours.mean(0))
        self.scale.assign(1 / (colours.std(0) + LEAST_ERROR))
        self.centre.assign(cues.mean(0))
        spread = cues.std(0) + 1e-3
        cues = (cues - cues.mean(0)) / spread
        guess = _ridge(cues, self(colours).numpy(), 0.1)
        hues = slice(1, targets.shape[-1])
        guess[:, hues] *= 1 - variety + variety / ((cues @ guess)[:, hues].std(0) + 1e-3)
        self.guess.assign((guess / spread[:, None]).astype(np.float32))


def _colours(pictures: Any) -> tf.Tensor:
    """The mean of each opponent channel, then the deviation of each."""
    pixels = tf.nn.conv2d(pictures, OPPONENTS[None, None], 1, "VALID") if pictures.shape[-1] == 3 else pictures
    mean = tf.reduce_mean(pixels, (1, 2))
    variance = tf.reduce_mean(tf.square(pixels - mean[:, None, None]), (1, 2))
    return tf.concat([mean, tf.sqrt(variance + 1e-6)], 1)


def _cues(pictures: Any) -> tf.Tensor:
    """Moments of each channel, which say how much of the image has which colour."""
    squares = tf.square(pictures)
    return tf.concat([tf.reduce_mean(power, (1, 2)) for power in (pictures, squares, tf.square(squares))], 1)


def _ridge(given: np.ndarray, wanted: np.ndarray, penalty: float) -> np.ndarray:
    """Least squares between centred rows, which also has an answer when columns repeat each other."""
    covariance = given.T @ given / len(given) + penalty * np.eye(given.shape[1])
    return np.linalg.solve(covariance, given.T @ wanted / len(given))
