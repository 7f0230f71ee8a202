"""What a search may vary: the text of --search, and each model's own space."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from configs.errors import InputError
from configs.loader import build_config, flatten, merge
from configs.schema import Config

FORMS = "KEY=log:LO:HI, KEY=float:LO:HI, KEY=int:LO:HI or KEY=choice:A,B"
DIGITS = 3  # A tuned rate is no better for more, and stays readable in best.yaml.
RATE_FACTOR = 4


@dataclasses.dataclass(frozen=True)
class Range:
    kind: str  # log, float, int or choice.
    words: tuple[str, ...]  # The two ends, or the choices.

    def __str__(self) -> str:
        return f"{self.kind}:{(',' if self.kind == 'choice' else ':').join(self.words)}"

    @property
    def ends(self) -> tuple[float, float]:
        return float(self.words[0]), float(self.words[1])

    def spell(self, value: Any) -> str:
        """A drawn value, as --set takes it."""
        if self.kind in ("choice", "int"):
            return str(value)
        low, high = self.ends
        more = max(0, math.floor(math.log10(max(abs(low), abs(high)) / (high - low))))  # For a narrow range.
        return repr(min(max(float(f"{value:.{DIGITS + more}g}"), low), high))


Space = dict[str, Range]


def parse(texts: Sequence[str]) -> Space:
    space: Space = {}
    for text in texts:
        key, _, rest = (part.strip() for part in text.partition("="))
        kind, _, values = (part.strip() for part in rest.partition(":"))
        if not key or kind not in ("log", "float", "int", "choice"):
            raise InputError(f"--search={text} is not of the form {FORMS}.")
        if key in space:
            raise InputError(f"--search names {key} twice. Give each key one range.")
        space[key] = Range(kind, _choices(values, text) if kind == "choice" else _ends(kind, values, text))
    return space


def for_config(config: Config, texts: Sequence[str]) -> Space:
    """That of --search, or the model's own. Every end and choice is tried on the config, so a typo costs no trial."""
    space = parse(texts or _own_space(config))
    for key, values in space.items():
        for word in values.words:
            try:
                apply(config, {key: word})
            except InputError as error:
                raise InputError(f"--search={key}={values} holds a value that cannot be used. {error}") from None
        if values.kind in ("log", "float") and type(values_of(apply(config, {key: word}), [key])[key]) is int:
            raise InputError(f"{key} takes whole numbers. Use --search={key}=int:LO:HI, or choice:A,B.")
    return space


def apply(config: Config, settings: Mapping[str, str]) -> Config:
    tree = merge(config.model_dump(mode="json"), {"data": {"source": config.data.source}})  # With a URL's query.
    return build_config(tree, [f"{key}={text}" for key, text in settings.items()])


def values_of(config: Config, keys: Sequence[str]) -> dict[str, Any]:
    values = flatten(config.model_dump(mode="json"))
    return {key: values.get(key) for key in keys}


def defaults(config: Config, space: Space) -> dict[str, str]:
    """The config's own settings, spelled as the space spells them where it holds them."""
    settings = {}
    for key, value in values_of(config, list(space)).items():
        choices = space[key].words if space[key].kind == "choice" else ()
        own = value if isinstance(value, str) else json.dumps(value)
        settings[key] = next((word for word in choices if apply(config, {key: word}) == config), own)
    return settings


def _own_space(config: Config) -> list[str]:
    others = [text for text in config.model.tuned if "=" in text]
    optimizers = [name for name in config.model.tuned or config.optimizers if name not in others]
    rates = {name: config.optimizers[name].learning_rate for name in optimizers}
    ends = {name: f"{rate / RATE_FACTOR:.3g}:{rate * RATE_FACTOR:.3g}" for name, rate in rates.items()}
    return [*(f"optimizers.{name}.learning_rate=log:{text}" for name, text in ends.items()), *others]


def _ends(kind: str, values: str, text: str) -> tuple[str, ...]:
    try:
        low, high = map(int if kind == "int" else float, values.split(":"))
    except ValueError:
        raise InputError(f"--search={text} needs two {'whole ' * (kind == 'int')}numbers: {kind}:LO:HI.") from None
    if not -1e18 < low < high < 1e18:
        raise InputError(f"--search={text} needs finite ends, the lower one first.")
    if kind == "log" and low <= 0:
        raise InputError(f"--search={text} needs ends above 0. For a range that holds 0, use float:LO:HI.")
    return repr(low), repr(high)


def _choices(values: str, text: str) -> tuple[str, ...]:
    """A comma inside brackets belongs to its choice."""
    words, depth = [""], 0
    for part in re.split(r"([][{},])", values):
        depth += (part in ("[", "{")) - (part in ("]", "}"))
        if part == "," and not depth:
            words.append("")
        else:
            words[-1] += part
    choices = tuple(dict.fromkeys(word.strip() for word in words))
    if depth or "" in choices:
        raise InputError(f"--search={text} has an empty choice or an open bracket. Write choice:A,B.")
    return choices
