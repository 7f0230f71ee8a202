"""Roots with every file that a report reads, and no model behind them."""

import base64
import json
from pathlib import Path

import numpy as np

from configs.loader import load_config
from pipeline.artifacts import evaluations, exports, outcomes, run_files
from pipeline.artifacts.evaluations import Evaluation, Exhibit, Gallery, Picture
from pipeline.artifacts.history import History
from pipeline.artifacts.outcomes import Check, Outcome
from pipeline.artifacts.saved_run import Origins, SavedRun
from pipeline.dataset import Dataset
from pipeline.files import storage
from pipeline.release.registry import Registry
from tests.support.pictures import encoded, picture, write
from tests.support.schemas import schema_for

STEP = 200
PASSED = Check(True, "The export matches its checkpoint", "export")


def scored(metric, value):
    interval = (max(0, value - 0.07), value + 0.04)
    return {"examples": 100, "metrics": {metric: value}, "intervals": {metric: interval}}


def evaluation(metric="accuracy", value=0.9137, baselines=None, higher_is_better=True, **more):
    baselines = baselines or {"the majority class": {metric: 0.5}}
    best = (max if higher_is_better else min)(baselines, key=lambda name: baselines[name][metric])
    fields = {"step": STEP, "split": "val", "ranking_metric": metric, "higher_is_better": {metric: higher_is_better}}
    fields |= {"baselines": baselines, "baseline": baselines[best], "baseline_names": {metric: best}}
    return Evaluation(**scored(metric, value) | fields | more)


def of_classes(classes):
    values = dict(zip(classes, np.linspace(0.2, 0.95, len(classes)).tolist(), strict=True))
    both = {name: (scored("precision", value), scored("recall", value)) for name, value in values.items()}
    return evaluation(
        slice_metric="accuracy",
        slices=[scored("accuracy", value) | {"by": "class", "value": name} for name, value in values.items()]
        + [scored("accuracy", 0.9) | {"by": classes[0], "value": site} for site in ("north", "south")],
        worst_slice=f"class={classes[0]}",
        classes=[
            {"name": name, "examples": 9, "predicted": 9, **{k: one[k] | two[k] for k in ("metrics", "intervals")}}
            for name, (one, two) in both.items()
        ],
        confused=[{"truth": classes[0], "prediction": classes[1], "examples": 7}],
        calibration={"error": 0.2, "bins": [{"examples": 50, "confidence": c, "accuracy": c - 0.2} for c in (0.6, 1)]},
    )


def stored_picture(role, pixels, kind="picture"):
    return Picture(role=role, kind=kind, media_type="image/png", encoded=base64.b64encode(encoded(pixels)).decode())


def gallery(pictures=None, count=2, **texts):
    pictures = pictures or [stored_picture("input", picture(0))]
    exhibit = Exhibit(id="a/b.png", split="val", measure="confidence", value=0.987, pictures=pictures, **texts)
    return Gallery(total=count + 5, exhibits=[exhibit] * count)


def store_run(
    name,
    scores=None,
    *,
    root="root",
    preset="photos",
    overrides=(),
    classes=("cat", "dog"),
    mistakes=None,
    manifest=(),
    **ending,
):
    """A finished run. It is pushed unless `ending` gives another status. Returns its folder."""
    root, config, scores = storage.normalize(root), load_config(preset, overrides), scores or evaluation()
    schema, data_dir = schema_for(config.data, classes=classes), f"{root}/data/{name}"
    shard = {"path": "shard", "examples": 100, "bytes": 1, "sha256": "", "md5": ""}
    document = {"format_version": 2, "fingerprint": name, "synthetic": False, "schema": schema.to_json()}
    document |= {"settings": {}, "rejected": [], "warnings": [], "leaks": []}
    document["splits"] = {split: {"shards": [shard]} for split in ("train", "val")}
    document["statistics"] = {"class_counts": {split: dict.fromkeys(classes, 50) for split in ("train", "val")}}
    storage.write_json(f"{data_dir}/manifest.json", document | dict(manifest))

    run = f"{root}/model/{name}"
    SavedRun(
        config,
        schema,
        data_dir,
        Dataset.open(data_dir).content_digest,
        8,
        None,
        Origins(None, None, None, 1),
        trained_at=name,
    ).save(run)
    metric = scores.ranking_metric
    rows = [{"step": step, "split": "val", "metrics": scores.metrics, "rank": 0} for step in (STEP // 2, STEP)]
    History(
        losses=[{"step": step, "values": {"loss": 1 / step**2}} for step in range(10, STEP, 10)], evaluations=rows
    ).save(run)
    evaluations.write(run, scores, [{"id": "a"}], mistakes or gallery(truth="cat", prediction="dog"), is_judged=True)
    run_files.write_picture(run, "samples", encoded(picture(1, 300, 900)))
    description = {"format_version": 1, "step": STEP, "digest": name, "files": {}, "libraries": {"numpy": "2"}}
    files = {exports.GRAPH: b"graph", exports.DESCRIPTION: json.dumps(description).encode()}
    write(run, {f"model.ckpt-{STEP}.json": b"{}", **{f"export/1/{file}": content for file, content in files.items()}})

    fields = {"status": "pushed", "verdict": "The model passed the gate.", "command": "", "checks": (PASSED,)}
    fields |= {"config": config.model_dump(mode="json"), "data": name, "run": name, "export": "1"}
    outcome = Outcome(**fields | {"ranking_metric": metric} | ending)
    if outcome.status == "pushed":
        lineage = scores.model_dump(include={"step", "split", "examples", "metrics", "intervals", "ranking_metric"})
        lineage |= {"export_digest": name, "run": name, "config": outcome.config, "data_fingerprint": name}
        Registry(root).push(f"{run}/export/1", lineage)
    outcomes.write(root, outcome)
    return Path(run)
