"""Asks the model what the user's words ask for and allow, without showing it the project."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field

from agent import limits, prompts
from agent.emitter import EventEmitter
from agent.events import Turn
from agent.models.client import Model
from agent.policy import Permissions, Policy
from agent.task import DEFAULT_TASK, Kind, Task
from agent.workspace.version import Version
from inference.request import Message

Reading = Literal[Kind, "new_tests"]


class Pair(BaseModel, extra="forbid"):
    old: str
    new: str


class Intent(BaseModel, extra="forbid"):
    kind: Reading
    renamed_or_moved: list[Pair] = Field(json_schema_extra={"maxItems": limits.PLAN_STEPS})
    removes_code: bool
    changes_old_tests: bool
    must_not_change: list[str]


def _reading(kind: Reading, *pairs: tuple[str, str], **more: object) -> str:
    moved = [{"old": old, "new": new} for old, new in pairs]
    usual = {"removes_code": False, "changes_old_tests": False, "must_not_change": []}
    return json.dumps({"kind": kind, "renamed_or_moved": moved, **usual, **more})


_EXAMPLES = {
    "Give `resize` in images.py a quality argument": _reading("feature"),
    "Where is the timeout set? Don't modify anything.": _reading("question"),
    "Login fails for long names. Leave schema.sql alone.": _reading(
        "bug", must_not_change=["schema.sql"]
    ),
    "fetchAll is a poor name, use loadUsers": _reading("chore", ("fetchAll", "loadUsers")),
    "Drop the unused helper from db.js": _reading("chore", removes_code=True),
    "Get the test suite green": _reading("failing_tests"),
    "Sort by date instead, and update the tests to match": _reading(
        "feature", changes_old_tests=True
    ),
    "Take Cart and add_tax out of app.py, into shop.py": _reading(
        "chore", ("Cart", "shop.py"), ("add_tax", "shop.py"), removes_code=True
    ),
    "Describe how the cache works": _reading("question"),
    "Nothing checks `area` yet. Write a test for it.": _reading("new_tests"),
    "Something I pushed broke CI. What is it? Sort it out.": _reading("failing_tests"),
    "Make `Cart.add` reject a negative count": _reading("feature"),
    "Write tests for parse_date": _reading("new_tests"),
    'Change the title of the login page to "Welcome"': _reading("chore"),
    "Corrige l'arrondi dans taxe.py, sans toucher aux tests": _reading("bug"),
    "Rename get_user to find_user": _reading("chore", ("get_user", "find_user")),
    "Document the options in USAGE.md, as cli.py defines them": _reading("chore"),
}
_OF_TESTS = re.compile(r"test|\b(?:ci|build|suite|pipeline|specs?)\b", re.IGNORECASE)
# A fenced block is pasted code or output, and so can allow nothing.
_QUOTED = re.compile(r"^(`{3,}).*?(?:^\1`*[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
_OF_REMOVING = re.compile(r"\b(?:remove|delete|drop|get rid of|take out|swap)\b", re.IGNORECASE)
_KINDS = {
    "question": "A question, so nothing will be changed.",
    "bug": "A bug to fix.",
    "feature": "A feature to add.",
    "chore": "A change to make.",
    "failing_tests": "The tests are to pass.",
}


def read_task(
    text: str,
    earlier: Sequence[Turn],
    permissions: Permissions,
    version: Version,
    model: Model,
    events: EventEmitter,
) -> Task:
    """Returns the task with its policy. What the user forbade in an earlier turn still holds."""
    policy = Policy(permissions.edit_tests, permissions.may_delete, permissions.protected)
    if not text and not any(turn.task for turn in earlier):
        return Task(policy=policy)
    said = "\n".join([*(turn.task for turn in earlier), text])
    messages = [Message("system", prompts.render("intent"))]
    for words, answer in _EXAMPLES.items():
        messages += [Message("user", words), Message("assistant", answer)]
    now = text or DEFAULT_TASK
    request = prompts.render("follow_up", earlier=[turn.task for turn in earlier], task=now)
    intent = model.ask_json([*messages, Message("user", request)], Intent, "what the task asks")

    # The model's reading counts only where the user's words bear it out.
    forbidden = [name for name in intent.must_not_change if name.strip(" ./*") and name in said]
    protected = [f"/{path}" for path in Task(" ".join(forbidden)).named_files(version)]
    protected += [name for name in forbidden if _is_folder(name, version)]
    policy = replace(policy, protected=(*policy.protected, *protected))
    if not text:
        return Task(policy=policy)
    own_words = _QUOTED.sub("", text)
    mentions_tests = "test" in own_words.lower()
    kind: Kind = "chore" if intent.kind == "new_tests" else intent.kind
    kind = "bug" if kind == "failing_tests" and not _OF_TESTS.search(text) else kind
    policy = replace(
        policy,
        edit_tests=policy.edit_tests or (intent.changes_old_tests and mentions_tests),
        read_only=kind == "question",
    )
    details = [f"{pattern.removeprefix('/')} must not change" for pattern in policy.protected]
    details += ["Existing tests may change"] * policy.edit_tests
    events.step("plan", _KINDS[kind], details)
    only_tests = intent.kind == "new_tests" and mentions_tests
    must_remove = intent.removes_code and bool(_OF_REMOVING.search(own_words))
    pairs = _pairs(intent, text)
    return Task(text, kind, intent.removes_code, policy, pairs, only_tests, must_remove)


def _pairs(intent: Intent, text: str) -> tuple[tuple[str, str], ...]:
    listed = intent.renamed_or_moved if intent.kind in ("chore", "feature") else []
    pairs = dict.fromkeys((pair.old, pair.new) for pair in listed if pair.old != pair.new)
    return tuple(pair for pair in pairs if all(_has_word(text, name) for name in pair))


def _has_word(text: str, word: str) -> bool:
    return bool(word and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def _is_folder(name: str, version: Version) -> bool:
    return any(f"/{name.strip('/')}/" in f"/{path}" for path in version.files)
