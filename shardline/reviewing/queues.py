"""What to look at, the most useful first, given the corrections and the features so far."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.sources.corrections import EXCLUDE
from shardline.reviewing import suggestions
from shardline.reviewing.catalog import Labels
from shardline.reviewing.decisions import Decisions
from shardline.reviewing.suggestions import Suggester

LEAST_NEW_SUSPECT = 0.5


class Queues:
    """`untrained` counts the labels that differ from the run's. With none, its own suspects and suggestions stand."""

    def __init__(self, decisions: Decisions, named: Sequence[str], suggester: Suggester | None, untrained: int) -> None:
        self.untrained = untrained
        self.decisions, self.catalog, self.suggester = decisions, decisions.catalog, suggester
        self.items, self.labels = self.catalog.items, decisions.labels
        self.counts = collections.Counter(name for own in self.labels for name in own or ())
        self.classes = list(dict.fromkeys([*self.catalog.classes, *named, *self.counts])) * self.catalog.has_classes
        self.is_multi_label = self.catalog.is_multi_label or any(
            len(own) != 1 for own in self.labels if own is not None
        )
        self._is_labelled, self.fit = np.array([own is not None for own in self.labels]), None
        self._is_taught = self._is_labelled & [item.split != "test" for item in self.items]
        if suggester and self.classes and self.catalog.suggests:
            numbers, truth = (
                {n: k for k, n in enumerate(self.classes)},
                np.zeros((len(self.items), len(self.classes)), bool),
            )
            pairs = [(row, numbers[name]) for row, own in enumerate(self.labels) for name in own or ()]
            truth[tuple(np.array(pairs, int).reshape(-1, 2).T)] = True
            self.fit = suggester.fit(truth, self._is_taught, self.is_multi_label)
        self._doubts, self._chances = np.ones(len(self.items)), None
        if self.fit and suggester:
            self._doubts = suggestions.doubts(self.fit.probabilities, self.is_multi_label)
            if untrained:
                chances = suggestions.chance_wrong(self.fit.probabilities, truth, self.is_multi_label)
                self._chances = chances * (suggester.is_ready & self._is_labelled)

    @functools.cached_property
    def members(self) -> dict[str, list[int]]:
        items, decided = self.items, self.decisions.rows
        waiting = [row for row in range(len(items)) if row not in decided]
        strangeness = self.suggester.strangeness if self.suggester else np.zeros(len(items))
        unlabelled = [row for row in waiting if items[row].labels is None]
        strange = [row for row in unlabelled if strangeness[row] > 1]
        conflicts = (own for own in self.catalog.conflicts if len({self.labels[row] for row in own} - {None}) > 1)
        chances = {row: chance for row in waiting if (chance := self._chance_wrong(row)) is not None}
        mistakes = {row: own[0] for row in waiting if (own := items[row].mistake)}
        return {
            "suspects": sorted(chances, key=lambda row: -chances[row]),
            "mistakes": sorted(mistakes, key=lambda row: -mistakes[row]),
            "conflicts": [row for own in conflicts for row in own if row not in decided],
            "unfamiliar": sorted(
                [*(r for r in waiting if items[r].is_unfamiliar), *strange], key=lambda r: -strangeness[r]
            ),
            "unlabelled": unlabelled,
            "reviewed": sorted(decided, key=lambda row: decided[row]["date"])[::-1],
            "all": list(range(len(items))),
        }

    def select(self, queue: str, label: str = "", split: str = "", part: str = "", surest: str = "") -> list[int]:
        """An unlabelled image counts as of its suggested class."""
        rows = [
            row
            for row in self.members[queue]
            if split in ("", self.items[row].split)
            and (not part or part in self.items[row].slices)
            and (not label or label in self._classes_of(row))
        ]
        if queue != "unlabelled" or not (self.suggester and rows):
            return rows
        if surest:
            return sorted(rows, key=(self._doubts + ~self.suggester.is_ready).__getitem__)
        return list(self.suggester.most_useful(np.array(rows), np.flatnonzero(self._is_taught), self._doubts).tolist())

    def suggested(self, row: int) -> Labels | None:
        item, is_live = self.items[row], self.fit and self.suggester and self.suggester.is_ready[row]
        found = item.suspect[1] if item.suspect else item.predicted
        if not (self.fit and is_live) or (found is not None and self._chances is None):
            return found
        own = self.fit.probabilities[row]
        chosen = np.flatnonzero(own >= 0.5).tolist() if self.is_multi_label else [int(own.argmax())]
        return tuple(self.classes[label] for label in chosen)

    def card(self, row: int) -> dict[str, Any]:
        item, decision, chance = self.items[row], self.decisions.rows.get(row), self._chance_wrong(row)
        reasons = [f"suspect label, score {chance:.2f}"] if chance is not None and not decision else []
        reasons += (
            [f"predicted {', '.join(item.predicted) or 'no label'}"]
            if item.mistake and item.predicted is not None
            else []
        )
        reasons += [item.mistake[1]] if item.mistake else []
        reasons += ["unlike the training images"] * item.is_unfamiliar
        return {
            "key": item.key,
            "file": item.file.name,
            "split": item.split,
            "labels": self.labels[row],
            "was": item.labels,
            "suggested": self.suggested(row),
            "state": decision and ("excluded" if decision["action"] == EXCLUDE else "reviewed"),
            "reasons": reasons,
        }

    def _classes_of(self, row: int) -> Labels:
        if not self.catalog.has_classes:
            return self.items[row].holds
        return (self.suggested(row) if self.labels[row] is None else self.labels[row]) or ()

    def _chance_wrong(self, row: int) -> float | None:
        """None for a label that is no suspect."""
        suspect = self.items[row].suspect
        if self._chances is None or not (self.suggester and self.suggester.is_ready[row]):
            return suspect[0] if suspect else None
        chance = float(self._chances[row])
        return (chance + suspect[0]) / 2 if suspect else chance if chance >= LEAST_NEW_SUSPECT else None
