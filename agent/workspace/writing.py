"""Writes a result into the folder that it came from: all of its files, or none.

No system call changes several files at once. So a process in a session of its own does the
writing, and finishes even if the caller is killed. It first lists its work in a journal, and keeps
each old file to the end. If it fails or is killed too, `recover` puts the old files back.
"""

import errno
import fcntl
import hashlib
import json
import os
import secrets
import signal
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import NoReturn

from agent.errors import AgentError
from agent.events import Result
from agent.workspace.project import Project
from agent.workspace.source import EMPTY
from agent.workspace.version import is_inside

PREFIX = ".hotloop-"
JOURNAL = f"{PREFIX}applying.json"
FINISHED_JOURNAL = f"{PREFIX}applied.json"  # its name once every file is in place

Contents = Mapping[str, bytes | None]  # by path


@dataclass(frozen=True)
class _Entry:
    """One file's change, as the journal holds it. The paths are relative to the project."""

    path: str
    spare: str  # how the names of its draft and its backup begin, in a folder that exists
    digest: str  # of the new content, or empty for a deletion
    is_new: bool

    def draft(self, root: Path) -> Path:
        return root / f"{self.spare}.new"

    def backup(self, root: Path) -> Path:
        return root / f"{self.spare}.old"


def apply(project: Project, result: Result) -> list[str]:
    """Writes, moves and deletes the result's files, and returns their paths.

    If any of them has changed since the project was read, or can't be written, it changes none,
    and raises `AgentError`. A run that failed has no files to write.
    """
    if project.root is None:
        raise AgentError("This project has no folder to write to. Use the result's changes.")
    if not result.brings_change:
        return []
    root, sources = project.root, project.version.sources
    contents: dict[str, bytes | None] = dict.fromkeys(result.deleted)
    for path, text in result.changes.items():
        contents[path] = text.encode(sources.get(result.moved.get(path, path), EMPTY).encoding)
    write_files(root, {path: sources[path].data for path in sources}, contents, result.moved)
    return sorted(contents)


def write_files(root: Path, before: Contents, after: Contents, moved: Mapping[str, str]) -> None:
    """Writes the contents `after` if the files still hold `before`, or else changes nothing.

    None, or no entry in `before`, stands for no file. `moved` has each moved file's old path.
    """
    after = dict(sorted(after.items(), key=lambda item: item[1] is not None))  # to make room first
    try:
        with _locked(root):
            _recover(root)
            _check_untouched(root, {path: before.get(path) for path in (*after, *moved.values())})
            _write_in_own_process(root, after, moved)
    except OSError as error:
        raise AgentError(f"The change couldn't be written to {root}: {error.strerror}.") from None


def recover(root: Path) -> bool:
    """Clears up after an `apply` that was cut short, and returns whether one had to be undone."""
    if not any(os.path.lexists(root / name) for name in (JOURNAL, FINISHED_JOURNAL)):
        return False
    try:
        with _locked(root):
            return _recover(root)
    except OSError as error:
        raise AgentError(
            f"A change to {root} was cut short, and can't be undone: {error.strerror}."
        ) from None


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    """Locks the folder against other writers. A fork holds the lock for as long as it lives."""
    folder = os.open(root, os.O_RDONLY)
    try:
        with suppress(OSError):  # a network file system may have no locks on folders
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _check_untouched(root: Path, originals: Contents) -> None:
    for path, data in originals.items():
        file = root / path
        if not is_inside(path):
            raise AgentError(f"Nothing was written, because {path!r} is not inside the project.")
        if file.resolve() != file:
            raise AgentError(f"Nothing was written, because {path} is behind a symbolic link.")
        if data is None and file.is_dir():
            raise AgentError(f"Nothing was written, because {path} is a folder.")
        same = not file.exists() if data is None else file.is_file() and file.read_bytes() == data
        if not same:
            raise AgentError(
                f"Nothing was written, because {path} changed while the agent worked. "
                "Merge the diff by hand, or run it again."
            )


def _write_in_own_process(root: Path, contents: Contents, moved: Mapping[str, str]) -> None:
    if not (writer := os.fork()):
        _write_and_exit(root, contents, moved)
    status = os.waitstatus_to_exitcode(os.waitpid(writer, 0)[1])
    if status > 0:
        raise OSError(status, os.strerror(status))
    if status < 0:
        _recover(root)
        if not all(_digest_of(root / path) == _digest(data) for path, data in contents.items()):
            raise AgentError(f"Nothing was written, because signal {-status} ended the writing.")


