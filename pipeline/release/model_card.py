"""model_card.md: what someone who is handed a version should know of it, on one page."""

import re
from collections.abc import Iterator

from configs.schema import Config
from pipeline import tasks
from pipeline.artifacts.evaluations import Evaluation
from pipeline.artifacts.outcomes import Outcome
from pipeline.console.command import printable
from pipeline.dataset import Dataset
from pipeline.preparation import data_warnings
from pipeline.schema import Schema

MOST_CLASSES, MOST_SLICES = 20, 5
_IMAGENET = "Apache 2.0. They were learned from ImageNet, whose own terms are for non-commercial research"
_ANTIALIASED = "Pillow's `Image.Resampling.BILINEAR`, which is antialiased as `cv2.resize` is not"
_USE = """```python
import numpy as np, tensorflow as tf
{imports}
loaded = tf.saved_model.load(".")
{read}
print(loaded.signatures["serving_default"]({call}))
```
"""
LICENCES = {
    "facebook/dinov2-small": "Apache 2.0",
    "facebook/dinov2-base": "Apache 2.0",
    "facebook/dinov2-large": "Apache 2.0",
    "facebook/dinov2-giant": "Apache 2.0",
    "microsoft/resnet-50": _IMAGENET,
    "timm/resnet18.a1_in1k": _IMAGENET,
    "timm/resnet50.a1_in1k": _IMAGENET,
}


def compose(config: Config, dataset: Dataset, evaluation: Evaluation, test: Evaluation | None, outcome: Outcome) -> str:
    warnings = [check.text for check in outcome.checks if check.is_warning]
    warnings += [f"Since version {outcome.drift_from}: {found.text}" for found in outcome.drift if found.has_drifted]
    warnings += [warning.text.removesuffix(".") for warning in data_warnings.find(dataset)]
    sections = {
        "Use": _use(config, dataset.schema),
        "Data": _data(config, dataset),
        "Metrics": _metrics([evaluation, *filter(None, [test])]),
        "Weak slices": _weak_slices(evaluation),
        "Warnings": (f"- {_plain(text)}." for text in warnings),
        "Backbone": _backbone(config),
    }
    parts = [
        f"# Model card: {_plain(config.name)}",
        f"The model {_code(config.model.name)} at step {evaluation.step:,}, released on {outcome.date[:10]}. "
        "`lineage.json`, beside this file, has its config and its command.",
    ]
    parts += [f"## {title}\n\n{text}" for title, lines in sections.items() if (text := "\n".join(lines))]
    return "\n\n".join(parts) + "\n"


def _use(config: Config, schema: Schema) -> Iterator[str]:
    yield "In the version's folder, with TensorFlow alone:\n"
    field = schema.input
    if not schema.holds_images:
        yield _USE.format(imports="", read=f"numbers = np.zeros({field.shape}, np.float32)", call="input=numbers[None]")
        return
    mode, colours = ("RGB", "RGB, not OpenCV's BGR") if field.shape[2] == 3 else ("L", "grey")
    read = f'image = ImageOps.exif_transpose(Image.open("photo.jpg")).convert("{mode}")'
    call = "image=np.atleast_3d(image)[None]"
    if field.dtype == "uint8":
        yield _USE.format(imports="from PIL import Image, ImageOps\n", read=read, call=call)
    else:  # Pillow would drop half of the bits.
        read, call = 'content = tf.io.read_file("image.png")', "image_bytes=content[None]"
        yield _USE.format(imports="", read=read, call=call).replace("serving_default", "encoded")
    profile = "convert a colour profile to sRGB" if config.data.converts_profiles else "ignore any colour profile"
    how = "nearest neighbours" if schema.interpolation == "nearest" else _ANTIALIASED
    yield f"- Pixels are {colours}, as whole numbers from 0 to {field.white} ({field.dtype}), and upright by EXIF."
    yield f"- Lay transparent pixels over {schema.background}, and {profile}."
    ways = {
        "crop": "crops the centre and resizes it",
        "pad": "scales it, and pads it with black at the right or below,",
    }
    fit = ways.get(schema.fit, "stretches it")
    yield (
        f"- Send any size: the model {fit} to {field.shape[1]}x{field.shape[0]}. "
        f"For ONNX, TFLite or TVM, do that yourself, with {how}, and divide by {field.white}."
    )
    yield '- `shardline.load(".").predict(["photo.jpg"])` does all of this.'


