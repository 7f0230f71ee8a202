"""Turns the user's decisions into rows of corrections.csv, at once, and takes them back."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from configs.errors import InputError
from pipeline.artifacts import outcomes
from pipeline.fields import spell_values
from pipeline.files import storage
from pipeline.sources import corrections
from pipeline.sources.correcting import labels_in
from pipeline.sources.corrections import ADD, CONFIRM, EXCLUDE, NAME, RELABEL, Corrections, Row
from pipeline.sources.numbers import from_text
from shardline.reviewing.catalog import Catalog, Item, Labels


class Change(NamedTuple):
    key: str
    before: Row | None
    after: Row | None


class Decisions:
    """What the file says of a catalog's items. The file alone is the truth, since tabs and editors share it."""

    def __init__(self, catalog: Catalog, content: bytes) -> None:
        self.catalog, self.content = catalog, content
        self.table = Corrections.parse(content, storage.join(catalog.root, NAME))
        found, self.lost = catalog.matcher.match(self.table.rows)
        self.rows = {catalog.named[name]: row for name, row in found.items()}
        self.labels = [item.labels for item in catalog.items]  # None for one that is unlabelled or excluded.
        given = labels_in(found, catalog.classes, catalog.truth)
        for name in (name for name, row in found.items() if row["action"] != CONFIRM):
            self.labels[catalog.named[name]] = given.get(name)

    def row_for(self, place: int, action: str, labels: Labels) -> Row | None:
        """`action` is label, confirm, exclude or reset."""
        item, old = self.catalog.items[place], self.rows.get(place, {})
        if action == CONFIRM and (current := self.labels[place]) is not None:
            action, labels = "label", current
        if action == "reset" or (action == CONFIRM and item.labels is None):
            return None if action == "reset" else self.rows.get(place)
        if action == "label" and self.catalog.truth == "value":
            labels = (
                spell_values(from_text(";".join(labels), self.catalog.classes, "The label"), self.catalog.classes),
            )
        if action == EXCLUDE:
            said = {"label": "", "action": EXCLUDE}
        elif item.labels is not None and (action == CONFIRM or set(labels) == set(item.labels)):
            said = {"label": self._cell(item.labels), "action": CONFIRM}
        else:
            said = {"label": self._cell(labels), "action": ADD if item.labels is None else RELABEL}
        return old | said | self._identity(item)

    def with_changes(self, rows: Mapping[int, Row | None]) -> bytes:
        """The file, in which other files' rows stay, under the names that those have now."""
        items, owners, kept = self.catalog.items, {id(row): place for place, row in self.rows.items()}, []
        files = {items[place].file for place in rows}
        for row in self.table.rows:
            place, named = owners.get(id(row)), self.catalog.matcher.named(row)
            if (named if place is None else items[place].file) not in files:
                kept.append(row if place is None or not row["checksum"] else row | {"file": items[place].file.name})
        return self.table._replace(rows=(*kept, *filter(None, rows.values()))).to_csv()

    def _identity(self, item: Item) -> Row:
        file, was = item.file, "" if item.labels is None else self._cell(item.labels)
        copies = str(len(self.catalog.matcher.copies[file.checksum])) if file.checksum else ""
        return {
            "file": file.name,
            "was": was,
            "checksum": file.checksum or "",
            "copies": copies,
            "date": outcomes.now(),
        }

    def _cell(self, labels: Labels) -> str:
        if not self.catalog.has_labels:
            return "; ".join(labels) * (self.catalog.truth == "boxes")
        is_plain = len(labels) == 1 and not (self.catalog.is_multi_label or labels[0].startswith("["))
        return labels[0] if is_plain else json.dumps(labels, ensure_ascii=False)


def decide(catalog: Catalog, wanted: Mapping[int, tuple[str, Labels]]) -> list[Change]:
    """Returns what `undo` needs."""
    changes: list[Change] = []

    def change(content: bytes) -> bytes:
        now = Decisions(catalog, content)
        rows = {place: now.row_for(place, *own) for place, own in wanted.items()}
        changes[:] = (Change(catalog.items[place].key, now.rows.get(place), row) for place, row in rows.items())
        return now.with_changes(rows)

    storage.update(storage.join(catalog.root, corrections.NAME), change)
    return changes


def undo(catalog: Catalog, changes: Mapping[int, Change]) -> None:
    def gist(row: Row | None) -> list[str] | None:
        return None if row is None else [row["action"], row["label"]]

    def change(content: bytes) -> bytes:
        now = Decisions(catalog, content)
        if any(gist(now.rows.get(place)) not in (gist(own.after), gist(own.before)) for place, own in changes.items()):
            raise InputError("That was changed again since, in another tab or by hand, so it stays as it is.")
        content = now.with_changes({place: own.before for place, own in changes.items()})
        return Decisions(catalog, content).content  # The rows came from a request, and must read back.

    storage.update(storage.join(catalog.root, corrections.NAME), change)
