import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from configs.loader import build_config
from pipeline.artifacts import pretrained
from pipeline.dataset import Dataset
from pipeline.formats import geometry
from tests.references import cases
from tests.support import backbones
from tests.support.commands import has_estimator, task
from tests.support.plain_exports import Mirror, Weightless
from tests.support.schemas import schema_for
from trainer.evaluating import image_distances, predictions
from trainer.evaluating.chosen_model import load_chosen
from trainer.evaluating.loaded_export import loaded
from trainer.evaluating.scores import tally
from trainer.inputs import batches
from trainer.metrics.image_features import ImageFeatures


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return backbones.dinov2(tmp_path_factory.mktemp("backbone"))


def photos(count):
    """Blurred parts of a real photo, and the same parts sharp."""
    photo = np.asarray(Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    real = [geometry.fit(photo[17 * n :, 13 * n :][:150, :150], (48, 80, 3)) for n in range(count)]
    return np.stack([[geometry.fit(geometry.fit(pixels, (4, 4, 3)), pixels.shape) for pixels in real], real])


def distances(backbone, predicted, real, *, dtype="uint8", batch_size=5, **settings):
    data = {"kind": "pairs", "size": real.shape[1:3], "channels": real.shape[3]}
    evaluate = {"kid": True, "kid_backbone": backbone, **settings}
    config = build_config({"name": "a", "data": data, "model": {"name": "a.py:Model"}, "evaluate": evaluate})
    tally = image_distances.Tally(Weightless(Mirror(config, schema_for(config.data, dtype=dtype))), len(real))
    for first in range(0, len(real), batch_size):
        rows = slice(first, first + batch_size)
        tally.add({"input": 0 * real[rows], "target": real[rows] / 255, "output": predicted[rows] / 255})
    return {name: estimate.value for name, estimate in tally.result().items()}


def test_grey_and_16_bit_pictures_score_as_the_same_pictures_in_rgb(backbone):
    grey = photos(6)[..., :1]
    expected = distances(backbone, *grey.repeat(3, axis=4))
    assert distances(backbone, *grey, dtype="uint16") == pytest.approx(expected, rel=1e-3)


def test_a_large_split_is_sampled_evenly_whatever_the_batch_and_no_picture_is_computed_twice(backbone, monkeypatch):
    predicted, real = photos(12)
    expected, resized, computed = distances(backbone, predicted[::3], real[::3]), ImageFeatures._resized, []
    monkeypatch.setattr(ImageFeatures, "_resized", lambda *given: computed.append(1) or resized(*given))
    for batch_size in (1, 7):
        assert distances(backbone, predicted, real, batch_size=batch_size, kid_examples=4) == expected
    distances(backbone, np.full_like(real, 7), real, kid_examples=4)
    assert len(computed) == 1


def test_the_features_that_are_remembered_are_bounded(backbone, monkeypatch):
    monkeypatch.setattr("trainer.metrics.image_features.REMEMBERED_BYTES", 3 * 16 * 4)
    features = image_distances._features_of(pretrained.find(backbone))
    assert features(photos(9)[1]).shape == (9, 16) and len(features._remembered) == 3


def test_a_prediction_that_is_not_finite_is_not_scored_as_black(backbone):
    predicted, real = photos(4).astype(np.float32)
    predicted[1, 0, 0, 0] = np.nan
    assert np.isnan(list(distances(backbone, predicted, real).values())).tolist() == [True, True]


@pytest.mark.slow
def test_both_agree_with_transformers_and_torchmetrics_from_the_pixels_on():
    found = distances(cases.published(cases.SCORER).name, *cases.blurred_and_sharp())
    assert found == pytest.approx(cases.stored("distances"), rel=1e-3)


@pytest.mark.full
def test_a_run_scores_without_its_backbones_folder_and_its_export_scores_the_same(tiny):
    engine = "estimator" if has_estimator() else "strategy"
    flags = ["--set=evaluate.kid=true", f"--set=evaluate.kid_backbone={backbones.dinov2('weights')}"]
    tiny.train("pix2pix", "run", *flags, steps=2, engine=engine).succeeded()
    shutil.rmtree("weights")
    task("--model_dir=run", "--train_steps=4", "--set=train.evaluate_every=3", f"--engine={engine}").succeeded()
    stored = json.loads(Path("run/metrics.json").read_text())
    assert stored["intervals"]["kid"][0] < stored["metrics"]["kid"] < stored["intervals"]["kid"][1]
    with loaded(str(Path("run/export/1").absolute())) as export:
        built = load_chosen("run", export.config, export.schema)[0]
        (val,) = batches.in_batches(Dataset.open(str(tiny.data("pix2pix"))), "val", 7)
        batch = predictions.with_metrics(built, val, {"output": export.serve(val["input"])["output"] / np.float32(255)})
        again = tally(built, lambda _: iter([batch]), "val", 7)[0].metrics
    for name in image_distances.NAMES:
        assert again[name] == pytest.approx(stored["metrics"][name], rel=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "phrase"), [("convnet", "outputs none"), ("autoencoder", "evaluate.kid_backbone")])
def test_what_cannot_be_scored_is_refused_before_any_step(tiny, kind, phrase):
    tiny.train(kind, "run", "--set=evaluate.kid=true", "--set=evaluate.kid_backbone=./absent").refused(phrase)
    assert not list(Path("run").glob("*ckpt*"))