def _data(config: Config, dataset: Dataset) -> Iterator[str]:
    # A dump leaves out the secrets of a URL.
    classes, source = dataset.schema.classes, _code(config.data.model_dump()["source"] or "the preset's own")
    yield f"- Source: {source}{', which is synthetic' if dataset.manifest.get('synthetic') else ''}"
    yield f"- Examples: {', '.join(f'{dataset.count(split):,} in {split}' for split in dataset.splits)}"
    yield f"- Each: {dataset.schema.describe()}"
    if classes:
        more = f" and {len(classes) - MOST_CLASSES:,} more" if len(classes) > MOST_CLASSES else ""
        yield f"- Classes: {', '.join(map(_code, classes[:MOST_CLASSES]))}{more}"
    yield from [f"- Corrections: {dataset.corrections()}"] * bool(dataset.corrections())
    yield f"- Fingerprint: {dataset.manifest['fingerprint'][:12]}"


def _metrics(scored: list[Evaluation]) -> Iterator[str]:
    judged = scored[0]
    yield "With 95% intervals. They hold for images like these, and say nothing of others.\n"
    yield _row(
        "Metric",
        "Better is",
        *(f"{e.method.removeprefix('on ')}, {e.examples:,} examples" for e in scored),
        f"Baseline on {judged.split}",
    )
    yield _row(*["---"] * (3 + len(scored)))
    for name in judged.headline:
        direction = {True: "higher", False: "lower", None: ""}[judged.higher_is_better.get(name)]
        baseline = (
            f"{judged.show_baseline(name)}, {judged.baseline_names[name]}" if name in judged.baseline_names else ""
        )
        yield _row(_plain(name), direction, *(e.show(name) if name in e.metrics else "" for e in scored), baseline)
    yield from (f"\n{own.method.capitalize()}. {own.caveat}" for own in scored if own.corrected)


def _weak_slices(evaluation: Evaluation) -> Iterator[str]:
    name = evaluation.slice_metric or ""
    known = tasks.meaning(name)
    sign = 1 if evaluation.higher_is_better.get(name, known and known.higher_is_better) else -1
    whole = evaluation.metrics.get(name)
    ranked = [(sign * value, part) for part in evaluation.slices if (value := part.metrics.get(name)) is not None]
    weak = sorted((pair for pair in ranked if whole is not None and pair[0] < sign * whole), key=lambda pair: pair[0])
    if not weak:
        yield "No slice does worse than the whole." if evaluation.slices else "The examples fall into no slices."
        return
    yield _row("Slice", "Examples", _plain(name))
    yield _row("---", "---", "---")
    for _, part in weak[:MOST_SLICES]:
        yield _row(_plain(part.name), f"{part.examples:,}", part.show(name))


def _backbone(config: Config) -> Iterator[str]:
    name = getattr(config.model, "backbone", None)
    if name is None:
        yield "None is named in the config."
    else:
        licence = LICENCES.get(
            name.partition("@")[0], "not known to Shardline. Read their publisher's card before you hand this model on"
        )
        yield f"{_code(name)}. The licence of its weights: {licence}."


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _plain(text: str) -> str:
    """A user's names must make no link, tag or table cell. An underscore inside a word is harmless."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", printable(text))


def _code(text: str) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    return f"{'`' * (longest + 1)} {printable(text)} {'`' * (longest + 1)}" if longest else f"`{printable(text)}`"
