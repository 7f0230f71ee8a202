"""Compiles a config's step for a TPU, reports its memory and FLOPs, and looks for a batch that fits if it doesn't."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from configs.errors import InputError
from configs.schema import Config
from pipeline.console.command import log
from pipeline.console.processes import failure_of
from trainer.inputs.recipe import Recipe
from trainer.learning.learner import Learner
from trainer.learning.step_schema import frozen_model, step_schema
from trainer.tpu_compiling.hardware import TpuType
from trainer.tpu_compiling.lowering import lower_features, lower_step

GIBIBYTE = 2**30
USABLE_SHARE = 0.96  # The runtime keeps some of each chip for itself.
UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
# Any positive count compiles to the same step; it only moves a constant in the learning rate's schedule.
NOMINAL_EXAMPLES = 50_000


class Compiled(NamedTuple):
    fits: bool
    chip_bytes: float  # When it does not fit: at least this much.
    details: dict[str, Any]


def check_fit(config: Config, tpu: TpuType, batch_size: int) -> None:
    if whole := frozen_model(config):
        features = _compile_text(lower_features(whole), tpu)
        size = f"{features.chip_bytes / GIBIBYTE:.3g} GiB"
        if not features.fits:
            raise InputError(f"The frozen features need {size} per chip. Choose a smaller model.backbone or data.size.")
        log.info("The frozen features compile, to %s per chip.", size)
    schema = whole.feature_schema() if whole else step_schema(config)
    learner = Learner(Recipe(config, schema, batch_size, NOMINAL_EXAMPLES))
    per_replica = batch_size // tpu.replicas
    learner.built.check_interface(per_replica)
    log.info("Compiling %s for %s: %d x %d examples a step.", config.name, tpu.name, tpu.replicas, per_replica)
    compiled = _compile(learner, tpu, per_replica)
    used = f"{compiled.chip_bytes / GIBIBYTE:.3g} GiB of {tpu.chip_gibibytes} GiB"
    if not compiled.fits:
        log.info("Memory per chip: at least %s. Looking for a batch that fits.", used)
        raise InputError(
            f"A batch of {batch_size} does not fit a {tpu.name}. {_hint(learner, tpu, per_replica, compiled)}"
        )
    parts = {name: size * tpu.replicas_per_chip for name, size in compiled.details.items() if name.endswith("_bytes")}
    listed = ", ".join(f"{name.removesuffix('_bytes')} {size / 2**20:,.0f}" for name, size in parts.items())
    log.info("Memory per chip: %s (MiB: %s)", used, listed)
    log.info("FLOPs per step: %.3g over all replicas", compiled.details["flops"] * tpu.replicas)
    log.info("It fits. This shows that the step compiles; it has not been run.")


def _hint(learner: Learner, tpu: TpuType, per_replica: int, compiled: Compiled) -> str:
    """Suggests only a batch that it has compiled."""
    parts = learner.recipe.config.train.accumulate
    while per_replica > parts:
        share = min(0.5, 0.9 * tpu.chip_gibibytes * GIBIBYTE / compiled.chip_bytes)
        per_replica = parts << (max(1, int(per_replica * share / parts)).bit_length() - 1)  # Powers of two tile best.
        compiled = _compile(learner, tpu, per_replica)
        if compiled.fits:
            size = compiled.chip_bytes / GIBIBYTE
            return f"Use --batch_size={per_replica * tpu.replicas}, which compiles to {size:.3g} GiB per chip."
    return "Neither does one example per replica. Shrink the model or data.size, or set runtime.precision=bfloat16."


def _compile(learner: Learner, tpu: TpuType, per_replica: int) -> Compiled:
    return _compile_text(lower_step(learner, per_replica, tpu.replicas), tpu)


def _compile_text(text: str, tpu: TpuType) -> Compiled:
    with tempfile.TemporaryDirectory() as scratch:
        step, result = Path(scratch, "step.mlir"), Path(scratch, "result.json")
        step.write_text(text)
        if cause := failure_of(["-m", "trainer.tpu_compiling.compiler", tpu.name, step, result]):
            raise InputError(f"The TPU compiler ended with {cause}. Run with --verbose for its log.")
        details = json.loads(result.read_text())
    capacity = tpu.chip_gibibytes * GIBIBYTE
    if "error" not in details:
        total = sum(size for name, size in details.items() if name.endswith("_bytes")) * tpu.replicas_per_chip
        return Compiled(total <= USABLE_SHARE * capacity, total, details)
    log.debug("%s", details["error"])
    if "RESOURCE_EXHAUSTED" not in details["error"]:
        cause = details["error"].strip().splitlines()[0]
        raise InputError(f"The TPU compiler refused the step: {cause}. Rewrite that part of the model.")
    return Compiled(False, max(capacity, needed_bytes(details["error"]) * tpu.replicas_per_chip), details)


def needed_bytes(message: str) -> float:
    """The largest amount that the compiler's out-of-memory message names."""
    headline = message[:1000]
    amounts = [float(number) * UNITS[unit] for number, unit in re.findall(r"([\d.]+)([KMGT])\b", headline)]
    return max([*amounts, *map(float, re.findall(r"size=(\d+)", headline))], default=0)
