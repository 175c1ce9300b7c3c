"""Asks the model what the user's words ask for and allow. It sees nothing else of the project."""

import json
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from agent import prompts
from agent.events import Turn
from agent.journal import Journal
from agent.models.asking import Model
from agent.policy import Permissions, Policy
from agent.task import Kind, Task
from agent.workspace.version import Version
from inference.request import Message


class Intent(BaseModel):
    model_config = ConfigDict(extra="forbid")

    kind: Kind
    removes_code: bool
    changes_old_tests: bool
    must_not_change: list[str]


_EXAMPLES: list[tuple[str, Kind, bool, bool, list[str]]] = [
    ("Give `resize` in images.py a quality argument", "feature", False, False, []),
    ("Where is the timeout set? Don't modify anything.", "question", False, False, []),
    ("Login fails for long names. Leave schema.sql alone.", "bug", False, False, ["schema.sql"]),
    ("Drop the unused helper from db.js", "chore", True, False, []),
    ("Get the test suite green", "failing_tests", False, False, []),
    ("Sort by date instead, and update the tests to match", "feature", False, True, []),
    ("Describe how the cache works", "question", False, False, []),
    ("Write a test for `area` in test_shapes.py", "chore", False, False, []),
    ("Corrige l'arrondi dans taxe.py, sans toucher aux tests", "bug", False, False, []),
    ("Document the options in USAGE.md, as cli.py defines them", "chore", False, False, []),
]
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
    journal: Journal,
) -> Task:
    """Returns the task with its policy. What the user forbade in an earlier turn still holds."""
    policy = Policy(permissions.edit_tests, permissions.may_delete, permissions.protected)
    if not text:
        return Task(policy=policy)
    said = "\n".join([*(turn.task for turn in earlier), text])
    messages = [Message("system", prompts.render("intent"))]
    for words, *fields in _EXAMPLES:
        answer = json.dumps(dict(zip(Intent.model_fields, fields, strict=True)))
        messages += [Message("user", words), Message("assistant", answer)]
    request = prompts.render("follow_up", earlier=[turn.task for turn in earlier], task=text)
    intent = model.ask_json([*messages, Message("user", request)], Intent, "what the task asks")

    # The model's reading counts only where the user's words bear it out.
    forbidden = [name for name in intent.must_not_change if name.strip(" ./*") and name in said]
    protected = [f"/{path}" for path in Task(" ".join(forbidden)).named_files(version)]
    protected += [name for name in forbidden if _is_folder(name, version)]
    mentions_tests = "test" in text.lower()
    kind = "bug" if intent.kind == "failing_tests" and not mentions_tests else intent.kind
    policy = replace(
        policy,
        edit_tests=policy.edit_tests or (intent.changes_old_tests and mentions_tests),
        protected=(*policy.protected, *protected),
        read_only=kind == "question",
    )
    details = [f"{pattern.removeprefix('/')} must not change" for pattern in policy.protected]
    details += ["Existing tests may change"] * policy.edit_tests
    journal.step("plan", _KINDS[kind], details)
    return Task(text, kind, intent.removes_code, policy)


def _is_folder(name: str, version: Version) -> bool:
    return any(f"/{name.strip('/')}/" in f"/{path}" for path in version.files)
