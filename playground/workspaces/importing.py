"""Reads an upload: a zip, or files that the page sends one after another behind their listing."""

import io
import shutil
import stat
import struct
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import IO
from zipfile import BadZipFile

from playground import limits
from playground.errors import WorkspaceError
from playground.workspaces import encodings
from playground.workspaces.store import NewFile, check_storage
from playground.workspaces.upload_filter import (
    Entry,
    FilteredUpload,
    Skipped,
    filter_upload,
    too_many_entries,
)

ENCRYPTED = 0x1  # a zip entry's flag
# Python bounds what these two unpack to, and not what bzip2 and LZMA do.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
DIRECTORY_BYTES = 64 * limits.MIB  # of the names and descriptions of all entries

# The records of PKWARE's APPNOTE, section 4.3, with only the fields that are needed here.
END = struct.Struct("<12xL6x")  # the size of the directory, which it follows
END_64 = struct.Struct("<40xQ28x")  # the same for a large zip, and its locator of 20 bytes
# An entry's signature, flags, size, the lengths of its name, extra field and comment, and its mode.
HEADER = struct.Struct("<4s4xH14xLHHH6xH4x")
MARK = b"PK\1\2"
EXTRA = struct.Struct("<HH")  # the type and length of a part of an extra field
ZIP64, UNICODE_NAME = 0x1, 0x7075  # two of those types
LONGEST_COMMENT = 0xFFFF
UTF8_NAME = 0x800
SIZE_IS_IN_EXTRA = 0xFFFFFFFF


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
            entries = _list_zip(copy)
            filtered = _filter_for(owner, entries, unwrap=True)
            with zipfile.ZipFile(copy) as archive:
                return _unpack(archive, entries, filtered)
        except (BadZipFile, zlib.error, EOFError, ValueError, OSError, NotImplementedError):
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
        raise BadZipFile  # it would unpack to more than was counted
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


def _list_zip(archive: IO[bytes]) -> list[Entry]:
    """Returns the files, in the order of `ZipFile.infolist`, without the folders.

    It stops at the limit, whereas `zipfile` first builds an object for every entry.
    """
    found = []
    try:
        left = _seek_directory(archive)
        while left > 0:
            mark, flags, size, *lengths, mode = HEADER.unpack(archive.read(HEADER.size))
            if mark != MARK:
                raise BadZipFile
            rest = archive.read(sum(lengths))
            left -= HEADER.size + len(rest)
            name, extra = rest[: lengths[0]], rest[lengths[0] : lengths[0] + lengths[1]]
            if size == SIZE_IS_IN_EXTRA:
                [size] = struct.unpack_from("<Q", _part(extra, ZIP64))
            if not name.endswith((b"/", b"\\")):
                found.append(Entry(_decoded(name, flags, extra), size, stat.S_ISLNK(mode)))
            if len(found) > limits.UPLOAD_ENTRIES:
                raise too_many_entries()
    except struct.error:
        raise BadZipFile from None
    return found


def _seek_directory(archive: IO[bytes]) -> int:
    """Moves to the directory's start, and returns its size."""
    length = archive.seek(0, io.SEEK_END)
    start = archive.seek(max(length - END_64.size - END.size - LONGEST_COMMENT, 0))
    tail = archive.read()
    if (at := tail.rfind(b"PK\5\6", 0, len(tail) - END.size + 4)) < 0:
        raise BadZipFile
    [size] = END.unpack_from(tail, at)
    if at >= END_64.size and tail.startswith(b"PK\6\6", at - END_64.size):
        at -= END_64.size
        [size] = END_64.unpack_from(tail, at)
    first = archive.seek(start + at - size)
    # The number of entries that a zip states may be false, so their signatures are counted.
    marks = accumulate(piece.count(MARK) for piece in iter(partial(archive.read, limits.MIB), b""))
    if any(count > 2 * limits.UPLOAD_ENTRIES for count in marks):  # it may have as many folders
        raise too_many_entries()
    if size > DIRECTORY_BYTES:
        message = f"The names in this zip take more than {DIRECTORY_BYTES // limits.MIB} MiB."
        raise WorkspaceError("too_large", f"{message} Leave out .git and environments.")
    archive.seek(first)
    return int(size)


def _part(extra: bytes, wanted: int) -> bytes:
    """Returns the part of an extra field that has this type, or nothing."""
    at = 0
    while at + EXTRA.size <= len(extra):
        kind, length = EXTRA.unpack_from(extra, at)
        at += EXTRA.size + length
        if kind == wanted:
            return extra[at - length : at]
    return b""


def _decoded(name: bytes, flags: int, extra: bytes) -> str:
    """Decodes a name. macOS writes UTF-8 unflagged, and WinRAR adds one in the extra field."""
    if flags & UTF8_NAME or (name.isascii() and not extra):
        return name.decode()
    if (part := _part(extra, UNICODE_NAME)).startswith(struct.pack("<BL", 1, zlib.crc32(name))):
        name = part[5:]
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp437")
