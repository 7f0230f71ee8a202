"""Run as a script in a project, with the released code on the path: it does what a user did, and notes the results.

All commands share this one process, so that TensorFlow loads once.
"""

import base64
import contextlib
import importlib
import inspect
import io
import json
import re
import shutil
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])
CODE, FINISHED = FOLDER / "code", FOLDER / "finished"
COMMANDS = "pipeline.prepare pipeline.run pipeline.versions trainer.doctor trainer.preview trainer.serve trainer.task"


def command(module_name, flags):
    module = importlib.import_module(module_name)
    assert Path(module.__file__).is_relative_to(CODE)
    assert module.main([str(flag) for flag in flags]) == 0


def answers():
    """Of the root's newest version, to a picture of each class."""
    app = importlib.import_module("trainer.serving.app")
    watcher = importlib.import_module("trainer.serving.models").Watcher(str(Path("root/serving").absolute()))
    files = sorted(Path("classes/val").glob("*/0.png"))
    request = {
        "signature_name": "encoded",
        "instances": [{"b64": base64.b64encode(f.read_bytes()).decode()} for f in files],
    }
    response = app.create_app(watcher).test_client().post("/v1/models/default:predict", json=request)
    return {"request": request, "response": response.json}


def store():
    """Leaves runs at step 4 in halves/, the same at step 8 in FINISHED, and a root that has served both steps."""
    importlib.import_module("pipeline.release.chain").run_module = command
    served = []
    for steps, copy in ((4, "halves/classifier"), (8, FINISHED / "classifier")):
        command("pipeline.run", ["--config=classifier.yaml", "--root=root", f"--train_steps={steps}"])
        shutil.copytree(next(Path("root/model").iterdir()), copy)
        served.append(answers())
    for name in ("pix2pix", "own"):
        places = [f"--config={name}.yaml", f"--data_dir=data/{name}"]
        command("pipeline.prepare", places)
        command("trainer.task", [*places, f"--model_dir=halves/{name}", "--mode=train", "--train_steps=4"])
        shutil.copytree(f"halves/{name}", FINISHED / name)
        command("trainer.task", [f"--model_dir={FINISHED / name}", "--mode=train", "--train_steps=8"])
    return served


def flags_of(module_name):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        command(module_name, ["--help"])
    return re.findall(r"^  (--\w+)$", text.getvalue(), re.MULTILINE)


def arguments_of(value):
    """Each as its name, its kind and whether it is required; None for what is not called."""
    with contextlib.suppress(TypeError, ValueError):
        return [(p.name, p.kind.name, p.default is p.empty) for p in inspect.signature(value).parameters.values()]
    return None


def public_names(module):
    """The functions and classes that a module defines, and the methods and properties that those classes define."""
    for name, value in vars(module).items():
        if not name.startswith("_") and callable(value) and getattr(value, "__module__", None) == module.__name__:
            yield name, arguments_of(value)
            for member, found in vars(value).items() if inspect.isclass(value) else ():
                if not member.startswith("_") and (inspect.isroutine(found) or isinstance(found, property)):
                    yield f"{name}.{member}", arguments_of(getattr(value, member, None))


def interface():
    modules = {}
    for path in (path for package in ("configs", "pipeline", "trainer") for path in (CODE / package).rglob("*.py")):
        name = ".".join(path.relative_to(CODE).with_suffix("").parts).removesuffix(".__init__")
        with contextlib.suppress(ModuleNotFoundError):  # It needs an extra that is not installed.
            modules[name] = dict(public_names(importlib.import_module(name)))
    return modules


if __name__ == "__main__":
    served = store()
    flags = {name: flags_of(name) for name in [*COMMANDS.split(), "trainer.tpu_check", "trainer.inspection"]}
    (FOLDER / "facts.json").write_text(json.dumps({"served": served, "flags": flags, "modules": interface()}))
