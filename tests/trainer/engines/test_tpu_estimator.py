"""TPUEstimator with no TPU: its real graph is built and inspected, and its model_fn is run on the CPU."""

import glob
import json
import shutil
import signal
import types

import numpy as np
import pytest
import tensorflow as tf

from configs.errors import InputError
from configs.loader import load_config
from pipeline.dataset import Dataset
from pipeline.machines.tpus import Tpu
from tests.support.commands import needs_estimator, task
from tests.support.tiny import KINDS, assert_close, state
from tests.trainer.running.features import EVERY_FEATURE
from trainer.engines.base import resolve_tpu
from trainer.inputs.recipe import Recipe
from trainer.inputs.streams import training_stream
from trainer.learning.learner import Learner
from trainer.running.supervisor import Supervisor

pytestmark = needs_estimator
v1 = tf.compat.v1
ON_TPU = ["--use_tpu", "--tpu=local"]


class GraphBuilt(BaseException):
    pass


def pretend_cores(monkeypatch, cores):
    from tensorflow.python.tpu import tpu_system_metadata

    names = ["CPU:0", *(f"TPU:{core}" for core in range(cores))]
    from tensorflow.python.client.session import _DeviceAttributes

    devices = [_DeviceAttributes(f"/job:localhost/replica:0/task:0/device:{n}", n[:3], 0, 0) for n in names]
    answer = tpu_system_metadata.TPUSystemMetadata(cores, 1, cores, None, devices)
    monkeypatch.setattr(tpu_system_metadata, "_query_tpu_system_metadata", lambda *_, **__: answer)


def replace_all_reduce(monkeypatch, function):
    from tensorflow.python.tpu.ops import tpu_ops

    monkeypatch.setattr(tpu_ops, "cross_replica_sum", function)
    monkeypatch.setattr(v1.tpu, "cross_replica_sum", function)


def run_on_cpu(monkeypatch):
    """TPUEstimator's own CPU mode, with its real signal hook and check of the weights, which that mode leaves out."""
    from tensorflow_estimator.python.estimator.tpu import tpu_estimator

    pretend_cores(monkeypatch, 1)
    replace_all_reduce(monkeypatch, lambda value, *_: value)
    real = v1.estimator.tpu.TPUEstimator
    context = types.SimpleNamespace(
        current_input_fn_deployment=lambda: ("/cpu:0", 0, 1, 1), is_input_broadcast_with_iterators=lambda: False
    )

    def on_cpu(model_fn, **options):
        estimator = real(model_fn, **{**options, "use_tpu": False})
        train, call_model_fn = estimator.train, estimator._call_model_fn

        def as_on_a_tpu(*arguments):
            spec = call_model_fn(*arguments)
            if spec.mode != "train":
                return spec
            with tf.control_dependencies([spec.train_op]):
                checks = tf.group(*tpu_estimator._sync_variables_ops(context))
            hooks = (*spec.training_hooks, tpu_estimator.InstallSignalHandlerHook())
            return spec._replace(train_op=checks, training_hooks=hooks)

        estimator._call_model_fn = as_on_a_tpu
        estimator.train = lambda input_fn, **more: train(
            lambda params: input_fn({**params, "context": context}), **more
        )
        return estimator

    monkeypatch.setattr(v1.estimator.tpu, "TPUEstimator", on_cpu)


def graph_of(monkeypatch, *flags):
    """Runs the command up to the moment when it would open a session on the TPU."""
    pretend_cores(monkeypatch, 8)
    graphs = []

    def stop(*_, **__):
        graphs.append(v1.get_default_graph())
        raise GraphBuilt

    monkeypatch.setattr(v1.train.ChiefSessionCreator, "create_session", stop)
    monitored = v1.train.MonitoredTrainingSession

    def without_signal_hook(**options):
        assert "InstallSignalHandlerHook" not in [type(hook).__name__ for hook in options["hooks"]]
        return monitored(**options)

    monkeypatch.setattr(v1.train, "MonitoredTrainingSession", without_signal_hook)
    with pytest.raises(GraphBuilt):
        print(task(*flags, *ON_TPU).text)
    return graphs[0]


def with_inner_ops(ops):
    """The ops, and those inside every function, loop and branch that they call."""
    for op in ops:
        yield op
        for attribute in op.node_def.attr.values():
            if attribute.func.name:
                yield from with_inner_ops(op.graph._get_function(attribute.func.name).graph.get_operations())


