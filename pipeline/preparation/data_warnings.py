"""What a dataset's owner should be warned of, for the printed summary and for the report."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pipeline import tasks
from pipeline.dataset import Dataset
from pipeline.preparation.splitting import LEAST_FOR_VAL

NAMED = 5
FEW_EXAMPLES, IMBALANCE, SMALL_VAL = 10, 10, 50


class DataWarning(NamedTuple):
    text: str  # A sentence, or the heading of `lines`.
    key: str = ""  # Where the manifest has the lines.
    lines: Sequence[str] = ()


def find(dataset: Dataset) -> Iterator[DataWarning]:
    manifest = dataset.manifest
    counts = manifest["statistics"]["class_counts"]
    if tasks.find(dataset.schema).learns_first_class:
        counts = {}
    untrained = [name for name, count in counts.get("train", {}).items() if not count]
    yield from _listed("[class has|classes have] no training examples", "statistics", untrained)
    yield from map(DataWarning, manifest.get("notes", ()))
    yield from _of_files(manifest)
    if manifest["settings"].get("val_split") == "careful" and not manifest.get("synthetic"):
        yield from _of_a_small_set(dataset, counts)


def _of_files(manifest: dict[str, Any]) -> Iterator[DataWarning]:
    for key, headline in (
        ("rejected", "[file was|files were] left out"),
        ("warnings", "[pair was|pairs were] stretched"),
    ):
        yield from _listed(headline, key, [f"{item['name']}: {item['reason']}" for item in manifest[key]])
    notes = manifest.get("file_notes", [])
    for note in notes[:NAMED]:
        yield DataWarning(f"In {_files(note['files'])}, such as {note['first'][0]}: {note['reason']}.")
    if rest := sum(note["files"] for note in notes[NAMED:]):
        yield DataWarning(f"In {_files(rest)} more, something was not used (see `file_notes` in the manifest).")
    leaks = [f"{leak['split']} {leak['id']} goes with train {leak['train_id']}" for leak in manifest["leaks"]]
    fate = "so [it is|they are] left out" if manifest.get("leaks_are_left_out") else "which flatters the score"
    yield from _listed(
        f"held-out [image leaks|images leak] from train, [as a copy or by its|as copies or by their] group, {fate}",
        "leaks",
        leaks,
    )
    conflicts = [
        "; ".join(f"{copy['id']} is {copy['label'] or 'unlabelled'}" for copy in copies[:NAMED])
        for copies in manifest.get("conflicts", ())
    ]
    yield from _listed("[image has|images have] copies with other labels", "conflicts", conflicts)


def _of_a_small_set(dataset: Dataset, counts: dict[str, dict[str, int]]) -> Iterator[DataWarning]:
    if trained := {name: count for name, count in counts.get("train", {}).items() if count}:
        few = [f"{name}: {count}" for name, count in trained.items() if count < FEW_EXAMPLES]
        yield from _listed(
            f"[class has|classes have] very few training examples, under {FEW_EXAMPLES}", "statistics", few
        )
        most, least = max(trained, key=trained.__getitem__), min(trained, key=trained.__getitem__)
        if trained[most] >= IMBALANCE * trained[least]:
            sizes = f"{most} has {trained[most]:,} training examples, and {least} has {trained[least]:,}"
            yield DataWarning(f"The classes are strongly imbalanced: {sizes}. Judge the model class by class.")
    if "cross_validated" in dataset.manifest:
        return
    if "val" not in dataset.splits:
        split = dataset.evaluation_split
        yield DataWarning(f"There is no val, so the model is judged on {split}. Add a val folder, or more examples.")
        return
    unmeasured = [name for name, count in trained.items() if count >= LEAST_FOR_VAL and not counts["val"][name]]
    yield from _listed(
        "[class has|classes have] no example in val, so nothing measures [it|them]", "statistics", unmeasured
    )
    if (count := dataset.count("val")) < SMALL_VAL:
        yield DataWarning(
            f"val has only {count} example{'s' * (count > 1)}, too small to mean much: it may not be like new ones. "
            "Add examples, or raise data.val_fraction."
        )


def _files(count: int) -> str:
    return f"{count:,} file{'s' * (count != 1)}"


def _listed(headline: str, key: str, lines: list[str]) -> Iterator[DataWarning]:
    """`headline` follows the count, and has its words as [singular|plural]."""
    if lines:
        words = re.sub(r"\[(.*?)\|(.*?)]", r"\2" if lines[1:] else r"\1", headline)
        yield DataWarning(f"{len(lines):,} {words}", key, lines)


def of_siblings(dataset: Dataset) -> str:
    """No warning, since they do no harm once they are found. It is empty if there are none."""
    found = dataset.manifest.get("siblings")
    if not (found and found["groups"]):
        return ""
    counts = f"{found['images']:,} images are siblings, in {found['groups']:,} group{'s' * (found['groups'] > 1)}"
    return f"By their {found['by']}, {counts} of up to {found['largest'][0]['images']:,}. No group is split."
