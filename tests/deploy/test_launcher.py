"""The cloud scripts, with the real gcloud against a stand-in for Google's APIs."""

import importlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.files import storage
from tests.support import boxes, dataflow, google_apis, parts
from tests.support.cloud import BUCKET
from tests.support.commands import CHECKOUT, call, finish, has_estimator, snapshot, start, wait_until
from tests.support.pictures import PAIRS, pair, prepare, shard_hashes, write

PLACE = ["--project=my-project", "--zone=us-central1-a", f"--bucket={BUCKET}"]
TARGETS = ["tpu_vm", "gpu_vm", "batch", "vertex"]
AWKWARD = """--set=name=it's "my" $HOME $(run) `x`"""
STATE = f"gs://{BUCKET}/shardline"
SOURCES = {
    "regression": parts.measured,
    "anomaly": lambda folder: parts.inspected(folder, splits=("train/", "test/"), tested=2),
    "detection": lambda folder: boxes.squares(folder, train=3),
}


def in_ci(*chosen):
    return [pytest.param(target, marks=[pytest.mark.full] * (target not in chosen)) for target in TARGETS]


def launch(target, *own, pipeline=("--config=times_table",)):
    return call("deploy.launcher.__main__", target, *PLACE, *own, "--", *pipeline)


@pytest.mark.parametrize("target", [*TARGETS, "dataflow"])
def test_a_dry_run_needs_no_gcloud_prints_the_commands_and_creates_nothing(target, tmp_path):
    write("my photos", {"1.png": pair(1)})
    before = snapshot(tmp_path)
    command = [
        CHECKOUT / f"deploy/{target}.sh",
        *PLACE,
        "--dry_run",
        "--",
        "--config=pairs",
        "--source",
        "my photos",
        AWKWARD,
    ]
    environment = {**os.environ, "PYTHON": sys.executable, "PATH": os.defpath}
    text = subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout
    words = shlex.split(re.search(r"(?m)^python -m pipeline\..*", text)[0])
    assert AWKWARD in words
    assert [word for word in words if word.startswith("--source=")][-1].startswith(f"--source={STATE}/sources/")
    assert ("--use_tpu" in words) == (target == "tpu_vm")
    assert "shardline-job" in text
    assert target == "dataflow" or len(re.findall(r"(?m)^gcloud ", text)) == 3
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("target", TARGETS)
def test_a_search_is_checked_here_and_reaches_the_machine(target):
    search = ["tune", "--config=times_table", "--search=model.width=int:2:9", "--search=seed=choice:1,2"]
    text = launch(target, "--dry_run", pipeline=search).succeeded().text
    assert {*search[1:], "--trials=12"} <= set(shlex.split(re.search(r"(?m)^python -m pipeline\.tune .*", text)[0]))
    launch(target, "--dry_run", pipeline=[*search, "--search=model.depth=int:1:2"]).refused("model.depth")


@pytest.mark.parametrize("target", [*TARGETS, "dataflow"])
@pytest.mark.parametrize("preset", SOURCES)
def test_each_task_reaches_the_machine_with_the_preset_that_its_source_calls_for(target, preset):
    text = launch(target, "--dry_run", pipeline=[f"--source={SOURCES[preset]('source')}"]).succeeded().text
    words = shlex.split(re.search(r"(?m)^python -m pipeline\..*", text)[0])
    assert f"--config={preset}" in words and ("--use_tpu" in words) == (target == "tpu_vm")


def test_a_prediction_on_dataflow_gets_labels_and_a_time_limit():
    text = launch("dataflow", "--dry_run", pipeline=["predict", "--model=root"]).succeeded().text
    assert re.search(r"shardline predict --runner=DataflowRunner .*walltime.*--labels.* --model=root", text)


