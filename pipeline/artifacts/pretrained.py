"""Finds a backbone's weights, and keeps a run's own copy of them in model_dir: backbone/ and kid_backbone/."""

import contextlib
import hashlib
import os
import re
from typing import NamedTuple

from configs.errors import InputError, flag
from configs.schema import Config
from pipeline.artifacts import backbone_folder, backbone_hub
from pipeline.artifacts.backbone_folder import EXAMPLES, Pretrained
from pipeline.artifacts.saved_run import checkpoint_steps
from pipeline.files import storage
from pipeline.files.cache import cache_folder
from pipeline.files.documents import Document

FOLDER, MANIFEST = "backbone", "manifest.json"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")


class Role(NamedTuple):
    """What a run has a backbone for."""

    key: str
    folder: str  # In model_dir.
    verb: str


class _Manifest(Document):
    FILE, HINT = MANIFEST, "Restore it, or train in another folder."

    name: str
    commit: str | None = None
    digest: str
    files: tuple[str, ...]


TRAINING = Role("model.backbone", FOLDER, "trained on")
SCORING = Role("evaluate.kid_backbone", "kid_backbone", "scored with")

# A model asks for its backbone by name, and knows no model_dir.
_run_copies: dict[str, Pretrained] = {}


def names_in(config: Config) -> dict[Role, str]:
    """The backbones that a run of this config needs."""
    names = {TRAINING: getattr(config.model, "backbone", None)}
    names[SCORING] = config.evaluate.kid_backbone if config.evaluate.kid else None
    return {role: name for role, name in names.items() if name is not None}


def find(name: str, role: Role = TRAINING) -> Pretrained:
    """A hub name, a local folder or a gs:// one. After `for_run` or `keep`, that run's copy answers to the name."""
    copy = _run_copies.get(name)
    return copy if copy and os.path.isdir(copy.folder) else _original(name, role)


def for_run(config: Config, model_dir: str | None = None) -> Pretrained | None:
    """The model's backbone, if it has one. From now on `find` gives the run's own copies, where there are any."""
    names = names_in(config)
    if model_dir is not None:
        for name in names.values():
            _run_copies.pop(name, None)
        for role, name in names.items():
            if manifest := _manifest_for(name, model_dir, role):
                _run_copies[name] = _open_copy(manifest, model_dir, role)
    return find(names[TRAINING]) if TRAINING in names else None


def for_scoring(config: Config) -> Pretrained:
    """The backbone of KID and FID. A model that had learned from its features could please it and no one else."""
    scoring, training = find(config.evaluate.kid_backbone, SCORING), for_run(config)
    if training and training.digest == scoring.digest:
        raise InputError(
            f"{TRAINING.key} and {SCORING.key} are both {scoring.name}, so KID would score the model with the "
            "features that it trains on. Name another network in one of them, or set evaluate.kid=false."
        )
    return scoring


def digest_for(config: Config, model_dir: str | None = None) -> str | None:
    """Of the model's backbone: the run's own copy where there is one, and otherwise what the name stands for today."""
    name = names_in(config).get(TRAINING)
    if name is None:
        return None
    manifest = _manifest_for(name, model_dir, TRAINING) if model_dir else None
    return manifest.digest if manifest else _original(name, TRAINING).digest


def commits(model_dir: str) -> dict[str, str]:
    """By config key, `name@commit` of each of a run's backbones that came from the hub."""
    manifests = {role.key: _Manifest.load(storage.join(model_dir, role.folder)) for role in (TRAINING, SCORING)}
    return {key: f"{own.name.partition('@')[0]}@{own.commit}" for key, own in manifests.items() if own and own.commit}


def keep(config: Config, model_dir: str, only: Role | None = None) -> Pretrained | None:
    """Gives the run its own copies unless it has them, and then acts as `for_run`. Call it holding the run's lock."""
    for role, name in names_in(config).items():
        if only in (None, role) and _manifest_for(name, model_dir, role) is None:
            _copy(name, model_dir, role)
    return for_run(config, model_dir)


