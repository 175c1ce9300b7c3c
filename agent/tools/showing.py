"""How files, changes and test results are shown to the model, each within a bound."""

from collections.abc import Iterable

from agent import limits
from agent.checks.outcome import Outcome
from agent.errors import AgentError
from agent.tools.work import Work
from agent.workspace.diff import file_diff
from agent.workspace.version import Version


def clip(text: str, room: int = limits.RESULT_CHARACTERS) -> str:
    """Returns the start and the end of a text that is too long, with a note between them."""
    if len(text) <= room:
        return text
    half = room // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def file(path: str, text: str) -> str:
    return f"{path}:\n```\n{text.rstrip()}\n```"


def files(work: Work, paths: Iterable[str], room: int) -> list[str]:
    """Returns those of the files that fit and that the model hasn't seen. It now has."""
    shown = fitting(work.version, (path for path in paths if path not in work.seen), room)
    work.seen.update(shown)
    return list(shown.values())


def fitting(version: Version, paths: Iterable[str], room: int) -> dict[str, str]:
    """Returns, by path, as many whole files as there is room for."""
    shown = {}
    for path in dict.fromkeys(paths):
        if path in version and len(version.text(path)) <= room:
            room -= len(version.text(path))
            shown[path] = file(path, version.text(path))
    return shown


def changes(old: Version, new: Version) -> str:
    """Returns the whole diff between two versions, as text with LF endings."""

    def content(version: Version, path: str) -> bytes | None:
        return version.text(path).encode() if path in version else None

    moves = {to: was for to, was in new.moved.items() if was in old and was not in new}
    diffs = [f"{was} was moved to {to}\n" for to, was in moves.items()]
    diffs += [
        file_diff(path, content(old, moves.get(path, path)), content(new, path))
        for path in new.differences(old)
        if path not in moves.values()
    ]
    return "".join(diffs)


def diff(version: Version, room: int = limits.RESULT_CHARACTERS) -> str:
    """Returns all that the run has changed."""
    return clip(changes(Version(version.sources, version.paths), version), room)


def tests(outcome: Outcome) -> str:
    return "\n".join([f"The tests: {outcome}.", *outcome.listed()])


def after_change(work: Work, before: Version, summary: str) -> str:
    """Tells the user of a change. Returns its diff, and after the plan's last step, the tests."""
    made = changes(before, work.version)
    if summary:
        work.journal.step("edit", summary, diff=made)
    result = f"Done.\n{clip(made, limits.DIFF_CHARACTERS)}"
    return result if work.steps else result + tests(work.test().outcome)


def existing(work: Work, path: str) -> str:
    """Returns the path of a text file as the project spells it, or raises `AgentError`."""
    if (path := plain(path)) in work.version:
        return path
    if path in work.version.paths and path not in work.version.sources:
        raise AgentError(f"{path} is ignored, linked, binary or large, and can't be opened.")
    name = path.rpartition("/")[2]
    others = [p for p in work.version.files if p.rpartition("/")[2] == name][: limits.FILES_OPENED]
    raise AgentError(f"There is no file {path}." + "".join(f" There is {p}." for p in others))


def plain(path: str) -> str:
    return path.strip().removeprefix("./")
