"""Every benchmark: its title, and who takes a turn in it."""

import dataclasses
import functools
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import commands, inspection
from benchmarks.data import draw_photos
from benchmarks.trial import Trial
from configs.errors import InputError
from configs.loader import load_config
from pipeline.preparation import build
from trainer.kernels.runtime import has_estimator

SOURCES = {"builtin:facades": "facades", "builtin:mnist": "mnist", "builtin:cifar10": "cifar-10-binary*"}
# Steps to warm up and steps to time, for the product and for PyTorch: a few seconds' worth on two cores.
STEPS = {
    "times_table": ((5000, 200_000), (500, 5000)),
    "mnist_autoencoder": ((500, 2500), (200, 1500)),
    "cifar10_cnn": ((2, 5), (2, 5)),
    "facades": ((3, 10), (3, 10)),
    "facades_sharp": ((4, 16), (4, 16)),
    "masks": ((4, 24), (4, 24)),
    "detection": ((8, 48), (8, 48)),
}
SETTINGS = {"masks": ("data.ignore_label=11", "data.size=[336,448]")}
PYTORCH = "PyTorch eager"


class Benchmark(NamedTuple):
    title: str
    trials: list[Trial]
    baseline: str | None = None  # The others are compared with the best row whose name starts with this.


@dataclasses.dataclass(frozen=True)
class Bench:
    work_dir: str
    sources_dir: str | None
    scale: int
    use_tpu: bool
    other_python: str | None = None
    anomalib_python: str | None = None
    compiles_peer: bool = False

    def source(self, preset: str) -> str | None:
        """A local copy of the preset's public source, or None to download it."""
        pattern = SOURCES.get(str(load_config(preset).data.source))
        return next(map(str, Path(self.sources_dir).glob(pattern)), None) if pattern and self.sources_dir else None

    @functools.cache  # noqa: B019
    def data_dir(self, preset: str) -> str:
        source = self._part_of_camvid() if preset == "masks" else self.source(preset)
        source = self.folder_of("bccd") if preset == "detection" else source
        overrides = [*SETTINGS.get(preset, ()), *([f"data.source={source}"] if source else [])]
        return build.prepare(load_config(preset, overrides), f"{self.work_dir}/data/{preset}").folder

    def _part_of_camvid(self) -> str:
        """A step costs the same, and the frozen features take seconds."""
        camvid, part = Path(self.folder_of("camvid")), Path(self.work_dir, "sources", "camvid")
        for name in (f"{split}/{kind}" for split in ("train", "val") for kind in ("images", "masks")):
            (part / name).mkdir(parents=True, exist_ok=True)
            for file in sorted((camvid / name).iterdir())[::20]:
                shutil.copyfile(file, part / name / file.name)
        return str(part)

    def flags(self, preset: str, engine: str = "auto") -> list[str]:
        return [
            f"--config={preset}",
            f"--data_dir={self.data_dir(preset)}",
            f"--engine={engine}",
            *(f"--set={setting}" for setting in SETTINGS.get(preset, ())),
            *["--use_tpu"] * self.use_tpu,
        ]

    def folder_of(self, name: str) -> str:
        """A source that no preset downloads."""
        if not os.path.isdir(folder := os.path.join(self.sources_dir or "", name)):
            raise InputError(
                f"This benchmark needs the folder {name} in --sources_dir. See docs/contributing/benchmarks.md."
            )
        return folder

    def drawn_photos(self, count: int) -> str:
        if not os.path.isdir(folder := f"{self.work_dir}/sources/drawn-{count}"):
            draw_photos(Path(f"{folder}.partial"), range(count), 64)
            os.rename(f"{folder}.partial", folder)
        return folder

    def served(self, preset: str, source: str, *settings: str) -> str:
        root, overrides = f"{self.work_dir}/roots/{preset}", [f"--set={setting}" for setting in settings]
        commands.timed("pipeline.run", [f"--config={preset}", f"--source={source}", f"--root={root}", *overrides])
        return root

    def on_other_stack(self, trial: Trial) -> list[Trial]:
        """The same trial under --other_python, with that TensorFlow's version in its row."""
        if not self.other_python:
            return []
        ask = [self.other_python, "-c", "import importlib.metadata as m; print(m.version('tensorflow'))"]
        version = subprocess.run(ask, capture_output=True, text=True, check=False).stdout.strip()
        if not version:
            raise InputError(f"{self.other_python} has no TensorFlow. Name an environment that deploy/local.sh made.")
        arguments = {**trial.arguments, "row": f"{trial.arguments['row']}, TF {version.rpartition('.')[0]}"}
        return [trial._replace(arguments=arguments, python=self.other_python)]

    @property
    def torch(self) -> tuple[str, ...]:
        return ("torch", "torch_xla") if self.use_tpu else ("torch",)


