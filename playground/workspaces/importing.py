"""Reads an upload: a zip, or files that the page sends one after another behind their listing."""

import shutil
import stat
import tempfile
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from playground import limits
from playground.workspaces import encodings
from playground.workspaces.errors import WorkspaceError
from playground.workspaces.sifting import Entry, Skipped, sift
from playground.workspaces.store import NewFile

ENCRYPTED, UTF8_NAME = 0x1, 0x800  # a zip entry's flags
# Python bounds what these two unpack to, and not what bzip2 and LZMA do.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


@dataclass(frozen=True)
class Upload:
    files: list[NewFile]
    skipped: list[Skipped]
    folder: str


def check_length(size: int) -> None:
    if size > limits.UPLOAD_BYTES:
        message = (
            f"This upload has {size / limits.MIB:,.0f} MiB, and the limit is "
            f"{limits.UPLOAD_BYTES // limits.MIB} MiB. Leave out .git and environments."
        )
        raise WorkspaceError("too_large", message)


def read_files(body: IO[bytes], entries: list[Entry], *, unwrap: bool) -> Upload:
    """`body` holds the contents of only those entries that `sift` keeps, in its order."""
    sifted = sift(entries, unwrap=unwrap)
    files = []
    for path, index in sifted.kept.items():
        content = body.read(entries[index].size)
        if len(content) != entries[index].size:
            raise WorkspaceError("invalid_request", f"The upload ended within {path}. Try again.")
        files.append(NewFile(path, content, encodings.encoding_of(path, content)))
    return Upload(files, sifted.skipped, sifted.folder)


def read_zip(body: IO[bytes]) -> Upload:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(body, copy)
        try:
            with zipfile.ZipFile(copy) as archive:
                return _unpack(archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OSError, NotImplementedError):
            message = "This is not a zip, or it is damaged. Pack the files again."
            raise WorkspaceError("bad_archive", message) from None


def _unpack(archive: zipfile.ZipFile) -> Upload:
    members = [info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
    entries = [Entry(_name(info), info.file_size, stat.S_ISLNK(_mode(info))) for info in members]
    sifted = sift(entries, unwrap=True)  # by the stated sizes, before anything is unpacked
    files = [_member(archive, path, members[index]) for path, index in sifted.kept.items()]
    return Upload(files, sifted.skipped, sifted.folder)


def _member(archive: zipfile.ZipFile, path: str, info: zipfile.ZipInfo) -> NewFile:
    if info.flag_bits & ENCRYPTED:
        raise WorkspaceError("bad_archive", "This zip has a password. Pack it without one.")
    if info.compress_type not in METHODS:
        message = f"{path} is not packed with Deflate. Unpack the zip, and import its folder."
        raise WorkspaceError("bad_archive", message)
    with archive.open(info) as member:
        content = member.read(info.file_size + 1)  # past its end, where its checksum is checked
    is_executable = bool(_mode(info) & stat.S_IXUSR)
    return NewFile(path, content, encodings.encoding_of(path, content), is_executable)


def _name(info: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without saying so."""
    if not info.flag_bits & UTF8_NAME:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _mode(info: zipfile.ZipInfo) -> int:
    return info.external_attr >> 16
