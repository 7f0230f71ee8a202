import codecs
import json
import resource
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.errors import InputError
from configs.identity import differences
from configs.loader import build_config, flatten, load_config, parse_override, preset_names, read_tree
from tests.support.commands import run

PLAIN = "base: pairs\nseed: 3\noptimizers:\n  generator:\n    learning_rate: 1e-4\n"


def load(content):
    Path("mine.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config("mine.yaml")


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_survives_being_saved_as_json(name):
    config = load_config(name)
    assert build_config(json.loads(json.dumps(config.model_dump(mode="json")))) == config


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        "---\n# café\n" + PLAIN.rstrip(),
        PLAIN + "train:\n  # log_every: 5\n",
        "base: pairs\nseed: 3\noptimizers.generator.learning_rate: 0.0001\n",
        '{"base": "pairs", "seed": "3", "optimizers": {"generator": {"learning_rate": "1e-4"}}}',
    ],
)
def test_a_file_gives_the_same_config_however_it_was_saved(content):
    config = load(content)
    assert config == load(PLAIN)
    assert (config.seed, config.optimizers["generator"].learning_rate) == (3, 1e-4)
    assert config.optimizers["generator"].beta_1 == 0.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("base: pairs\ntrain:\n\tlog_every: 3\n", "line 3"),
        ("base: pairs\nseed: 1\nseed: 2\n", "duplicate key"),
        ("base: pairs # caf\xe9\n".encode("latin-1"), "line 1, is not UTF-8"),
        ("", "holds no `key: value` lines"),
        ("base: mine.yaml\n", "its own base"),
        ("base: facade\n", "Did you mean facades?"),
        ("seed: 1\n", "names no model"),
        ("base: pairs\nformat_version: 3\n", "Upgrade Shardline"),
        ("base: pairs\nseed: &loop [*loop]\n", "nested over 32"),
        ("base: pairs\n" + "#" * 300_000, "too large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_explained(content, message):
    with pytest.raises(InputError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.log_evry=3", "Did you mean train.log_every?"),
        ("train.total_steps=3", "Did you mean schedule.total_steps?"),
        ("optimizers.main.learning_rate=1", "does not exist"),
        ("train.log_every=0", "train.log_every cannot be 0"),
        ("optimizers.generator.learning_rate=.nan", "learning_rate cannot be nan"),
        ("data.size=100", "multiples of 64"),
        ("data.kind=classes", "Set data.kind=pairs"),
        ("model.name=pix2pics", "Did you mean pix2pix?"),
        ("seed", "dotted.key=value"),
    ],
)
def test_a_bad_override_is_explained(override, message):
    with pytest.raises(InputError, match=message):
        load_config("demo", [override])


