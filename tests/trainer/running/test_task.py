"""The trainer as a command: its flags, what it prints and writes, and what it refuses."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from pipeline.machines import tpus
from tests.support.commands import CHECKOUT, ENGINES, call, has_estimator, snapshot, task
from tests.support.pictures import examples
from tests.support.tiny import state

WITHOUT_TENSORFLOW = """
import runpy, sys
sys.modules["tensorflow"] = sys.modules["apache_beam"] = None
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def without_tensorflow(module, *flags):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, module, *flags]
    return subprocess.run(command, env={**os.environ, "PYTHONPATH": CHECKOUT}, capture_output=True, text=True)


@pytest.mark.parametrize(
    "module", ["trainer.task", "pipeline.run", "pipeline.prepare", "trainer.tpu_check", "trainer.preview"]
)
def test_help_and_a_mistyped_config_need_no_tensorflow(module):
    shown = without_tensorflow(module, "--help")
    assert (shown.returncode, "--config" in shown.stdout, "logtostderr" in shown.stdout) == (0, True, False)
    refused = without_tensorflow(module, "--set=train.log_evry=1")
    assert refused.returncode == 2
    assert refused.stderr == "Error: The config key train.log_evry does not exist. Did you mean train.log_every?\n"


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        (["--config=facade"], ["Did you mean facades?"]),
        (["--train_step=3"], ["Did you mean --train_steps?"]),
        (["--config=pairs"], ["--source=DIR"]),
        (["--source=nowhere"], ["does not exist"]),
        (["--data_dir=nowhere"], ["no finished dataset", "pipeline.prepare"]),
        (["--use_tpu"], ["no TPU", "remove --use_tpu"]),
        (["--use_tpu", "--tpu=grpc://127.0.0.1:9"], ["cannot reach the local path", "gs://"]),
        (["--batch_size=12", "--set=runtime.cpu_replicas=8"], ["--batch_size=8 or --batch_size=16"]),
        (["--mode=eval"], ["no checkpoint", "Train first"]),
        (["--model_dir="], ["is empty"]),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(flags, phrases, tmp_path):
    task(*flags).refused(*phrases)
    assert not list(tmp_path.iterdir())


@pytest.mark.xdist_group("times_table")
def test_a_folder_with_another_run_is_refused_and_left_alone(tiny):
    shutil.copytree(tiny.finished("times_table"), "run")
    before = snapshot("run")
    tiny.train("autoencoder", "run").refused("model.name is times_table there but autoencoder here")
    task("--model_dir=run", "--set=model.width=3").refused("model.width is 7 there but 3 here")
    task("--model_dir=run", "--seed=1").refused("seed is 0")
    task("--model_dir=run", "--train_steps=25").refused("--set=schedule.total_steps=25")
    call("pipeline.prepare", "--config=times_table", "--set=data.seed=1", "--data_dir=other").succeeded()
    task("--model_dir=run", "--data_dir=other").refused("trained on other data")
    assert snapshot("run") == before
    task("--model_dir=run", "--mode=train", "--set=schedule.total_steps=30").succeeded()
    assert state("run")["global_step"] == 30


@pytest.mark.parametrize("override", ["data.size=16", "data.channels=1"])
def test_a_dataset_that_does_not_fit_the_model_is_refused(tiny, override):
    tiny.train("convnet", "run", f"--set={override}").refused("image 12x12x3", "Prepare the source with the same")
    assert not Path("run").exists()


@pytest.mark.parametrize("engine", ENGINES)
def test_profile_writes_a_trace_of_the_steps(tiny, engine):
    tiny.train("times_table", "run", "--profile", "--set=runtime.xla=false", engine=engine).succeeded()
    (trace,) = Path("run/tensorboard/plugins/profile").glob("*/*.xplane.pb")
    assert b"ResourceApplyAdam" in trace.read_bytes()


def test_fewer_examples_than_one_batch_work(tiny):
    tiny.train("times_table", "run", "--batch_size=200", steps=2).succeeded()
    assert state("run")["global_step"] == 2


@pytest.mark.parametrize("corruption", [lambda c: c[:50] + bytes([c[50] ^ 1]) + c[51:], lambda c: c[:-9], None])
def test_a_damaged_shard_stops_the_trainer_by_name(tiny, corruption):
    shard = next(Path(shutil.copytree(tiny.data("autoencoder"), "data")).glob("*/train-00001.tfrecord"))
    shard.write_bytes(corruption(shard.read_bytes())) if corruption else shard.unlink()
    tiny.train("autoencoder", "run", "--data_dir=data").refused(shard.name, "pipeline.prepare")


