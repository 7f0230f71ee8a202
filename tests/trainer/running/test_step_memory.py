"""An absurd batch or width is refused before it is allocated."""

import keras
import pytest

from configs.errors import InputError
from configs.loader import load_config
from pipeline.machines import capacity
from tests.support.schemas import schema_for
from trainer.inputs.recipe import Recipe
from trainer.learning.built_model import BuiltModel
from trainer.learning.weight_limit import limited_weights
from trainer.running import step_memory


@pytest.fixture
def one_gibibyte(tmp_path, monkeypatch):
    """As a container's limit."""
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "limit").write_text(f"{2**30}\n")
    monkeypatch.setattr(capacity, "_LIMIT_FILES", [tmp_path / name for name in ("absent", "none", "limit")])


def built(*overrides):
    config = load_config("mnist_autoencoder", overrides)
    return BuiltModel(config, schema_for(config.data, classes="ab"))


def test_a_layer_too_wide_is_refused_before_its_weights_exist(one_gibibyte):
    add_weight = keras.layers.Layer.add_weight
    with pytest.raises(InputError, match="at least 10,000,000,000 weights"), limited_weights():
        keras.layers.Dense(100_000).build((1, 100_000))
    assert keras.layers.Layer.add_weight is add_weight


def test_what_a_step_keeps_is_counted_once_and_grows_with_the_batch():
    host = built("model.widths=[1000]")
    per_example = (step_memory.kept_for_gradients(host, 200) - step_memory.kept_for_gradients(host, 100)) / 100
    assert per_example == 4 * (784 + 1000 + 2 + 1000 + 784)  # What each layer is given, and the errors.


def test_a_batch_is_refused_where_it_cannot_fit_and_only_there(one_gibibyte):
    host = built("model.widths=[4000]")

    def check(batch_size, replicas=1, *, on_cpu=True):
        step_memory.check_step_fits(host, Recipe(host.config, host.schema, batch_size), replicas, on_cpu=on_cpu)

    check(20_000)
    with pytest.raises(InputError, match=r"A batch of 40,000 needs at least 1\.5 GiB"):
        check(40_000)
    check(40_000, on_cpu=False)
    with pytest.raises(InputError, match="before any model sees it"):
        check(400_000, on_cpu=False)
    with pytest.raises(InputError, match="past the limit"):
        check(2_000_000_000)


@pytest.mark.xdist_group("times_table")
@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--batch_size=2000000000"], "past the limit"),
        (["--set=model.width=2000000000"], "Lower its widths"),
        (["--batch_size=1000000", "--set=model.width=100000"], "Lower --batch_size"),
    ],
)
def test_the_command_refuses_and_writes_no_run(tiny, one_gibibyte, tmp_path, flags, phrase):
    tiny.train("times_table", "run", *flags).refused(phrase)
    assert not list(tmp_path.glob("run/*"))
