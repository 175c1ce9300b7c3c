"""Tells whether a change touches an existing test, or the test runner's settings."""

import configparser
import json
import re
import tomllib
from collections import Counter
from typing import Any

from agent.edits.imports import is_import
from agent.workspace.code.definitions import Definition, definitions
from agent.workspace.source import compare, split_lines
from agent.workspace.version import is_test_setting

_RUNNER_FILE = re.compile(r"(?:jest|vitest|playwright)\.(?:config|setup)\.\w+|\.mocharc\.\w+")
_BEGINS_TEST = re.compile(r"\s*(?:@|#\[|(?:async )?(?:def|fn|func) |(?:test|it|describe)\b)")
_COMMENT = ("#", "//")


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
