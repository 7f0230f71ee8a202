"""Cloud Batch and Vertex AI, which rent the machine, retry after a preemption and release it by themselves."""

import json
from typing import Any

from absl import flags

from configs.errors import InputError, StoppedError
from deploy.launcher import gpus
from deploy.launcher.target import (
    Creation,
    Launch,
    Phase,
    Settings,
    Status,
    Target,
    labels,
    labels_flag,
    run_gcloud,
    startup_script,
)

BATCH_PREEMPTED = 50001
BATCH_MACHINE_LOST = (50002, 50003, 50004, 50006)  # It stopped reporting, rebooted, hung, or was recreated.
BATCH_MOST_RETRIES = 10
DISK_GIGABYTES = 200


class ManagedJob(Target):
    example_gpu: str

    @classmethod
    def define_flags(cls, values: flags.FlagValues) -> None:
        super().define_flags(values)
        flags.DEFINE_string("machine_type", None, f"Default: the one for --gpu, or {gpus.GENERAL_MACHINE}.", values)
        flags.DEFINE_string("gpu", None, f"Such as {cls.example_gpu}. Default: train on the CPU.", values)
        flags.DEFINE_integer("gpu_count", 1, "How many.", 1, flag_values=values)

    def __init__(self, settings: Settings, values: flags.FlagValues) -> None:
        super().__init__(settings, values)
        if values.gpu:
            self.device, self.requirements, self.replicas = "gpu", "gpu", values.gpu_count
        self._machine_type = values.machine_type or gpus.machine_for(values.gpu, values.gpu_count)
        self.needs_current_stack = gpus.needs_current_stack(values.gpu, self._machine_type)
        image = getattr(values, "boot_image", None) or ""
        gpus.check_offered(values.gpu, values.gpu_count, self._machine_type, is_spot=values.spot, image=image)
        if gpus.has_gpus_built_in(self._machine_type) and not values.gpu:
            raise InputError(
                f"{self._machine_type} has GPUs, but the job would train on its CPU. Name them with --gpu."
            )


class Batch(ManagedJob):
    kind, example_gpu = "Batch job", "nvidia-l4"

    @classmethod
    def define_flags(cls, values: flags.FlagValues) -> None:
        super().define_flags(values)
        flags.DEFINE_string("boot_image", None, "Default: Batch's own, or from the H100 on, Ubuntu 24.04.", values)

    def creation(self, launch: Launch) -> Creation:
        own = self.flags
        # Batch's own image has a Python that gets TensorFlow 2.15. This one comes with its driver.
        current_image = f"projects/{gpus.IMAGE_PROJECT}/global/images/family/{gpus.CURRENT_IMAGE}"
        image = own.boot_image or (current_image if self.needs_current_stack else None)
        needs_driver = bool(own.gpu) and gpus.IMAGE_PROJECT not in (image or "")
        machine = {
            "machineType": self._machine_type,
            "provisioningModel": "SPOT" if own.spot else "STANDARD",
            "bootDisk": {"sizeGb": DISK_GIGABYTES, **({"image": image} if image else {})},
            **({"accelerators": [{"type": own.gpu, "count": own.gpu_count}]} if own.gpu else {}),
        }
        # Any other code fails the task.
        retried = {"exitCodes": [StoppedError.exit_code, BATCH_PREEMPTED, *BATCH_MACHINE_LOST]}
        task = {
            "runnables": [{"script": {"text": startup_script(launch)}}],
            "maxRunDuration": f"{launch.seconds}s",
            "maxRetryCount": BATCH_MOST_RETRIES,
            "lifecyclePolicies": [{"action": "RETRY_TASK", "actionCondition": retried}],
        }
        account = self.settings.service_account
        spec = {
            "taskGroups": [{"taskSpec": task, "taskCount": 1}],
            "allocationPolicy": {
                "instances": [{"policy": machine, "installGpuDrivers": needs_driver}],
                "labels": labels(launch.name),
                **({"serviceAccount": {"email": account}} if account else {}),
            },
            "labels": labels(launch.name),
            "logsPolicy": {"destination": "CLOUD_LOGGING"},
        }
        return Creation(
            self._command("submit", launch.name, "--config=job.json"), {"job.json": json.dumps(spec, indent=1)}
        )

    def status_command(self, name: str) -> list[str]:
        return self._command("describe", name)

    def deletion_command(self, name: str) -> list[str]:
        return self._command("delete", name)

    def read_status(self, description: Any) -> Status:
        status = description.get("status", {})
        has_ended = status.get("state") in ("SUCCEEDED", "FAILED", "CANCELLED", "DELETION_IN_PROGRESS")
        # The last event is where a job that waits for quota says so.
        events = [event.get("description", "") for event in status.get("statusEvents", [])]
        return Status(Phase.ENDED if has_ended else Phase.ALIVE, " ".join([status.get("state", ""), *events[-1:]]))

    def _command(self, verb: str, name: str, *more: str) -> list[str]:
        return self.gcloud("batch", "jobs", verb, name, f"--location={self.settings.location}", *more)


