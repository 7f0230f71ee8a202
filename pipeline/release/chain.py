"""The chain of stages behind pipeline.run: prepare, train, evaluate, export, gate, push, report."""

import contextlib
import dataclasses
import os
import shlex
import time
from typing import Any

from configs import migrations
from configs.errors import InputError, RefusedError
from configs.loader import build_config
from pipeline.artifacts import claims, evaluations, exports, places, pretrained, profiles, run_files, vertex
from pipeline.artifacts.evaluations import Evaluation
from pipeline.artifacts.outcomes import Outcome, Stage, Status
from pipeline.artifacts.saved_run import SavedRun
from pipeline.console.command import log
from pipeline.files import storage
from pipeline.machines import cluster
from pipeline.release import gate, model_card, run_folder
from pipeline.release.endings import Ending
from pipeline.release.orders import Release
from pipeline.release.preparing import prepare_in_root
from pipeline.release.registry import Registry, Version, withdrawn
from pipeline.release.rival import Rival
from pipeline.release.stages import Stages

RESULT_VERSION = 1


def run_chain(release: Release) -> None:
    outcome = Outcome(
        status="running",
        verdict="The run has not ended. If it was killed, the same command goes on with it.",
        command=release.command,
        directory=os.getcwd(),
        config=release.config.model_dump(mode="json"),
        flags=release.flags,
    )
    ending = Ending(release.root, outcome)
    with ending.even_on_failure():
        _run_stages(release, ending)


def _run_stages(release: Release, ending: Ending) -> None:
    root = release.root
    with contextlib.ExitStack() as stack:
        stack.enter_context(claims.held_where_in_a_root(release.warm_start and places.find_run(release.warm_start)))
        dataset, preparing = prepare_in_root(root, release.config, stack)
        ending.note(data=os.path.basename(dataset.folder))
        choice = run_folder.choose(root, release.config, dataset, release.warm_start)
        stack.enter_context(claims.held(root, choice.model_dir))
        flags = [*release.trainer_flags, *([f"--warm_start={choice.warm_start}"] if choice.warm_start else [])]
        stages = Stages(release.config, dataset, choice.model_dir, release.split, flags)
        stages.timings["prepare"] = preparing
        ending.stages = stages.timings
        ending.note(run=os.path.basename(choice.model_dir))
        if cluster.task()[0]:  # Only the chief goes on to evaluate and release.
            stages.run_trainer("train")
            return
        if choice.note:
            log.info("%s", choice.note)
        places.note_latest(root, dataset.folder, choice.model_dir)
        # An export with no checksums shows its damage only when it is loaded. Then it is made again, once.
        if not (_release(release, stages, ending) or _release(release, stages, ending)):
            raise InputError(f"The exports in {choice.model_dir} do not load. Check the disk, then run again.")


def _release(release: Release, stages: Stages, ending: Ending) -> bool:
    """Gates, pushes and reports. False if the export proved damaged, and was discarded."""
    export_folder = stages.make_export(before_work=lambda: ending.store("running", ending.outcome.verdict))
    evaluation, registry = evaluations.read(stages.model_dir), Registry(release.root)
    assert evaluation is not None
    with registry.locked():
        digest = exports.describe(export_folder)["digest"]
        rival = Rival.find(registry, digest)
        inspection = stages.inspect(export_folder, rival)
        if "damage" in inspection:
            exports.discard(export_folder, inspection["damage"])
            return False
        ending.note(export=os.path.basename(export_folder), export_digest=digest)
        _judge(stages, evaluation, inspection, rival, ending)
        failures = [check.text for check in ending.outcome.checks if not check.passed]
        status: Status = "refused"
        if failures:
            remains = "The served model stays" if registry.versions() else "Nothing is served"
            verdict = f"The gate refused the model. {remains}."
        else:
            began, lineage = time.monotonic(), _lineage(release, stages, export_folder, evaluation)
            extras = _extras(stages, evaluation, ending.outcome)
            status, verdict = _push(registry, stages.model_dir, export_folder, inspection["content"], lineage, extras)
            stages.timings["push"] = Stage("push", time.monotonic() - began, status != "pushed")
        versions = registry.versions()
        holders = [version.number for version in versions if version.lineage.get("export_digest") == digest]
        ending.note(version=max(holders, default=None))
        registry.write_server_config()
        path = ending.store(status, verdict)
    if release.result_file:
        result = evaluation.model_dump(include={"metrics", "split", "step"}) | {"pushed": status == "pushed"}
        result |= {"root": release.root, "data_dir": stages.dataset.folder, "model_dir": stages.model_dir}
        result |= {"export_dir": export_folder, "report": path, "served": versions[-1].folder if versions else None}
        storage.write_json(release.result_file, {"format_version": RESULT_VERSION, **result})
    _say_findings(ending.outcome)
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
    stages: Stages, evaluation: Evaluation, inspection: dict[str, Any], rival: Rival | None, ending: Ending
) -> None:
    ending.note(**{name: inspection.get(name) for name in ("ranking_metric", "higher_is_better", "comparison")})
    if rival:
        profile = profiles.read(storage.join(stages.model_dir, profiles.FILE_NAME))
        assert profile is not None
        ending.note(drift_from=rival.version.number, drift=tuple(rival.drift_to(profile, inspection.get("comparison"))))
    ending.note(checks=tuple(gate.judge(stages.config.gate, evaluation, inspection)))


