"""What an engine does for a GPU. With none here, TensorFlow's soft placement runs on the CPU what is asked of one."""

import gc
import weakref

import numpy as np
import pytest
from tensorflow.python.framework import config as tensorflow_config

from configs.loader import load_config
from pipeline.dataset import Dataset
from tests.support.commands import ENGINES, needs_estimator
from tests.support.schemas import schema_for
from tests.support.tiny import STEPS, assert_close, assert_identical, state
from trainer.engines import loops
from trainer.inputs.recipe import Recipe
from trainer.kernels import runtime
from trainer.running.supervisor import Supervisor

pytestmark = pytest.mark.xdist_group("times_table")


def compiles(device_type, *overrides):
    config = load_config("images", overrides)
    return loops.settled(Recipe(config, schema_for(config.data), 8), device_type).compiles_loop


def test_xla_is_the_default_for_a_built_in_model_on_a_gpu_alone(monkeypatch):
    assert compiles("GPU")
    assert compiles("GPU", "runtime.xla=current_stack")
    assert not compiles("CPU")
    assert not compiles("GPU", "runtime.xla=false")
    own = load_config("images", ["model={name: 'mine.py:Mine'}"])
    assert not loops.settled(Recipe(own, schema_for(own.data), 8), "GPU").compiles_loop
    with monkeypatch.context() as patch:
        patch.setattr(tensorflow_config, "is_op_determinism_enabled", lambda: True)
        assert not compiles("GPU")
    warnings = []
    monkeypatch.setattr(runtime, "has_xla", lambda: False)
    monkeypatch.setattr(loops.log, "warning", warnings.append)
    assert not compiles("GPU")
    assert "XLA does not work on this GPU" in warnings[0]


def test_batches_are_on_the_device_before_a_step_asks(tiny, monkeypatch):
    """A second CPU stands in for the GPU."""
    prefetch, asked = loops.tf.data.experimental.prefetch_to_device, []
    monkeypatch.setattr(
        loops.tf.data.experimental, "prefetch_to_device", lambda to, size: asked.append(to) or prefetch("/CPU:1", size)
    )
    dataset = Dataset.open(tiny.data("times_table"))
    recipe = Recipe(load_config("times_table"), dataset.schema, 8)
    near, far = (next(iter(loops.stream_to(kind, dataset, recipe, 3))) for kind in ("CPU", "GPU"))
    assert asked == ["/GPU:0"]
    assert_identical(near, far)
    assert far["input"].device.endswith("CPU:1")


@needs_estimator
def test_estimator_keeps_resident_data_on_the_gpu(tiny, monkeypatch):
    loop, devices = loops.resident_loop, set()
    monkeypatch.setattr(runtime, "default_device_type", lambda: "GPU")
    monkeypatch.setattr(loops, "resident_loop", lambda a, b: devices.update(v.device for v in b.values()) or loop(a, b))
    tiny.train("times_table", "run", engine="estimator").succeeded()
    assert devices == {"/device:GPU:0"}


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [pytest.param(0, marks=pytest.mark.full), 1024])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_gpus_path_resumes_exactly_and_matches_a_cpus(tiny, monkeypatch, engine, megabytes):
    on_cpu = state(tiny.finished("autoencoder", engine))
    monkeypatch.setattr(runtime, "default_device_type", lambda: "GPU")
    flags = [f"--set=runtime.memory_megabytes={megabytes}", "--set=runtime.xla=null"]
    for folder, steps in (("resumed", 9), ("resumed", STEPS), ("unbroken", STEPS)):
        assert "XLA compiles" in tiny.train("autoencoder", folder, *flags, steps=steps, engine=engine).succeeded().text
    assert_identical(state("resumed"), state("unbroken"))
    assert_close(state("resumed"), on_cpu)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_leaves_its_callers_state_whole_and_keeps_none_of_it(tiny, monkeypatch, engine):
    module = pytest.importorskip(f"trainer.engines.{engine}")
    engine_class = getattr(module, f"{engine.title()}Engine")
    train, after_call, given, alive = engine_class.train, Supervisor.after_call, {}, []

    def training(self, recipe, dataset, source, supervisor):
        given.update({key: np.array(value) for key, value in source().items()})
        train(self, recipe, dataset, lambda: given, supervisor)

    def after_first_call(self, *arguments):
        if not alive:
            assert len(given) == 5  # Two layers, and the step.
            references = [weakref.ref(given.pop(key)) for key in list(given)]
            gc.collect()
            alive.extend(reference() is not None for reference in references)
        after_call(self, *arguments)

    monkeypatch.setattr(engine_class, "train", training)
    monkeypatch.setattr(Supervisor, "after_call", after_first_call)
    tiny.train("times_table", "run", engine=engine).succeeded()
    assert alive == [False] * 5