def _steps(preset: str, bench: Bench) -> Benchmark:
    ours, theirs = ({"warm_up": warm_up, "count": count * bench.scale} for warm_up, count in STEPS[preset])
    trials = [
        Trial("product:steps", {"row": f"Shardline, {engine}", "flags": bench.flags(preset, engine), **ours})
        for engine in (["estimator"] if has_estimator() else []) + ["strategy"]
    ]
    trials += bench.on_other_stack(trials[-1])
    formats = ["channels_last", "contiguous"] if preset not in ("times_table", "mnist_autoencoder") else []
    peers: dict[str, dict[str, object]] = {f"{PYTORCH}, {name}": {"memory_format": name} for name in formats} or {
        PYTORCH: {}
    }
    common = {"preset": preset, "data_dir": bench.data_dir(preset), "use_tpu": bench.use_tpu, **theirs}
    can_be_last = formats and preset != "facades_sharp"  # torch.compile fails on that one with channels_last.
    compiled: dict[str, object] = {"compiled": True, "memory_format": "channels_last" if can_be_last else "contiguous"}
    for row, options in (peers | ({"torch.compile": compiled} if bench.compiles_peer else {})).items():
        trials.append(Trial("torch_peer:steps", {"row": row, **common, **options}, bench.torch))
    return Benchmark(f"A training step of {preset}", trials, PYTORCH)


def _augmentation(bench: Bench) -> Benchmark:
    arguments = {"data_dir": bench.data_dir("cifar10_cnn"), "seconds": 1}
    ours = Trial("inputs:augmentation", {"row": "Shardline", **arguments})
    peers = [
        Trial("torch_peer:augmentation", arguments, ("torch",)),
        Trial("inputs:keras_augmentation", arguments, ("scipy",)),
    ]
    trials = [ours, *bench.on_other_stack(ours), *peers]
    return Benchmark("Flips and bilinear rotation, 128 images of 32x32 at a time", trials, PYTORCH)


def _input_overhead(bench: Bench) -> Benchmark:
    trial = Trial("inputs:overhead", {"data_dir": bench.data_dir("cifar10_cnn"), "count": 8 * bench.scale})
    return Benchmark("What input adds to a cifar10_cnn step", [trial], "a batch")


def _input_rates(bench: Bench) -> Benchmark:
    """`pairs`, `facades_plain` and `images` stream as the presets that they are based on do."""
    presets = ("facades", "facades_small", "demo", "mnist_autoencoder", "cifar10_cnn", "cifar10_fast", "times_table")
    trial = Trial("inputs:streams", {"data_dirs": {preset: bench.data_dir(preset) for preset in presets}, "seconds": 1})
    return Benchmark("The input pipeline's own rate", [trial])


def _memory(bench: Bench) -> Benchmark:
    arguments = {"row": "facades_small", "flags": bench.flags("facades_small"), "early": 100, "late": 2000}
    return Benchmark("Resident memory over a run", [Trial("product:memory_over_time", arguments)])


def _sweep(bench: Bench) -> Benchmark:
    trials = []
    for batch, count, lengths in ((1, 32, (1, 4, 32)), (8, 8, (1, 8)), (64, 2, (1, 2))):
        for length in (1, *(length * bench.scale for length in lengths[1:])):
            settings = [f"--set=train.batch_per_replica={batch}", f"--set=runtime.steps_per_call={length}"]
            arguments = {
                "flags": [*bench.flags("facades_small"), *settings],
                "warm_up": 1 + (batch < 64),
                "count": count * bench.scale,
            }
            trials.append(Trial("product:steps", {"row": f"batch {batch}, {length} a call", **arguments}))
    return Benchmark("facades_small by batch per replica and steps per call", trials)


