"""Users' own models on a backbone or a stock network, from the first step to the export."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import backbones
from tests.support.commands import CHECKOUT, call, has_estimator, task
from tests.support.tiny import STEADY, assert_identical, state

pytestmark = pytest.mark.slow
ENGINE = f"--engine={'estimator' if has_estimator() else 'strategy'}"


def prepared(tiny, model):
    config = {
        "data": {"kind": "classes", "source": f"{tiny.folder}/classes", "size": 32},
        "model": model,
        "optimizers": {"main": {"name": "adam", **STEADY}},
        "schedule": {"total_steps": 4},
        "train": {"batch_size": 4, "evaluate_every": 0},
    }
    Path("own.yaml").write_text(json.dumps(config))
    call("pipeline.prepare", "--config=own.yaml", "--data_dir=data").succeeded()
    return ["--config=own.yaml", "--data_dir=data", ENGINE]


@pytest.mark.full
def test_stock_networks_start_from_their_file_and_resume_exactly(tiny):
    from tests.trainer.backbones import stock_model

    network, file = stock_model.efficientnet((32, 32, 3)), "start.h5" if has_estimator() else "start.weights.h5"
    network.layers[2].adapt_mean.assign([0.125, 0.25, 0.375])
    network.save_weights(file)
    flags = prepared(tiny, {"name": f"{stock_model.__file__}:Stock", "options": {"weights": file}})
    assert "Rescaling(255.0)" in task(*flags, "--model_dir=whole").succeeded().text
    for steps in (2, 4):
        task(*flags, "--model_dir=halves", "--mode=train", f"--train_steps={steps}").succeeded()
    assert_identical(state("whole"), state("halves"))
    assert any(np.array_equal(values, [0.125, 0.25, 0.375]) for values in state("whole").values())


def test_the_documented_model_resumes_and_exports_once_its_backbones_folder_is_gone(tiny):
    example = (CHECKOUT / "docs/backbones.md").read_text().split("```python")[1].split("```")[0]
    Path("tuned.py").write_text(example)
    flags = prepared(tiny, {"name": "tuned.py:Tuned", "backbone": backbones.dinov2("weights")})
    for model_dir, steps in (("whole", 4), ("halves", 2)):
        task(*flags, f"--model_dir={model_dir}", "--mode=train", f"--train_steps={steps}").succeeded()
    shutil.rmtree("weights")
    task("--model_dir=halves", "--train_steps=4", ENGINE).succeeded()
    assert_identical(state("whole"), state("halves"))
    assert Path("halves/export/1/saved_model.pb").is_file()
    # Of the two blocks, only the one that trains is stored.
    assert sum(key.startswith("weights/") and key.endswith("/mlp_in_kernel") for key in state("whole")) == 1
