"""What a rented machine runs, really run: its startup script, in a clean folder, against the storage emulator."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from absl import flags

from deploy.launcher import supervision, target, virtual_machines
from deploy.launcher.job import plan_job
from deploy.launcher.managed_jobs import Batch
from pipeline.artifacts import exports, pretrained
from pipeline.files import storage
from pipeline.release.registry import Registry
from tests.support import backbones
from tests.support.cloud import BUCKET
from tests.support.commands import CHECKOUT, call, finish, offline_environment, run_here, task, wait_until
from tests.support.google_apis import running_apis

STATE = f"gs://{BUCKET}/shardline"
NAME = """it's "my" $HOME $(run)"""


class Machines:
    def __init__(self, apis, target_class, arguments, own=()):
        values = flags.FlagValues()
        target_class.define_flags(values)
        values(["launcher", *own])
        chosen = target_class(target.Settings("my-project", "us-central1-a", STATE, 3600, None, False), values)
        self.job = plan_job(chosen, arguments)
        self.folder, self.apis = f"{STATE}/jobs/{self.job.name}", apis
        self.deadline = supervision._Watch(chosen, self.job).stage()

    def boot(self):
        self.apis.resources["/v2/projects/p/locations/z/nodes/own"] = {}
        self.home = Path(f"machine-{time.time_ns()}").absolute()
        self.home.mkdir()
        launch = target.Launch(self.job.name, self.folder, self.deadline, 0)
        script = target.startup_script(launch, f"{self.apis.url}/v2/projects/p/locations/z/nodes/own")
        self.environment = {
            **offline_environment(),
            "TMPDIR": self.home,
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        }
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(["bash", "-c", script], cwd=self.home, env=self.environment, **options)

    def exit_code(self):
        path = f"{self.folder}/exit.json"
        return json.loads(storage.read_bytes(path))["code"] if storage.is_file(path) else None

    def log(self):
        return b"".join(
            storage.read_bytes(f"{self.folder}/log/{e.name}") for e in storage.list_files(f"{self.folder}/log")
        ).decode()


@pytest.fixture
def apis(cloud):
    with running_apis() as server:
        yield server


@pytest.mark.slow
def test_a_users_own_files_train_survive_a_preemption_and_the_machine_deletes_itself(apis, tiny):
    project = Path(shutil.copytree(CHECKOUT / "docs/examples", "my project"))
    (project / "helper.py").write_text("")
    (project / "denoiser.py").write_text(f"import helper\n{(project / 'denoiser.py').read_text()}")
    shutil.copytree(tiny.folder / "classes", "my $photos")
    settings = [f"--set=name={NAME}", "--set=data.size=8", "--set=train.checkpoint_every=20", "--train_steps=300"]
    machines = Machines(apis, Batch, ["--config=my project/denoiser.yaml", "--source=my $photos", *settings])
    shutil.rmtree(project)
    shutil.rmtree("my $photos")

    first = machines.boot()
    wait_until(
        lambda: time.sleep(0.2) or any(e.name.endswith("/checkpoint") for e in storage.list_files(machines.job.root)),
        first,
    )
    with subprocess.Popen(["bash", "-c", virtual_machines.SHUTDOWN_SCRIPT], env=machines.environment) as shutdown:
        finish(first).refused("is saved", code=75)
    assert shutdown.returncode == 0
    assert (machines.exit_code(), apis.alive()) == (None, [])

    finish(machines.boot()).succeeded()
    assert (machines.exit_code(), apis.alive()) == (0, [])
    assert all(
        part in machines.log() for part in ("The machine is stopping", "Resuming from step", "served as version 1")
    )
    (version,) = Registry(machines.job.root).versions()
    assert (version.lineage["config"]["name"], version.lineage["step"]) == (NAME, 300)


def photos_job(apis, tiny, monkeypatch):
    """Its backbone has a name on the hub, which only the launcher can reach."""
    folder = Path("hub").absolute()
    backbones.dinov2(folder)
    monkeypatch.setattr("pipeline.artifacts.backbone_hub.snapshot", lambda name, key: str(folder))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    flags = ["--config=photos", f"--source={tiny.folder}/classes", "--set=model.backbone=someone/tiny"]
    return Machines(apis, Batch, [*flags, "--set=data.size=32", "--train_steps=20", "--batch_size=8"])