def _modes(preset: str, bench: Bench) -> Benchmark:
    trial = Trial("modes:steps", {"preset": preset, "data_dir": bench.data_dir(preset), "seconds": 0.7})
    return Benchmark(f"Execution modes, on {preset}", [trial])


def _input_methods(bench: Bench) -> Benchmark:
    trial = Trial("inputs:methods", {"data_dir": bench.data_dir("cifar10_cnn"), "seconds": 0.7}, ("scipy",))
    return Benchmark("Input methods, on CIFAR-10", [trial])


def _frameworks(bench: Bench) -> Benchmark:
    size = {"length": 2 * bench.scale, "count": 3}
    common = {"data_dir": bench.data_dir("cifar10_cnn"), **size}
    plain = [f"--set=augment.{text}" for text in ("flip_horizontal=false", "flip_vertical=false", "rotate_degrees=0")]
    trials = [
        Trial("product:passes", {"row": "Shardline", "flags": [*bench.flags("cifar10_cnn"), *plain], **size}),
        Trial("torch_peer:passes", {"row": PYTORCH, "use_tpu": bench.use_tpu, **common}, bench.torch),
    ]
    peers = (
        {"JAX": "jax"}
        if bench.use_tpu
        else {"plain TensorFlow": "tensorflow", "Keras fit": "keras", "Sonnet": "sonnet", "JAX": "jax"}
    )
    trials += [Trial("frameworks:passes", {"row": row, **common}, (module,)) for row, module in peers.items()]
    return Benchmark(f"Frameworks, on the CNN: passes over {128 * size['length']} images", trials, PYTORCH)


def _copies(bench: Bench, preset: str, times: int) -> str:
    from benchmarks.preparing import copies

    os.makedirs(f"{bench.work_dir}/sources", exist_ok=True)
    return copies(preset, bench.source(preset), f"{bench.work_dir}/sources/{preset}-{times}", times)


def _prepare_mnist(bench: Bench) -> Benchmark:
    source = _copies(bench, "mnist_autoencoder", 1)
    ours = Trial("preparing:product", {"row": "Shardline", "preset": "mnist_autoencoder", "source": source})
    return Benchmark(
        "Preparing MNIST",
        [ours, Trial("preparing:usual", {"row": "the usual Beam job", "source": source})],
        "the usual",
    )


def _prepare_scale(bench: Bench) -> Benchmark:
    trials = [
        Trial(
            "preparing:product", {"row": f"{name} x {times}", "preset": preset, "source": _copies(bench, preset, times)}
        )
        for name, preset in (("facades", "facades"), ("CIFAR-10", "cifar10_cnn"))
        for times in (1, 10)
    ]
    return Benchmark("Preparing unpacked files, and ten times as many", trials)


def _photos(bench: Bench) -> Benchmark:
    flags = ["--config=photos", f"--source={(source := bench.folder_of('flowers'))}"]
    trials = [
        Trial("commands:run", {"row": "Shardline", "flags": flags}),
        Trial("commands:script", {"row": "a PyTorch script", "source": source}, ("torch", "transformers")),
    ]
    return Benchmark("photos on the flowers, the whole command", trials, "a PyTorch script")


def _rerun(bench: Bench) -> Benchmark:
    trial = Trial("commands:rerun", {"source": bench.folder_of("flowers")})
    return Benchmark("photos on the flowers, before and after a small change", [trial], "the first run")


def _photos_scale(bench: Bench) -> Benchmark:
    """At a small size, so that all but the backbone shows. The labels mean nothing."""
    flags = ["--config=photos", "--set=data.size=42", "--set=gate.beat_baseline=false"]
    sources = {f"{count:,} images": f"--source={bench.drawn_photos(count)}" for count in (2000, 20_000)}
    trials = [Trial("commands:run", {"row": row, "flags": [*flags, source]}) for row, source in sources.items()]
    return Benchmark("photos on ten times the images, the whole command", trials)


def _siblings(bench: Bench) -> Benchmark:
    return Benchmark("Finding siblings", [Trial("verdicts:sibling_search", {"count": n}) for n in (20_000, 200_000)])


def _cross_validation(bench: Bench) -> Benchmark:
    trials = [Trial("verdicts:cross_validation", {"count": count}) for count in (20_000, 200_000)]
    return Benchmark("Training and cross-validating photos on synthetic features", trials)


