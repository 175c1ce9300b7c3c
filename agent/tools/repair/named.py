"""The places that a task names or describes."""

from collections.abc import Iterator

from agent import limits
from agent.edits.outline import Place, outline
from agent.task import Task, words_of
from agent.workspace.relevance import related_files
from agent.workspace.version import Version

NAMED = 1.5
DESCRIBED = 0.5  # at most


def matching_places(version: Version, task: Task) -> Iterator[tuple[Place, float]]:
    """Yields the Python functions that share words with the task, and what that is worth."""
    for path in related_files(version, task)[: limits.FILES_SEARCHED] if task.text else ():
        text = version.text(path)
        for part in (part for part in outline(path, text) if part.node):
            if part.short_name in task.names:
                yield Place(path, part.kind, part.name, "the task names it"), NAMED
            elif shared := words_of(part.of(text)) & task.words:
                place = Place(path, part.kind, part.name, "it fits the task's words")
                yield place, DESCRIBED * len(shared) / len(task.words)
