"""Reads YAML 1.2, where 1e-3 is a number, `no` is a word and a repeated key is an error, at a bounded cost."""

import math
from typing import Any

from ruamel.yaml import YAML, YAMLError, events, nodes

from configs.errors import InputError
from configs.text_keys import TextKey, text_keys

MAX_CONFIG_VALUES = 10_000
MAX_DEPTH = 32
MAX_CHARACTERS = 2**20
TAG = "tag:yaml.org,2002:"


def parse_yaml(text: str, origin: str, key: str = "") -> Any:
    """`origin` names the text in an error, and `key` is where it belongs in the config.

    Under a key that takes text, 007, 1e3 and true stay as they were typed. Raises YAMLError for what is not YAML.
    """
    try:
        _check_size(text, origin)
        reader = YAML(typ="safe", pure=True)
        root = reader.compose(text)
        return root and reader.constructor.construct_document(_keep_text(root, key))
    except (ValueError, TypeError, LookupError, AssertionError) as error:  # As for the date 2026-13-01 or `!!bool 7`.
        raise YAMLError(str(error)) from None


def check_depth(depth: int, origin: str) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"{origin} is nested over {MAX_DEPTH} levels deep. Flatten it.")


def _check_size(text: str, origin: str) -> None:
    """Measures the tree before it is built, since aliases and merge keys let a small text stand for a huge one."""
    values = characters = 0.0
    anchors: dict[str, tuple[float, float, int]] = {}  # What each stands for: values, characters and levels.
    opened: list[tuple[str, float, float]] = []  # Each open collection's anchor, and the counts at its start.
    deepest = [0]  # The lowest level reached in the document, then in each open collection.
    for event in YAML(typ="safe", pure=True).parse(text):
        size: tuple[float, float, int] = (0, 0, 0)
        if isinstance(event, events.CollectionStartEvent):
            anchors[event.anchor] = (math.inf, 0, 0)  # An alias of it from inside never ends.
            opened.append((event.anchor, values, characters))
            deepest.append(len(opened))
            size = (1, 0, 0)
        elif isinstance(event, events.CollectionEndEvent):
            (anchor, values_before, characters_before), levels = opened.pop(), deepest.pop()
            size = (0, 0, levels - len(opened))
            anchors[anchor] = (values - values_before, characters - characters_before, size[2])
        elif isinstance(event, events.ScalarEvent):
            size = anchors[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, events.AliasEvent):
            size = anchors.get(event.anchor, size)
        values, characters = values + size[0], characters + size[1]
        deepest[-1] = max(deepest[-1], len(opened) + size[2])
        check_depth(deepest[-1], origin)
        # Keys are counted too, so a mapping's every value counts twice.
        if values > 2 * MAX_CONFIG_VALUES or characters > MAX_CHARACTERS:
            limit = f"{MAX_CHARACTERS} characters" if characters > MAX_CHARACTERS else f"{MAX_CONFIG_VALUES} values"
            raise InputError(f"{origin} expands to over {limit}. Shorten it, or remove its nested aliases and merges.")


def _keep_text(node: Any, key: str) -> Any:
    """Returns a copy, since an alias may use the same node under a key that takes a number."""
    kind = TextKey(True, False, False) if key == "base" else text_keys().get(key)
    if kind and node.tag != f"{TAG}null" and not (kind.takes_false and node.tag == f"{TAG}bool"):
        return _as_text(node)
    if isinstance(node, nodes.MappingNode):
        pairs = [(name, _keep_text(value, _below(key, name))) for name, value in node.value]
        return _copy(node, node.tag, pairs)
    if isinstance(node, nodes.SequenceNode):
        return _copy(node, node.tag, [_keep_text(item, key) for item in node.value])
    return node


def _below(key: str, name: Any) -> str:
    return key if name.tag == f"{TAG}merge" else f"{key}.{name.value}".removeprefix(".")


def _as_text(node: Any) -> Any:
    if isinstance(node, nodes.MappingNode):
        return _copy(node, node.tag, [(_as_text(name), _as_text(value)) for name, value in node.value])
    if isinstance(node, nodes.SequenceNode):
        return _copy(node, node.tag, [_as_text(item) for item in node.value])
    return node if node.tag == f"{TAG}merge" else _copy(node, f"{TAG}str", node.value)


def _copy(node: Any, tag: str | None, value: Any) -> Any:
    return type(node)(tag, value, node.start_mark, node.end_mark)
