"""TPU VMs and GPU VMs. Each runs the agent as its startup script, and the agent deletes it at the end."""

import re
from typing import Any

from absl import flags

from configs.errors import InputError
from deploy.launcher import gpus
from deploy.launcher.agent import PID_FILE
from deploy.launcher.target import Creation, Launch, Phase, Settings, Status, Target, labels_flag, startup_script

ESTIMATOR_RUNTIME = "tpu-vm-tf-2.15.1-se"
# By generation: the runtime, the sizes that are one host, and how many of a size's units make one replica.
TPU_GENERATIONS = {
    "v2": (ESTIMATOR_RUNTIME, (8,), 1),
    "v3": (ESTIMATOR_RUNTIME, (8,), 1),
    "v4": (ESTIMATOR_RUNTIME, (8,), 2),
    "v5litepod": ("v2-alpha-tpuv5-lite", (1, 4, 8), 1),
    "v5p": ("v2-alpha-tpuv5", (8,), 2),
    "v6e": ("v2-alpha-tpuv6e", (1, 4, 8), 1),
}
# A preemption gives 30 seconds, in which the trainer saves.
SHUTDOWN_SCRIPT = f"""#!/bin/bash
read -r agent <"${{TMPDIR:-/tmp}}/{PID_FILE}" && kill -TERM "$agent" && timeout 28 tail --pid="$agent" -f /dev/null
"""


class VirtualMachine(Target):
    is_recreated = True
    group: tuple[str, ...]
    ended_states: tuple[str, ...]

    def status_command(self, name: str) -> list[str]:
        return self._command("describe", name)

    def deletion_command(self, name: str) -> list[str]:
        return self._command("delete", name)

    def read_status(self, description: Any) -> Status:
        state = description.get("state") or description.get("status", "")
        return Status(Phase.ENDED if state in self.ended_states else Phase.ALIVE, state)

    def _command(self, verb: str, name: str, *more: str) -> list[str]:
        return self.gcloud(*self.group, verb, name, f"--zone={self.settings.location}", *more)

    def _creation(self, launch: Launch, own_url: str, options: list[str]) -> Creation:
        options += [labels_flag(launch.name), "--scopes=https://www.googleapis.com/auth/cloud-platform"]
        options += ["--metadata-from-file=startup-script=startup.sh,shutdown-script=shutdown.sh"]
        options += [f"--service-account={self.settings.service_account}"] if self.settings.service_account else []
        files = {"startup.sh": startup_script(launch, own_url), "shutdown.sh": SHUTDOWN_SCRIPT}
        return Creation(self._command("create", launch.name, *options), files)


class TpuVm(VirtualMachine):
    kind, device = "TPU VM", "tpu"
    group = ("compute", "tpus", "tpu-vm")
    ended_states = ("PREEMPTED", "TERMINATED", "STOPPED", "DELETING", "HIDDEN")

    @classmethod
    def define_flags(cls, values: flags.FlagValues) -> None:
        super().define_flags(values)
        flags.DEFINE_string("tpu_type", "v5e-1", "One host: v2-8, v3-8, v4-8, v5p-8, or v5e or v6e -1, -4, -8.", values)
        flags.DEFINE_string("runtime_version", None, "Default: the one for the TPU's generation.", values)

    def __init__(self, settings: Settings, values: flags.FlagValues) -> None:
        super().__init__(settings, values)
        self._type = re.sub("^v5e-", "v5litepod-", values.tpu_type)
        generation, _, size = self._type.partition("-")
        runtime, sizes, units = TPU_GENERATIONS.get(generation, ("", (), 1))
        if size not in map(str, sizes):
            raise InputError(f"--tpu_type={values.tpu_type} is not a TPU with one host. See --help for those that are.")
        self._runtime, self.replicas = values.runtime_version or runtime, int(size) // units
        # Only the image's own TensorFlow 2.15 is built for TPUs.
        self.reuses_system_packages = self._runtime.startswith("tpu-vm-tf-2.15")
        self.requirements = "tpu-estimator" if self.reuses_system_packages else "tpu"

    def creation(self, launch: Launch) -> Creation:
        place = f"projects/{self.settings.project}/locations/{self.settings.location}"
        options = [f"--accelerator-type={self._type}", f"--version={self._runtime}", *["--spot"] * self.flags.spot]
        return self._creation(launch, f"https://tpu.googleapis.com/v2/{place}/nodes/{launch.name}", options)


class GpuVm(VirtualMachine):
    kind, device, requirements = "GPU VM", "gpu", "gpu"
    group = ("compute", "instances")
    ended_states = ("TERMINATED", "STOPPED", "SUSPENDED")

    @classmethod
    def define_flags(cls, values: flags.FlagValues) -> None:
        super().define_flags(values)
        flags.DEFINE_string("machine_type", None, "Default: the one for --gpu, or g2-standard-8, with an L4.", values)
        flags.DEFINE_string("gpu", None, "Such as nvidia-l4 or nvidia-h100-80gb.", values)
        flags.DEFINE_integer("gpu_count", 1, "How many GPUs the machine has.", 1, flag_values=values)
        flags.DEFINE_string("image_family", None, "With NVIDIA's driver. Default: the one that suits the GPU.", values)
        flags.DEFINE_string("image_project", gpus.IMAGE_PROJECT, "The image's project.", values)

    def __init__(self, settings: Settings, values: flags.FlagValues) -> None:
        super().__init__(settings, values)
        self.replicas = values.gpu_count
        self._machine_type = values.machine_type or gpus.machine_for(values.gpu or "nvidia-l4", values.gpu_count)
        self.needs_current_stack = gpus.needs_current_stack(values.gpu, self._machine_type)
        gpus.check_offered(
            values.gpu, values.gpu_count, self._machine_type, is_spot=values.spot, image=values.image_project
        )

    def creation(self, launch: Launch) -> Creation:
        own = self.flags
        is_attached = own.gpu and not gpus.has_gpus_built_in(self._machine_type)
        image = own.image_family or (gpus.CURRENT_IMAGE if self.needs_current_stack else gpus.ESTIMATOR_IMAGE)
        options = [
            f"--machine-type={self._machine_type}",
            *([f"--accelerator=type={own.gpu},count={own.gpu_count}"] if is_attached else []),
            f"--image-family={image}",
            f"--image-project={own.image_project}",
            "--boot-disk-size=200GB",
            "--maintenance-policy=TERMINATE",
            f"--provisioning-model={'SPOT' if own.spot else 'STANDARD'}",
            f"--max-run-duration={launch.seconds}s",
            "--instance-termination-action=DELETE",
        ]
        place = f"projects/{self.settings.project}/zones/{self.settings.location}"
        return self._creation(
            launch, f"https://compute.googleapis.com/compute/v1/{place}/instances/{launch.name}", options
        )
