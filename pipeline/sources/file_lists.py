"""Finds the images that a table or a list names: by name or path, with or without the extension."""

import collections
import difflib
import functools
import re
import urllib.parse
from collections.abc import Iterable

from configs.sections.layout import Layout
from pipeline.formats import recognition
from pipeline.sources.folders import Folder, Picture, plain_text
from pipeline.sources.items import SPLIT_NAMES
from pipeline.sources.splits import find_places

# What Label Studio puts before an upload's name, what Roboflow puts after it, and the zeros that a spreadsheet drops.
_ADDED = re.compile(r"^[0-9a-f]{8}(-[0-9a-f]{4}){0,3}(-[0-9a-f]{12})?[-_](?=.)|_[a-z]+\.rf\.[0-9a-f]{32}$|^0+(?=\d+$)")
MOST_COMPARED = 2000


class PictureIndex:
    def __init__(self, pictures: list[Picture], data: Layout) -> None:
        self.pictures = pictures
        self.places = find_places((picture.folder for picture in pictures), data)
        self._splits = {place.split for place in self.places.values()}
        self._folder_names = {name.casefold() for folder in self.places for name in folder} | set(SPLIT_NAMES)
        endings = {folder: _endings(folder) for folder in self.places}
        self._by_ending: dict[str, list[Picture]] = collections.defaultdict(list)
        for picture in pictures:
            stem = _key(picture.file.base_name)
            for ending in endings[picture.folder]:
                self._by_ending[ending + stem].append(picture)

    def has_name(self, text: str) -> bool:
        return bool(self._known(text))

    def is_named_in(self, text: str) -> bool:
        """Whether some text, such as the head of a file, names images. A number in prose names no 7.jpg."""
        lines = [line for line in text.splitlines() if line.strip()]
        cells = (re.split(r'[\t;,|"]', line) + re.split(r"""[\s;,:|"'=()]""", line) for line in lines)
        hits = [own[0] for row in cells if (own := [cell for cell in row if cell and self.has_name(cell.strip())])]
        if any(f".{hit.strip().lower().rpartition('.')[2]}" in recognition.SUFFIXES for hit in hits):
            return True
        is_chance = all(map(str.isdecimal, hits)) and 10 * len(set(hits)) < min(len(self.pictures), 1000)
        return 2 * len(hits) > len(lines) and not is_chance

    def nearest(self, values: Iterable[str]) -> str:
        """Of values that name no image, the one that comes closest, beside that image."""
        files = {_key(own.file.base_name): own.file.name for own in self.pictures[:MOST_COMPARED]}
        stems = {_key(value).rpartition("/")[2][:99]: value for value in values}
        near = ((own, difflib.get_close_matches(own, files, 1, 0)[0]) for own in stems)
        own, stem = max(near, key=lambda pair: difflib.SequenceMatcher(None, *pair).ratio())
        value = stems[own]
        return f"`{value[:200]}` is nearest to the file {files[stem]}"

    def _known(self, text: str) -> str:
        """The key under which the text names an image, or empty. Tools change names, but only one file may fit."""
        if (key := _key(text)).rpartition("/")[2] in self._by_ending:
            return key
        plain = [text]
        if "%" in text or "?" in text or "+" in text:  # As in a URL. Label Studio's local files follow `?d=`.
            path = re.sub(r"^[^?]*\?d=", "", text).partition("?")[0]
            plain += [urllib.parse.unquote(path), urllib.parse.unquote_plus(path)]
        keys = [_key(own).rpartition("/") for own in plain]
        keys += [(folder, slash, own) for folder, slash, stem in keys for own in self._other_names(stem)]
        return next(("".join(key) for key in keys if key[2] in self._by_ending), "")

    def _other_names(self, stem: str) -> list[str]:
        longer = self._by_bare_name.get(_ADDED.sub("", stem) if stem.isdecimal() else stem, ())
        return [_ADDED.sub("", stem), *(longer if len(longer) == 1 else ())]

    @functools.cached_property
    def _by_bare_name(self) -> dict[str, set[str]]:
        found = collections.defaultdict(set)
        for stem in (_key(picture.file.base_name) for picture in self.pictures):
            if (bare := _ADDED.sub("", stem)) != stem:
                found[bare].add(stem)
        return found

    def find(self, text: str, home: Folder, split: str | None) -> list[Picture]:
        """The images that `text` may mean, in a list that lies in the folder `home` and is about `split`."""
        key = "/".join(part for part in self._known(text).split("/") if part not in ("", ".", ".."))
        found = self._by_ending.get(f"/{'/'.join((*home, key)).casefold()}") or self._by_ending.get(key)
        while not found and "/" in key:
            # A path may start with folders of another machine, but cats/1.jpg is never dogs/1.jpg.
            dropped, _, key = key.partition("/")
            if dropped in self._folder_names and "/" not in key:
                return self._by_ending.get(f"/{key}", []) if dropped not in SPLIT_NAMES else []
            found = self._by_ending.get(key)
        found = found or []
        if split in self._splits and "/" not in key and split:
            own = [picture for picture in found if self.places[picture.folder].split in (split, None)]
            # val.csv may well list files of train/, but train.csv's 1.jpg is never test/1.jpg.
            found = own or [p for p in found if split == "val" or self.places[p.folder].split == "val"]
        if len(found) > 1:
            found = [picture for picture in found if picture.folder[: len(home)] == home] or found
            name = text.replace("\\", "/").rpartition("/")[2]
            found = [p for p in found if name in (p.stem, plain_text(p.file.base_name))] or found
        # Of identical copies, any will do.
        is_one = len(found) > 1 and len({picture.file.checksum or picture.id for picture in found}) == 1
        return found[:1] if is_one else found


def _key(text: str) -> str:
    key = plain_text(text).replace("\\", "/").casefold()
    stem, dot, suffix = key.rpartition(".")
    # pandas writes the id 7 as 7.0 once its column has a gap.
    return stem if dot + suffix in recognition.SUFFIXES or (suffix == "0" and stem.isdecimal()) else key


def _endings(folder: Folder) -> Iterable[str]:
    """Each way to write the end of the path, and the whole path after a slash."""
    endings = ["".join(f"{name.casefold()}/" for name in folder[start:]) for start in range(len(folder) + 1)]
    return [*endings, f"/{endings[0]}"]