@pytest.mark.parametrize(
    ("tpu_type", "runtime"),
    [("v3-8", "tpu-vm-tf-2.15.1-se"), ("v5e-8", "v2-alpha-tpuv5-lite"), ("v6e-1", "v2-alpha-tpuv6e")],
)
def test_each_tpu_generation_gets_its_runtime(tpu_type, runtime):
    assert f"--version={runtime} " in launch("tpu_vm", "--dry_run", f"--tpu_type={tpu_type}").succeeded().text


@pytest.mark.parametrize("target", [*TARGETS, "dataflow"])
@pytest.mark.parametrize("flag", ["--source=builtin:cifar10", "--set=data.source=builtin:cifar10"])
def test_a_built_in_source_reaches_the_machine(target, flag):
    text = launch(target, "--dry_run", pipeline=["--config=images", flag]).succeeded().text
    assert flag in shlex.split(re.search(r"(?m)^python -m pipeline\..*", text)[0])


@pytest.mark.parametrize(
    ("own", "machine", "is_new"),
    [
        (["--gpu=nvidia-tesla-t4"], "n1-standard-8", False),
        (["--gpu=nvidia-l4", "--gpu_count=2"], "g2-standard-24", False),
        (["--gpu=nvidia-tesla-a100"], "a2-highgpu-1g", False),
        (["--gpu=nvidia-h100-80gb", "--spot"], "a3-highgpu-1g", True),
        (["--gpu=nvidia-rtx-pro-6000"], "g4-standard-48", True),
        (["--gpu=nvidia-of-next-year", "--machine_type=a9-highgpu-1g"], "a9-highgpu-1g", True),
    ],
)
def test_each_gpu_gets_its_machine_and_a_stack_with_kernels_for_it(own, machine, is_new):
    on_vm, on_batch = (launch(target, "--dry_run", *own).succeeded().text for target in ("gpu_vm", "batch"))
    assert f"--machine-type={machine} " in on_vm
    assert ("--accelerator=" in on_vm) == machine.startswith("n1")
    assert f'"machineType": "{machine}"' in on_batch
    assert ["ubuntu-2404" in on_vm, "ubuntu-2404" in on_batch, '"installGpuDrivers": false' in on_batch] == [is_new] * 3


@pytest.mark.parametrize(
    ("target", "own", "pipeline", "phrase"),
    [
        ("tpu_vm", ["--tpu_type=v4-8"], ["--batch_size=6"], "--batch_size=4 or --batch_size=8"),
        ("tpu_vm", ["--tpu_type=v5e-64"], [], "one host"),
        ("tpu_vm", [], ["--engine=estimator"], "v2 to v4"),
        ("gpu_vm", [], ["--set=train.log_evry=1"], "Did you mean train.log_every?"),
        ("gpu_vm", ["--gpu=nvidia-h100-80gb", "--spot"], ["--engine=estimator"], "no kernels for this GPU"),
        ("gpu_vm", ["--gpu=nvidia-b200"], [], "--gpu_count=8"),
        ("gpu_vm", ["--gpu=nvidia-h1000"], [], "add --machine_type"),
        ("batch", ["--machine_type=a3-highgpu-8g"], [], "would train on its CPU"),
        ("batch", ["--gpu=nvidia-tesla-p100"], [], "retired"),
        ("vertex", ["--gpu=NVIDIA_H100_80GB", "--gpu_count=2"], [], "Add --spot"),
        ("gpu_vm", ["--gpu=nvidia-tesla-v100"], [], "cannot run"),
        ("gpu_vm", ["--gpu=nvidia-tesla-t4", "--gpu_count=8"], [], "1 or 2 or 4"),
        ("batch", ["--gpu=nvidia-l4", "--machine_type=n1-standard-8"], [], "cannot carry"),
        ("gpu_vm", ["--config=demo"], [], "after --"),
        ("gpu_vm", ["--zone=us-central1"], [], "--zone is not valid"),
        ("batch", [], ["--config=pairs"], "--source=DIR"),
        ("batch", [], ["--config=photos", "--source=builtin:cifar10", "--set=model.backbone=./absent"], "neither"),
        ("batch", [], ["--root=here"], "deleted with the machine"),
        ("vertex", ["--bucket=absent"], [], "gs://absent does not exist"),
        ("vertex", [], [f"--source=gs://{BUCKET}/absent"], "does not exist"),
        ("dataflow", [], ["--data_dir=here"], "cannot reach"),
    ],
)
def test_mistakes_are_caught_before_gcloud_is_called(cloud, monkeypatch, target, own, pipeline, phrase):
    monkeypatch.setenv("PATH", "")
    launch(target, *own, pipeline=pipeline).refused(phrase)
    assert storage.list_files(STATE) == []


