"""The images that the page may show: what the source says of each today, and what the last scored run found."""

import dataclasses
import itertools
import json
import math
import os
import posixpath
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from configs.errors import InputError
from configs.schema import Config
from pipeline import tasks
from pipeline.artifacts import evaluations, places
from pipeline.artifacts.saved_run import SavedRun
from pipeline.dataset import Dataset
from pipeline.files import content_cache, storage
from pipeline.formats.cells import as_text
from pipeline.formats.recognition import is_named_like_image
from pipeline.preparation import converting, leaks, viewing
from pipeline.schema import RUN, Schema
from pipeline.sources.correcting import file_of, with_corrections
from pipeline.sources.corrections import Matcher
from pipeline.sources.items import FileExample, Rejection, SourceFile
from pipeline.sources.reading import read_contents
from pipeline.sources.source import Source, locate
from pipeline.sources.splits import UNLABELLED
from pipeline.tasks.base import Task
from trainer.evaluating import descriptions

Labels = tuple[str, ...]


@dataclasses.dataclass(slots=True)
class Item:
    example: FileExample
    labels: Labels | None  # The source's. None for an unlabelled image, and empty where the task has no labels.
    split: str
    group: str = ""
    slices: tuple[str, ...] = ()
    holds: Labels = ()  # The classes in its ground truth, as it was trained on.
    stored: tuple[str, int] | None = None  # Its split and row in the run's dataset.
    pixels: np.ndarray | None = None  # Of an example that has no file.
    predicted: Labels | None = None
    mistake: tuple[float, str] | None = None  # How bad it is, and that in words.
    suspect: tuple[float, Labels] | None = None  # The probability that its label is wrong, and another.
    is_unfamiliar: bool = False

    @property
    def file(self) -> SourceFile:
        return file_of(self.example)

    @property
    def key(self) -> str:
        """Its name in an address. No path is ever taken from a request."""
        return content_cache.key_of(os.fsencode(f"{self.file.name} {self.file.checksum}"))


