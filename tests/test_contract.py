"""What every task in the registry must do, from a source to a page. A new task adds its line to CASES."""

import tests.support.devices  # noqa: F401  # isort: skip

import base64
import csv
import json
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import shardline
from pipeline import tasks
from pipeline.artifacts import evaluations, places
from pipeline.artifacts.outcomes import Outcome
from pipeline.dataset import Dataset
from pipeline.formats import geometry, images
from tests.support import boxes, masks, parts, photos
from tests.support.commands import ENGINES, call, needs_estimator, run_here, task
from tests.support.pictures import encoded, picture, write
from tests.support.tiny import assert_identical, state
from tests.trainer.engines.test_tpu_estimator import assert_static_and_compilable, graph_of, on_tpu
from trainer.engines import strategy
from trainer.evaluating.loaded_export import loaded
from trainer.exporting import export_check
from trainer.exporting.edge import onnx_file
from trainer.serving.app import create_app
from trainer.serving.live_model import LiveModel

pytestmark = pytest.mark.slow
UNTRAINED = "--set=gate.beat_baseline=false"


def single_label(tiny):
    photos.class_folders("source", train=(12, 12, 12), val=(4, 4, 4))
    return [*photos.small(), "--source=source"]


def multi_label(tiny):
    photos.tagged("source", 70)
    return [*photos.small(), "--source=source", "--set=data.val_fraction=0.3"]


def segmentation(tiny):
    masks.fibres("source", train=8, val=4)
    return [*masks.small(steps=8), "--batch_size=8", UNTRAINED]


CASES = {  # Each writes a source in the current folder, and returns the flags that train on it.
    "SingleLabel": single_label,
    "MultiLabel": multi_label,
    "Segmentation": segmentation,
    "ImageToImage": lambda tiny: [f"--config={tiny.config('pix2pix')}", UNTRAINED],
    "Reconstruction": lambda tiny: [f"--config={tiny.config('autoencoder')}", UNTRAINED],
    "Regression": lambda tiny: [*parts.small("regression"), f"--source={parts.measured('source')}"],
    "Anomaly": lambda tiny: [*parts.small("anomaly"), f"--source={parts.inspected('source')}"],
    "Detection": lambda tiny: [*boxes.small(), f"--source={boxes.squares('source', train=24, val=10)}"],
    "TableRegression": lambda tiny: [f"--config={tiny.config('times_table')}", UNTRAINED],
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(t, id=t.__name__, marks=pytest.mark.xdist_group(t.__name__)) for t in tasks.TASKS],
)
def served(request, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_here(patch)
        flags = CASES[request.param.__name__](tiny)
        call("pipeline.run", *flags, "--root=root", "--formats=onnx", "--engine=strategy").succeeded()
    root, outcome = str(folder / "root"), Outcome.load(str(folder / "root"))
    with loaded(places.find_export(root)) as export:
        found = {"root": root, "model_dir": outcome.model_dir(root), "dataset": Dataset.open(outcome.data_dir(root))}
        yield types.SimpleNamespace(task=request.param, folder=folder, flags=flags, export=export, **found)


def training_flags(served, model_dir):
    """With a copy of any backbone in the current folder."""
    if (served.folder / "backbone").exists() and not Path("backbone").exists():
        shutil.copytree(served.folder / "backbone", "backbone")
    flags = [flag for flag in served.flags if not flag.startswith("--source")]
    return [*flags, f"--data_dir={served.dataset.folder}", f"--model_dir={model_dir}", "--mode=train"]


def test_a_source_becomes_a_served_model_with_a_report(served):
    assert type(served.export.task()) is served.task
    evaluation = evaluations.read(served.model_dir)
    metric = evaluation.ranking_metric
    assert tasks.meaning(metric) and evaluation.baseline[metric] is not None and 0 <= evaluation.p_value <= 1
    assert evaluation.intervals[metric][0] <= evaluation.metrics[metric] <= evaluation.intervals[metric][1]
    assert len(Path(served.model_dir, "examples.csv").read_text().splitlines()) == 1 + evaluation.examples
    assert {"export", "baseline"} <= {check.rule for check in Outcome.load(served.root).checks}
    report = Path(served.root, "report.html").read_text()
    assert all(f'<section id="{name}"' in report for name in ("metrics", "gate", "mistakes", "training", "data"))
    assert evaluation.show(metric).partition(" ")[0] in report and 'id="problems"' not in report
    page = create_app(types.SimpleNamespace(model=LiveModel(served.export.folder))).test_client().get("/")
    assert served.task.job in page.text


@pytest.mark.parametrize("engine", ENGINES)
def test_each_engine_resumes_bit_identically_with_no_backbone_left(served, engine):
    task(*training_flags(served, "unbroken"), f"--engine={engine}", "--train_steps=6").succeeded()
    task(*training_flags(served, "resumed"), f"--engine={engine}", "--train_steps=3").succeeded()
    shutil.rmtree("backbone", ignore_errors=True)
    task("--model_dir=resumed", "--mode=train", f"--engine={engine}", "--train_steps=6").succeeded()
    assert_identical(state("resumed"), state("unbroken"))
    assert not any("/backbone/" in key for key in state("resumed"))


@needs_estimator
def test_tpu_estimator_gets_a_static_graph(served, monkeypatch):
    calls = run_here(monkeypatch)
    monkeypatch.setattr(strategy, "local_strategy", on_replicas)
    assert_static_and_compilable(on_tpu(graph_of(monkeypatch, *training_flags(served, "run"), "--engine=estimator")))
    assert bool(calls) == served.export.config.model.has_frozen_features  # Those need a process of their own.


def on_replicas(tpu, cpu_replicas):
    """In place of a TPUStrategy."""
    assert tpu
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())


