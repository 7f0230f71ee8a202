from pathlib import Path

import pytest

from configs import migrations
from configs.loader import as_yaml, build_config, flatten, load_config, read_tree
from configs.schema import Optimizer, built_in_models
from tests.support.presets import ONE_PRESET_A_MODEL


def keys(config):
    return flatten(config.model_dump(mode="json")).keys()


@pytest.mark.parametrize("preset", ONE_PRESET_A_MODEL)
def test_neither_format_leaves_a_key_to_todays_defaults(preset):
    config = load_config(preset)
    Path("new.yaml").write_text(as_yaml(config))
    Path("old.yaml").write_text(as_yaml(config, brief=True).replace("format_version: 2", "format_version: 1"))
    for name in ("new.yaml", "old.yaml"):
        assert flatten(read_tree(name)).keys() == keys(config)
    assert load_config("new.yaml") == config


def test_a_base_comes_before_the_defaults_of_format_1():
    Path("own.yaml").write_text("format_version: 1\nbase: photos\n")
    assert load_config("own.yaml", ["name=photos"]) == load_config("photos")


@pytest.mark.parametrize("name", [*built_in_models(), "own.py:Model"])
def test_format_1_gets_a_main_optimizer_only_where_the_model_takes_one(name):
    found = migrations.config({"format_version": 1, "model": {"name": name}})["optimizers"]
    takes_main = name not in built_in_models() or built_in_models()[name].optimizer_names in (None, ("main",))
    assert {key: own.keys() for key, own in found.items()} == (
        {"main": Optimizer.model_fields.keys()} if takes_main else {}
    )


def test_a_default_and_the_same_value_given_are_stored_alike():
    config = load_config("times_table")
    assert as_yaml(build_config(config.model_dump(mode="json"))) == as_yaml(config)
