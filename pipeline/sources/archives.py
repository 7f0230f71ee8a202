"""Unpacks zip and tar files within limits. Members get numbered file names, so no name can escape or collide."""

import contextlib
import hashlib
import lzma
import os
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from configs.errors import InputError
from pipeline.console.command import printable
from pipeline.sources.items import SourceFile, is_clutter

MAX_MEMBERS = 5_000_000
SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".txz", ".tar.xz", ".tar.bz2")
_UTF8_FLAG, _UNICODE_PATH = 0x800, 0x7075


def is_archive(path: str) -> bool:
    if path.lower().endswith(SUFFIXES):
        return True
    if path.lower().endswith(".npz"):  # A zip, but with a reader of its own.
        return False
    with contextlib.suppress(EOFError, OSError, zlib.error, lzma.LZMAError):
        return zipfile.is_zipfile(path) or tarfile.is_tarfile(path)
    return False


def unpack(
    path: str, folder: str, max_bytes: float, text_encoding: str | None, doubt: Callable[[str], None]
) -> list[SourceFile]:
    """`doubt` is told if the names may be garbled."""
    os.makedirs(folder, exist_ok=True)
    files = []
    with open(path, "rb") as archive:
        members = _zip_members if archive.read(4) in (b"PK\x03\x04", b"PK\x05\x06") else _tar_members
    guard = _Guard(path, max_bytes, text_encoding, doubt)
    try:
        for number, (name, content) in enumerate(members(path, guard)):
            if not is_clutter(name):
                target, digest = os.path.join(folder, str(number)), hashlib.md5(usedforsecurity=False)
                with open(target, "wb") as file:
                    while block := content.read(2**20):
                        digest.update(block)
                        file.write(block)
                files.append(SourceFile(name, target, digest.hexdigest()))
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):  # The disk's fault, not the archive's.
            raise
        raise InputError(f"{path} is cut short, corrupt or not an archive. Download or pack it again.") from None
    except (RuntimeError, NotImplementedError) as error:  # A password, or an unusual compression.
        raise InputError(f"{path} cannot be unpacked: {error}. Unpack it yourself and pass the folder.") from None
    return sorted(files)


class _Guard:
    def __init__(self, path: str, max_bytes: float, text_encoding: str | None, doubt: Callable[[str], None]) -> None:
        self.path, self.max_bytes, self.text_encoding, self.doubt = path, max_bytes, text_encoding, doubt
        self.total_bytes = self.members = 0
        self.has_doubted = False

    def decode(self, name: bytes, standard: str) -> str:
        """A name whose encoding the archive doesn't declare. `standard` is how its format reads such a name."""
        try:  # macOS and Info-ZIP write UTF-8 without saying so.
            return name.decode("ascii" if name.isascii() else self.text_encoding or "utf-8")
        except UnicodeError:
            if is_clutter(standard):
                return standard
        problem = (
            f"{self.path} holds the name {str(name)[1:]}, which is not {self.text_encoding or 'UTF-8'}. "
            "Set data.text_encoding to the encoding of the machine that packed it, such as cp437, shift_jis or gbk."
        )
        # In East Asian encodings that backslash is half of a character, and folders would merge if it parted them.
        if self.text_encoding or re.search(rb"[\x80-\xff]\\", name):
            raise InputError(problem)
        if not self.has_doubted:
            self.has_doubted = True
            self.doubt(problem)
        return standard

    def admit(self, name: str, size: int, *, is_plain: bool) -> str:
        """Checks a member by its header alone, and returns its tidied name."""
        name = name.replace("\\", "/")
        hint = "Pack the files themselves, from inside their folder, or pass the folder."
        if not is_plain:
            raise InputError(f"{self.path} holds a link or special file, {printable(name)}. {hint}")
        if re.match(r"/|[A-Za-z]:/", name) or ".." in name.split("/"):
            raise InputError(f"{self.path} holds {printable(name)}, which points outside the archive. {hint}")
        self.total_bytes += size
        self.members += 1
        if self.total_bytes > self.max_bytes:
            raise InputError(
                f"{self.path} unpacks to over {self.max_bytes / 1e9:g} GB. "
                "Raise limits.max_unpacked_gigabytes, or unpack it yourself and pass the folder."
            )
        if self.members > MAX_MEMBERS:
            raise InputError(f"{self.path} has over {MAX_MEMBERS:,} members. Unpack it yourself and pass the folder.")
        return "/".join(part for part in name.split("/") if part not in ("", "."))


def _zip_members(path: str, guard: _Guard) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        names = [_name(member, guard) for member in members]
        tidied = [
            guard.admit(name, member.file_size, is_plain=not stat.S_ISLNK(member.external_attr >> 16))
            for name, member in zip(names, members, strict=True)
        ]
        for name, tidy_name, member in zip(names, tidied, members, strict=True):
            if not name.endswith(("/", "\\")):
                with archive.open(member) as content:
                    yield tidy_name, content


def _name(member: zipfile.ZipInfo, guard: _Guard) -> str:
    if member.flag_bits & _UTF8_FLAG:
        return member.filename
    name, extra = member.orig_filename.encode("cp437"), member.extra
    while len(extra) >= 4:  # zipfile reads the Unicode Path field only from Python 3.12.
        tag, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if tag == _UNICODE_PATH and field[:5] == struct.pack("<BL", 1, zlib.crc32(name)) and field[5:]:
            return field[5:].decode(errors="backslashreplace")
    return guard.decode(name, member.orig_filename)


def _tar_members(path: str, guard: _Guard) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(path, tarinfo=_StrictHeader, encoding="utf-8") as archive:
        for member in archive:
            name = member.name
            if re.search("[\udc80-\udcff]", name):  # How tarfile keeps bytes that are not UTF-8.
                name = guard.decode(name.encode(errors="surrogateescape"), name)
            name = guard.admit(name, member.size, is_plain=member.isfile() or member.isdir())
            if content := archive.extractfile(member):
                yield name, content
        # Only the end of a compressed stream holds its checksum. Padding is never this long.
        archive.fileobj.read(2**22)


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a cut or corrupt header for the end of the archive, and drops the rest in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from None