def test_paths_in_a_file_are_relative_to_that_file(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/a.yaml").write_text("base: images\ndata: {source: photos}\nmodel: {name: 'net.py:Net'}")
    config = load_config("project/a.yaml")
    assert (config.data.source, config.model.name) == (f"{tmp_path}/project/photos", f"{tmp_path}/project/net.py:Net")


def test_only_keys_that_shape_the_weights_count_as_differences():
    free = ["train.log_every=7", "schedule.total_steps=9", "runtime.xla=true", "data.source=x", "data.size=[64,64]"]
    assert differences(load_config("demo"), load_config("demo", free)) == []
    assert differences(load_config("demo"), load_config("demo", ["model.width=4"])) == [
        "model.width is 16 there but 4 here"
    ]


@given(
    st.lists(st.from_regex(r"[a-z_]{1,6}", fullmatch=True), min_size=2, max_size=4),
    st.floats(allow_nan=False, allow_infinity=False) | st.integers(),
)
def test_numbers_come_back_from_an_override(words, number):
    key = ".".join(words)
    assert flatten(parse_override(f"{key}={number!r}")) == {key: number}


@given(st.text())
def test_a_source_stays_text(text):
    assert parse_override(f"data.source={text}") == {"data": {"source": text}}


@given(
    st.sampled_from(sorted(flatten(load_config("demo").model_dump()))), st.text("0123456789-.:[]{}!&*e, ", max_size=12)
)
def test_any_override_gives_a_config_or_a_plain_error(key, text):
    try:
        assert load_config("demo", [f"{key}={text}"]).format_version == 2
    except InputError as error:
        assert str(error).endswith((".", "?"))


def doubling(first, line):
    return f"a0: &a0 {first}\n" + "".join(f"a{n}: &a{n} {line.replace('*', f'*a{n - 1}')}\n" for n in range(1, 60))


COSTLY = {
    "brackets": ("seed: " + "[" * 50_000 + "]" * 50_000, "levels deep"),
    "dashes": ("seed:\n" + "- " * 50_000 + "1", "levels deep"),
    "dots": ("? " + "a." * 50_000 + "a\n: 1", "levels deep"),
    "aliases in a row": (doubling("[1]", "[*]"), "levels deep"),
    "aliases": (doubling("[1]", "[*, *]"), "expands to over 10000 values"),
    "merge keys": (doubling("{x: 1}", "{<<: [*, *]}"), "expands to over 10000 values"),
    "repeated text": (f"a: &a {'x' * 50_000}\nseed: [{'*a, ' * 9000}]", "characters"),
}


def within_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.slow
@pytest.mark.parametrize("name", COSTLY)
def test_a_small_file_that_stands_for_a_huge_tree_is_refused_under_a_cap(name):
    content, phrase = COSTLY[name]
    Path("mine.yaml").write_text(f"base: pairs\n{content}")
    run("pipeline.prepare", "--config=mine.yaml", preexec_fn=within_limits).refused("mine.yaml", phrase)


@pytest.mark.parametrize(
    ("override", "phrase"),
    [
        ("seed=" + "[" * 50_000, "levels deep"),
        ("a." * 50_000 + "a=1", "levels deep"),
        ("seed=" + COSTLY["merge keys"][0], "expands to over"),
    ],
    ids=["brackets", "dots", "merge keys"],
)
def test_so_is_an_override(override, phrase):
    run("pipeline.prepare", f"--set={override}", preexec_fn=within_limits).refused("--set", phrase)


@pytest.mark.parametrize(
    "value", ["2026-13-01", "!!bool 7", "{{a: [1]}: 2}", "1" * 5000, "!!omap [a: 1, a: 2]"], ids=len
)
def test_a_value_that_yaml_cannot_build_is_explained(value):
    with pytest.raises(InputError, match=r"mine\.yaml|seed"):
        load(f"base: pairs\nseed: {value}")
    with pytest.raises(InputError, match="seed"):
        load_config("pairs", [f"seed={value}"])


def test_merge_keys_work_and_an_alias_may_be_both_a_number_and_text():
    config = load(
        "base: pairs\nseed: &seed 007\ndata: {<<: [{group_column: *seed}]}\n"
        "optimizers: {generator: &shared {learning_rate: 0.5}, discriminator: {<<: *shared, beta_1: 0.25}}"
    )
    optimizer = config.optimizers["discriminator"]
    assert (config.seed, config.data.group_column, optimizer.learning_rate, optimizer.beta_1) == (7, "007", 0.5, 0.25)


def test_class_names_stay_as_typed():
    names = ("007", "NA", "1e3", "1.10", "true", "null", "2026-13-01", "0x1F")
    typed = ", ".join(names)
    for config in (
        load(f"base: images\ndata:\n  classes: [{typed}]"),
        load(f"base: images\ndata.classes: [{typed}]"),
        load_config("images", [f"data.classes=[{typed}]"]),
        load_config("images", [f"data.classes={typed}"]),
        load_config("images", [f"data={{classes: [{typed}]}}"]),
    ):
        assert config.data.classes == names
    assert load_config("mine.yaml", ["data.classes=null"]).data.classes is None


@pytest.mark.parametrize("text", ["007", "[a-z]", r"^(\d{3}): #.*", "{a}", "*", " ", "|", ",", '"'])
def test_a_text_key_stays_as_typed(text):
    data = load_config("images", [f"data.{key}={text}" for key in ("label_separator", "split_column")]).data
    assert (data.label_separator, data.split_column) == (text, text)
    assert load_config("images", [f"data.label_separator={json.dumps(text)}"]).data.label_separator == text


def test_text_keys_still_take_their_other_values():
    lines = ["split_column: false", "label_column: [01, 2]", "label_table: 1.10", "split_folders: {010: val}"]
    in_a_file = load("base: images\n" + "".join(f"data.{line}\n" for line in lines)).data
    assert in_a_file == load_config("images", [f"data.{line.replace(': ', '=', 1)}" for line in lines]).data
    assert (in_a_file.split_column, in_a_file.label_column) == (False, ("01", "2"))
    assert (in_a_file.label_table, in_a_file.split_folders) == ("1.10", {"010": "val"})


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [("moved/net.py:Net", True), ("package.net:Net", True), ("net.py:Other", False), ("other.py:Net", False)],
)
def test_a_moved_model_file_keeps_its_options(name, is_kept):
    load("base: images\nmodel: {name: 'net.py:Net', options: {width: 3}}")
    assert load_config("mine.yaml", [f"model.name={name}"]).model.options == ({"width": 3} if is_kept else {})


def test_a_backbone_is_anchored_only_if_it_is_a_folder(tmp_path):
    (tmp_path / "project/weights/small").mkdir(parents=True)
    expected = {"weights/small": f"{tmp_path}/project/weights/small", "../absent": f"{tmp_path}/absent"}
    for typed in (*expected, "facebook/dinov2-small", "gs://bucket/weights"):
        (tmp_path / "project/a.yaml").write_text(f"model: {{backbone: {typed}}}")
        assert read_tree("project/a.yaml")["model"]["backbone"] == expected.get(typed, typed)
