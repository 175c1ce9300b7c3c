"""Lists a zip's files, and stops at the limit. `zipfile` first builds an object for every one."""

import io
import stat
import struct
import zlib
from functools import partial
from itertools import accumulate
from typing import IO
from zipfile import BadZipFile

from playground import limits
from playground.workspaces.errors import WorkspaceError
from playground.workspaces.upload_filter import Entry, too_many_entries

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


def entries(archive: IO[bytes]) -> list[Entry]:
    """Returns the files, in the order of `ZipFile.infolist`, without the folders."""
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
