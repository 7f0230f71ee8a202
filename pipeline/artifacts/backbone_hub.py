"""Backbones by their names on the Hugging Face Hub. Its client is imported on first use, as it loads slowly."""

import contextlib
import os

from configs.errors import CommandError, InputError
from pipeline.artifacts import backbone_folder
from pipeline.artifacts.backbone_folder import CONFIG, EXAMPLES, WEIGHTS

FIRST_CONTACT_SECONDS = 6


def snapshot(name: str, key: str) -> str:
    """The model's folder in the hub's cache. Once it is whole the hub is not asked again, so it never changes."""
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(name, CONFIG)
        if isinstance(config, str):
            with contextlib.suppress(InputError):  # An interrupted download goes on below.
                backbone_folder.files_in(name, os.path.dirname(config))
                return os.path.dirname(config)
        return _download(name)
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
            f"supply a folder: run `hf download {name} --include '*.json' --include '*.safetensors' --local-dir DIR` "
            f"where there is a network, copy DIR here or to a bucket, and pass --set={key}=DIR. "
            f"It needs {CONFIG} and {WEIGHTS}."
        ) from None


def _download(name: str) -> str:
    import huggingface_hub as hub

    # Unlike a download, this request has a time limit and is not tried again.
    present = [file.rfilename for file in hub.model_info(name, timeout=FIRST_CONTACT_SECONDS).siblings or ()]

    def read(file: str) -> backbone_folder.Settings:
        return backbone_folder.read_settings(name, os.path.dirname(hub.hf_hub_download(name, file)), file)

    files = backbone_folder.needed_files(name, [file for file in present if "/" not in file], read)
    paths = [hub.hf_hub_download(name, file) for file in files]  # The weights last, so that they mark a whole folder.
    return os.path.dirname(paths[-1])
