import json
from pathlib import Path

import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file

from configs.errors import InputError
from tests.support import backbones as tiny_backbones
from trainer import backbones
from trainer.kernels.runtime import is_estimator_stack

SHAPE = (20, 24, 3)
PIXELS = np.random.default_rng(0).random((3, *SHAPE), np.float32)


@pytest.fixture(scope="module", params=["dinov2", "resnet"])
def folder(request, tmp_path_factory):
    return getattr(tiny_backbones, request.param)(tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def frozen(folder):
    return backbones.load(folder, SHAPE)


def test_a_backbone_works_inside_a_network_with_any_batch_under_xla_and_when_saved(frozen):
    network = keras.Sequential([keras.Input(SHAPE), frozen, keras.layers.Dense(2)])
    assert len(list(backbones.pretrained_values(network))) == len(network.weights) - 2
    assert len(backbones.frozen_weights(network)) == len(frozen.weights) and len(network.trainable_weights) == 2
    expected = frozen(PIXELS).numpy()
    assert expected.std(axis=0).mean() > 0.01
    compiled = tf.function(lambda pixels: frozen(pixels, training=True), jit_compile=True, autograph=False)
    np.testing.assert_allclose(compiled(PIXELS), expected, atol=1e-4)
    module = tf.Module()
    module.weights = [weight if isinstance(weight, tf.Variable) else weight.value for weight in frozen.weights]
    module.run = tf.function(lambda pixels: frozen(pixels), [tf.TensorSpec((None, *SHAPE))], autograph=False)
    tf.saved_model.save(module, "saved")
    loaded = tf.saved_model.load("saved")
    np.testing.assert_allclose(loaded.run(PIXELS[:1]), expected[:1], atol=1e-4)


@pytest.mark.skipif(not is_estimator_stack(), reason="only Estimator builds in a graph")
def test_in_a_graph_the_values_are_no_constants_and_are_assigned_later(folder, frozen):
    expected = frozen(PIXELS).numpy()
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        network = backbones.load(folder, SHAPE)
        features = network(tf.constant(PIXELS))
        stored = graph.as_graph_def().SerializeToString()
        for weight, values in backbones.pretrained_values(network):
            assert values.tobytes() not in stored
            session.run(weight.initializer, {weight.initializer.inputs[1]: values})
        np.testing.assert_allclose(session.run(features), expected, atol=1e-4)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_in_a_strategy_gives_close_features_and_gradients(folder, frozen, policy):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    keras.mixed_precision.set_global_policy(policy)
    try:
        with strategy.scope():
            network = backbones.load(folder, SHAPE, trainable=True)
    finally:
        keras.mixed_precision.set_global_policy("float32")

    def step():
        with tf.GradientTape() as tape:
            features = network(PIXELS, training=True)
        return features, tape.gradient(features, network.trainable_weights)

    features, gradients = strategy.run(step)
    expected = frozen(PIXELS).numpy()
    assert features.dtype == tf.float32 and 0 < np.abs(features - expected).max() < 0.05 * np.abs(expected).max()
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert len(list(backbones.pretrained_values(network))) == len(network.weights)


@pytest.mark.parametrize("train_batch_norm", [False, True])
def test_the_frozen_weights_are_exactly_those_that_training_leaves_alone(folder, train_batch_norm):
    network = backbones.load(folder, SHAPE, trainable=True, frozen_share=0.5, train_batch_norm=train_batch_norm)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(network(PIXELS, training=True) ** 3)
    for weight, gradient in zip(network.trainable_weights, tape.gradient(loss, network.trainable_weights), strict=True):
        weight.assign_sub(gradient)
    same = [w for w, values in backbones.pretrained_values(network) if np.array_equal(w.numpy(), values)]
    assert {id(weight) for weight in same} == {id(weight) for weight in backbones.frozen_weights(network)}
    trains = [bool(layer.trainable_weights) for layer in network.layers if layer.weights]
    assert trains == sorted(trains) and 0.3 < np.mean(trains) < 0.7
    still = {id(weight) for weight in same}
    moved_statistics = [w for w in network.weights if "moving" in w.name and id(w) not in still]
    assert bool(moved_statistics) == (train_batch_norm and "resnet" in Path(folder).name)


def test_grey_is_taken_as_three_equal_channels(folder, frozen):
    grey = PIXELS[..., :1]
    np.testing.assert_allclose(backbones.load(folder, grey.shape[1:])(grey), frozen(grey.repeat(3, -1)), atol=1e-5)


def test_the_last_map_averages_to_the_pooled_features_and_later_blocks_are_left_out(folder, frozen):
    first, last = backbones.load(folder, SHAPE, maps=(0, -1))(PIXELS)
    assert first.shape[:3] == (3, 5, 6)
    np.testing.assert_allclose(np.mean(last, (1, 2)), frozen(PIXELS)[:, -last.shape[-1] :], atol=1e-5)
    early = backbones.load(folder, SHAPE, maps=0)
    assert len(early.weights) < len(frozen.weights)
    np.testing.assert_array_equal(early(PIXELS), first)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_shards_of_16_bit_weights_under_a_classifiers_prefix(dtype):
    expected = backbones.load(tiny_backbones.dinov2("whole"), SHAPE)(PIXELS)
    for path in Path(tiny_backbones.dinov2("shards", shards=3)).glob("*.safetensors"):
        save_file({f"dinov2.{key}": value.astype(dtype) for key, value in load_file(path).items()}, path)
    np.testing.assert_allclose(backbones.load("shards", SHAPE)(PIXELS), expected, atol=0.05)


@pytest.mark.parametrize(
    ("family", "settings", "arguments", "message"),
    [
        ("dinov2", {"hidden_size": 32}, {}, "where its config.json calls for"),
        ("dinov2", {"num_hidden_layers": 3}, {}, "lack encoder.layer.2"),
        ("dinov2", {"hidden_act": "relu"}, {}, "not GELU"),
        ("dinov2", {"patch_size": "4"}, {}, "gives patch_size as '4'"),
        ("dinov2", {}, {"image_shape": (3, 20, 3)}, "sides of at least 4"),
        ("dinov2", {}, {"image_shape": (None, None, 3)}, "images of one size"),
        ("dinov2", {}, {"image_shape": (4000, 4000, 3)}, "at most 6,400 patches"),
        ("dinov2", {}, {"image_shape": (20, 20, 4)}, "grey or RGB"),
        ("dinov2", {}, {"frozen_share": 50}, "from 0 to 1"),
        ("dinov2", {}, {"maps": 2}, "maps 0 to 1"),
        ("dinov2", {}, {"name": None}, "Set model.backbone"),
        ("resnet", {"model_args": {"output_stride": 8}}, {}, "output_stride"),
        ("resnet", {"architecture": "resnet50d"}, {}, "of the kind 'resnet50d'"),
    ],
)
def test_what_cannot_work_is_refused(family, settings, arguments, message):
    config = Path(getattr(tiny_backbones, family)("weights"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    with pytest.raises(InputError, match=message):
        backbones.load(**{"name": "weights", "image_shape": SHAPE} | arguments)


@pytest.mark.parametrize(("lost", "message"), [("layer4.", "not those of a whole"), ("layer2.0.down", "lack layer2.0")])
def test_a_resnet_with_missing_weights_is_refused(lost, message):
    path = Path(tiny_backbones.resnet("weights"), "model.safetensors")
    save_file({key: value for key, value in load_file(path).items() if not key.startswith(lost)}, path)
    with pytest.raises(InputError, match=message):
        backbones.load("weights", SHAPE)


def test_a_checkpoint_finds_the_same_layers_and_names_in_both_versions_of_keras(folder, frozen):
    """Checkpoints know a weight by its layer's place and its own name."""
    layers = [layer for layer in frozen.layers if layer.weights]
    names = [sorted(w.name.rpartition("/")[2].removesuffix(":0") for w in layer.weights) for layer in layers]
    if "resnet" in Path(folder).name:
        kernels = [tuple(layer.kernel.shape)[1:] for layer in layers if hasattr(layer, "kernel")]
        assert [side for side, *_ in kernels] == [7, 3, 3, 3, 3, 1, 3, 3, 1, 3, 3, 1]
        assert "".join("c" if len(found) == 1 else "n" for found in names) == "cncncn" + "cnccnn" * 3
        assert {tuple(found) for found in names} == {("kernel",), ("beta", "gamma", "moving_mean", "moving_variance")}
    else:
        parts = ("in_bias", "in_kernel", "norm_beta", "norm_gamma", "out_bias", "out_kernel", "scale")
        block = [f"{half}_{part}" for half in ("attention", "mlp") for part in parts]
        assert names == [["bias", "kernel", "offsets"], block, block, ["norm_beta", "norm_gamma"]]
