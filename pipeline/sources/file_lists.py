"""Finds the images that a table or a list names: by name or path, with or without the extension."""

import collections
from collections.abc import Iterable

from configs.sections.layout import Layout
from pipeline.formats import recognition
from pipeline.sources.folders import Folder, Picture, plain_text
from pipeline.sources.items import SPLIT_NAMES
from pipeline.sources.splits import find_places


class PictureIndex:
    def __init__(self, pictures: list[Picture], data: Layout) -> None:
        self.pictures = pictures
        self.places = find_places((picture.folder for picture in pictures), data)
        self._splits = {place.split for place in self.places.values()}
        self._folder_names = {name.casefold() for folder in self.places for name in folder} | set(SPLIT_NAMES)
        endings = {folder: _endings(folder) for folder in self.places}
        self._by_ending: dict[str, list[Picture]] = collections.defaultdict(list)
        for picture in pictures:
            stem = _key(plain_text(picture.file.name.rpartition("/")[2]))
            for ending in endings[picture.folder]:
                self._by_ending[ending + stem].append(picture)

    def has_name(self, text: str) -> bool:
        return _key(text).rpartition("/")[2] in self._by_ending

    def find(self, text: str, home: Folder, split: str | None) -> list[Picture]:
        """The images that `text` may mean, in a list that lies in the folder `home` and is about `split`."""
        key = "/".join(part for part in _key(text).split("/") if part not in ("", ".", ".."))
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
    key = text.replace("\\", "/").casefold()
    stem, dot, suffix = key.rpartition(".")
    # pandas writes the id 7 as 7.0 once its column has a gap.
    return stem if dot + suffix in recognition.SUFFIXES or (suffix == "0" and stem.isdecimal()) else key


def _endings(folder: Folder) -> Iterable[str]:
    """Each way to write the end of the path, and the whole path after a slash."""
    endings = ["".join(f"{name.casefold()}/" for name in folder[start:]) for start in range(len(folder) + 1)]
    return [*endings, f"/{endings[0]}"]
