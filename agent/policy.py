"""Decides what a run may write. The policy is fixed before any tool runs, and checks versions."""

import configparser
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pathspec import GitIgnoreSpec

from agent.edits.imports import is_import
from agent.errors import AgentError
from agent.workspace.code.definitions import Definition, definitions
from agent.workspace.source import compare, split_lines
from agent.workspace.version import Version, is_inside, is_test, is_test_setting
from hotloop._secrets import holds_secrets

_RUNNER_FILE = re.compile(r"(?:jest|vitest|playwright)\.(?:config|setup)\.\w+|\.mocharc\.\w+")
_BEGINS_TEST = re.compile(r"\s*(?:@|#\[|(?:async )?(?:def|fn|func) |(?:test|it|describe)\b)")
_COMMENT = ("#", "//")


@dataclass(frozen=True)
class Permissions:
    """What the caller's flags and settings allow a run to write."""

    edit_tests: bool = False  # existing tests may change, whatever the task says
    may_delete: bool = False  # files may be deleted and moved
    protected: tuple[str, ...] = ()  # patterns as in .gitignore, of paths that are never written

    def __post_init__(self) -> None:
        try:
            GitIgnoreSpec.from_lines(self.protected)
        except ValueError as error:
            raise AgentError(f"A protected pattern can't be read. {error}") from None


@dataclass(frozen=True)
class Policy(Permissions):
    """The caller's permissions, with what the user's own words add."""

    read_only: bool = False

    def path_problem(self, path: str, version: Version) -> str | None:
        """Returns why nothing may be written at the path, if that is so."""
        if self.read_only:
            return "The user asked a question, so no file may change."
        if not is_inside(path):
            return f"{path!r} is not a plain path inside the project."
        if self._protected.match_file(path):
            return f"{path} is protected, and must stay as it is."
        if holds_secrets(path, b""):
            return f"{path} is a place for secrets, and is never written."
        if path in version.paths and path not in version.sources:
            return f"{path} is ignored, linked, binary or large, and is never written."
        return None

    def problems(self, version: Version, tests: Mapping[str, str]) -> Iterator[str]:
        """Yields each way in which a version breaks the policy.

        `tests` has the texts that a mechanical rename or move has given to test files.
        """
        for path in sorted({*version.edited, *version.deleted}):
            source = version.sources.get(path)
            before, after = tests.get(path, source.text if source else ""), version.text(path)
            if problem := self.path_problem(path, version) or _clash(path, version):
                yield problem
            elif path in version.deleted and not self.may_delete:
                yield f"This run may not delete or move files, such as {path}."
            elif self.edit_tests or before == after:
                continue
            elif runner_settings(path, before) != runner_settings(path, after):
                yield f"The user didn't ask to change the test runner's settings in {path}."
            elif is_test(path) and not only_adds_tests(path, before, after):
                yield f"The user didn't ask to change the existing tests in {path}."

    @cached_property
    def _protected(self) -> GitIgnoreSpec:
        return GitIgnoreSpec.from_lines(self.protected)


def _clash(path: str, version: Version) -> str | None:
    """Returns a problem if a new file has a folder's name, or lies inside a file or a link."""
    if path in version.paths:
        return None
    others = {*version.paths, *version.edited}
    other = next((p for p in others if p.startswith(f"{path}/") or path.startswith(f"{p}/")), None)
    return other and f"{path} can't be a file while {other} is one."


def runner_settings(path: str, text: str) -> object:
    """Returns the part of a file that sets up the test runner, or None if it has none."""
    name = path.rpartition("/")[2]
    try:
        if name == "pyproject.toml":
            return tomllib.loads(text).get("tool", {}).get("pytest")
        if name in ("setup.cfg", "tox.ini"):
            parser = configparser.RawConfigParser(strict=False)
            parser.read_string(text)
            return {key: dict(parser[key]) for key in parser if "pytest" in key} or None
        if name == "package.json":
            return _npm_settings(json.loads(text or "{}")) or None
    except (ValueError, AttributeError, TypeError, RecursionError, configparser.Error):
        return None  # a runner can't read it either
    if name in ("Makefile", "makefile", "GNUmakefile"):
        return re.findall(r"(?m)^test\s*:.*\n(?:\t.*\n?)*", text) or None
    return (text or None) if is_test_setting(path) or _RUNNER_FILE.fullmatch(name) else None


def only_adds_tests(path: str, before: str, after: str) -> bool:
    """Returns whether the new text only adds tests and imports, and leaves the old tests alone."""
    if not before.strip():
        return True
    was, now = (
        [found for found in definitions(path, text) if found.kind == "function"]
        for text in (before, after)
    )
    old, new = split_lines(before), split_lines(after)
    if _bodies(was, old) - _bodies(now, new):
        return False
    counts, earlier = Counter(f.name for f in now), Counter(f.name for f in was)
    if any(counts[name] > count for name, count in earlier.items()):  # the later one would hide it
        return False
    old, new = ([line.rstrip() for line in lines if line.strip()] for lines in (old, new))
    if new[: len(old)] == old:
        return True
    changes = ((old[a:b], new[c:d]) for tag, a, b, c, d in compare(old, new) if tag != "equal")
    return all(_is_harmless(removed, added) for removed, added in changes)


def _is_harmless(removed: list[str], added: list[str]) -> bool:
    code = [line for line in added if not (is_import(line) or line.lstrip().startswith(_COMMENT))]
    return all(map(is_import, removed)) and (not code or any(map(_BEGINS_TEST.match, code)))


def _bodies(functions: list[Definition], lines: list[str]) -> set[tuple[str, ...]]:
    spans = (lines[found.lines.start - 1 : found.lines.stop - 1] for found in functions)
    return {tuple(line.rstrip() for line in span if line.strip()) for span in spans}


def _npm_settings(package: dict[str, Any]) -> dict[str, Any]:
    scripts = package.get("scripts", {})
    settings = {name: scripts[name] for name in ("pretest", "test", "posttest") if name in scripts}
    return settings | {name: package[name] for name in ("jest", "mocha", "ava") if name in package}
