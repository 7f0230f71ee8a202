"""Every key of every section says what it does to a run, and the definition of a run follows from that."""

import importlib.machinery
import importlib.util
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel

from configs import identity
from configs.loader import load_config
from configs.schema import Config
from configs.sections.base import Effect, Section
from configs.sections.models import ModelSettings, UserModel, built_in_models
from configs.user_code import model_file_digest
from tests.support.pictures import write

MODELS = [*built_in_models().values(), UserModel]
# Known by the content that they name, or by the number of steps that they come to.
INDIRECT = {"model.backbone", "schedule.total_steps", "schedule.epochs", "schedule.least_steps"}


def keys(section, model, prefix=""):
    for name, field in section.model_fields.items():
        declared = [mark for mark in field.metadata if isinstance(mark, Effect)]
        inner = model if field.annotation is ModelSettings else field.annotation
        if declared:
            yield prefix + name, declared
        elif typing.get_origin(inner) is dict and typing.get_args(inner)[1] in Section.__subclasses__():
            yield from keys(typing.get_args(inner)[1], model, f"{prefix}{name}.main.")
        elif isinstance(inner, type) and issubclass(inner, BaseModel):
            yield from keys(inner, model, f"{prefix}{name}.")
        else:
            yield prefix + name, []


def changed(value, key):
    """With no validation, so that it needs no valid value of each type."""
    first, _, rest = key.partition(".")
    old = value[first] if isinstance(value, dict) else getattr(value, first)
    new = changed(old, rest) if rest else old + 1 if type(old) in (int, float) else "other"
    return value | {first: new} if isinstance(value, dict) else value.model_copy(update={first: new})


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_every_key_declares_one_effect_and_has_that_effect(model):
    required = {name: "x" for name, field in model.model_fields.items() if field.is_required()}
    config = load_config("times_table", ["export.checkpoint=last"]).model_copy(
        update={"model": model.model_construct(**required)}
    )
    declared = dict(keys(Config, model))
    assert [key for key, marks in declared.items() if len(marks) != 1] == []
    assert dict(identity.effects(config)) == {key: marks[0] for key, marks in declared.items()}
    for key in declared.keys() - INDIRECT - {"train.patience", "export.checkpoint"}:
        other = changed(config, key)
        found = bool(identity.differences(config, other)), bool(identity.adjustments(config, other, 81, 81))
        assert found == (declared[key] == [Effect.FIXED], declared[key] == [Effect.ADJUSTABLE]), key


def test_a_key_with_no_effect_is_a_fault():
    class Careless(Section):
        width: int = 1

    with pytest.raises(TypeError, match="width"):
        list(identity.effects(Careless()))


@pytest.mark.parametrize(
    ("both", "change", "expected"),
    [
        ([], "schedule.epochs=20", []),
        (["schedule.decay_share=0.5"], "schedule.epochs=20", [identity.LENGTH_KEY]),
        (["schedule.warmup_share=0.1"], "schedule.total_steps=7", [identity.LENGTH_KEY]),
        (["schedule.decay_share=0.5"], "schedule.total_steps=100", []),  # The same length, spelled another way.
        (["export.checkpoint=last"], "train.evaluate_every=5", []),
        ([], "train.evaluate_every=5", ["train.evaluate_every"]),
        (["train.patience=3"], "train.patience=2", ["train.patience"]),
        (["train.patience=3"], "train.patience=4", []),
    ],
)
def test_some_keys_shape_the_weights_only_beside_others(both, change, expected):
    both = ["schedule.total_steps=null", "schedule.epochs=10", *both]
    saved, wanted = load_config("times_table", both), load_config("times_table", [*both, change])
    assert list(identity.adjustments(saved, wanted, 100, 10)) == expected


@pytest.mark.parametrize("name", ["net.py:Net", "lab.models.net:Net"])
def test_a_models_digest_covers_the_modules_that_it_imports_and_no_others(name, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(importlib.util, "find_spec", importlib.machinery.PathFinder.find_spec)
    files = {
        "net.py": b"import numpy, blocks",
        "lab/__init__.py": b"",
        "lab/models/net.py": b"from . import heads",
        "lab/models/heads.py": b"def late():\n    import blocks",
        "blocks.py": b"from lab.sizes import WIDTH",
        "lab/sizes.py": b"WIDTH = 8",
        "lab/unused.py": b"",
    }
    write(".", files)
    config = load_config("times_table", [f"model.name={name}"])
    before = model_file_digest(config)
    write(".", {"lab/unused.py": b"# Edited."})
    assert model_file_digest(config) == before
    write(".", {"lab/sizes.py": b"WIDTH = 9"})
    assert model_file_digest(config) != before