def test_a_backbone_is_uploaded_once_by_its_content(apis, tiny, monkeypatch):
    machines = photos_job(apis, tiny, monkeypatch)
    (flag,) = (word for word in machines.job.description["commands"][-1] if "model.backbone" in word)
    address = flag.removeprefix("--set=model.backbone=")
    assert address.startswith(f"{STATE}/backbones/")
    assert pretrained.find(address).digest == pretrained.find("hub").digest
    stamps = [entry.stamp for entry in storage.list_files(address)]
    assert photos_job(apis, tiny, monkeypatch).job.name == machines.job.name
    assert [entry.stamp for entry in storage.list_files(address)] == stamps


def test_the_backbone_that_scores_is_uploaded_too(apis, tiny):
    flags = ["--set=evaluate.kid=true", f"--set=evaluate.kid_backbone={backbones.dinov2('weights')}"]
    machines = Machines(apis, Batch, [f"--config={tiny.config('pix2pix')}", *flags])
    (flag,) = (word for word in machines.job.description["commands"][-1] if "kid_backbone" in word)
    address = flag.removeprefix("--set=evaluate.kid_backbone=")
    assert address.startswith(f"{STATE}/backbones/")
    assert pretrained.find(address).digest == pretrained.find("weights").digest


@pytest.mark.full
def test_a_machine_trains_on_a_backbone_with_no_hub(apis, tiny, monkeypatch):
    machines = photos_job(apis, tiny, monkeypatch)
    shutil.rmtree("hub")
    assert "served as version 1" in finish(machines.boot()).succeeded().text


@pytest.mark.full
def test_a_gpu_machine_refuses_to_train_without_a_gpu(apis, monkeypatch):
    monkeypatch.setattr(virtual_machines.GpuVm, "requirements", "cpu")  # CUDA's packages are not installed here.
    machines = Machines(apis, virtual_machines.GpuVm, ["--config=times_table"])
    finish(machines.boot()).refused("TensorFlow sees no GPU")
    assert (machines.exit_code(), apis.alive(), storage.list_files(machines.job.root)) == (2, [], [])


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python gets the current stack")
def test_an_image_that_would_put_tensorflow_2_15_on_a_new_gpu_is_refused_before_the_install(apis):
    own = ["--machine_type=a3-highgpu-8g", "--image_family=old"]
    machines = Machines(apis, virtual_machines.GpuVm, ["--config=times_table"], own)
    finish(machines.boot()).refused("no kernels for this GPU")
    assert (machines.exit_code(), apis.alive(), "Installing" in machines.log()) == (2, [], False)


@pytest.mark.slow
def test_a_machine_deletes_itself_at_its_deadline_or_when_it_may_not_write(apis, cloud):
    machines = Machines(apis, Batch, ["--config=times_table"])
    cloud.deny_writes = True
    assert "403" in finish(machines.boot()).text
    assert apis.alive() == []
    cloud.deny_writes, machines.deadline = False, 1
    finish(machines.boot()).refused("--max_hours has passed", code=1)  # Batch would retry a 75.
    assert (machines.exit_code(), apis.alive()) == (75, [])


@pytest.mark.slow
def test_vertexs_folders_are_honoured(monkeypatch, tmp_path):
    for name in ("MODEL_DIR", "CHECKPOINT_DIR", "TENSORBOARD_LOG_DIR"):
        monkeypatch.setenv(f"AIP_{name}", f"{tmp_path}/{name}/")
    task("--config=times_table", "--train_steps=3").succeeded()
    assert all(Path(name).is_file() for name in ("CHECKPOINT_DIR/checkpoint", f"MODEL_DIR/{exports.GRAPH}"))
    assert list(Path("TENSORBOARD_LOG_DIR").glob("events.*"))
    run_here(monkeypatch)
    call("pipeline.run", "--config=times_table", "--train_steps=4", "--set=gate.beat_baseline=false").succeeded()
    assert (
        Registry(f"{tmp_path}/CHECKPOINT_DIR").versions()[0].lineage["step"]
        == exports.describe("MODEL_DIR")["step"]
        == 4
    )
