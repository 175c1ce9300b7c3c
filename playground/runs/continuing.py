"""Works out what a run inherits from the run that it continues: files and earlier turns."""

from contextlib import suppress
from dataclasses import replace

from agent.events import Turn
from agent.workspace.source import Source
from agent.workspace.version import file_diff
from playground import limits
from playground.runs.changes import FileChange, changes_of, decode
from playground.runs.models import Run, State
from playground.workspaces.paths import list_briefly

QUOTED_CHARACTERS = 80


def files_after(run: Run) -> dict[str, bytes]:
    """Returns an ended run's files with its change, if it brought one."""
    ending, given = run.ending(), run.given_files()
    deleted = set(ending.get("deleted", ()))
    files = {
        path: content.encode() if isinstance(content, str) else content
        for path, content in given.items()
        if path not in deleted
    }
    for path, text in ending.get("files", {}).items():
        files[path] = text.encode() if isinstance(given.get(path), str) else _declared(path, text)
    return files


def earlier_turns(run: Run) -> list[Turn]:
    """Returns the latest runs that lead up to `run`, oldest first, as far as they are kept.

    Those that the user went back from are left out. In a workspace, which has only what the user
    accepted, each turn says what became of its change.
    """
    own = Run.objects.filter(owner=run.owner, state=State.ENDED)
    turns: list[Turn] = []
    before = run
    while len(turns) < limits.EARLIER_TURNS:
        if not (before := own.filter(id=before.continues).first()):
            break
        if before.undone:
            continue
        ending = before.ending()
        status = ending.get("status", "error")
        turn = Turn(before.task, status, ending["message"], ending.get("diff", ""))
        if run.workspace_id and run.workspace_id == before.workspace_id:
            changes = changes_of(before)
            turn = _as_decided(turn, before, changes)
            turn = turn if turns else _with_edits(turn, before, changes, run)
        turns.append(turn)
    return turns[::-1]


def _as_decided(turn: Turn, run: Run, changes: list[FileChange]) -> Turn:
    """Returns the turn in words that don't contradict the files which a follow-up sees."""
    accepted = {change.path: change.keys_that_are("accepted", run.decisions) for change in changes}
    if all(accepted[change.path] == change.keys for change in changes):
        return turn
    dropped, waiting = [], []
    for change in changes:
        made = change.decided(run.decisions)
        dropped += [_name(change, key) for key in change.keys if made.get(key) == "rejected"]
        waiting += [_name(change, key) for key in change.keys if key not in made]
    said = []
    if dropped:
        said.append(f"The user rejected {list_briefly(dropped)}.")
    if waiting:
        said.append(f"The user has not accepted {list_briefly(waiting)}.")
    if not any(accepted.values()):
        message = " ".join([*said, "The files have none of this change."])
        return replace(turn, status="unwritten" if waiting else "declined", message=message)
    diff = "".join(_diff(change, accepted[change.path]) for change in changes)
    message = " ".join([*said, "The files have only the rest of the change."])
    return replace(turn, status="partly accepted", message=message, diff=diff)


def _with_edits(turn: Turn, before: Run, changes: list[FileChange], run: Run) -> Turn:
    """Adds to a turn which files the user has edited since, and drops its diff if outdated."""
    then, now = before.given_contents(), run.given_contents()
    edited = {path for path in then.keys() | now.keys() if then.get(path) != now.get(path)}
    for change in changes:
        if keys := change.keys_that_are("accepted", before.decisions):
            edited -= {change.path, change.old_path}
            left = None if change.kind == "deleted" else change.text_with(keys)
            if left != (decode(change.path, now[change.path]) if change.path in now else None):
                edited.add(change.path)
                turn = replace(turn, diff="")
    note = f" After that, the user changed {list_briefly(sorted(edited))}." if edited else ""
    return replace(turn, message=turn.message + note)


def _name(change: FileChange, key: str) -> str:
    """Returns a part of a change as the object of a sentence."""
    if change.kind != "edited" or not change.hunks:
        return {
            "new": f"adding {change.path}",
            "deleted": f"deleting {change.path}",
            "moved": f"moving {change.old_path} to {change.path}",
        }.get(change.kind, f"the change to {change.path}")
    hunk = next(hunk for hunk in change.hunks if hunk.key == key)
    old = change.base.split("\n")[hunk.start : hunk.end]
    added = [line for line in hunk.lines if line.strip() and line not in old]
    removed = [line for line in old if line.strip()]
    verb, lines = ("writing", added) if added else ("removing", removed)
    if not lines:
        return f"the change at line {hunk.start + 1} of {change.path}"
    return f"{verb} `{lines[0].strip()[:QUOTED_CHARACTERS]}` in {change.path}"


def _diff(change: FileChange, keys: list[str]) -> str:
    if not keys:
        return ""
    before, after = change.base.encode(), change.text_with(keys).encode()
    if change.kind == "moved":
        return file_diff(change.old_path, before, None) + file_diff(change.path, None, after)
    is_new, is_deleted = change.kind == "new", change.kind == "deleted"
    return file_diff(change.path, None if is_new else before, None if is_deleted else after)


def _declared(path: str, text: str) -> bytes:
    """Returns the text in the encoding that it declares, as Python files may, or else in UTF-8."""
    with suppress(UnicodeEncodeError):
        if source := Source.decode(path, text.encode("ascii", "replace")):
            return text.encode(source.encoding)
    return text.encode()