def _say_findings(outcome: Outcome) -> None:
    for finding in (finding for finding in outcome.drift if finding.has_drifted):
        log.warning("The data has drifted from that of version %d. %s.", outcome.drift_from, finding.text)
    for check in (check for check in outcome.checks if check.passed):
        if check.is_warning:
            log.warning("%s.", check.text)
        elif check.rule in ("noise", "seen"):
            log.info("%s.", check.text)


def _lineage(release: Release, stages: Stages, export_folder: str, evaluation: Evaluation) -> dict[str, Any]:
    description, saved = exports.describe(export_folder), SavedRun.find(stages.model_dir)
    assert saved is not None
    scored = {"step", "split", "examples", "metrics", "intervals", "baseline", "ranking_metric"}
    return {
        "export_digest": description["digest"],
        "weights_digest": description["weights_digest"],
        "backbones": pretrained.commits(stages.model_dir),
        "data_fingerprint": stages.dataset.manifest["fingerprint"],
        "data_digest": stages.dataset.content_digest,
        "config": release.config.model_dump(mode="json"),
        "run": os.path.basename(stages.model_dir),
        "origins": dataclasses.asdict(saved.origins),
        "changes": saved.changes,
        **evaluation.model_dump(mode="json", include=scored),
        "libraries": description["libraries"],
        "command": release.command,
    }


def _extras(stages: Stages, evaluation: Evaluation, outcome: Outcome) -> dict[str, bytes]:
    test = evaluations.read_closing_test(stages.model_dir, evaluation)
    card = model_card.compose(stages.config, stages.dataset, evaluation, test, outcome)
    return {
        exports.MODEL_CARD: card.encode(errors="backslashreplace"),
        exports.DATA_PROFILE: storage.read_bytes(storage.join(stages.model_dir, profiles.FILE_NAME)),
    }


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
        damage = exports.content_digest(holders[-1].folder) != gated_content and registry.damage(holders[-1])
        if not damage:
            return "unchanged", f"This model is already served, as version {holders[-1].number}."
        log.warning("The served version, %d, is damaged: %s. It is pushed again.", holders[-1].number, damage)
    elif holder := _rolled_back(versions, model_dir, export_folder):
        cure = f"`shardline versions --root={shlex.quote(registry.root)} --rollback_to={holder}`"
        return "withdrawn", f"This model was rolled back, so it stays out. To serve it: {cure}"
    number = os.path.basename(registry.push(export_folder, lineage, content=gated_content, extras=extras))
    return "pushed", f"The model passed the gate, and is served as version {number}."


def _rolled_back(versions: list[Version], model_dir: str, export_folder: str) -> int | None:
    """The withdrawn version that holds this model. An upgrade, a format or a class's new name changes its digest."""
    digests = withdrawn(versions)
    if not digests:
        return None

    def model(description: dict[str, Any]) -> tuple[int, str]:
        return description["step"], build_config(description["config"]).evaluate.test_time_augmentation

    def has_these_weights(version: Version) -> bool:
        return migrations.weights_digest(version.lineage) == wanted["weights_digest"]

    wanted = exports.describe(export_folder)
    same = {own["digest"] for own in exports.of_run(model_dir) if model(own) == model(wanted)}
    if not has_these_weights(versions[-1]):  # Otherwise it was only the names that were rolled back.
        same |= {version.lineage["export_digest"] for version in versions if has_these_weights(version)}
    return max((own.number for own in versions if own.lineage.get("export_digest") in digests & same), default=None)
