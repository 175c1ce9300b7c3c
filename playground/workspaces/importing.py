"""Reads an upload: a zip, or files that the page sends one after another behind their listing."""

import shutil
import stat
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from typing import IO

from playground.workspaces import encodings, zip_directory
from playground.workspaces.errors import WorkspaceError
from playground.workspaces.store import NewFile, check_storage
from playground.workspaces.upload_filter import Entry, FilteredUpload, Skipped, filter_upload

ENCRYPTED = 0x1  # a zip entry's flag
# Python bounds what these two unpack to, and not what bzip2 and LZMA do.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


@dataclass(frozen=True)
class Upload:
    files: list[NewFile]
    skipped: list[Skipped]
    folder: str


def read_files(owner: str, body: IO[bytes], entries: list[Entry], *, unwrap: bool) -> Upload:
    """Reads an upload whose `body` has only the entries that `filter_upload` keeps, in order."""
    filtered = _filter_for(owner, entries, unwrap=unwrap)
    files = []
    for path, index in filtered.kept.items():
        content = body.read(entries[index].size)
        if len(content) != entries[index].size:
            raise WorkspaceError("invalid_request", f"The upload ended within {path}. Try again.")
        files.append(NewFile(path, content, encodings.encoding_of(path, content)))
    return Upload(files, filtered.skipped, filtered.folder)


def read_zip(owner: str, body: IO[bytes]) -> Upload:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(body, copy)
        try:
            entries = zip_directory.entries(copy)
            filtered = _filter_for(owner, entries, unwrap=True)
            with zipfile.ZipFile(copy) as archive:
                return _unpack(archive, entries, filtered)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OSError, NotImplementedError):
            message = "This is not a zip, or it is damaged. Pack the files again."
            raise WorkspaceError("bad_archive", message) from None


def _filter_for(owner: str, entries: list[Entry], *, unwrap: bool) -> FilteredUpload:
    """Filters by the stated sizes, and refuses what the owner has no room for, before reading."""
    filtered = filter_upload(entries, unwrap=unwrap)
    size = sum(entries[index].size for index in filtered.kept.values())
    check_storage(owner, size, grows=size > 0)
    return filtered


def _unpack(archive: zipfile.ZipFile, entries: list[Entry], filtered: FilteredUpload) -> Upload:
    members = [info for info in archive.infolist() if not info.orig_filename.endswith(("/", "\\"))]
    if [info.file_size for info in members] != [entry.size for entry in entries]:
        raise zipfile.BadZipFile  # it would unpack to more than was counted
    files = [_member(archive, path, members[index]) for path, index in filtered.kept.items()]
    return Upload(files, filtered.skipped, filtered.folder)


def _member(archive: zipfile.ZipFile, path: str, info: zipfile.ZipInfo) -> NewFile:
    if info.flag_bits & ENCRYPTED:
        raise WorkspaceError("bad_archive", "This zip has a password. Pack it without one.")
    if info.compress_type not in METHODS:
        message = f"{path} is not packed with Deflate. Unpack the zip, and import its folder."
        raise WorkspaceError("bad_archive", message)
    with archive.open(info) as member:
        content = member.read(info.file_size + 1)  # past its end, where its checksum is checked
    is_executable = bool(info.external_attr >> 16 & stat.S_IXUSR)
    return NewFile(path, content, encodings.encoding_of(path, content), is_executable)
