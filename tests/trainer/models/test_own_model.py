import shutil
from pathlib import Path

import pytest

from tests.support.commands import CHECKOUT, finish, has_estimator, snapshot, start_many, task
from tests.support.tiny import assert_close, state

EXAMPLE = CHECKOUT / "docs/examples"


@pytest.mark.slow
def test_the_documented_example_runs_outside_the_checkout_on_every_engine(tiny):
    assert all(file.read_text() in (EXAMPLE.parent / "models.md").read_text() for file in EXAMPLE.glob("denoiser.*"))
    shutil.copytree(EXAMPLE, "project")
    engines = ["estimator", "strategy"] if has_estimator() else ["strategy"]
    flags = ["--config=project/denoiser.yaml", f"--source={tiny.folder}/classes", "--train_steps=5"]
    commands = [[*flags, f"--engine={engine}", f"--model_dir={engine}"] for engine in engines]
    commands.append(
        ["--model_dir=strategy", "--mode=predict", f"--input={tiny.folder}/classes/val/red", "--output_dir=out"]
    )
    finish(start_many(commands)).succeeded()
    assert all(Path(engine, "export/1/saved_model.pb").is_file() for engine in engines)
    assert_close(state(engines[0]), state("strategy"))
    assert len(snapshot("out")) == 7


@pytest.mark.parametrize(
    ("old", "new", "phrases"),
    [
        ("def metrics", "def metric", ["lacks metrics()"]),
        ("class Denoiser", "class DeNoiser", ["Did you mean DeNoiser?"]),
        ("Denoiser(Model)", "Denoiser", ["subclass of trainer.model.Model"]),
        ('{"denoiser": network}', "network", ["build() must return a dict"]),
        ('{"loss":', '{"error":', ["losses() returns no 'loss'"]),
        ("errors, axis=(1, 2, 3)", "errors", ["metrics() must return", "[batch]"]),
        ("randomness.current().uniform", "tf.random.uniform", ["trainer.layers.Dropout"]),
        ('options["width"]', 'options["depth"]', ["in build, line 15", "KeyError"]),
    ],
)
def test_a_model_that_breaks_the_interface_is_told_how(tiny, old, new, phrases):
    shutil.copy(EXAMPLE / "denoiser.yaml", ".")
    Path("denoiser.py").write_text((EXAMPLE / "denoiser.py").read_text().replace(old, new))
    task(
        "--config=denoiser.yaml", "--set=data.size=12", f"--data_dir={tiny.data('convnet')}", "--model_dir=run"
    ).refused(*phrases)
    assert not Path("run").exists()