def on_tpu(graph):
    return list(with_inner_ops(op for op in graph.get_operations() if "_tpu_replicate" in op.node_def.attr))


def op_types(graph):
    return [op.type for op in with_inner_ops(op for op in graph.get_operations() if "Dataset" not in op.type)]


def assert_static_and_compilable(ops):
    assert len(ops) > 50
    for op in ops:
        assert op.type not in ("PyFunc", "EagerPyFunc", "ImageProjectiveTransformV3")
        # A loop's condition gets a shapeless argument, which it never reads, for each tensor that the body captures.
        for tensor in () if "___redundant_placeholder" in op.name and not op.outputs[0].consumers() else op.outputs:
            assert not tensor.dtype.is_floating or tensor.shape.is_fully_defined() or is_scratch(tensor), tensor


def is_scratch(tensor):
    """Batch normalisation's sixth output is opaque space for cuDNN; its gradient is zeros that nothing reads."""
    tensor = tensor.op.inputs[0] if tensor.op.type == "ZerosLike" else tensor
    return tensor.op.type == "FusedBatchNormV3" and tensor.value_index == 5


@pytest.mark.parametrize("kind", KINDS)
def test_in_the_training_graph_every_gradient_crosses_shards_and_shapes_are_static(tiny, kind, monkeypatch):
    graph = graph_of(monkeypatch, *tiny.flags(kind, "run", "--batch_size=16", engine="estimator"))
    assert "CheckNumerics" in op_types(graph)
    found = op_types(graph)
    assert found.count("OutfeedDequeueTuple") == found.count("InfeedEnqueueTuple") == 8
    assert "LoopCond" in found or "While" in found
    assert "WriteSummary" in found
    assert_static_and_compilable(on_tpu(graph))

    sums = [op for op in on_tpu(graph) if op.type == "CrossReplicaSum"]
    reference = state(tiny.finished(kind))
    # Those inside the forward pass's function are of batch normalisation's statistics.
    assert sum(op.graph is not sums[-1].graph for op in sums) >= sum("moving_" in key for key in reference)
    sums = [op for op in sums if op.graph is sums[-1].graph]
    trained = {key.rpartition("/")[0]: value.shape for key, value in reference.items() if key.startswith("slots/")}
    assert sorted(tuple(op.outputs[0].shape) for op in sums[1:]) == sorted(trained.values())
    for update in {consumer for op in sums for consumer in op.outputs[0].consumers() if "Call" in consumer.type}:
        assert {tensor.op.type for tensor in update.inputs if tensor.dtype.is_floating} == {"CrossReplicaSum"}


@pytest.mark.parametrize("kind", KINDS)
def test_the_evaluation_graph_has_static_shapes(tiny, kind, monkeypatch):
    shutil.copytree(tiny.finished(kind), "run")
    graph = graph_of(monkeypatch, "--model_dir=run", "--mode=eval", "--engine=estimator")
    assert op_types(graph).count("OutfeedDequeueTuple") == 8
    assert_static_and_compilable(on_tpu(graph))


def test_a_batch_that_the_cores_do_not_divide_names_the_nearest_that_do(tiny, monkeypatch, tmp_path):
    pretend_cores(monkeypatch, 8)
    outcome = tiny.train("times_table", "run", "--batch_size=12", *ON_TPU, engine="estimator")
    outcome.refused("8 shards", "--batch_size=8 or --batch_size=16")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.values[0] != "fast_convnet"])
