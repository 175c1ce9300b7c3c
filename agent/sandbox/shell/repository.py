"""Builds a small `.git` for the copy: the commits, the tags, the index and the files at HEAD.

The real one is never shown. Its settings may hold credentials, and its history old secrets.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from agent.sandbox.limits import GIT_COMMITS, GIT_FILE_BYTES, GIT_TIMEOUT
from agent.sandbox.surroundings import Surroundings

# A repository can name a monitor and hooks, and a partial clone fetches what it lacks.
SAFE = ("core.fsmonitor=false", "core.hooksPath=/dev/null")
OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
SETTINGS = ("core.autocrlf", "core.eol", "core.filemode", "core.ignorecase", "core.abbrev")
IDENTITY = b"[user]\n\tname = Sandbox\n\temail = sandbox@localhost\n"
SUBMODULE = b"160000"  # its mode

Records = list[tuple[list[bytes], bytes]]  # each entry of an index or a tree: fields, and a path


def git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """Returns what git printed, or None if it failed or is not installed.

    It runs outside the sandbox, so no program that a repository names may be started.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            ["git", *(part for setting in SAFE for part in ("-c", setting)), *arguments],
            cwd=folder,
            env=environment | OFFLINE,
            input=stdin,
            capture_output=True,
            timeout=GIT_TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout


class _GitError(Exception):
    pass


def repository(root: Path, is_shown: Callable[[str], bool]) -> Surroundings:
    """Returns the git state of the folder `root`, or nothing if it is in no repository.

    A tracked file has its committed content only if it lies in `root`, and `is_shown` accepts its
    path from there. Any other counts as unchanged.
    """
    try:
        top = Path(os.fsdecode(_ask(root, "rev-parse", "--show-toplevel").removesuffix(b"\n")))
        if not root.is_relative_to(top) or git(root, "check-ignore", "-q", ".") is not None:
            return Surroundings()
        with tempfile.TemporaryDirectory() as folder:
            files = _Copy(top, root, Path(folder)).build(is_shown)
    except (_GitError, OSError):
        return Surroundings()
    parents = tuple(folder.name for folder in reversed(root.parents) if folder.is_relative_to(top))
    up = "../" * len(parents)
    ignores = {
        f"{'../' * (n + 1)}.gitignore": file.read_bytes()
        for n in range(len(parents))
        if (file := root.parents[n] / ".gitignore").is_file() and not file.is_symlink()
    }
    return Surroundings(
        files={f"{up}.git/{name}": content for name, content in files.items()} | ignores,
        folders=tuple(f"{up}.git/{name}" for name in ("objects", "refs/heads", "refs/tags")),
        parents=tuple(name or "root" for name in parents),
    )


