"""Backbones by their names on the Hugging Face Hub. Its client is imported on first use, as it loads slowly."""

import contextlib
import os

from configs.errors import CommandError, InputError
from pipeline.artifacts import backbone_folder
from pipeline.artifacts.backbone_folder import CONFIG, EXAMPLES, PREPROCESSING, SHARD_INDEX, WEIGHTS

FIRST_CONTACT_SECONDS = 6


def snapshot(name: str, key: str) -> str:
    """The folder of `name` or `name@revision` in the hub's cache. Once it is whole, the hub is not asked again."""
    import huggingface_hub as hub

    repository, _, revision = name.partition("@")
    try:
        return _cached(name, repository, revision or None) or _download(name, repository, revision or None)
    except hub.errors.RevisionNotFoundError:
        raise InputError(f"{repository} has no revision {revision}. Name a commit, a branch or a tag.") from None
    except (hub.errors.RepositoryNotFoundError, hub.errors.HFValidationError):
        raise InputError(
            f"The backbone {name} is neither a folder nor a model that the Hugging Face Hub lets you read. "
            f"Check the name (such as {EXAMPLES}); a private or gated model needs HF_TOKEN."
        ) from None
    except CommandError:
        raise
    except Exception as error:  # The client's errors are those of its HTTP library, which differs by version.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The backbone {name} is not on this machine, and the Hugging Face Hub did not supply it "
            f"({type(error).__name__}: {cause}). Check the name and the network, or "
            f"supply a folder: run `hf download {repository} --revision {revision or 'main'} "
            f"--include '*.json' --include '*.safetensors' --local-dir DIR` where there is a network, copy DIR here "
            f"or to a bucket, and pass --set={key}=DIR. It needs {CONFIG} and {WEIGHTS}."
        ) from None


def _cached(name: str, repository: str, revision: str | None) -> str | None:
    """Other programs fetch single files into the cache, so a file that is absent there may still exist on the hub."""
    import huggingface_hub as hub

    config = hub.try_to_load_from_cache(repository, CONFIG, revision=revision)
    if not isinstance(config, str):
        return None
    folder = os.path.dirname(config)
    with contextlib.suppress(InputError):  # The download goes on from what is there.
        files = backbone_folder.files_in(name, folder)
        # It holds the pixels' mean, unless the config does. The cache also remembers a file that does not exist.
        knows_mean = hub.try_to_load_from_cache(repository, PREPROCESSING, revision=revision) is not None
        knows_mean |= "pretrained_cfg" in backbone_folder.read_settings(name, folder, CONFIG)
        if knows_mean and (WEIGHTS in files or SHARD_INDEX in files):
            return folder
    return None


def _download(name: str, repository: str, revision: str | None) -> str:
    import huggingface_hub as hub

    # Unlike a download, this request has a time limit and is not tried again.
    listed = hub.model_info(repository, revision=revision, timeout=FIRST_CONTACT_SECONDS).siblings or ()
    present = [file.rfilename for file in listed if "/" not in file.rfilename]

    def fetch(file: str) -> str:
        return os.path.dirname(hub.hf_hub_download(repository, file, revision=revision))

    files = backbone_folder.needed_files(
        name, present, lambda file: backbone_folder.read_settings(name, fetch(file), file)
    )
    if PREPROCESSING not in present:
        # Asking makes the cache remember that there is none. A mirror may word its refusal another way.
        with contextlib.suppress(hub.errors.HfHubHTTPError, hub.errors.LocalEntryNotFoundError):
            fetch(PREPROCESSING)
    folders = {fetch(file) for file in files}
    if len(folders) > 1:
        raise InputError(f"{repository} was updated during the download. Run the command again.")
    return folders.pop()
