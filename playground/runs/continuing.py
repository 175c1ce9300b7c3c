"""What a run takes over from the run that it continues: its files, and the conversation."""

from contextlib import suppress

from agent.events import Turn
from agent.workspace.source import Source
from playground import limits
from playground.runs.models import Run, State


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
    """Returns the latest runs that lead up to `run`, oldest first, as far as they are kept."""
    own = Run.objects.filter(owner=run.owner, state=State.ENDED)
    turns: list[Turn] = []
    while run.continues and len(turns) < limits.EARLIER_TURNS:
        if not (before := own.filter(id=run.continues).first()):
            break
        run, ending = before, before.ending()
        status = ending.get("status", "error")
        turns.append(Turn(run.task, status, ending["message"], ending.get("diff", "")))
    return turns[::-1]


def _declared(path: str, text: str) -> bytes:
    """Returns the text in the encoding that it declares, as Python files may, or else in UTF-8."""
    with suppress(UnicodeEncodeError):
        if source := Source.decode(path, text.encode("ascii", "replace")):
            return text.encode(source.encoding)
    return text.encode()