def test_shards_average_their_gradients(tiny, kind, monkeypatch):
    """The optimizers' slots hold the gradient's size, so a sum in place of a mean would double them."""
    from trainer.engines.hook import load_variables, restore_keras_classes
    from trainer.engines.tpu_estimator import shard_step

    dataset = Dataset.open(tiny.data(kind))
    recipe = Recipe(load_config(str(tiny.config(kind))), dataset.schema, 8, dataset.count("train"))
    whole = Learner(recipe)
    before = {key: variable.numpy() for key, variable in whole.state_variables.items()}
    tf.function(whole.train_step, autograph=False)(next(iter(training_stream(dataset, recipe, 0))))
    halves = list(training_stream(dataset, recipe, 0, replicas=2).take(2).as_numpy_iterator())

    with tf.Graph().as_default(), v1.Session() as session:
        learner = Learner(recipe)
        first, second = (tf.nest.map_structure(tf.constant, half) for half in halves)
        offered = []
        replace_all_reduce(monkeypatch, lambda value, *_: offered.append(value) or value)
        shard_step(learner, second, shards=2)
        session.run(v1.global_variables_initializer())
        load_variables(session, learner.state_variables, before)
        from_other_shard = iter(session.run(offered))
        replace_all_reduce(monkeypatch, lambda value, *_: value + next(from_other_shard))
        session.run(shard_step(learner, first, shards=2)[1])
        after = session.run(learner.state_variables)
        restore_keras_classes(learner.built)
    assert_close(after, {key: variable.numpy() for key, variable in whole.state_variables.items()})
    assert after["global_step"] == 1


@pytest.mark.slow
@pytest.mark.xdist_group("pix2pix")
def test_the_tpu_model_fn_run_on_the_cpu_trains_summarises_and_evaluates_alike(tiny, monkeypatch):
    shutil.copytree(tiny.finished("pix2pix"), "plain")
    task("--model_dir=plain", "--mode=eval").succeeded()
    run_on_cpu(monkeypatch)
    tiny.train("pix2pix", "run", *ON_TPU, engine="estimator", mode="all").succeeded()

    assert_close(state("run"), state("plain"))
    with open("run/metrics.json") as on_tpu_path, open("plain/metrics.json") as plain:
        assert json.load(on_tpu_path)["metrics"] == pytest.approx(json.load(plain)["metrics"], rel=1e-3)
    events = v1.train.summary_iterator(glob.glob("run/tensorboard/tpu/*")[0])
    steps = [event.step for event in events for value in event.summary.value if value.tag == "loss/generator_loss"]
    np.testing.assert_array_equal(steps, [10, 20])


@pytest.mark.slow
def test_every_feature_of_the_step_reaches_tpu_estimator(tiny, monkeypatch):
    tiny.train("autoencoder", "plain", *EVERY_FEATURE).succeeded()
    with monkeypatch.context() as patch:
        run_on_cpu(patch)
        tiny.train("autoencoder", "run", *EVERY_FEATURE, *ON_TPU, engine="estimator").succeeded()
    assert_close(state("run"), state("plain"))
    flags = tiny.flags("fast_convnet", "graph", "--batch_size=32", *EVERY_FEATURE, engine="estimator")
    assert_static_and_compilable(on_tpu(graph_of(monkeypatch, *flags)))


def test_sigint_saves_and_exits_75_and_leaves_the_handler_as_it_was(tiny, monkeypatch):
    run_on_cpu(monkeypatch)
    after_call, before = Supervisor.after_call, signal.getsignal(signal.SIGINT)

    def interrupted(self, report, read_state):
        assert callable(signal.getsignal(signal.SIGINT))  # Else the signal would kill the tests.
        if report.step == 3:
            signal.raise_signal(signal.SIGINT)
        after_call(self, report, read_state)

    monkeypatch.setattr(Supervisor, "after_call", interrupted)
    outcome = tiny.train("times_table", "run", *ON_TPU, engine="estimator")
    step = state("run")["global_step"]
    outcome.refused(f"SIGINT arrived; step {step} is saved", code=75)
    assert step in (3, 4)  # The hook works on a thread, and Python may run the handler only once that has ended.
    assert signal.getsignal(signal.SIGINT) is before


def test_a_nan_that_tpu_estimator_finds_first_exits_3(tiny, monkeypatch):
    run_on_cpu(monkeypatch)
    flags = ["--set=optimizers.main={name: sgd, learning_rate: 1e38}", *ON_TPU]
    outcome = tiny.train("times_table", "run", *flags, engine="estimator")
    outcome.refused("A weight is not finite in the call that began after step 0", "Nothing was saved", code=3)


def test_a_name_that_is_not_found_says_where_names_work(monkeypatch):
    def not_ready():
        raise RuntimeError('TPU "mine" is not yet ready; state: "CREATING"')

    resolver = types.SimpleNamespace(master=not_ready)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", lambda _: resolver)
    with pytest.raises(InputError, match=r"not yet ready.*--tpu=grpc://"):
        resolve_tpu(Tpu("mine"))
