"""Import this before any TensorFlow op: devices are fixed at the first, and some tests need eight."""

from trainer.kernels.runtime import load_tensorflow

tf = load_tensorflow()
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 8
)
