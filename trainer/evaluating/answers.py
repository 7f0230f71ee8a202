"""What a model answered for each example, in words, and for a classifier how those answers fall by class."""

import collections
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.artifacts.evaluations import Calibration, ClassScore, ConfidenceBin, ConfusedPair
from pipeline.dataset import Schema
from trainer.metrics import classification, intervals
from trainer.model import Arrays

MOST_NUMBERS = 16  # In one cell.
MOST_PAIRS = 10
CONFIDENCE_BINS = 10


def keep(batch: Arrays, schema: Schema) -> Arrays:
    """Nothing, of a model that answers with pictures."""
    probabilities = batch.get("probabilities")
    if probabilities is not None and probabilities.shape[1:] == (len(schema.classes),):
        if "label" in schema.kinds:
            guess, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
            return {"label": batch["label"], "guess": guess, "confidence": confidence}
        if "labels" in schema.kinds:
            chosen = batch.get("chosen", probabilities >= classification.UNDECIDED)
            return {"labels": batch["labels"] > 0, "chosen": chosen > 0, "probabilities": probabilities}
    if schema.kinds.get("target") == "numbers" and "output" in batch and batch["output"][0].size <= MOST_NUMBERS:
        return {"target": batch["target"], "output": batch["output"]}
    return {}


def cells(answers: Arrays, row: int, classes: Sequence[str]) -> dict[str, Any]:
    """One example's truth and prediction."""
    own = {name: column[row] for name, column in answers.items()}
    if "guess" in own:
        return {"truth": classes[own["label"]], "prediction": classes[own["guess"]], "confidence": own["confidence"]}
    if "chosen" in own:
        return {"truth": list_labels(own["labels"], classes), "prediction": list_labels(own["chosen"], classes)}
    return {"truth": _numbers(own["target"]), "prediction": _numbers(own["output"])} if own else {}


def list_labels(flags: np.ndarray, classes: Sequence[str]) -> str:
    return json.dumps([classes[label] for label in np.flatnonzero(flags)], ensure_ascii=False)


def mistakes(answers: Arrays) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows that a classifier got wrong, the surest first, and how sure it was of each row's mistake."""
    if "guess" in answers:
        is_wrong, sureness = answers["guess"] != answers["label"], answers["confidence"]
    elif "chosen" in answers:
        wrong = answers["chosen"] != answers["labels"]
        is_wrong, sureness = wrong.any(axis=1), (wrong * np.abs(answers["labels"] - answers["probabilities"])).max(1)
    else:
        return None
    order = np.argsort(-sureness, kind="stable")
    return order[is_wrong[order]], sureness


def class_scores(answers: Arrays, classes: Sequence[str], groups: np.ndarray | None = None) -> list[ClassScore]:
    scores = []
    for label, name in enumerate(classes if {"guess", "chosen"} & answers.keys() else ()):
        if "guess" in answers:
            is_true, is_chosen = answers["label"] == label, answers["guess"] == label
        else:
            is_true, is_chosen = answers["labels"][:, label], answers["chosen"][:, label]
        shares: dict[str, float | None] = {"precision": None, "recall": None}
        found = {}
        for metric, rows in (("precision", is_chosen), ("recall", is_true)):
            hits = (is_true & is_chosen)[rows]
            if interval := intervals.of_mean(hits, None if groups is None else groups[rows]):
                shares[metric], found[metric] = float(hits.mean()), interval
        counts = {"examples": int(is_true.sum()), "predicted": int(is_chosen.sum())}
        scores.append(ClassScore(name=name, metrics=shares, intervals=found, **counts))
    return scores


def confused_pairs(answers: Arrays, classes: Sequence[str]) -> list[ConfusedPair]:
    """With several labels, a pair is a label that was missed and one that was wrongly given to the same example."""
    pairs: collections.Counter[tuple[int, int]] = collections.Counter()
    if "guess" in answers:
        wrong = answers["label"] != answers["guess"]
        pairs.update(zip(answers["label"][wrong].tolist(), answers["guess"][wrong].tolist(), strict=True))
    elif "chosen" in answers:
        missed, added = answers["labels"] & ~answers["chosen"], answers["chosen"] & ~answers["labels"]
        counts = missed.T.astype(np.float32) @ added.astype(np.float32)
        pairs.update({(truth, guess): int(counts[truth, guess]) for truth, guess in np.argwhere(counts).tolist()})
    commonest = sorted(pairs.items(), key=lambda item: (-item[1], item[0]))[:MOST_PAIRS]
    return [ConfusedPair(truth=classes[a], prediction=classes[b], examples=count) for (a, b), count in commonest]


def calibration(answers: Arrays) -> Calibration | None:
    """Of the class that was chosen. With several labels, of every label's probability."""
    if "guess" in answers:
        claimed, came_true = answers["confidence"], answers["guess"] == answers["label"]
    elif "chosen" in answers:
        claimed, came_true = answers["probabilities"].ravel(), answers["labels"].ravel()
    else:
        return None
    if not ((claimed >= 0) & (claimed <= 1)).all():  # They are no probabilities.
        return None
    places = np.minimum((claimed * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    counts, claims, truths = (np.bincount(places, weights) for weights in (None, claimed, came_true))
    bins = [
        ConfidenceBin(examples=int(count), confidence=claim / count, accuracy=truth / count)
        for count, claim, truth in zip(counts, claims, truths, strict=True)
        if count
    ]
    return Calibration(error=np.abs(claims - truths).sum() / len(claimed), bins=bins)


def _numbers(values: np.ndarray) -> float | str:
    return float(values.item()) if values.size == 1 else f"[{', '.join(f'{value:.7g}' for value in values.flat)}]"
