"""The ways to install: local.sh, a wheel, a git URL, the notebook, and the image's recipe."""

import fnmatch
import importlib
import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from configs.user_code import OWN_PACKAGES
from deploy.launcher.packages import build_wheel
from tests.support import backbones
from tests.support.commands import CHECKOUT, PATIENCE_SECONDS, Outcome, offline_environment
from tests.support.environments import pinned_environment, unaided_variables
from tests.support.photos import class_folders

LIBRARY_SCRIPT = """
import sys
import numpy, shardline

assert shardline.__file__.startswith(sys.prefix)
settings = {"train.steps": 2, "model.width": 2, "gate.beat_baseline": False}
result = shardline.run("demo", root="runs/mine", settings=settings)
outputs = shardline.load("runs/mine").predict([numpy.zeros((40, 50, 3), numpy.uint8)])
print("pushed:", bool(result.pushed), "pictures:", len(outputs["output"]))
"""
COLAB_VARIABLES = {
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "PYTHONPATH": "/env/python",
    "PYTHONWARNINGS": "ignore:::pip._internal.cli.base_command",
    "LD_LIBRARY_PATH": "/usr/local/nvidia/lib:/usr/local/nvidia/lib64",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "COLAB_GPU": "",
    "COLAB_RELEASE_TAG": "release-colab",
}


def copy_of_the_checkout():
    ignored = shutil.ignore_patterns("__pycache__")
    for name in (*OWN_PACKAGES, "deploy"):
        shutil.copytree(CHECKOUT / name, Path("shardline", name), ignore=ignored)
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, "shardline")
    return Path("shardline").absolute()


def unaided(*words, **options):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    finished = subprocess.run(words, env=unaided_variables(), timeout=PATIENCE_SECONDS, **output, **options)
    return Outcome(finished.returncode, finished.stdout)


def test_the_wheel_holds_every_file_of_every_package_and_the_command(tmp_path):
    files = [
        path for name in OWN_PACKAGES for path in (CHECKOUT / name).rglob("*.*") if "__pycache__" not in path.parts
    ]
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        names = set(wheel.namelist())
        (entry_points,) = (wheel.read(name).decode() for name in names if name.endswith("/entry_points.txt"))
    assert {path.relative_to(CHECKOUT).as_posix() for path in files} | {
        f"{name}/py.typed" for name in OWN_PACKAGES
    } <= names
    assert "shardline = shardline.cli:main" in entry_points


@pytest.mark.slow
@pytest.mark.parametrize("form", ["wheel", pytest.param("git", marks=pytest.mark.full)])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(form, tmp_path):
    if form == "wheel":
        package = build_wheel(tmp_path / "built")
    else:
        git = ["git", "-C", copy_of_the_checkout(), "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add all"]):
            subprocess.run([*git, *words], check=True)
        package = f"git+file://{tmp_path}/shardline"
    programs = pinned_environment("environment") / "bin"
    pip = [sys.executable, "-m", "pip", f"--python={programs}/python"]
    # With its dependencies, which the pinned list must therefore satisfy.
    unaided(*pip, "install", "--quiet", "--no-build-isolation", package).succeeded()
    work = Path("my work")
    work.mkdir()
    for name in ("pipeline.py", "trainer.py"):
        (work / name).write_text("raise SystemExit('the file of the user was imported')")
    command = [programs / "shardline", "run", "--root=runs/mine", "--train_steps=2", "--set=model.width=2"]
    command += ["--set=gate.beat_baseline=false"]
    (work / "script.py").write_text(LIBRARY_SCRIPT)
    steps = [(command, "served as version 1"), ([programs / "python", "script.py"], "pictures: 1")]
    if form == "git":  # Each trains once, and once finds the other's work done.
        steps = [(steps[1][0], "pushed: True pictures: 1"), (command, "already served")]
    for words, phrase in steps:
        assert phrase in unaided(*words, cwd=work).succeeded().text
    assert all((work / "runs/mine" / name).is_file() for name in ("serving/1/saved_model.pb", "report.html"))


def test_local_sh_names_a_python_that_it_cannot_use(tmp_path):
    environment = {**offline_environment(), "PYTHON": "/bin/false", "SHARDLINE_VENV": tmp_path / "new"}
    finished = subprocess.run([CHECKOUT / "deploy/local.sh"], env=environment, capture_output=True, text=True)
    assert (finished.returncode, "is not Python 3.10 to 3.13" in finished.stderr) == (2, True)


@pytest.mark.slow
def test_the_notebook_runs_on_a_cpu_under_colabs_variables(monkeypatch, tmp_path):
    """On its default recipe, with an archive laid out as its default source is, and a tiny backbone."""
    import nbclient
    import nbformat

    copy_of_the_checkout()
    environment = pinned_environment("environment")
    assert not list(environment.glob("lib/*/site-packages/matplotlib_inline"))
    for name, value in {**COLAB_VARIABLES, "PIP_NO_INDEX": 1, "TMPDIR": tmp_path, "JUPYTER_PREFER_ENV_PATH": 1}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
    notebook = nbformat.read(CHECKOUT / "deploy/colab.ipynb", 4)
    settings = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    backbone = backbones.dinov2("backbone", patch=56)
    settings.source += f'\nSETTINGS = {{"model.backbone": "{backbone}"}}'
    class_folders("drawn", train=(30, 30, 30))
    Path("drawn/train").rename("drawn/flower_photos")
    Path("drawn/flower_photos/LICENSE.txt").write_text("CC BY")
    Path(shutil.make_archive("flower_photos", "gztar", "drawn")).rename("flower_photos.tgz")
    settings.source += '\nSOURCE, TRY_ON = "flower_photos.tgz", ["drawn/flower_photos/green/0.jpg"]'
    notebook.cells.append(
        nbformat.v4.new_code_cell(next(c.source for c in notebook.cells if "shardline.run(" in c.source))
    )
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)  # TensorBoard ends with the kernel.
    shown = json.dumps([cell.get("outputs") for cell in notebook.cells])
    for part in (
        "can be read and written",
        "tensorboard-frame",
        "served as version 1",
        "img src=&quot;data:image/",
        "already served",
        "['green']",
    ):
        assert part in shown


def test_the_image_copies_files_that_exist_and_does_not_run_as_root():
    recipe = (CHECKOUT / "deploy/Dockerfile").read_text()
    copied = [name for line in re.findall(r"(?m)^COPY (.*)", recipe) for name in line.split()[:-1]]
    assert set(OWN_PACKAGES) < set(copied)
    assert all((CHECKOUT / name).exists() for name in copied)
    admitted = re.findall(r"(?m)^!(.*)", (CHECKOUT / ".dockerignore").read_text())
    assert all(any(fnmatch.fnmatch(name, pattern) for pattern in admitted) for name in copied)
    assert re.findall(r"(?m)^USER (.*)", recipe) == ["shardline"]


def test_pinned_lists_pin_everything_and_name_no_index():
    for path in CHECKOUT.glob("deploy/requirements-*.txt"):
        assert all(re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]*)?", line) for line in path.read_text().splitlines()), path


def test_the_notebook_asks_for_a_gpu_and_refuses_a_python_that_the_pins_do_not_cover(monkeypatch):
    notebook = json.loads((CHECKOUT / "deploy/colab.ipynb").read_text())
    assert notebook["metadata"]["accelerator"] == "GPU"
    install = next(text for cell in notebook["cells"] if "requirements-" in (text := "".join(cell["source"])))
    importlib.import_module("IPython.display")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match=r"cover Python 3\.10 to 3\.13"):
        patch.setattr(sys, "version_info", (3, 14, 0))
        exec(install, {})
