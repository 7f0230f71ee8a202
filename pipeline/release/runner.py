"""The stages behind pipeline.run: prepare, train, evaluate, export, gate, push, report."""

import contextlib
import dataclasses
import os
import shlex
import time
from typing import Any

from configs import migrations
from configs.errors import InputError, RefusedError
from configs.loader import build_config
from pipeline.artifacts import evaluations, exports, leases, places, pretrained, profiles, run_files, vertex
from pipeline.artifacts.evaluations import Evaluation
from pipeline.artifacts.outcomes import Outcome, Stage, Status
from pipeline.artifacts.saved_run import SavedRun
from pipeline.console.command import log
from pipeline.files import storage
from pipeline.machines import cluster
from pipeline.release import gate, model_card, run_folder
from pipeline.release.preparing import prepare_in_root
from pipeline.release.registry import Registry, Version, withdrawn
from pipeline.release.run_request import RunRequest
from pipeline.release.run_status import RunStatus
from pipeline.release.served_model import ServedModel
from pipeline.release.stages import Stages

RESULT_VERSION = 1


def run_pipeline(request: RunRequest) -> None:
    outcome = Outcome(
        status="running",
        verdict="The run has not ended. If it was killed, the same command resumes it.",
        command=request.command,
        directory=os.getcwd(),
        config=request.config.model_dump(mode="json"),
        flags=request.flags,
    )
    progress = RunStatus(request.root, outcome)
    with progress.even_on_failure():
        _run_stages(request, progress)


def _run_stages(request: RunRequest, progress: RunStatus) -> None:
    root = request.root
    with contextlib.ExitStack() as stack:
        stack.enter_context(leases.held_where_in_a_root(request.warm_start and places.find_run(request.warm_start)))
        dataset, preparing = prepare_in_root(
            root, request.config, stack, beam_options=request.beam_options, tpu=request.tpu
        )
        progress.note(data=os.path.basename(dataset.folder))
        choice = run_folder.choose(root, request.config, dataset, request.warm_start)
        stack.enter_context(leases.held(root, choice.model_dir))
        flags = [*request.trainer_flags, *([f"--warm_start={choice.warm_start}"] if choice.warm_start else [])]
        stages = Stages(request.config, dataset, choice.model_dir, request.split, flags)
        stages.timings["prepare"] = preparing
        progress.stages = stages.timings
        progress.note(run=os.path.basename(choice.model_dir))
        if cluster.task()[0]:  # Only the chief goes on to evaluate and release.
            stages.run_trainer("train")
            return
        if choice.note:
            log.info("%s", choice.note)
        places.note_latest(root, dataset.folder, choice.model_dir)
        # An export with no checksums shows its corruption only when it is loaded. Then it is made again, once.
        if not (_release(request, stages, progress) or _release(request, stages, progress)):
            raise InputError(f"The exports in {choice.model_dir} do not load. Check the disk, then run again.")


def _release(request: RunRequest, stages: Stages, progress: RunStatus) -> bool:
    """Gates, pushes and reports. False if the export proved corrupt, and was discarded."""
    export_folder = stages.make_export(before_work=lambda: progress.store("running", progress.outcome.verdict))
    evaluation, registry = evaluations.read(stages.model_dir), Registry(request.root)
    assert evaluation is not None
    with registry.locked():
        digest = exports.describe(export_folder)["digest"]
        served_model = ServedModel.find(registry, digest)
        inspection = stages.inspect(export_folder, served_model)
        if "corruption" in inspection:
            exports.discard(export_folder, inspection["corruption"])
            return False
        progress.note(export=os.path.basename(export_folder), export_digest=digest)
        _judge(stages, evaluation, inspection, served_model, progress)
        failures = [check.text for check in progress.outcome.checks if not check.passed]
        status: Status = "refused"
        if failures:
            remains = "The served model stays" if registry.versions() else "Nothing is served"
            verdict = f"The gate refused the model. {remains}."
        else:
            began, lineage = time.monotonic(), _lineage(request, stages, export_folder, evaluation)
            extras = _extras(stages, evaluation, progress.outcome)
            status, verdict = _push(registry, stages.model_dir, export_folder, inspection["content"], lineage, extras)
            stages.timings["push"] = Stage("push", time.monotonic() - began, status != "pushed")
        versions = registry.versions()
        holders = [version.number for version in versions if version.lineage.get("export_digest") == digest]
        progress.note(version=max(holders, default=None))
        registry.write_server_config()
        path = progress.store(status, verdict)
    if request.result_file:
        result = evaluation.model_dump(include={"metrics", "split", "step"}) | {"pushed": status == "pushed"}
        result |= {"root": request.root, "data_dir": stages.dataset.folder, "model_dir": stages.model_dir}
        result |= {"export_dir": export_folder, "report": path, "served": versions[-1].folder if versions else None}
        storage.write_json(request.result_file, {"format_version": RESULT_VERSION, **result})
    _say_findings(progress.outcome)
    if failures:
        log.info("Report: %s", path)
        raise RefusedError(verdict + "".join(f"\n  {text}." for text in failures))
    log.info("%s\nReport: %s", verdict, path)
    for picture in run_files.pictures(stages.model_dir):
        log.info("Picture: %s", picture)
    vertex.deliver(versions[-1].folder, vertex.folder(vertex.MODEL))
    log.info("Model: %s", versions[-1].folder)
    return True


