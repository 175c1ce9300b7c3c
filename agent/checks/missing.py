"""Recognises failures over something missing: a name or a file to write, or a package."""

import re
from collections.abc import Iterator

from agent.checks.outcome import Failure
from agent.edits.outline import Location, locate, outline, part_at
from agent.task import Task
from agent.workspace.source import split_lines
from agent.workspace.version import Version, is_inside, is_test, is_test_setting

_NO_OPTION = re.compile(r"unrecognized arguments: (\S+)|Missing required plugins: (.+)")
_NO_FIXTURE = re.compile(r"(?:^|\s)(?:fixture |FixtureLookupError: \()'(\w+)'(?: not found|,)")
_NO_NAME = re.compile(r"NameError: name '(\w+)' is not defined")
_NO_IMPORT = re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'")
_NO_MEMBER = re.compile(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'")
_BAD_CALL = re.compile(r"TypeError: ([\w.]+)\(\) (?:takes|missing|got) ")
_NO_METHOD = re.compile(r"'(\w+)'(?: object)? has no attribute '(\w+)'")


def missing_dependency(failure: Failure, version: Version, task: Task) -> str | None:
    """Returns in words what the environment lacks, which no edit could fix, or else None."""
    if module := failure.missing_module:
        if path := module_path(module, version):
            return f"the module {module}, which is at {path} but not on their import path"
        if not _new_module_path(module, failure, version, task):
            return f"the module {module}"
    if not failure.test and (match := _NO_OPTION.search(failure.message)):
        return f"the pytest plugin that their settings ask for with {match[1] or match[2]}"
    if (match := _NO_FIXTURE.search(failure.message)) and not task.policy.edit_tests:
        return f"the fixture {match[1]}, which may come from a pytest plugin"
    return None


def missing_code(failure: Failure, version: Version, task: Task) -> Location | None:
    """Returns the definition that the failure calls for, or the placeholder that it ran into."""
    locations = (*_wanted(failure, version, task), *_miscalled(failure, version))
    return next((location for location in locations if not is_test_setting(location.path)), None)


def module_path(module: str, version: Version) -> str | None:
    stem = module.replace(".", "/")
    endings = (f"/{stem}.py", f"/{stem}/__init__.py")
    found = [path for path in version.editable if f"/{path}".endswith(endings)]
    # A file inside a package isn't a top-level module, however it is named.
    roots = {path: f"/{path}".rpartition(f"/{stem}")[0].lstrip("/") for path in found}
    found = [p for p, root in roots.items() if not root or f"{root}/__init__.py" not in version]
    return min(found, key=len, default=None)


def _wanted(failure: Failure, version: Version, task: Task) -> Iterator[Location]:
    message, reason = failure.message, f"{failure.test} needs it"
    frames = [frame for frame in failure.frames if frame.path in version][-1:]
    code = "".join(
        line for f in frames for line in split_lines(version.text(f.path))[f.line - 1 :][:1]
    )

    if module := failure.missing_module:
        if path := _new_module_path(module, failure, version, task):
            imported = re.search(rf"\b{module.rpartition('.')[2]} import \(?(\w+)", code)
            yield Location(path, "new", imported[1] if imported else "", reason)
    elif match := _NO_IMPORT.search(message) or _NO_MEMBER.search(message):
        if (path := module_path(match["module"], version)) and not is_test(path):
            yield Location(path, "new", match["name"], reason)
    elif (match := _NO_METHOD.search(message)) and f".{match[2]}(" in code:
        for path in _files_with_class(match[1], version):
            yield Location(path, "new", f"{match[1]}.{match[2]}", reason)
    elif (match := _NO_NAME.search(message)) and f"{match[1]}(" in code:
        yield from (
            Location(f.path, "new", match[1], reason) for f in frames if not is_test(f.path)
        )
    for frame in frames:
        part = part_at(frame.path, version.text(frame.path), frame.line)
        if part and part.is_stub and not is_test(frame.path):
            yield Location(frame.path, "function", part.name, "it is a placeholder")


def _miscalled(failure: Failure, version: Version) -> Iterator[Location]:
    """Yields the function that a test called with the wrong arguments."""
    # Such a function has no frame in the traceback, and runs no line.
    match = _BAD_CALL.search(failure.message)
    if not match or not all(is_test(frame.path) for frame in failure.frames[-1:]):
        return
    reason = f"{failure.test} calls it with other arguments"
    for path in version.editable:
        text, location = version.text(path), Location(path, "function", match[1], reason)
        if f"def {location.short_name}(" in text and not is_test(path) and locate(location, text):
            yield location


def _files_with_class(name: str, version: Version) -> Iterator[str]:
    for path in version.editable:
        text = version.text(path)
        if f"class {name}" in text and not is_test(path):
            names = (part.name for part in outline(path, text))
            if any(n.startswith(f"{name}.") or n == f"the body of {name}" for n in names):
                yield path


def _new_module_path(module: str, failure: Failure, version: Version, task: Task) -> str | None:
    """Returns the path for a missing module of the project, or None for a package to install."""
    package, _, name = module.rpartition(".")
    if package:
        parent = module_path(package, version) or ""
        return parent.replace("__init__.py", f"{name}.py") if "/__init__" in parent else None
    for path in task.paths:
        if path.rpartition("/")[2] == f"{name}.py" and is_inside(path):
            return path
    folder, _, test_name = failure.path.rpartition("/")
    # test_numpy.py in a real project tests its use of numpy; alone, it is a specification.
    has_code = any(p.endswith(".py") and not is_test(p) for p in version.editable)
    if test_name in (f"test_{name}.py", f"{name}_test.py") and not has_code:
        return f"{name}.py" if is_test(f"{folder}/_") or not folder else f"{folder}/{name}.py"
    return None