@pytest.mark.slow
@pytest.mark.parametrize("target", in_ci("tpu_vm", "batch"))
def test_a_preempted_job_goes_on_and_leaves_nothing_behind(apis, target):
    apis.fates = ["preempted", 0]
    text = launch(target, "--spot", "--max_hours=2").succeeded().text
    assert re.findall("fate is (.*)", text) == ["preempted", "0"]
    assert len(apis.created) == (2 if target.endswith("_vm") else 1)
    assert apis.alive() == []
    assert [entry.name.rpartition("/")[0] for entry in storage.list_files(STATE)] == ["runs/times_table/logs"]
    request = apis.created[0]
    assert request["labels"]["app"] == "shardline"
    if target == "tpu_vm":
        assert (request["acceleratorType"], request["schedulingConfig"]["spot"]) == ("v5litepod-1", True)
        assert "locations/us-central1-a/nodes/shardline-times-table-" in request["metadata"]["startup-script"]
        # A replacement gets what is left of the time, not all of it again.
        assert len({re.search(r"gs://\S+ (\d+)", sent["metadata"]["startup-script"])[1] for sent in apis.created}) == 1
    elif target == "gpu_vm":
        assert (request["scheduling"]["provisioningModel"], request["scheduling"]["instanceTerminationAction"]) == (
            "SPOT",
            "DELETE",
        )
        assert 7200 <= int(request["scheduling"]["maxRunDuration"]["seconds"]) <= 7800
    elif target == "batch":
        (policy,) = request["taskGroups"][0]["taskSpec"]["lifecyclePolicies"]
        assert policy == {
            "action": "RETRY_TASK",
            "actionCondition": {"exitCodes": [75, 50001, 50002, 50003, 50004, 50006]},
        }
    else:
        assert request["jobSpec"]["scheduling"]["strategy"] == "SPOT"


@pytest.mark.slow
@pytest.mark.parametrize("target", in_ci("vertex"))
def test_a_failure_gives_the_jobs_code_and_missing_quota_its_cure(apis, target):
    apis.fates = [4, "no quota"]
    launch(target).refused("exit code 4", code=4)
    launch(target).refused("Quota exceeded", "Ask for more quota")
    assert (len(apis.created), apis.alive(), storage.list_files(f"{STATE}/jobs")) == (1, [], [])


@pytest.mark.full
def test_machines_that_never_report_are_not_rented_for_ever(apis):
    apis.fates = ["mute"] * 3
    launch("tpu_vm").refused("ended before it ran anything", "service account")
    assert apis.alive() == []


@pytest.mark.slow
def test_a_closed_terminal_leaves_the_job_and_a_rerun_reattaches_and_ctrl_c_deletes(apis):
    def heed_hang_ups():  # The tests may themselves be running under nohup.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    apis.fates = ["hangs"]
    for number, greeting in ((signal.SIGHUP, "Creating"), (signal.SIGINT, "Reattaching")):
        process = start("deploy.launcher", "tpu_vm", *PLACE, "--", "--config=times_table", preexec_fn=heed_hang_ups)
        assert process.stdout.readline().startswith(greeting)
        wait_until(lambda process=process: "fate is hangs" in process.stdout.readline(), process)
        process.send_signal(number)
        outcome = finish(process)
        assert len(apis.alive()) == (number == signal.SIGHUP)
    assert (outcome.code, len(apis.created)) == (75, 1)


