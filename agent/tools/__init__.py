"""Lists the model's tools. Each is a plain function that takes the `RunState` first.

The model is shown a tool's docstring and its other parameters. A tool returns what the model is
told, or raises `AgentError` with the reason for refusing.
"""

import inspect
import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError, create_model

from agent.errors import AgentError
from agent.models.client import schema_of
from agent.state import RunState
from agent.tools import answer, browse, commands, edit, files, plan
from agent.tools.repair import search
from inference.request import Tool, ToolCall

TOOLS: dict[str, Callable[..., str]] = {
    "list": browse.list_files,
    "read": browse.read,
    "search": browse.search,
    "plan": plan.plan,
    "edit": edit.edit,
    "write": edit.write,
    "replace": files.replace,
    "rename": files.rename,
    "move": files.move,
    "delete": files.delete,
    "run": commands.run,
    "test": commands.test,
    "repair": search.repair,
    "answer": answer.answer,
}


def _arguments(function: Callable[..., str]) -> type[BaseModel]:
    _, *parameters = inspect.signature(function).parameters.values()
    fields: dict[str, Any] = {
        p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
    }
    return create_model(function.__name__, **fields)


_ARGUMENTS = {name: _arguments(function) for name, function in TOOLS.items()}
DESCRIPTIONS = tuple(
    Tool(name, " ".join((TOOLS[name].__doc__ or "").split()), json.dumps(schema_of(arguments)))
    for name, arguments in _ARGUMENTS.items()
)


def call_tool(state: RunState, call: ToolCall) -> str:
    if call.name not in TOOLS:
        raise AgentError(f"There is no tool {call.name[:40]!r}. Use one of {', '.join(TOOLS)}.")
    try:
        arguments = _ARGUMENTS[call.name].model_validate_json(call.arguments.strip() or "{}")
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "arguments"
        raise AgentError(f"The call of {call.name} is wrong: {place}: {first['msg']}.") from None
    return TOOLS[call.name](state, **dict(arguments))
