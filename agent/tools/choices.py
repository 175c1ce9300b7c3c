"""The calls that make sense next. Hotloop's workers hold the model to them with a grammar.

A small model can choose among real tools and real paths. After it wastes a call, it is held to
the one call that leads on. The policy doesn't depend on any of this.
"""

import json
from typing import Any

from agent import limits
from agent.tools import DESCRIPTIONS
from agent.tools.files import stays
from agent.tools.work import Work
from agent.workspace.code.definitions import definitions
from agent.workspace.version import is_test
from inference.request import Tool

Schema = dict[str, Any]
Narrowing = dict[str, Schema]  # a parameter's schema, by its name

_SCHEMAS: dict[str, Schema] = {tool.name: json.loads(tool.parameters) for tool in DESCRIPTIONS}
_NEW_PATH = {"type": "string", "pattern": r"^[\w.][\w.@+-]*(/[\w.@+-]+)*$", "maxLength": 200}
_NAME = {"type": "string", "pattern": r"^[\w$]+(\.[\w$]+)?$", "maxLength": 100}
# One line, since a small model otherwise writes the code here, without the file before it.
_SENTENCES = {
    "type": "string",
    "pattern": r"^[^\n\t]+$",
    "maxLength": limits.INSTRUCTION_CHARACTERS,
}
_ACCOUNT = {"type": "string", "minLength": 1, "maxLength": limits.ACCOUNT_CHARACTERS}


def choices(work: Work, *, strict: bool) -> tuple[Tool, ...]:
    looking = {} if strict else _looking(work)
    if work.task.kind == "question":
        allowed = {**looking, "answer": {}}
    elif work.steps:
        allowed = {} if strict else {**looking, **_planning(work), **_exact(work)}
        for step in reversed(work.steps[: 1 if strict else None]):
            allowed[step.tool] = _for_step(work, step.tool, step.path)
    elif not work.has_plan:
        is_known = work.scope and len(work.version.files) <= limits.FILES_ALWAYS_MAPPED
        allowed = {**({} if is_known else looking), **_planning(work)}
    elif work.objection or work.harm(work.test().outcome):
        allowed = {**looking, **_planning(work), **_mending(work), "answer": {"text": _ACCOUNT}}
        if work.objection and strict:
            del allowed["answer"]
    else:  # a small model would plan the same again. The review says if more is needed
        allowed = {**looking, "answer": {"text": _ACCOUNT}}
    return tuple(_narrowed(name, narrowing) for name, narrowing in allowed.items())


def _narrowed(name: str, narrowing: Narrowing) -> Tool:
    schema = _SCHEMAS[name]
    properties = {key: own for key, own in (schema["properties"] | narrowing).items() if own}
    required = [*schema.get("required", ())]
    required += [
        key for key, own in properties.items() if own.get("minItems") and key not in required
    ]
    narrowed = schema | {"properties": properties, "required": required}
    return Tool(name, parameters=json.dumps(narrowed))


def _one_of(paths: list[str]) -> Schema:
    return {"enum": paths} if len(paths) <= limits.PATHS_IN_GRAMMAR else {"type": "string"}


def _writable(work: Work) -> list[str]:
    policy, version = work.task.policy, work.version
    paths = (path for path in version.files if path not in work.dead_ends)
    if work.dead_ends or work.task.trusts_tests:  # the cause of a bug is being sought
        paths = (path for path in paths if not is_test(path))
    return [path for path in paths if not policy.path_problem(path, version)]


def _looking(work: Work) -> dict[str, Narrowing]:
    tools: dict[str, Narrowing] = {"search": {}, "run": {}}
    if unseen := [path for path in work.version.files if path not in work.seen]:
        is_long = any(len(work.version.text(path)) > limits.RESULT_CHARACTERS for path in unseen)
        tools["read"] = {"path": _one_of(unseen)} | ({} if is_long else {"line": {}})
    if len(work.version.files) > limits.FILES_ALWAYS_MAPPED:
        tools["list"] = {}
    return tools


def _planning(work: Work) -> dict[str, Narrowing]:
    scope = [] if work.has_plan or work.dead_ends else work.scope
    new = [path for path in scope if path not in work.version]
    paths: dict[str, Schema] = (
        {"write": _one_of(new)} if new else {} if scope else {"write": _NEW_PATH}
    )
    if writable := [path for path in _writable(work) if not scope or path in scope]:
        paths |= dict.fromkeys(("edit", "rename", "move"), _one_of(writable))
        if work.task.policy.may_delete and work.task.may_remove:
            paths["delete"] = _one_of(writable)
    steps = [
        {
            "type": "object",
            "properties": {"goal": _SENTENCES, "tool": {"const": tool}, "path": path},
            "required": ["goal", "tool", "path"],
            "additionalProperties": False,
        }
        for tool, path in paths.items()
    ]
    listed = {"items": {"anyOf": steps}, "minItems": 1, "maxItems": len(scope) or limits.PLAN_STEPS}
    return {"plan": {"steps": {"type": "array", **listed}}}


def _for_step(work: Work, tool: str, path: str) -> Narrowing:
    here: Narrowing = {"path": {"const": path}}
    if tool == "edit":
        is_long = work.version.text(path).count("\n") > limits.WHOLE_FILE_LINES
        return here | {"instruction": _SENTENCES} | ({} if is_long else {"where": {}})
    if tool == "write":
        return here | {"instruction": _SENTENCES}
    if tool == "move":
        tops = [d.name for d in definitions(path, work.version.text(path)) if "." not in d.name]
        names = {"type": "array", "items": {"enum": tops}, "maxItems": len(tops)} if tops else {}
        names |= {"minItems": 1} if names and stays(work, path) else {}
        return here | {"to": _NEW_PATH, "names": names}
    if tool == "rename":
        return {"old": _NAME, "new": _NAME}
    return here if tool == "delete" else {}


def _exact(work: Work) -> dict[str, Narrowing]:
    planned = [step.path for step in work.steps if step.tool in ("edit", "write")]
    return {"replace": {"path": _one_of(planned)}, "test": {}} if planned else {}


def _mending(work: Work) -> dict[str, Narrowing]:
    tools: dict[str, Narrowing] = {}
    if writable := _writable(work):
        tools["edit"] = {"path": _one_of(writable), "instruction": _SENTENCES}
    if work.project.runner.is_pytest and (work.concerned or work.test().outcome.failures):
        tools["repair"] = {}
    return tools
