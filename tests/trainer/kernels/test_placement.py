"""The walk must find each way in which a step leaves the GPU, and nothing where there is none."""

import pytest
import tensorflow as tf

from trainer.kernels import placement

pytestmark = pytest.mark.skipif(not placement.has_gpu_kernels(), reason="this TensorFlow is built without CUDA")


def problems(body, **options):
    """Of `body(images, index)` as the step of a loop."""
    total = tf.Variable(0.0)

    def loop(count, images):
        def iteration(index):
            result = tf.function(body, autograph=False, **options)(images, index)
            total.assign_add(tf.reduce_sum(tf.cast(result, tf.float32)))
            return [index + 1]

        tf.while_loop(lambda index: index < count, iteration, [0])

    specs = tf.TensorSpec((), tf.int32), tf.TensorSpec((4, 8, 8, 3))
    graph = tf.function(loop, autograph=False).get_concrete_function(*specs).graph
    return "\n".join(placement.summarize(placement.find_obstacles(graph)))


def shifted(images, dtype):
    return tf.gather(images, tf.range(8, dtype=dtype) + tf.cast(images[0, 0, 0, 0], dtype), axis=1)


def test_int32_arithmetic_on_data_goes_through_the_host_and_int64_does_not():
    found = problems(lambda images, _: shifted(images, tf.int32))
    assert "int32 from Cast is copied to the host for AddV2" in found
    assert "int32 from AddV2 is copied to the GPU for GatherV2" in found
    assert not problems(lambda images, _: shifted(images, tf.int64))
    assert not problems(lambda images, _: shifted(images, tf.int32), jit_compile=True)


def test_shapes_and_the_loops_own_counter_cost_nothing():
    assert not problems(lambda images, index: tf.reshape(images[index % 4], [tf.shape(images)[1] * 2, -1]))


def test_labels_in_an_int32_variable_are_found():
    labels = tf.Variable([1, 2, 3])
    assert "ResourceGather of int64, int32 has no GPU kernel" in problems(
        lambda images, _: tf.gather(labels, tf.cast(images, tf.int64))
    )
    assert "an int32 variable stays on the host" in problems(lambda *_: labels.read_value())


def test_an_op_with_no_gpu_kernel_is_found_unless_nothing_needs_it():
    def as_text(images, _):
        return tf.strings.to_number(tf.strings.as_string(images))

    assert "AsString of float32 has no GPU kernel" in problems(as_text)
    assert not problems(lambda images, index: [as_text(images, index), images][1])


def test_a_branch_on_data_makes_the_host_wait_and_is_searched_too():
    found = problems(lambda x, _: tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: shifted(x, tf.int32)))
    assert "the host waits for the GPU" in found
    assert "copied to the host for AddV2" in found