def _judge(
    stages: Stages,
    evaluation: Evaluation,
    inspection: dict[str, Any],
    served_model: ServedModel | None,
    progress: RunStatus,
) -> None:
    progress.note(**{name: inspection.get(name) for name in ("ranking_metric", "higher_is_better", "comparison")})
    if served_model:
        profile = profiles.Profile.load(stages.model_dir)
        assert profile is not None
        progress.note(
            drift_from=served_model.version.number,
            drift=tuple(served_model.drift_to(profile, inspection.get("comparison"))),
        )
    progress.note(checks=tuple(gate.judge(stages.config.gate, evaluation, inspection)))


def _say_findings(outcome: Outcome) -> None:
    for finding in (finding for finding in outcome.drift if finding.has_drifted):
        log.warning("The data has drifted from that of version %d. %s.", outcome.drift_from, finding.text)
    for check in (check for check in outcome.checks if check.passed):
        if check.is_warning:
            log.warning("%s.", check.text)
        elif check.rule in ("noise", "seen"):
            log.info("%s.", check.text)


def _lineage(request: RunRequest, stages: Stages, export_folder: str, evaluation: Evaluation) -> dict[str, Any]:
    description, saved = exports.describe(export_folder), SavedRun.find(stages.model_dir)
    assert saved is not None
    scored = {"step", "split", "folds", "examples", "metrics", "intervals", "baseline", "ranking_metric", "doubts"}
    return {
        "export_digest": description["digest"],
        "weights_digest": description["weights_digest"],
        "backbones": pretrained.commits(stages.model_dir),
        "data_fingerprint": stages.dataset.manifest["fingerprint"],
        "data_digest": stages.dataset.content_digest,
        "corrections": stages.dataset.manifest.get("corrections"),
        "config": request.config.model_dump(mode="json"),
        "run": os.path.basename(stages.model_dir),
        "origins": dataclasses.asdict(saved.origins),
        "changes": saved.changes,
        **evaluation.model_dump(mode="json", include=scored),
        "libraries": description["libraries"],
        "command": request.command,
    }


def _extras(stages: Stages, evaluation: Evaluation, outcome: Outcome) -> dict[str, bytes]:
    test = evaluations.read_final_test(stages.model_dir, evaluation)
    card = model_card.compose(stages.config, stages.dataset, evaluation, test, outcome)
    copied = {exports.DATA_PROFILE: profiles.Profile.FILE, exports.OUT_OF_FOLD: evaluations.OUT_OF_FOLD}
    paths = {name: storage.join(stages.model_dir, own) for name, own in copied.items()}
    extras = {name: storage.read_bytes(path) for name, path in paths.items() if storage.is_file(path)}
    return extras | {exports.MODEL_CARD: card.encode(errors="backslashreplace")}


def _push(
    registry: Registry,
    model_dir: str,
    export_folder: str,
    gated_content: str,
    lineage: dict[str, Any],
    extras: dict[str, bytes],
) -> tuple[Status, str]:
    versions, digest = registry.versions(), lineage["export_digest"]
    holders = [version for version in versions if version.lineage.get("export_digest") == digest]
    if holders and holders[-1] is versions[-1]:
        corruption = exports.content_digest(holders[-1].folder) != gated_content and registry.corruption(holders[-1])
        if not corruption:
            return "unchanged", f"This model is already served, as version {holders[-1].number}."
        log.warning("The served version, %d, is corrupt: %s. It is pushed again.", holders[-1].number, corruption)
    elif holder := _rolled_back(versions, model_dir, export_folder):
        hint = f"`shardline versions --root={shlex.quote(registry.root)} --rollback_to={holder}`"
        return "withdrawn", f"This model was rolled back, so it stays out. To serve it: {hint}"
    number = os.path.basename(registry.push(export_folder, lineage, content=gated_content, extras=extras))
    return "pushed", f"The model passed the gate, and is served as version {number}."


def _rolled_back(versions: list[Version], model_dir: str, export_folder: str) -> int | None:
    """The withdrawn version that holds this model. An upgrade, a format or a class's new name changes its digest."""
    digests = withdrawn(versions)
    if not digests:
        return None

    def model(description: dict[str, Any]) -> tuple[int, str, str]:
        config = build_config(description["config"])
        return description["step"], config.evaluate.test_time_augmentation, config.operating_point.key

    def has_these_weights(version: Version) -> bool:
        return migrations.weights_digest(version.lineage) == wanted["weights_digest"]

    wanted = exports.describe(export_folder)
    same = {own["digest"] for own in exports.of_run(model_dir) if model(own) == model(wanted)}
    if not has_these_weights(versions[-1]):  # Otherwise it was only the names that were rolled back.
        same |= {version.lineage["export_digest"] for version in versions if has_these_weights(version)}
    return max((own.number for own in versions if own.lineage.get("export_digest") in digests & same), default=None)
