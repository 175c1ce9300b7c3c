"""Tells when a test fails because of the sandbox, so that nobody changes the code for it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from agent.sandbox.isolation import Isolation
from agent.sandbox.report import Failure, TestReport

ALLOWS_MOVES = 2  # the first version of Landlock that lets a file move to another folder

_NO_NETWORK = re.compile(
    r"Temporary failure in name resolution|Network is unreachable|Name or service not known"
    r"|\bEAI_AGAIN\b|\bENETUNREACH\b|getaddrinfo ENOTFOUND|Could not resolve host"
    r"|dial tcp: lookup |failed to lookup address information",
    re.IGNORECASE,
)
_NO_DOWNLOAD = re.compile(
    r"GOPROXY=off|offline mode \(--offline\)|--offline was specified|ENOTCACHED"
)
# The usual ports of PostgreSQL, MySQL, Redis, MongoDB, RabbitMQ, Elasticsearch and memcached.
_SERVICE = re.compile(r"\b(5432|3306|6379|27017|5672|9200|11211)\b")
_UNREACHED = re.compile(r"refused|can't connect|\.s\.PGSQL|not permitted", re.IGNORECASE)
_REFUSED = re.compile(r"Operation not permitted|\bEPERM\b", re.IGNORECASE)
_SOCKET = re.compile(r"socket|listen|connect|server|urlopen|\bbind\b|\bdial\b", re.IGNORECASE)
_CROSS_DEVICE = re.compile(r"cross-device link|\bEXDEV\b", re.IGNORECASE)
_NOT_DENIED = re.compile(r"DID NOT RAISE.*PermissionError|PermissionError not raised")
_NOT_FOUND = re.compile(
    r"no such file|ENOENT|not found|not exist|n't exist|(cannot|could not|couldn't) (find|open)",
    re.IGNORECASE,
)
_UNSET = re.compile(
    r"KeyError|environ|\benv\b|variable|not (set|defined|found|present)|unset|missing|required",
    re.IGNORECASE,
)
# How Python, JavaScript, Go, Rust and the usual libraries of settings read a variable.
_READ = r"(?:environ(?:\.get)?|[gG]etenv|LookupEnv|\benv(?:\.\w+|::var(?:_os)?|!)?|\bconfig)"
_READS = re.compile(rf"""{_READ}\s*[\[(]\s*["'`](\w+)["'`]|\benv\.([A-Z_][A-Z0-9_]*)\b""")
_SETS = (
    r"(?:[sS]etenv|delenv|stubEnv|set_var|remove_var|patch\.dict|environ\.pop|\bdel(?:ete)?)"
    r"\b.*\b{0}\b"
    r"""|env(?:iron)?(?:\.|\[["']){0}(?:["']\])?\s*=[^=]"""
)
_DEFINES = re.compile(
    r"\s*(?:(?:export|default|pub|async|const|let|var|static|def|class|func|fn|function)\s+)*"
    r"(?:\([^)]*\)\s*)?(?:(?:module\.)?exports\.)?(\w+)\s*[(:=<]"
)
_OPENS_FUNCTION = re.compile(r"\b(def|func|fn|function)\b|=>")


class Text(Protocol):
    @property
    def text(self) -> str: ...


@dataclass(frozen=True)
class Differences:
    """How the sandbox differs from the user's shell, for one project."""

    sources: Mapping[str, Text]
    isolation: Isolation
    variables: frozenset[str]  # that the shell has and the sandbox lacks
    secrets: Mapping[str, frozenset[str]]  # each withheld file, and the variables that it sets
    left_out: tuple[str, ...]  # files and folders that were too large to copy
    root: Path | None

    def cause(self, report: TestReport, failure: Failure) -> str | None:
        """Returns a sentence if one of the differences explains the failure."""
        lines = self._lines_behind(report, failure)
        code = "\n".join(lines)
        return (
            self._missing_file(failure.message)
            or self._missing_variable(failure.message, code)
            or self._network(failure.message, code)
            or self._move(failure.message)
            or self._permissions(failure.message)
            or self._module_above(failure.missing_module)
        )

    def _missing_file(self, message: str) -> str | None:
        if not _NOT_FOUND.search(message):
            return None
        for path in self.secrets:
            if _has_word(message, path.rpartition("/")[2]):
                return (
                    f"A test needs {path}, which is kept out of the sandbox because it holds "
                    "secrets. Name the tests that don't need it with --tests."
                )
        for path in self.left_out:
            if re.search(rf"(?<![\w.-]){re.escape(path)}", message):
                return f"A test needs {path}, which was too large to copy into the sandbox."
        return None

    def _missing_variable(self, message: str, code: str) -> str | None:
        in_files = {name: path for path, names in self.secrets.items() for name in names}
        lacking = self.variables.union(in_files)
        named = [
            name
            for line in message.splitlines()
            if _UNSET.search(line)
            for name in re.findall(r"\w+", line)
            if name in lacking
        ]
        for name in (*named, *self._read_by(code, lacking)):
            if re.search(_SETS.format(re.escape(name)), code):
                continue  # the test decides its value, whatever the shell has
            if name in self.variables:
                return (
                    f"A test reads the variable {name}, which your shell has and the sandbox "
                    f"lacks. Pass it with --env {name}."
                )
            return (
                f"A test reads the variable {name}, which {in_files[name]} sets. That file holds "
                f"secrets, so the sandbox lacks it. Give a value with --env {name}=VALUE."
            )
        return None

    def _read_by(self, code: str, lacking: frozenset[str]) -> Iterator[str]:
        """Yields the variables that `code` reads, itself or by a function or constant it names."""
        yield from (name for name in _variables_read(code) if name in lacking)
        words = set(re.findall(r"\w+", code))
        for source in self.sources.values() if lacking else ():
            if "env" not in source.text and "Env" not in source.text:
                continue
            lines = source.text.split("\n")
            for number, line in enumerate(lines):
                for name in (name for name in _variables_read(line) if name in lacking):
                    holder = _DEFINES.match(lines[_start_of_function(lines, number)])
                    if holder and holder[1] in words:
                        yield name

    def _network(self, message: str, code: str) -> str | None:
        if _NO_DOWNLOAD.search(message):
            return (
                "The tests need a package that is not downloaded, and the sandbox has no network. "
                "Run the tests once in your shell, which fetches it."
            )
        if _NO_NETWORK.search(message):
            return (
                "A test uses the network, and the sandbox has none. Name other tests with --tests."
            )
        if (port := _SERVICE.search(message)) and _UNREACHED.search(message):
            return (
                f"A test connects to a service on port {port[1]}, and the sandbox has no network, "
                "so it can't reach your machine's servers."
            )
        refused = _REFUSED.search(message) and _SOCKET.search(f"{message}\n{code}")
        if refused and not self.isolation.namespaces:
            return (
                "A test opens a socket, and the sandbox has no network. Where bubblewrap works, "
                "it has a loopback of its own for local servers."
            )
        return None

    def _move(self, message: str) -> str | None:
        if self.isolation.landlock < ALLOWS_MOVES and _CROSS_DEVICE.search(message):
            return (
                "A test renames or links a file across folders, which this kernel's Landlock "
                "(ABI 1) forbids in the sandbox. Linux 5.19 and newer allow it."
            )
        return None

    def _permissions(self, message: str) -> str | None:
        keeps_capability = os.geteuid() == 0 and self.root and not self.isolation.namespaces
        if keeps_capability and _NOT_DENIED.search(message):
            return (
                "A test expects a file's permissions to stop it, but under root the sandbox may "
                "keep the right to read any file in its copy. Start Hotloop as another user."
            )
        return None

    def _module_above(self, module: str | None) -> str | None:
        """Explains a module that lies in the project's repository, but outside its folder."""
        name = (module or "").partition(".")[0]
        if self.root is None or not name.isidentifier() or (self.root / ".git").exists():
            return None
        above = list(self.root.parents)
        top = next((n for n, folder in enumerate(above) if (folder / ".git").exists()), -1)
        for folder in above[: top + 1]:
            if (folder / f"{name}.py").exists() or (folder / name / "__init__.py").exists():
                return (
                    (
                        f"The tests import {name} from {folder}, and the sandbox has only "
                        f"{self.root}. Run in {folder}, and name the tests with --tests."
                    )
                    if folder / name != self.root
                    else None
                )
        return None

    def _lines_behind(self, report: TestReport, failure: Failure) -> list[str]:
        """Returns the lines that the test ran, or else those that lead up to each of its frames."""
        ran = next((test.lines for test in report.failures if test.failure == failure), {})
        found: list[str] = []
        for path in {*ran, *(frame.path for frame in failure.frames)} & self.sources.keys():
            lines = self.sources[path].text.split("\n")
            numbers = {number - 1 for number in ran.get(path, ())}
            for last in (f.line - 1 for f in failure.frames if f.path == path):
                if 0 <= last < len(lines):
                    numbers.update(range(_start_of_function(lines, last), last + 1))
            found += (lines[number] for number in sorted(numbers) if 0 <= number < len(lines))
        return found


def _variables_read(code: str) -> Iterable[str]:
    return (quoted or dotted for quoted, dotted in _READS.findall(code))


def _start_of_function(lines: list[str], number: int) -> int:
    """Returns where the function around a line begins, or else where its outermost block does."""
    start = number
    for above in range(number, -1, -1):
        line = lines[above]
        if line.strip() and (above == number or _indent(line) < _indent(lines[start])):
            start = above
            if _indent(line) == 0 or (above != number and _OPENS_FUNCTION.search(line)):
                break
    return start


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _has_word(text: str, name: str) -> bool:
    return re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text) is not None