class Vertex(ManagedJob):
    kind, example_gpu = "Vertex AI job", "NVIDIA_L4"
    frees_its_name = False
    ended_states = ("SUCCEEDED", "FAILED", "CANCELLING", "CANCELLED", "EXPIRED")

    @classmethod
    def define_flags(cls, values: flags.FlagValues) -> None:
        super().define_flags(values)
        flags.DEFINE_string("image", "python:3.12", "One built from deploy/Dockerfile starts faster.", values)

    def __init__(self, settings: Settings, values: flags.FlagValues) -> None:
        super().__init__(settings, values)
        self.reuses_system_packages = True

    def creation(self, launch: Launch) -> Creation:
        own, account = self.flags, self.settings.service_account
        accelerators = (
            {"acceleratorType": own.gpu.upper().replace("-", "_"), "acceleratorCount": own.gpu_count} if own.gpu else {}
        )
        container = {
            "imageUri": own.image,
            "command": ["bash", "-c", startup_script(launch)],
            "env": [{"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib64"}],  # The host's driver.
        }
        pool = {
            "machineSpec": {"machineType": self._machine_type, **accelerators},
            "diskSpec": {"bootDiskSizeGb": DISK_GIGABYTES},  # With no type, since newer machines take only Hyperdisk.
            "replicaCount": 1,
            "containerSpec": container,
        }
        spec = {
            "workerPoolSpecs": [pool],
            "scheduling": {"timeout": f"{launch.seconds}s", **({"strategy": "SPOT"} if own.spot else {})},
            "baseOutputDirectory": {"outputUriPrefix": f"{self.settings.folder}/vertex/{launch.name}"},
            **({"serviceAccount": account} if account else {}),
        }
        command = self._command(
            "create", f"--display-name={launch.name}", labels_flag(launch.name), "--config=job.json"
        )
        return Creation(command, {"job.json": json.dumps(spec, indent=1)})

    def status_command(self, name: str) -> list[str]:
        return self._command("list", f"--filter=displayName={name}")

    def deletion_command(self, name: str) -> list[str]:
        """Vertex numbers its jobs itself. One that has ended holds nothing, and stays only as a record."""
        return self._command("cancel", name if name.isdigit() else "JOB_NUMBER")

    def delete(self, name: str) -> None:
        for job in run_gcloud(self.status_command(name)) or ():
            if self.read_status([job]).phase is Phase.ALIVE:
                run_gcloud(self.deletion_command(job["name"].rpartition("/")[2]))

    def read_status(self, description: Any) -> Status:
        job = max(description, key=lambda job: job["createTime"])
        state = job["state"].removeprefix("JOB_STATE_")
        detail = f"{state} {job.get('error', {}).get('message', '')}".strip()
        return Status(Phase.ENDED if state in self.ended_states else Phase.ALIVE, detail)

    def _command(self, verb: str, *more: str) -> list[str]:
        return self.gcloud("ai", "custom-jobs", verb, *more, f"--region={self.settings.location}")
