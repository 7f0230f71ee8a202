"""Finds the files that name the values or colours of masks, and settles the classes from them."""

import collections
import re

from configs.errors import InputError
from pipeline.formats.masks import IGNORED, NO_CLASS, Legend
from pipeline.sources import accounting
from pipeline.sources.folders import name_parts, natural_order, plain_text, some
from pipeline.sources.items import Contents, SourceFile
from pipeline.sources.survey import Survey
from pipeline.sources.table_formats import parse_json

LEGEND_NAME = re.compile(
    r"(label.?(map|names|colou?rs)|class.?(dict|names|map|list|colou?rs)|classes|colou?r.?map|id2label|label2id|"
    r"machine_color|^labels)\.(txt|csv|json)$",
    re.IGNORECASE,
)


def attach(contents: Contents, survey: Survey) -> None:
    """Gives each mask the legend of its own name, or else the nearest one in the folders above it, or the only one."""
    stems, legends = {name_parts(example.files[-1]) for example in contents.examples}, dict[tuple[str, ...], Legend]()
    sources = []
    for file in accounting.candidates(survey):
        *folder, stem = name_parts(file)
        own = (*folder, re.sub(r"[_.-](label.?names|labels|classes|names)$", "", stem))
        is_about_one = own in stems and file.name.lower().endswith((".txt", ".csv", ".json"))
        if (is_about_one or LEGEND_NAME.search(file.base_name)) and (legend := read(file, survey)):
            place = own if is_about_one else (*folder, "")
            if legends.setdefault(place, legend) != legend:
                raise InputError(f"{file.name} and a file beside it name other classes. Ignore one with data.exclude.")
            sources.append(file.name)
    only = next(iter(legends.values())) if len(set(legends.values())) == 1 else ()
    for number, example in enumerate(contents.examples if legends else ()):
        if not example.legend:
            parts = name_parts(example.files[-1])
            places = [parts, *((*parts[:depth], "") for depth in reversed(range(len(parts))))]
            contents.examples[number] = example._replace(legend=next(filter(None, map(legends.get, places)), only))
    survey.used.update(sources)
    contents.reading += f"; classes from {some(sources, 2)}" if sources else ""


def read(file: SourceFile, survey: Survey) -> Legend:
    """A class a line: its name with a number, with a colour, or alone, in the order of the values. Empty if not so."""
    text = file.text(survey.data.text_encoding)
    if file.name.lower().endswith(".json"):
        whole = parse_json(file.name, text)
        pairs = whole.items() if isinstance(whole, dict) else enumerate(whole if isinstance(whole, list) else ())
        rows = [list(map(str, [key, *own] if isinstance(own, list) else [key, own])) for key, own in pairs]
    else:
        lines = (line for line in map(str.strip, text.splitlines()) if line and not re.match("# |__ignore__$", line))
        rows = [re.split(r"[,:;\t=]|(?<![^\s,:;])(\d+)(?=\s)|(?<=\s)(\d+)$|(#[0-9a-fA-F]{6})", line) for line in lines]
    entries = []
    for row in rows:
        cells = [cell for own in row if (cell := plain_text((own or "").strip(' "()')))]
        numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
        colours = [cell.lower() for cell in cells if re.fullmatch("#[0-9a-fA-F]{6}", cell)]
        colours += [f"#{bytes(numbers[-3:]).hex()}"] if len(numbers) in (3, 4) and max(numbers) < 256 else []
        name = next((cell for cell in cells if not (cell.isdecimal() or cell.startswith(("#", "{")))), "")
        entries.append((colours[0] if colours else str(numbers[0]) if len(numbers) == 1 else "", name))
    if not any(key for key, _ in entries):
        entries = [(str(value), name) for value, (_, name) in enumerate(entries)]
    entries = entries[1:] if entries and not entries[0][0] else entries  # A header.
    is_plain = all(key and name and not re.search(r"\.(png|jpe?g)$", name) for key, name in entries)
    return tuple(entries) if is_plain and len(dict(entries)) == len(entries) else ()


def settle(contents: Contents, survey: Survey) -> None:
    """Lays the config's keys over each legend, and takes the classes, with their colours, from all of them."""
    data, legends = survey.data, dict.fromkeys(example.legend for example in contents.examples)
    given = tuple((key.replace("0x", "#").lower(), name) for key, name in (data.mask_values or {}).items())
    if not (given or any(legends)):
        return
    if () in legends and not given:
        bare = next(example.files[-1].name for example in contents.examples if not example.legend)
        raise InputError(f"Other masks have a list of their classes beside them, but {bare} has none. Add one.")
    void = data.ignore_label
    ignored = [] if void is None else [(f"#{void:06x}" if void > 255 else str(void), NO_CLASS)]
    merged = {own: dict((*own, *given, *ignored)) for own in legends}
    names = [*dict.fromkeys(name for own in merged.values() for name in own.values() if name != NO_CLASS)]
    if len(merged) > 1:  # Each mask numbers its classes in its own way, so only the background has a place.
        backgrounds = {own.get("0", own.get("#000000")) for own in merged.values()}
        names.sort(key=lambda name: (name not in backgrounds, natural_order(name)))
    classes = tuple(map(plain_text, data.classes or names))
    renamed = {} if set(names) <= set(classes) else dict(zip(names, classes, strict=False))
    if renamed and (len(classes) != len(names) or not set(names).isdisjoint(classes[1:])):
        raise InputError(
            f"The source names its masks' classes {some(names, 30)}. List all in data.classes, or unset it."
        )
    if not 2 <= len(classes) <= IGNORED:
        raise InputError(
            f"The masks' classes are {some(classes)}, and a model takes 2 to {IGNORED}. Check data.mask_values."
        )
    final = {own: tuple((key, renamed.get(name, name)) for key, name in keys.items()) for own, keys in merged.items()}
    contents.examples = [example._replace(legend=final[example.legend]) for example in contents.examples]
    keys = collections.defaultdict(set)
    for key, name in set().union(*final.values()):
        keys[name].add(key)
    contents.classes, colours = classes, [min(keys[name], default="") for name in classes]
    if all(colour.startswith("#") for colour in colours) and len(set(colours)) == len(colours):
        contents.colours = tuple(tuple(bytes.fromhex(colour[1:])) for colour in colours)
    if len(set(final.values())) == 1:
        contents.reading += f"; {some((f'{name} = {key}' for key, name in contents.examples[0].legend), 24)}"
