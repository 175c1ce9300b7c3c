"""The folder that holds everything an installation writes, and the names inside it."""

import errno
import fcntl
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from playground.errors import SetupError

LONGEST_SOCKET_PATH = 103  # bytes, on macOS; Linux allows 107
PROBE_BYTES = 64 << 10
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class DataFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / "hotloop.sqlite3"

    @property
    def secret_key_file(self) -> Path:
        return self.path / "secret-key"

    @property
    def _lock(self) -> Path:
        return self.path / "up.lock"

    @property
    def address(self) -> Path:
        """The file that holds the URL at which the server last listened."""
        return self.path / "address"

    @property
    def redis_build(self) -> Path:
        """The folder into which Redis is unpacked on a machine that has none."""
        return self.path / "redis"

    @property
    def redis_socket(self) -> Path:
        """The private Redis's socket: here, or under /tmp if this path is too long for one."""
        socket = self.path / "redis.sock"
        if len(bytes(socket)) <= LONGEST_SOCKET_PATH:
            return socket
        # Not $TMPDIR: every process must work out the same short path, whatever its environment.
        name = hashlib.sha256(bytes(self.path)).hexdigest()[:16]
        return _private_folder(Path(f"/tmp/hotloop-{os.getuid()}")) / f"{name}.sock"

    @property
    def redis_url(self) -> str:
        return f"unix://{quote(str(self.redis_socket))}"

    def log(self, name: str) -> Path:
        return self.path / f"{name}.log"

    def create(self) -> None:
        """Makes the folder, for its owner only, and proves that it takes a file."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.path, buffering=0) as probe:
                probe.write(b"\0")
        except OSError as error:
            reason = "it is a file" if self.path.is_file() else error.strerror
            raise SetupError(
                f"Can't write to the data folder {self.path} ({reason}). "
                "Choose another with --data-dir."
            ) from error

    def is_full(self) -> bool:
        """Returns whether a small file fails for want of space, of inodes or of quota."""
        try:
            with tempfile.TemporaryFile(dir=self.path) as probe:
                probe.write(bytes(PROBE_BYTES))
        except OSError as error:
            return error.errno in NO_SPACE
        return False

    def check(self) -> None:
        """Raises what would keep a server from using the folder, and changes nothing in it."""
        nearest = next(p for p in (self.path, *self.path.parents) if os.access(p, os.F_OK))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise SetupError(f"Can't write to {self.path}. Choose another with --data-dir.")
        if DataFolder(nearest).is_full():
            raise SetupError(f"The disk of the data folder {self.path} is full. Free some space.")
        logs = map(self.log, ("redis", "celery"))
        for file in (self.database, self._lock, self.address, *logs):
            if file.exists() and not (file.is_file() and os.access(file, os.R_OK | os.W_OK)):
                raise SetupError(f"Can't write to {file}. Make it a file that this user owns.")
        self.secret_key()

    def secret_key(self) -> str:
        """Returns this folder's copy of Django's secret key, or an empty string if it has none."""
        try:
            return self.secret_key_file.read_text().strip()
        except (FileNotFoundError, NotADirectoryError, UnicodeError):
            return ""
        except OSError as error:
            raise SetupError(
                f"Can't read {self.secret_key_file} ({error.strerror}). "
                "Delete it, and it is written again from the database."
            ) from error

    def keep_secret_key(self, key: str) -> None:
        self.create()
        # Written aside with mode 0600 and then renamed, so that nobody reads half a key.
        with tempfile.NamedTemporaryFile("w", dir=self.path, delete=False) as draft:
            draft.write(key)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(self.secret_key_file)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the folder for one server. The lock goes when this process ends, in any way."""
        self.create()
        self.check()
        self._lock.touch(mode=0o600)
        with self._lock.open("a+") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                raise SetupError(
                    f"Hotloop is already running on {self.path} (process {lock.read()}). "
                    "Stop it, or give this one another --data-dir."
                ) from None
            lock.truncate(0)
            lock.write(str(os.getpid()))
            lock.flush()
            yield


def _private_folder(path: Path) -> Path:
    """Makes a folder in a shared place, and refuses one that somebody else put there."""
    path.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise SetupError(
            f"The data folder's path is too long for a socket, and {path} is not private to you. "
            "Remove it, or choose a shorter --data-dir."
        )
    return path