def test_onnx_answers_as_the_saved_model_does(served):
    export, schema = served.export, served.export.schema
    inputs = np.stack([row[schema.input_field] for row in served.dataset.fetch("train", range(3)).values()])
    model = onnx_file.load(Path(export.folder, "edge/model.onnx").read_bytes())
    found, expected = model((inputs / schema.input.white).astype(np.float32)), export.serve(inputs)
    assert found
    if "probabilities" in export.saved_model.signatures:
        own = export.call("probabilities", {"image": inputs})["probabilities"]
        np.testing.assert_allclose(found.pop("probabilities"), own, atol=1e-4)
    for name, value in export.task().aligned(found, expected).items():
        field = export.task().outputs[name]
        assert export_check.difference(field, value, expected[name]) <= 2 * field.tolerance, name


def assert_same(found, expected, route):
    for name, value in found.items():
        if not np.size(expected[name]):
            assert not np.size(value), f"{name} by {route}"
        elif np.asarray(expected[name]).dtype.kind == "f":
            np.testing.assert_allclose(value, expected[name], 1e-4, 1e-5, err_msg=f"{name} by {route}")
        elif np.asarray(expected[name]).dtype.kind in "biu":
            np.testing.assert_array_equal(value, expected[name], f"{name} by {route}")


def from_files(outputs):
    """As the `encoded` signature gives them."""
    return {n.removesuffix("_bytes"): images.decode(v) if n.endswith("_bytes") else v for n, v in outputs.items()}


def test_every_route_gives_one_answer(served):
    export, own, library = served.export, served.export.task(), shardline.load(served.root)
    server = create_app(types.SimpleNamespace(model=LiveModel(export.folder))).test_client()

    def over_rest(instance, signature):
        answer = server.post("/v1/models/default:predict", json={"signature_name": signature, "instances": [instance]})
        (row,) = json.loads(answer.data)["predictions"]
        if not isinstance(row, dict) or "b64" in row:  # A lone output has no name.
            row = dict.fromkeys(export.saved_model.signatures[signature].structured_outputs, row)
        return {name: base64.b64decode(v["b64"]) if isinstance(v, dict) else v for name, v in row.items()}

    if not export.schema.holds_images:
        expected = {name: value[0] for name, value in library.predict([[3, 4]]).items()}
        assert_same(over_rest([3, 4], "serving_default"), expected, "REST")
        return
    sizes = {"small.png": (41, 57), "large.png": (1900, 2300)}  # That is over what a network is given at once.
    photo = geometry.resize(picture(7, 190, 230), sizes["large.png"]) // 2 + picture(8, *sizes["large.png"]) // 2
    small = boxes.scene(7, sizes["small.png"])[0] if own.listed else picture(7, *sizes["small.png"])
    write("in", {"small.png": small, "large.png": encoded(photo, "JPEG")})
    call("trainer.predict", f"--model={served.root}", "--input=in", "--output_dir=out").succeeded()
    spatial = [name for name, field in own.outputs.items() if field.is_spatial]
    for name, size in sizes.items():
        content = Path("in", name).read_bytes()
        expected = {output: value[0] for output, value in library.predict(f"in/{name}").items()}
        assert all(expected[output].shape[:2] == size for output in spatial)
        assert name == "large.png" or all(len(expected[output]) for output in own.listed)
        graph = export.saved_model.signatures["encoded"](image_bytes=tf.constant([content]))
        direct = from_files({output: value.numpy()[0] for output, value in graph.items()})
        assert_same(own.select(direct), expected, "encoded")
        sent = from_files(over_rest({"b64": base64.b64encode(content).decode()}, "encoded"))
        assert_same(own.select({output: np.asarray(value) for output, value in sent.items()}), expected, "REST")
        fitted = export.schema.input.fit(images.decode(content), export.schema)
        trained = export.serve(fitted[None]).items()
        trained = own.select({n: own.outputs[n].restore(value[0], size, export.schema) for n, value in trained})
        assert_same({output: trained[output] for output in trained.keys() - spatial}, expected, "training pixels")

        for output in spatial[:1]:
            file = own.outputs[output].to_file(expected[output], name, export.schema)
            gaps = np.abs(images.decode(Path("out", name).read_bytes()).astype(int) - images.decode(file))
            # A batch of two rounds its last bit otherwise than one image does, which can tip a stray pixel.
            assert gaps.max() <= 1 and gaps.mean() < 1e-3
        presented = own.present(trained | {output: expected[output] for output in spatial})
        table = csv.DictReader(Path("out/predictions.csv").read_text().splitlines()) if presented.rows else ()
        for row, cells in zip((row for row in table if row["file"] == name), presented.rows, strict=True):
            for column, cell in cells:
                assert row[column] == cell or float(row[column]) == pytest.approx(float(cell), abs=1e-4, rel=1e-4)
        page = server.post("/preview", data=content).json
        assert [bar.cells for bar in presented.bars] == page["rows"][: len(presented.bars)]
        assert set(spatial) <= dict(page["pictures"]).keys()