class Catalog:
    def __init__(self, root: str, config: Config, unlabelled: str | None) -> None:
        self.root, self.config, self.conflicts = root, config, list[list[int]]()
        self._scratch = tempfile.TemporaryDirectory(prefix="shardline-")  # For what an archive holds.
        self.run, scored = _scored_run(root, config)
        self.dataset = scored and scored.as_stored
        if self.dataset and not self.dataset.schema.holds_images:
            raise InputError(f"{root} is not about images, so it has nothing to review.")
        place = config.data.source or ""
        if place.startswith("/") and not os.path.exists(place):
            hint = "Put it back, or give its new place to `shardline run`." if self.run else "Check --unlabelled."
            raise InputError(f"The images were to be in {place}, which does not exist. {hint}")
        source = with_corrections(locate(config, outputs=(root,)), root)
        contents = read_contents(source, config, self._scratch.name, corrects=False)
        self.classes, self.truth, self.is_multi_label = contents.classes, contents.truth, contents.truth == "labels"
        unreadable = {own["name"] for own in self.dataset.manifest["rejected"]} if self.dataset else ()
        self.items = [
            Item(own, () if own.marks else contents.labels_of(own), own.split, own.group or "")
            for own in contents.examples
            if own.files[0].name not in unreadable
        ]
        if contents.blocks:
            if unlabelled:
                raise InputError(f"{source.name} holds arrays, which no file can join. Leave --unlabelled out.")
            self.items, contents.unlabelled = list(self._rows_of_arrays()), []
        known = {file.path for example in contents.examples for file in example.files}
        for file in [*contents.unlabelled, *source.outside, *_images_in(unlabelled, source, config, root)]:
            if file.path not in known:
                known.add(file.path)
                self.items.append(Item(FileExample(file.name, UNLABELLED, (file,)), None, UNLABELLED))
        self.schema = self.dataset.schema if self.dataset else self._fitted_schema()
        self.task: Task = tasks.find(self.schema)
        task = tasks.of_model(config.model.name) or self.task  # An autoencoder's source has labels, which it ignores.
        self.has_labels = (task.predicts_classes and task.truth in ("label", "labels")) or self.truth == "value"
        self.has_classes = self.has_labels and task.predicts_classes
        self.suggests = self.has_classes and not task.learns_first_class  # Otherwise the run's own model speaks.
        self.address = source.addresser()
        self.matcher = Matcher((item.file for item in self.items), self.address)
        self.row_of = {item.key: row for row, item in enumerate(self.items)}
        self.named = {item.file.name: row for row, item in enumerate(self.items)}
        if self.run and scored:
            self._add_findings(self.run, scored)
        self.groups = leaks.first_named(item.group or item.file.checksum for item in self.items)
        self.filters = {
            "split": list(dict.fromkeys(item.split for item in self.items)),
            "slice": sorted({name for item in self.items for name in item.slices}),
        }

    def _rows_of_arrays(self) -> Iterator[Item]:
        if self.dataset is None:
            raise InputError(f"No run in {self.root} has been scored. Finish `shardline run` first.")
        schema = self.dataset.schema
        self.classes = schema.classes
        for split in self.dataset.splits:
            for own in self.dataset.examples(split):
                labels = (schema.classes[own["label"]],) if "label" in own else ()
                yield Item(FileExample(own["id"], split, ()), labels, split, pixels=own[schema.input_field])

    def _fitted_schema(self) -> Schema:
        """As `prepare` will choose it, so that training finds these features in the cache."""
        examples, task = [item.example for item in self.items], tasks.of_kind(self.config.data.kind)
        config = viewing.fitted_to(examples, self.config)
        schema = task.schema_for(config.data, self.classes or ("", " "))
        sample = (converting.convert(own, task(schema, {}), config) for own in examples[:: len(examples) // 16 + 1])
        facts = content_cache.join([own[1] for own in sample if not isinstance(own, Rejection)])
        is_deep = facts and facts["is_deep"].any()
        return schema.at_depth("uint16", viewing.levels(facts["levels"], schema, config.data)) if is_deep else schema

    def _add_findings(self, run: str, scored: Dataset) -> None:
        dataset, results_of = scored.as_stored, dict[str, list[Any]]()
        for split in scored.splits:  # Under cross-validation, val's results start with those of train.
            rest = iter(_results(run, split))
            results_of |= {own: list(itertools.islice(rest, dataset.count(own))) for own in scored.stored_as(split)}
        by_id = {(item.example.split, item.example.id): row for row, item in enumerate(self.items)}
        by_content = {converting.key_of(item.example)[:16]: row for row, item in enumerate(self.items)}
        by_cell, spelled = dict[tuple[str, str], Item](), {as_text(name): (name,) for name in dataset.schema.classes}

        def labels(cell: str) -> Labels:
            return tuple(json.loads(cell)) if "labels" in dataset.schema.fields else spelled.get(cell, (cell,))

        for split in dataset.splits:
            described, results = descriptions.read(dataset, split), results_of[split]
            keys = (dataset.facts(split) or {}).get("key", ())
            found: dict[int, Item] = {}
            for row, (name, file) in enumerate(zip(described.ids, described.files, strict=True)):
                place = self.named.get(file) if file else by_id.get((split, name), by_id.get(("train", name)))
                if place is None and file:  # It may have been renamed since.
                    place = by_content.get(keys[row].tobytes().hex())
                if place is None or (item := self.items[place]).stored:
                    continue
                found[row] = by_cell[split, as_text(name)] = item
                item.stored, item.split, group = (split, row), split, described.group_names[row].decode()
                item.group = item.group if group.startswith(RUN) else group
                if len(results) == len(described.ids):
                    cells, item.mistake = results[row]
                    is_label = self.suggests or self.truth == "value"
                    item.predicted = labels(cells["prediction"]) if is_label and "prediction" in cells else None
                    item.is_unfamiliar = cells.get("unfamiliar") == "true"
            for (by, value), rows in described.slices.items():
                for item in filter(None, map(found.get, rows.tolist())):
                    item.holds += (value,) * (by == evaluations.BY_CLASS)
                    item.slices += (f"{by}={value}",) * (by != evaluations.BY_CLASS)
        for cells in evaluations.read_table(storage.join(run, evaluations.SUSPECTS)):
            if suspect := by_cell.get((cells.get("split", ""), cells["id"])):
                suspect.suspect = float(cells["score"]), labels(cells["suggested"])
        for copies in dataset.manifest.get("conflicts", ()):
            self.conflicts.append([by_id[key] for own in copies if (key := (own["split"], own["id"])) in by_id])
            members = [self.items[row] for row in self.conflicts[-1]]
            for item in members:  # Those that were left out have no group yet.
                item.group = item.group or max(own.group for own in members) or members[0].example.id


def _scored_run(root: str, config: Config) -> tuple[str | None, Dataset | None]:
    """The last one of this kind of data. The very last may have broken off."""
    for run in filter(None, [places.latest_run(root), *sorted(places.runs_in(root), key=places.run_date)[::-1]]):
        saved, evaluation = SavedRun.find(run), evaluations.read(run)
        if saved and evaluation and saved.schema.kind == config.data.kind:
            dataset = Dataset.find(storage.join(root, places.DATA, posixpath.basename(saved.data_dir)))
            if dataset and storage.list_files(storage.join(run, "export")):
                return run, dataset.seen_by(saved.config.model)
    return None, None


def _images_in(folder: str | None, source: Source, config: Config, root: str) -> list[SourceFile]:
    """One that lies in the source keeps its name there, and any other goes by its whole path."""
    if folder is None:
        return []
    if storage.is_file(folder) or not storage.list_files(folder):
        raise InputError(f"--unlabelled needs a folder of images, and {folder} is none. Check the path, or unpack it.")
    found = locate(config.with_data(source=folder, include=None, exclude=None), outputs=(root,)).files
    own = {file.path: file for file in source.files}
    images = [file for file in found if is_named_like_image(file.name)]
    if not images:
        raise InputError(f"{folder} holds no images. Check --unlabelled.")
    return [own.get(file.path) or file._replace(name=file.path) for file in images]


def _results(run: str, split: str) -> list[tuple[dict[str, str], tuple[float, str] | None]]:
    """Each example's row of examples.csv, and its `Item.mistake`. Where nothing is simply wrong, all have one."""
    evaluation, gallery = evaluations.read(run, split), evaluations.read_mistakes(run, split)
    measure = gallery.exhibits[0].measure if gallery and gallery.exhibits else ""
    sign = -1 if evaluation and evaluation.higher_is_better.get(measure) else 1
    results: list[tuple[dict[str, str], tuple[float, str] | None]] = []
    for cells in evaluations.read_table(storage.join(evaluations.folder(run, split), evaluations.EXAMPLES)):
        name = measure if measure in cells else "log_loss"
        value = float(cells.get(name, "nan"))
        is_wrong = cells["truth"] != cells["prediction"] if measure == "confidence" else not math.isnan(value)
        mistake = (sign * float(np.nan_to_num(value)), f"{name} {value:.3g}") if measure and is_wrong else None
        results.append(({own: cells[own] for own in ("prediction", "unfamiliar") if own in cells}, mistake))
    return results
