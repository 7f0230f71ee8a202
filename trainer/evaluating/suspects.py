"""suspects.csv: the examples whose label the frozen features of all the others speak against."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.artifacts import evaluations
from pipeline.artifacts.evaluations import Exhibit, Gallery
from pipeline.console.command import log
from pipeline.dataset import Dataset
from pipeline.files import storage
from trainer.evaluating import answers, descriptions, galleries
from trainer.metrics import label_doubt
from trainer.model import FEATURES

BATCH_SIZE = 512


class _Suspect(NamedTuple):
    score: float
    id: str
    split: str
    row: int
    label: str
    suggested: str


def write(features: Dataset, pictures: Dataset, model_dir: str) -> None:
    """Of every split that has features. Test is judged by the others, and teaches nothing."""
    schema, fitted = features.schema, [split for split in features.splits if split != "test"]
    is_several = "labels" in schema.kinds

    def in_words(flags: np.ndarray) -> str:
        return answers.list_labels(flags, schema.classes) if is_several else schema.classes[flags.argmax()]

    ridge = label_doubt.Ridge(
        lambda: (batch for split in fitted for _, batch in _batches(features, split)), has_several_labels=is_several
    )
    suspects = []
    for split in features.splits:
        for number, (ids, (inputs, truth)) in enumerate(_batches(features, split)):
            probabilities = ridge.probabilities(inputs, truth, was_fitted=split in fitted)
            for row, score, suggested in label_doubt.doubts(probabilities, truth, has_several_labels=is_several):
                place = number * BATCH_SIZE + row
                suspects.append(_Suspect(score, ids[row], split, place, in_words(truth[row]), in_words(suggested)))
    suspects.sort(key=lambda suspect: -suspect.score)
    gallery = Gallery(total=len(suspects), exhibits=_exhibits(suspects[: galleries.EXHIBITS], pictures))
    evaluations.write_suspects(model_dir, (suspect._asdict() for suspect in suspects), gallery)
    counts = (f"{count:,}" for count in (len(suspects), sum(map(features.count, features.splits))))
    log.info("Labels in doubt: %s of %s, in %s", *counts, storage.join(model_dir, evaluations.SUSPECTS))


def _batches(features: Dataset, split: str) -> Iterator[tuple[list[str], label_doubt.Batch]]:
    examples = features.examples(split)
    while chunk := list(itertools.islice(examples, BATCH_SIZE)):
        truth = np.zeros((len(chunk), len(features.schema.classes)), bool)
        for flags, example in zip(truth, chunk, strict=True):
            flags[example.get("labels", example.get("label"))] = True
        inputs = np.array([example[FEATURES] for example in chunk], np.float64)
        yield [example["id"] for example in chunk], (inputs, truth)


def _exhibits(suspects: Sequence[_Suspect], pictures: Dataset) -> list[Exhibit]:
    examples = {
        split: descriptions.fetch(pictures, split, (suspect.row for suspect in suspects if suspect.split == split))
        for split in pictures.splits
    }
    return [
        Exhibit(
            id=suspect.id,
            split=suspect.split,
            truth=suspect.label,
            prediction=suspect.suggested,
            measure="score",
            value=suspect.score,
            pictures=galleries.stored_pictures(examples[suspect.split][suspect.row], pictures),
        )
        for suspect in suspects
    ]