def _copy(name: str, model_dir: str, role: Role) -> None:
    original, earlier = _original(name, role), _Manifest.load(storage.join(model_dir, role.folder))
    if earlier and earlier.digest != original.digest and checkpoint_steps(model_dir):
        second_opinion = " `shardline train --mode=eval` scores a run with any backbone." if role is SCORING else ""
        raise InputError(
            f"{model_dir} was {role.verb} the backbone {earlier.name}, and {name} has other weights. "
            f"Restore {role.key}, or choose another {flag('model_dir')}.{second_opinion}"
        )
    folder = storage.join(model_dir, role.folder)
    is_from_hub = not (own_folder(name) or storage.is_remote(name))
    # A user may write over a file in their own folder, which would change a link to it too.
    may_link = not (own_folder(name) or storage.is_remote(folder))
    if not earlier or earlier.digest != original.digest:
        storage.remove(storage.join(folder, MANIFEST))
        for file in original.files:
            _place(os.path.realpath(os.path.join(original.folder, file)), storage.join(folder, file), may_link)
    commit = os.path.basename(original.folder) if is_from_hub else None  # The hub's cache names a folder for it.
    _Manifest(name=name, commit=commit, digest=original.digest, files=original.files).save(folder)


def _original(name: str, role: Role) -> Pretrained:
    if storage.is_remote(name):
        folder = _fetched(name, storage.normalize(name))
    elif own := own_folder(name):
        folder = storage.normalize(own)
    elif HUB_NAME.fullmatch(name) and not os.path.exists(name):
        folder = backbone_hub.snapshot(name, role.key)
    else:
        raise InputError(
            f"The backbone {name!r} is neither a folder nor a name on the Hugging Face Hub. Set {role.key} to a "
            f"name such as {EXAMPLES}, or to the folder that holds config.json and model.safetensors."
        )
    return backbone_folder.open_folder(name, folder)


def own_folder(name: str) -> str | None:
    """A folder wins over a hub name of the same spelling, pinned or not."""
    return next(filter(os.path.isdir, map(os.path.expanduser, (name, name.partition("@")[0]))), None)


def _fetched(name: str, remote: str, files: tuple[str, ...] | None = None) -> str:
    """A bucket's backbone in this machine's cache, under a name that changes with its content."""
    files = files or backbone_folder.files_in(name, remote)
    entries = [entry for entry in storage.list_files(remote, recursive=False) if entry.name in files]
    content = hashlib.sha256(
        repr([(entry.name, entry.size, entry.checksum or entry.stamp) for entry in entries]).encode()
    )
    folder = str(cache_folder() / "backbones-v1" / content.hexdigest()[:32])
    for entry in entries:
        if not storage.is_file(storage.join(folder, entry.name)):
            with storage.staging_folder(folder) as scratch:
                downloaded = storage.fetch(storage.join(remote, entry.name), scratch)
                storage.move_in(downloaded, storage.join(folder, entry.name))
    return folder


def _place(source: str, path: str, may_link: bool) -> None:
    if may_link:
        with contextlib.suppress(OSError), storage.staging_folder(os.path.dirname(path)) as scratch:
            os.link(source, os.path.join(scratch, "link"))  # Fails from one disk to another.
            storage.move_in(os.path.join(scratch, "link"), path)
            return
    storage.copy_in(source, path)


def _open_copy(manifest: _Manifest, model_dir: str, role: Role) -> Pretrained:
    name, files, folder = manifest.name, manifest.files, storage.join(model_dir, role.folder)
    local = _fetched(name, folder, files) if storage.is_remote(folder) else os.path.abspath(folder)
    with contextlib.suppress(InputError, KeyError):
        copy = backbone_folder.open_files(name, local, files)
        if copy.digest == manifest.digest:
            return copy
    raise InputError(
        f"{folder} no longer holds the weights that this run was {role.verb}. Copy {', '.join(files)} of {name} "
        f"back into it, or choose another {flag('model_dir')}."
    )


def _manifest_for(name: str, model_dir: str, role: Role) -> _Manifest | None:
    manifest = _Manifest.load(storage.join(model_dir, role.folder))
    return manifest if manifest and manifest.name == name else None