PROTOS = {
    "tpu_vm": "tpu_v2.Node",
    "gpu_vm": "compute_v1.Instance",
    "batch": "batch_v1.Job",
    "vertex": "aiplatform_v1.CustomJobSpec",
}


@pytest.mark.skipif(has_estimator(), reason="Google's protos need the current stack")
@pytest.mark.parametrize("target", TARGETS)
def test_job_specs_parse_into_googles_protos(target, request):
    from google.protobuf.json_format import ParseError

    module, name = PROTOS[target].split(".")
    proto = getattr(importlib.import_module(f"google.cloud.{module}"), name)
    options = [
        "--spot",
        "--service_account=trainer@my-project.example",
        *[f"--gpu=nvidia-{'h100-80gb' if target == 'batch' else 'tesla-t4'}"] * (target != "tpu_vm"),
    ]
    if target.endswith("_vm"):  # gcloud writes these requests.
        apis = request.getfixturevalue("apis")
        apis.fates = [0]
        launch(target, *options).succeeded()
        spec = apis.created[0]
    else:
        spec = json.loads(re.search(r"(?ms)^\{.*^\}", launch(target, "--dry_run", *options).succeeded().text)[0])
    assert "trainer@my-project.example" in str(proto.from_json(json.dumps(spec)))
    with pytest.raises(ParseError):
        proto.from_json(json.dumps({**spec, "noSuchField": 1}))


@pytest.mark.skipif(has_estimator(), reason="Dataflow's client needs the current stack")
@pytest.mark.parametrize(
    ("fate", "phrase"), [("DONE", None), ("FAILED", "The workers did not start"), ("no quota", "Quota exceeded")]
)
def test_beam_submits_a_labelled_job_with_a_time_limit_to_dataflow(cloud, fate, phrase):
    from google.cloud.dataflow_v1beta3 import Job

    source, data_dir = write("source", {f"{n}.png": pair(n) for n in range(3)}), f"{STATE}/datasets/demo"
    with google_apis.running_apis(dataflow.Handler) as server:
        server.fates = [fate]
        flags = [*PAIRS, "--source=source", "--no_auth", f"--dataflow_endpoint=http://localhost:{server.server_port}"]
        result = finish(start("deploy.launcher", "dataflow", *PLACE, "--max_hours=1", "--", *flags))
    left = {re.sub(r"-.*|(?<=^\.shardline)/.*", "", entry.name) for entry in storage.list_files(data_dir)} - {".lock"}
    if phrase:
        result.refused(phrase)
        assert left == set()
    else:
        result.succeeded()
        prepare(source).succeeded()
        assert shard_hashes(data_dir) == shard_hashes()
        assert left == {"manifest.json", "index.csv", ".shardline", "preview.png", "shards", "cache/images"}
    job = Job.from_json(json.dumps(server.created[0]))
    assert job.labels["app"] == "shardline"
    assert "max_workflow_runtime_walltime_seconds=3600" in str(job.environment)
    assert "shardline_worker" in str(job.environment)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not on PATH")
def test_shellcheck_passes():
    from deploy.launcher import target, virtual_machines

    Path("startup.sh").write_text(target.startup_script(target.Launch("a", "gs://b/c", 1, 1), "https://d"))
    Path("shutdown.sh").write_text(virtual_machines.SHUTDOWN_SCRIPT)
    scripts = [
        *CHECKOUT.glob("deploy/*.sh"),
        *(CHECKOUT / ".ci" / name for name in ("run", "full", "setup.sh")),
        *Path.cwd().glob("*.sh"),
    ]
    finished = subprocess.run(
        ["shellcheck", "--external-sources", *scripts], cwd=CHECKOUT, capture_output=True, text=True
    )
    assert (finished.returncode, finished.stdout) == (0, "")


def test_vertex_is_left_to_choose_the_disk():
    said = launch("vertex", "--dry_run", "--gpu=NVIDIA_B200", "--gpu_count=8").succeeded().text
    assert "bootDiskSizeGb" in said and "bootDiskType" not in said