class _Copy:
    def __init__(self, top: Path, root: Path, folder: Path) -> None:
        self._top = top
        self._prefix = b"" if root == top else os.fsencode(f"{root.relative_to(top)}/")
        self._folder = folder

    def build(self, is_shown: Callable[[str], bool]) -> dict[str, bytes]:
        """Returns the files of the new `.git`, by their paths in it."""
        hashing = _ask(self._top, "rev-parse", "--show-object-format").decode().strip()
        _ask(self._folder, "init", "--quiet", "--template=", f"--object-format={hashing}")
        head = git(self._top, "rev-parse", "--verify", "--quiet", "HEAD") or b""
        branch = git(self._top, "symbolic-ref", "--quiet", "HEAD")
        index = _records(_ask(self._top, "ls-files", "--stage", "-z"))
        tree = _records(_ask(self._top, "ls-tree", "-rtlz", "HEAD")) if head else []
        large = {
            path
            for (_, kind, _, size), path in tree
            if kind == b"blob" and int(size) > GIT_FILE_BYTES
        }
        shown = {
            path
            for path in {path for _, path in (*index, *tree)} - large
            if path.startswith(self._prefix) and is_shown(os.fsdecode(path[len(self._prefix) :]))
        }
        self._write_index(index, shown)
        files = {"HEAD": b"ref: " + branch if branch else head}
        if head:
            files |= self._history(branch, _objects(index, tree, shown))
        made = self._folder / ".git"
        for file in (made / "index", *made.glob("objects/pack/*")):
            if file.exists():
                files[str(file.relative_to(made))] = file.read_bytes()
        files["config"] = (made / "config").read_bytes() + b"".join(self._settings()) + IDENTITY
        files["info/exclude"] = b"\n".join(self._excludes())
        return files

    def _write_index(self, index: Records, shown: set[bytes]) -> None:
        entries = b"".join(b" ".join(fields) + b"\t" + path + b"\0" for fields, path in index)
        update = ("-c", "core.splitIndex=false", "update-index", "-z")
        _ask(self._folder, *update, "--index-info", stdin=entries)
        absent = [
            path + b"\0" for (*_, stage), path in index if path not in shown and stage == b"0"
        ]
        if absent:
            _ask(self._folder, *update, "--skip-worktree", "--stdin", stdin=b"".join(absent))

    def _history(self, branch: bytes | None, contents: set[bytes]) -> dict[str, bytes]:
        """Packs the objects, and returns the files that list references and oldest commits."""
        listed = _ask(self._top, "rev-list", "--parents", f"--max-count={GIT_COMMITS}", "HEAD")
        parents = {commit: rest for commit, *rest in map(bytes.split, listed.splitlines())}
        objects = {*parents, *contents, _ask(self._top, "rev-parse", "HEAD^{tree}").strip()}
        references = [next(iter(parents)) + b" " + branch] if branch else []
        form = "--format=%(objectname) %(refname) %(*objectname)"
        for line in _ask(self._top, "for-each-ref", form, "refs/tags").splitlines():
            name, reference, *tagged = line.split()
            if (tagged or [name])[0] in parents:
                objects.add(name)
                references.append(name + b" " + reference + b"\n")
        self._pack(objects)
        # A commit whose parents are cut off, here or in a shallow clone, must be listed as such.
        ends = [c for c, rest in parents.items() if not all(p in parents for p in rest)]
        if _ask(self._top, "rev-parse", "--is-shallow-repository").strip() == b"true":
            ends += [commit for commit, rest in parents.items() if not rest]
        shallow = {"shallow": b"".join(commit + b"\n" for commit in ends)} if ends else {}
        return {"packed-refs": b"".join(references), **shallow}

    def _pack(self, objects: set[bytes]) -> None:
        options = ("pack-objects", "--quiet", "--stdout", "--window=0")
        pack = _ask(self._top, *options, stdin=b"".join(name + b"\n" for name in objects))
        _ask(self._folder, "index-pack", "--stdin", stdin=pack)

    def _settings(self) -> Iterator[bytes]:
        pattern = f"^({'|'.join(SETTINGS)})$"
        for line in (git(self._top, "config", "--get-regexp", pattern) or b"").splitlines():
            name, _, value = line.partition(b" ")
            if value.isalnum():
                yield b"[core]\n\t" + name.removeprefix(b"core.") + b" = " + value + b"\n"

    def _excludes(self) -> Iterator[bytes]:
        """Yields the patterns that the user and the repository ignore outside any .gitignore."""
        home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        # Only the user's own settings may name a file, since its content reaches the copy.
        users = git(self._top, "config", "--global", "--path", "core.excludesFile")
        own = _ask(self._top, "rev-parse", "--git-path", "info/exclude")
        for name in (users or os.fsencode(home / "git/ignore"), own):
            file = self._top / os.fsdecode(name.strip())
            if file.is_file() and (name is not own or not file.is_symlink()):
                yield file.read_bytes()
        yield b"node_modules\n"


def _objects(index: Records, tree: Records, shown: set[bytes]) -> set[bytes]:
    """Returns the names of every folder at HEAD, and of each shown file there and in the index."""
    staged = {name for (mode, name, _), path in index if path in shown and mode != SUBMODULE}
    return staged | {
        name
        for (_, kind, name, _), path in tree
        if kind == b"tree" or (kind == b"blob" and path in shown)
    }


def _records(listing: bytes) -> Records:
    entries = (entry.partition(b"\t") for entry in listing.split(b"\0") if entry)
    return [(fields.split(), path) for fields, _, path in entries]


def _ask(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    answer = git(folder, *arguments, stdin=stdin)
    if answer is None:
        raise _GitError
    return answer