def _write_and_exit(root: Path, contents: Contents, moved: Mapping[str, str]) -> NoReturn:
    """Writes the files in the forked process, and exits with 0 or the system's error number."""
    status = errno.EIO
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        os.setsid()
        try:
            _write(root, contents, moved)
            status = 0
        except OSError as error:
            status = error.errno or status
        finally:
            _recover(root)
    finally:
        os._exit(status)


def _write(root: Path, contents: Contents, moved: Mapping[str, str]) -> None:
    entries = [_entry(root, path, data) for path, data in contents.items()]
    _write_durably(root / JOURNAL, json.dumps(list(map(asdict, entries))).encode())
    for entry in entries:  # every draft comes first, so that a full disk changes no file
        if (data := contents[entry.path]) is not None:
            _stage(entry.draft(root), data, root / moved.get(entry.path, entry.path))
    for entry in entries:
        file = root / entry.path
        if not entry.is_new:
            file.rename(entry.backup(root))
        if entry.digest:
            for folder in reversed(_made_folders(root, entry)):
                folder.mkdir(exist_ok=True)
                _give_owner(folder, folder.parent)
            entry.draft(root).rename(file)
    (root / JOURNAL).rename(root / FINISHED_JOURNAL)


def _entry(root: Path, path: str, data: bytes | None) -> _Entry:
    home = next(folder for folder in PurePosixPath(path).parents if (root / folder).is_dir())
    spare = home / f"{PREFIX}{secrets.token_hex(8)}"
    return _Entry(path, str(spare), _digest(data), is_new=not (root / path).exists())


def _stage(draft: Path, data: bytes, original: Path) -> None:
    """Writes a draft with the mode and the owner of the file that it stands for, if one exists."""
    exists = original.is_file()
    _write_durably(draft, data, stat.S_IMODE(original.stat().st_mode) if exists else None)
    _give_owner(draft, original if exists else draft.parent)


def _write_durably(file: Path, data: bytes, mode: int | None = None) -> None:
    with file.open("xb") as opened:
        if mode is not None:
            os.fchmod(opened.fileno(), mode)
        opened.write(data)
        opened.flush()
        os.fsync(opened.fileno())


def _give_owner(path: Path, like: Path) -> None:
    if os.geteuid() == 0:  # as in a container, on a folder of the host's user
        owner = like.stat()
        os.chown(path, owner.st_uid, owner.st_gid)


def _recover(root: Path) -> bool:
    """Finishes or undoes the journal's change. Every step is safe to repeat after a crash."""
    if os.path.lexists(journal := root / FINISHED_JOURNAL):
        for entry in _read_journal(journal):
            entry.backup(root).unlink(missing_ok=True)
            if not entry.digest:
                _remove_if_empty([root / part for part in PurePosixPath(entry.path).parents[:-1]])
        journal.unlink()
    if not os.path.lexists(journal := root / JOURNAL):
        return False
    for entry in reversed(_read_journal(journal)):
        _undo(root, entry)
    journal.unlink()
    return True


def _undo(root: Path, entry: _Entry) -> None:
    """Puts the old file back, unless somebody has edited the new one since."""
    file, backup = root / entry.path, entry.backup(root)
    if entry.digest and (entry.is_new or backup.exists()) and _digest_of(file) == entry.digest:
        file.unlink()
    if backup.exists() and not os.path.lexists(file):
        backup.rename(file)
    backup.unlink(missing_ok=True)
    entry.draft(root).unlink(missing_ok=True)
    _remove_if_empty(_made_folders(root, entry))


def _read_journal(journal: Path) -> list[_Entry]:
    """Returns a journal's entries, and refuses any outside the project, as a checkout may have."""
    root = journal.parent
    try:
        entries = [_Entry(**fields) for fields in json.loads(journal.read_bytes())]
        paths = [path for entry in entries for path in (entry.path, entry.spare)]
        if all(is_inside(path) and (root / path).resolve() == root / path for path in paths):
            return entries
    except ValueError:  # it was cut short itself, before any other file was touched
        return []
    except TypeError:
        pass
    raise AgentError(f"{journal} is not a journal that Hotloop wrote. Delete it, and try again.")


def _made_folders(root: Path, entry: _Entry) -> list[Path]:
    """Returns the folders that the entry's file needs and that didn't exist, innermost first."""
    depth = entry.path.count("/") - entry.spare.count("/")
    return [root / folder for folder in PurePosixPath(entry.path).parents[: max(depth, 0)]]


def _remove_if_empty(folders: Sequence[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()


def _digest_of(file: Path) -> str:
    return _digest(file.read_bytes() if file.is_file() else None)
