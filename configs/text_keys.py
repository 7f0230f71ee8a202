"""Which config keys hold the user's own words, read from the schema's types."""

import functools
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from configs import schema

CONTAINERS = {tuple, list, dict}


class TextKey(NamedTuple):
    takes_one: bool
    takes_several: bool
    takes_false: bool


@functools.cache
def text_keys() -> dict[str, TextKey]:
    sections: list[tuple[str, type[schema.Section]]] = [("", schema.Config)]
    sections += [("model.", model) for model in schema.built_in_models().values()]
    found = {}
    for prefix, section in sections:
        for name, field in section.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, schema.Section):
                sections.append((f"{prefix}{name}.", field.annotation))
            elif set(_parts(field.annotation, deep=True)) - {*CONTAINERS, type(None), ..., False} == {str}:
                choices = set(_parts(field.annotation, deep=False))
                found[prefix + name] = TextKey(str in choices, bool(choices & CONTAINERS), False in choices)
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
