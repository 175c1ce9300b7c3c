"""The tools that change nothing: `list`, `read` and `search`."""

from itertools import islice

from agent import limits
from agent.errors import AgentError
from agent.state import RunState
from agent.tools import render
from agent.workspace.relevance import project_map
from agent.workspace.source import clip, split_lines


def list_files(state: RunState, folder: str) -> str:
    """List a folder's files and their definitions."""
    prefix = f"{render.plain(folder).strip('/')}/".removeprefix("./").lstrip("/")
    paths = [path for path in state.version.files if path.startswith(prefix)]
    if not paths:
        raise AgentError(f"There is no text file in {folder}.")
    state.events.step("read", f"Listed {prefix or 'the project'}.")
    return project_map(state.version, [], limits.RESULT_CHARACTERS, paths)


def read(state: RunState, path: str, line: int = 1) -> str:
    """Read a file, from a line on."""
    path = render.existing(state, path)
    lines, first = split_lines(state.version.text(path)), max(line, 1)
    if first > max(len(lines), 1):
        raise AgentError(f"{path} has only {len(lines):,} lines.")
    page, last = "", first - 1
    while last < len(lines) and len(page) < limits.RESULT_CHARACTERS:
        page += clip(lines[last], limits.LINE_CHARACTERS)
        last += 1
    if first == 1 and last == len(lines):
        state.seen.add(path)
        state.events.step("read", f"Read {path}.")
        return render.file(path, page)
    part = f"{path}, lines {first} to {last} of {len(lines)}"
    state.events.step("read", f"Read {part}.")
    return render.file(part, page)


def search(state: RunState, text: str) -> str:
    """Find the lines of all files that contain a plain text."""
    if not (wanted := text.strip().lower()):
        raise AgentError("The text to search for is empty.")
    hits = (
        f"{path}:{number}: {line.strip()[: limits.FAILURE_CHARACTERS]}"
        for path in state.version.files
        if wanted in state.version.text(path).lower()
        for number, line in enumerate(split_lines(state.version.text(path)), 1)
        if wanted in line.lower()
    )
    found = list(islice(hits, limits.SEARCH_HITS))
    more = sum(1 for _ in hits)
    state.events.step("read", f"Searched for {text!r}: {len(found) + more:,} lines.")
    if not found:
        return "No line contains that."
    return "\n".join([*found, *[f"And {more:,} more lines."] * bool(more)])
