"""Run as a script in a project, with a release's code on the path: it does what a user did, and notes the results.

All commands share this one process, so that TensorFlow loads once.
"""

import base64
import importlib
import json
import shutil
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])
IS_FIRST = not (FOLDER / "code/pipeline/tune.py").exists()


def command(module_name, flags):
    module = importlib.import_module(module_name)
    assert Path(module.__file__).is_relative_to(FOLDER / "code")
    assert module.main(flags) == 0


def answers(root):
    """Of its newest version, to an image of each class."""
    app = importlib.import_module("trainer.serving.app")
    watcher = importlib.import_module("trainer.serving.models").Watcher(str(Path(root, "serving").absolute()))
    files = sorted(Path("classes/val").glob("*/0.png"))
    request = {
        "signature_name": "encoded",
        "instances": [{"b64": base64.b64encode(f.read_bytes()).decode()} for f in files],
    }
    response = app.create_app(watcher).test_client().post("/v1/models/default:predict", json=request)
    return {"request": request, "response": response.json}


def store():
    served = []
    for steps, copy in ((4, "half"), (8, "finished")):
        command("pipeline.run", ["--config=classifier.yaml", "--root=root", f"--train_steps={steps}"])
        shutil.copytree(next(Path("root/model").iterdir()), copy)
        served.append(answers("root"))
    command("pipeline.prepare", ["--config=pix2pix.yaml", "--data_dir=data"])
    command("trainer.task", ["--config=own.yaml", "--model_dir=start", "--mode=train", "--train_steps=1"])
    command("pipeline.run", ["--config=own.yaml", "--root=own", "--warm_start=start", "--train_steps=4"])
    if IS_FIRST:
        return {"served": served}
    command("pipeline.run", ["--config=photos.yaml", "--root=photos", "--train_steps=4"])
    command("pipeline.tune", ["--config=table.yaml", "--root=search", "--trials=2"])
    loader = importlib.import_module("configs.loader")
    configs = {name: loader.load_config(name) for name in [*loader.preset_names(), "search/tuning/best.yaml"]}
    written = {name: [loader.as_yaml(own), own.model_dump(mode="json")] for name, own in configs.items()}
    return {"served": served, "photos": answers("photos"), "configs": written}


if __name__ == "__main__":
    importlib.import_module("pipeline.release.chain" if IS_FIRST else "pipeline.console.processes").run_module = command
    (FOLDER / "facts.json").write_text(json.dumps(store()))
