"""tf.data pipelines from TFRecords: for data that doesn't fit in memory, and for replicas and TPUs."""

import tensorflow as tf

from pipeline.dataset import Dataset
from trainer.inputs import batches, training_batches
from trainer.inputs.order import Order
from trainer.inputs.recipe import Recipe

GATHER_SIZE = 64
READ_BUFFER_BYTES = 8 * 2**20


def training_stream(
    dataset: Dataset, recipe: Recipe, first_step: int, *, replicas: int = 1, host: int = 0, hosts: int = 1
) -> tf.data.Dataset:
    """Endless per-replica batches from `first_step` on: for each step, one for each of this host's replicas."""
    order = Order(dataset, recipe.config)
    size = recipe.batch_size // replicas
    first_epoch, already_seen = divmod(first_step * recipe.batch_size, order.total)

    @tf.autograph.experimental.do_not_convert
    def prepare(number: tf.Tensor, batch: tuple[tf.Tensor, ...]) -> batches.Batch:
        records, indices, epochs = batch
        places = (number % replicas) * size + tf.range(size, dtype=tf.int64)
        examples = batches.parse(records, recipe.schema)
        step = first_step + number // replicas
        return training_batches.for_training(examples, recipe, step=step, places=places, indices=indices, epochs=epochs)

    stream = _windows(dataset, order, first_epoch).flat_map(lambda epoch, window: _shuffled(order, epoch, *window))
    stream = stream.skip(already_seen).batch(size, drop_remainder=True).enumerate()
    if hosts > 1:
        stream = stream.filter(lambda number, _: tf.equal(number % replicas // (replicas // hosts), host))
    return stream.map(prepare, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True).prefetch(2 * replicas)


def evaluation_stream(dataset: Dataset, split: str, size: int) -> tf.data.Dataset:
    """What batches.in_batches(pad=True) gives, as floats, for a TPU host that cannot call back into Python."""

    def prepare(records: tf.Tensor) -> batches.Batch:
        padded = tf.ensure_shape(tf.gather(records, tf.minimum(tf.range(size), tf.size(records) - 1)), [size])
        return batches.to_floats(batches.parse(padded, dataset.schema), dataset.schema)

    paths = [shard.path for shard in dataset.shards(split)]
    return tf.data.TFRecordDataset(paths, buffer_size=READ_BUFFER_BYTES).batch(size).map(prepare).prefetch(2)


def _windows(dataset: Dataset, order: Order, first_epoch: int) -> tf.data.Dataset:
    """Elements are (epoch, (records, their indices in the split))."""
    paths = [shard.path for shard in dataset.shards("train")]

    def read(shards: tf.Tensor) -> tf.data.Dataset:
        starts, counts = tf.gather(order.starts, shards), tf.gather(order.counts, shards)
        indices = tf.ragged.range(starts, starts + counts).flat_values
        records = tf.data.TFRecordDataset(tf.gather(paths, shards), buffer_size=READ_BUFFER_BYTES)
        return records.batch(tf.reduce_sum(counts)).map(lambda window: (window, indices))

    def epoch_windows(epoch: tf.Tensor) -> tf.data.Dataset:
        groups = tf.data.Dataset.from_tensor_slices(order.shard_order(epoch)).batch(order.shards_per_window)
        return groups.flat_map(read).map(lambda *window: (epoch, window))

    epochs = tf.data.Dataset.range(first_epoch, 2**62)
    if order.windows == 1:  # Read once and kept.
        whole = read(tf.range(len(paths)))
        return whole.flat_map(lambda *window: epochs.map(lambda epoch: (epoch, window)))
    return epochs.flat_map(epoch_windows).prefetch(1)


def _shuffled(order: Order, epoch: tf.Tensor, records: tf.Tensor, indices: tf.Tensor) -> tf.data.Dataset:
    """A few records at a time, so that a window is never copied whole."""
    positions = tf.data.Dataset.from_tensor_slices(order.example_order(epoch, indices)).batch(GATHER_SIZE)
    return positions.map(
        lambda chosen: (tf.gather(records, chosen), tf.gather(indices, chosen), tf.fill(tf.shape(chosen), epoch))
    ).unbatch()