def test_damage_found_only_while_streaming_names_the_shard_too(tiny, monkeypatch):
    monkeypatch.setattr("trainer.running.training_data.LEAST_MEGABYTES_VERIFIED", 0)
    monkeypatch.setattr("trainer.running.training.SAMPLE_BYTES", 1)
    shard = next(Path(shutil.copytree(tiny.data("autoencoder"), "data")).glob("*/train-00001.tfrecord"))
    shard.write_bytes(shard.read_bytes()[::-1])
    tiny.train("autoencoder", "run", "--data_dir=data", "--set=runtime.memory_megabytes=0").refused(shard.name)


def test_tensorflow_reads_the_shards_as_standard_examples(tiny):
    records = tf.data.TFRecordDataset(sorted(map(str, tiny.data("convnet").glob("*/val-*"))))
    features = [tf.train.Example.FromString(record.numpy()).features.feature for record in records]
    found = {f["id"].bytes_list.value[0].decode(): f["label"].int64_list.value[0] for f in features}
    assert found == {name: example["label"] for name, example in examples("val", tiny.data("convnet")).items()}


@pytest.mark.parametrize(
    ("flag", "environment", "address"),
    [
        ("mine", {"TPU_NAME": "b"}, "mine"),
        (None, {"TPU_NAME": "b", "COLAB_TPU_ADDR": "c:1"}, "b"),
        (None, {"COLAB_TPU_ADDR": "c:1"}, "grpc://c:1"),
    ],
)
def test_a_tpu_is_named_by_the_flag_and_then_the_environment(flag, environment, address, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert tpus.named_tpu(flag) == address


def test_a_tpu_in_this_machine_is_found(monkeypatch, tmp_path):
    (tmp_path / "0000:00:04.0").mkdir()
    for name, value in (("vendor", "0x1ae0\n"), ("device", "0x0063\n")):
        (tmp_path / "0000:00:04.0" / name).write_text(value)
    monkeypatch.setattr(tpus, "PCI_FOLDER", tmp_path)
    assert tpus.find_tpu(True, None, ["local/path"]) == tpus.Tpu("local", "v5e")
    task("--use_tpu", "--engine=estimator").refused("--engine=strategy")


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_no_library_noise():
    reader, writer = pty.openpty()
    environment = {**os.environ, "PYTHONPATH": CHECKOUT, "TQDM_NCOLS": "120", "TQDM_NROWS": "20"}
    del environment["TF_CPP_MIN_LOG_LEVEL"]
    command = [sys.executable, "-m", "trainer.task", "--config=times_table"]
    finished = subprocess.run(command, env=environment, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    written = b""
    with contextlib.suppress(OSError):  # A terminal gives 4 kB a read, and an error once it is empty.
        while part := os.read(reader, 2**16):
            written += part
    text = written.decode()
    assert (finished.returncode, finished.stderr) == (0, "")
    assert f"Engine: {'estimator' if has_estimator() else 'strategy'}. Devices: CPU." in text
    assert all(part in text for part in ("100%|", "examples/s", "left, loss", "20 x 20 ="))
    assert json.loads(Path("runs/models/times_table/metrics.json").read_text())["metrics"]["exact"] == 1


@pytest.mark.parametrize("kind", ["pix2pix", "convnet", "times_table"])
def test_the_preview_draws_a_grid(tiny, kind):
    call(
        "trainer.preview", f"--config={tiny.config(kind)}", f"--data_dir={tiny.data(kind)}", "--output=a.png"
    ).succeeded()
    assert min(tf.io.decode_png(Path("a.png").read_bytes()).shape[:2]) > 5 * 96


@pytest.mark.xdist_group("times_table")
def test_the_doctor_reports_and_puts_a_cure_beside_each_problem(tiny):
    folders = [f"--data_dir={tiny.data('times_table')}", f"--model_dir={tiny.finished('times_table')}"]
    text = call("trainer.doctor", *folders).succeeded().text
    assert all(part in text for part in (tf.__version__, "strategy", "cuDNN", "81 training examples", "at step 20"))
    Path("file").touch()
    call("trainer.doctor", "--model_dir=file/run", "--use_tpu").refused("Choose a folder", "remove --use_tpu")
