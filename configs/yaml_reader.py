"""Reads YAML 1.2, where 1e-3 is a number, `no` is a word and a repeated key is an error, at a bounded cost."""

import functools
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from ruamel.yaml import YAML, YAMLError, nodes

from configs import schema
from configs.errors import InputError

MAX_CONFIG_VALUES = 10_000
MAX_DEPTH = 32
MAX_CHARACTERS = 2**20
TAG = "tag:yaml.org,2002:"
CONTAINERS = {tuple, list, dict}


def parse_yaml(text: str, origin: str, key: str = "") -> Any:
    """`origin` names the text in an error, and `key` is where it belongs in the config.

    Under a key that takes text, 007, 1e3 and true stay as they were typed. Raises YAMLError for what is not YAML.
    """
    values = characters = 0

    def expanded(node: Any, key: str, depth: int, is_text: bool = False) -> Any:
        """A copy with no aliases, which let a small text stand for a huge tree."""
        nonlocal values, characters
        is_scalar, takes = isinstance(node, nodes.ScalarNode), text_keys().get(key)
        values, characters = values + 1, characters + is_scalar * len(node.value)
        check_depth(depth - is_scalar, origin)
        if values > 2 * MAX_CONFIG_VALUES or characters > MAX_CHARACTERS:  # A mapping's keys count too.
            limit = f"{MAX_CHARACTERS} characters" if characters > MAX_CHARACTERS else f"{MAX_CONFIG_VALUES} values"
            raise InputError(f"{origin} expands to over {limit}. Shorten it, or remove its nested aliases and merges.")
        is_text |= bool(takes and node.tag != f"{TAG}null" and not (False in takes and node.tag == f"{TAG}bool"))
        tag, value = f"{TAG}str" if is_scalar and is_text and node.tag != f"{TAG}merge" else node.tag, node.value
        if isinstance(node, nodes.MappingNode):
            value = [
                (expanded(name, "", depth + 1, is_text), expanded(own, _below(key, name), depth + 1, is_text))
                for name, own in value
            ]
        elif not is_scalar:
            value = [expanded(item, key, depth + 1, is_text) for item in value]
        return type(node)(tag, value, node.start_mark, node.end_mark)

    try:
        root = (reader := YAML(typ="safe", pure=True)).compose(text)
        return root and reader.constructor.construct_document(expanded(root, key, 1))
    except RecursionError:
        return check_depth(MAX_DEPTH + 1, origin)
    except (ValueError, TypeError, LookupError, AssertionError) as error:  # As for the date 2026-13-01 or `!!bool 7`.
        raise YAMLError(str(error)) from None


def check_depth(depth: int, origin: str) -> Any:
    if depth > MAX_DEPTH:
        raise InputError(f"{origin} is nested over {MAX_DEPTH} levels deep. Flatten it.")


@functools.cache
def text_keys() -> dict[str, set[Any]]:
    """The keys that hold the user's own words, each with what it takes: str, containers of str, False or None."""
    sections: list[tuple[str, type[schema.Section]]] = [("", schema.Config)]
    sections += [("model.", model) for model in schema.built_in_models().values()]
    found: dict[str, set[Any]] = {"base": {str}}
    for prefix, section in sections:
        for name, field in section.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, schema.Section):
                sections.append((f"{prefix}{name}.", field.annotation))
            elif set(_parts(field.annotation, deep=True)) - {*CONTAINERS, type(None), ..., False} == {str}:
                found[prefix + name] = set(_parts(field.annotation, deep=False))
    return found


def _parts(annotation: Any, *, deep: bool) -> Iterator[Any]:
    """What an annotation is made of, apart from fixed words. `deep` looks inside containers too."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        yield from (value for value in arguments if not isinstance(value, str))
        return
    if origin is None or origin in CONTAINERS:
        yield origin or annotation
    if deep or origin not in CONTAINERS:
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _parts(argument, deep=deep)


def _below(key: str, name: Any) -> str:
    is_named = isinstance(name, nodes.ScalarNode) and name.tag != f"{TAG}merge"
    return f"{key}.{name.value}".removeprefix(".") if is_named else key
