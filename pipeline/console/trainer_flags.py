"""The trainer's flags that pipeline.run takes too, and passes on."""

from absl import flags

DEVICE_FLAGS = ("engine", "use_tpu", "tpu", "split", "profile", "verbose")


def define_trainer_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_enum("engine", "auto", ["auto", "estimator", "strategy"], "What runs the steps.", values)
    flags.DEFINE_bool("use_tpu", False, "Train on a TPU, and fail if there is none.", values)
    flags.DEFINE_string("tpu", None, "A name, grpc://HOST:PORT or local. Default: $TPU_NAME, $COLAB_TPU_ADDR.", values)
    flags.DEFINE_integer("train_steps", None, "The total to reach. Default: the schedule's end.", 1, flag_values=values)
    flags.DEFINE_integer("batch_size", None, "Examples a step, over all replicas.", 1, flag_values=values)
    flags.DEFINE_integer("seed", None, "Seeds weights, data order, augmentation and dropout.", 0, flag_values=values)
    flags.DEFINE_enum("split", None, ["train", "val", "test"], "What to evaluate. Default: val, test or train.", values)
    flags.DEFINE_string("formats", None, "What to export, of saved_model (the default),onnx,tflite,tvm.", values)
    flags.DEFINE_bool("profile", False, "Trace a few steps, for TensorBoard's Profile tab.", values)
    flags.DEFINE_string(
        "warm_start", None, "Another run's folder, or a root for its latest run, to start from its weights.", values
    )