def _suspects(bench: Bench) -> Benchmark:
    trials = [Trial(f"verdicts:planted_in_{name}", {"source": bench.folder_of(name)}) for name in ("flowers", "tiles")]
    return Benchmark("Suspects, with a twentieth of the labels changed", trials)


def _labelling(bench: Bench) -> Benchmark:
    trial = Trial("labelling:labels_needed", {"source": bench.folder_of("flowers")})
    return Benchmark("Labels that reach 95% on the flowers' test split", [trial], "random")


def _anomalies(bench: Bench) -> Benchmark:
    trials = []
    for name in ("bottle", "cookies", "tiles"):
        table = inspection.write_index(name, bench.folder_of(name), f"{bench.work_dir}/sources")
        trials.append(Trial("inspection:anomaly", {"row": f"{name}, Shardline", "table": table}))
        peer = {"row": f"{name}, PatchCore", "table": table, "python": bench.anomalib_python}
        trials += [Trial("inspection:patchcore", peer)] * bool(bench.anomalib_python)
    return Benchmark("Anomalies, beside anomalib", trials)


def _regression(bench: Bench) -> Benchmark:
    trial = Trial("inspection:solar_cells", {"source": bench.folder_of("elpv"), "draws": 4})
    return Benchmark("Regression from 400 solar cells", [trial])


def _demo(bench: Bench) -> Benchmark:
    return Benchmark("The demo, the whole command", [Trial("commands:run", {"row": "Shardline", "flags": []})])


def _backbone(bench: Bench) -> Benchmark:
    return Benchmark(
        "DINOv2-small at 224 pixels, beside one large matrix product", [Trial("backbone:rates", {"seconds": 3})]
    )


def _prediction(bench: Bench) -> Benchmark:
    root = bench.served("photos", source := bench.folder_of("flowers"))
    files = sorted(Path(source).rglob("*.jpg"))
    trials = [
        Trial("commands:predict", {"row": "Shardline", "root": root, "source": source, "count": len(files)}),
        Trial("commands:predict", {"row": "Shardline, one file", "root": root, "source": str(files[0]), "count": 1}),
    ]
    for size in (8, 32):
        arguments = {"row": f"the bare model, a batch of {size}", "root": root, "batch_size": size, "seconds": 8}
        trials.append(Trial("commands:bare_model", arguments))
    return Benchmark("Predicting the flowers with photos", trials, "the bare model")


def _first_prediction(bench: Bench) -> Benchmark:
    root = bench.served("photos", source := bench.folder_of("flowers"))
    trial = Trial(
        "commands:first_prediction", {"row": "Shardline", "root": root, "file": str(next(Path(source).rglob("*.jpg")))}
    )
    return Benchmark("From `import shardline` to one prediction of photos", [trial, *bench.on_other_stack(trial)])


def _prediction_scale(bench: Bench) -> Benchmark:
    """With a small model, so that all else shows."""
    root = bench.served(
        "images", bench.drawn_photos(500), "data.size=32", "schedule.total_steps=20", "gate.beat_baseline=false"
    )
    trials = [
        Trial("commands:predict", {"row": f"{n:,} files", "root": root, "source": bench.drawn_photos(n), "count": n})
        for n in (10_000, 100_000)
    ]
    return Benchmark("Predicting many small files", trials)


BENCHMARKS: dict[str, Callable[[Bench], Benchmark]] = {
    **{preset: functools.partial(_steps, preset) for preset in STEPS},
    "photos": _photos,
    "rerun": _rerun,
    "photos_scale": _photos_scale,
    "siblings": _siblings,
    "cross_validation": _cross_validation,
    "suspects": _suspects,
    "labelling": _labelling,
    "anomalies": _anomalies,
    "regression": _regression,
    "demo": _demo,
    "backbone": _backbone,
    "augmentation": _augmentation,
    "input_overhead": _input_overhead,
    "input_rates": _input_rates,
    "memory": _memory,
    "sweep": _sweep,
    "modes_times_table": functools.partial(_modes, "times_table"),
    "modes_autoencoder": functools.partial(_modes, "mnist_autoencoder"),
    "input_methods": _input_methods,
    "frameworks": _frameworks,
    "prepare_mnist": _prepare_mnist,
    "prepare_scale": _prepare_scale,
    "prediction": _prediction,
    "first_prediction": _first_prediction,
    "prediction_scale": _prediction_scale,
}
