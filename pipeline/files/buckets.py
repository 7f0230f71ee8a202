"""Cloud Storage through google-cloud-storage, with retries and plain errors.

Google's libraries are imported on first use: they take longer to load than --help may.
"""

import base64
import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c

from configs.errors import InputError
from pipeline.files.listing import Entry

# The first request fails fast, since a wrong address is likelier than an outage. Once a bucket
# has answered, a paid run is at stake, and waiting is cheaper than stopping.
FIRST_CONTACT_SECONDS = 8
PATIENT_SECONDS = 300
FIRST_RETRY_SECONDS = 0.2


class ConflictError(InputError):
    """Another writer replaced the object first."""


def describe(path: str) -> tuple[int, str] | None:
    """An object's size and checksum, or None if it is absent."""
    with _explained(path, "read"):
        bucket, name = _locate(path)
        blob = bucket.get_blob(name, retry=_retry()) if name else None
        return None if blob is None else (blob.size, _checksum(blob) or f"generation-{blob.generation}")


def read(path: str, start: int, length: int | None) -> bytes:
    with _explained(path, "read"):
        span = {} if length is None and not start else {"start": start, "end": length and start + length - 1}
        return bytes(_blob(path).download_as_bytes(**span, retry=_retry()))


def download(path: str, local_file: str) -> None:
    with _explained(path, "read"):
        _blob(path).download_to_filename(local_file, retry=_retry())


def write(path: str, content: bytes | Path, seconds: float = PATIENT_SECONDS) -> None:
    """Names the generation that it replaces, so that a late retry cannot undo someone's newer write."""
    from google.api_core.exceptions import PreconditionFailed

    with _explained(path, "write"):
        bucket, name = _locate(path)
        old = bucket.get_blob(name, retry=_retry(seconds))
        options = {"if_generation_match": old.generation if old else 0, "retry": _retry(seconds)}
        try:
            if isinstance(content, Path):
                bucket.blob(name).upload_from_filename(str(content), "application/octet-stream", **options)
            else:
                bucket.blob(name).upload_from_string(content, "application/octet-stream", **options)
        except PreconditionFailed:
            # An attempt whose answer was lost may have landed, which makes its own retry fail.
            new = bucket.get_blob(name, retry=_retry(seconds))
            if new is None or new.crc32c != _crc32c(content):
                raise ConflictError(f"Another job wrote {path} at the same moment. Give each its own folder.") from None


def update(path: str, change: Callable[[bytes], bytes]) -> None:
    """Writes only over the generation that it read, and starts again if another writer came first."""
    from google.api_core.exceptions import PreconditionFailed

    with _explained(path, "write"):
        bucket, name = _locate(path)
        while True:
            old = bucket.get_blob(name, retry=_retry())
            content = change(read(path, 0, None) if old else b"")
            with contextlib.suppress(PreconditionFailed):
                options = {"if_generation_match": old.generation if old else 0, "retry": _retry()}
                bucket.blob(name).upload_from_string(content, "application/octet-stream", **options)
                return


def list_objects(folder: str, recursive: bool) -> list[Entry]:
    """With customer-managed keys a listing has no checksums, though `describe` still gives each."""
    with _explained(folder, "list"):
        bucket, name = _locate(folder)
        prefix = f"{name.rstrip('/')}/" if name else ""
        blobs = bucket.list_blobs(prefix=prefix, delimiter=None if recursive else "/", retry=_retry())
        return [
            Entry(blob.name[len(prefix) :], blob.size, _checksum(blob), (blob.generation, blob.generation, 0))
            for blob in blobs
            if blob.name[-1] != "/"
        ]


def remove(path: str) -> None:
    with _explained(path, "delete"):
        _blob(path).delete(retry=_retry())


def check_writable(probe: str) -> None:
    write(probe, b"probe", FIRST_CONTACT_SECONDS)
    with contextlib.suppress(FileNotFoundError):
        remove(probe)


def _blob(path: str) -> Any:
    bucket, name = _locate(path)
    return bucket.blob(name)


def _locate(path: str) -> tuple[Any, str]:
    bucket_name, _, name = path.removeprefix("gs://").partition("/")
    if not (bucket_name[:1].isalnum() and bucket_name[-1].isalnum()):
        raise InputError(f"{path} has no valid bucket name. Write it as gs://bucket/path.")
    return _open_bucket(bucket_name, os.environ.get("STORAGE_EMULATOR_HOST")), name


@functools.cache
def _open_bucket(name: str, emulator: str | None) -> Any:
    import google.auth
    from google.api_core.exceptions import NotFound
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    credentials = AnonymousCredentials() if emulator else google.auth.default(scopes=Client.SCOPE)[0]
    bucket = Client(project=None, credentials=credentials).bucket(name)
    try:
        # A listing needs only the object roles; asking for the bucket itself would need more.
        retry = _retry(FIRST_CONTACT_SECONDS)
        next(bucket.list_blobs(max_results=1, timeout=FIRST_CONTACT_SECONDS, retry=retry), None)
    except NotFound:
        raise InputError(
            f"The bucket gs://{name} does not exist. Check its name, or run: gcloud storage buckets create gs://{name}"
        ) from None
    return bucket


def _retry(seconds: float = PATIENT_SECONDS) -> Any:
    from google.cloud.storage.retry import DEFAULT_RETRY

    return DEFAULT_RETRY.with_timeout(seconds).with_delay(initial=FIRST_RETRY_SECONDS, maximum=16)


def _checksum(blob: Any) -> str | None:
    # Composite objects have no MD5.
    return base64.b64decode(blob.md5_hash or blob.crc32c or "").hex() or None


def _crc32c(content: bytes | Path) -> str:
    whole = content.read_bytes() if isinstance(content, Path) else content
    return base64.b64encode(google_crc32c.Checksum(whole).digest()).decode()


@contextlib.contextmanager
def _explained(path: str, verb: str) -> Iterator[None]:
    import requests
    from google.api_core import exceptions as api
    from google.auth import exceptions as auth

    try:
        yield
    except api.NotFound:
        raise FileNotFoundError(f"{path} does not exist") from None
    except (auth.DefaultCredentialsError, auth.RefreshError, api.Unauthorized):
        raise InputError(
            f"No valid Google Cloud credentials to {verb} {path}. Run `gcloud auth application-default login`, "
            "or set GOOGLE_APPLICATION_CREDENTIALS to a service account's key."
        ) from None
    except api.Forbidden as error:
        raise InputError(
            f"Permission denied to {verb} {path}. Grant this account roles/storage.objectUser on the bucket. "
            f"Cloud Storage said: {error.message}"
        ) from None
    except (api.GoogleAPIError, auth.TransportError, requests.RequestException) as error:
        raise InputError(f"Could not {verb} {path}: {error}. Check the network, then run again.") from None
