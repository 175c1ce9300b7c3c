"""The tools of a response: functions, free-form tools, and namespaces that group them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from inference.limits import MAX_REQUEST_CHARACTERS, MAX_TOOLS
from inference.request import Tool
from playground.api.chat import Function
from playground.api.openai.responses.items import full_name
from playground.parsing.reading import at_most, check_count, json_text
from playground.parsing.strict import Items, Lenient, Strict

ONE_STRING = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}


class FunctionTool(Function):
    model_config = ConfigDict(extra="ignore")

    type: Literal["function"]


class InputFormat(Strict):
    type: Literal["text", "grammar"]
    syntax: str | None = None
    definition: str | None = None


class CustomTool(Lenient):
    """A tool that takes free text. The model calls it as a function of one string."""

    type: Literal["custom"]
    name: str
    description: str | None = None
    format: InputFormat | None = None

    def tool(self) -> Tool:
        description = self.description or ""
        if self.format and self.format.definition:
            description += f"\nWrite `input` in this grammar:\n{self.format.definition}"
        return Tool(self.name, description, json_text(ONE_STRING))


class Namespace(Lenient):
    type: Literal["namespace"]
    name: str
    description: str | None = None
    tools: Annotated[
        Items[Annotated[FunctionTool | CustomTool, Field(discriminator="type")]],
        at_most(MAX_TOOLS, "tools"),
    ]


def _refuse_web_search(tool: Any) -> Any:
    """Refuses the web_search tool, which Codex offers unless it is told not to."""
    if isinstance(tool, dict) and tool.get("type") == "web_search":
        raise ValueError(
            'Hotloop has no web_search tool. Leave it out: in Codex, set web_search = "disabled".'
        )
    return tool


AnyTool = Annotated[
    FunctionTool | CustomTool | Namespace,
    Field(discriminator="type"),
    BeforeValidator(_refuse_web_search),
]


def _check_namespaces(tools: list[AnyTool]) -> list[AnyTool]:
    """Counts what `flattened` would build: each member repeats its namespace's texts."""
    groups = [tool for tool in tools if isinstance(tool, Namespace)]
    check_count(len(tools) + sum(len(group.tools) - 1 for group in groups), MAX_TOOLS, "tools")
    repeated = sum(len(g.tools) * (len(g.name) + len(g.description or "")) for g in groups)
    check_count(repeated, MAX_REQUEST_CHARACTERS, "characters")
    return tools


Tools = Annotated[Items[AnyTool], at_most(MAX_TOOLS, "tools"), AfterValidator(_check_namespaces)]


@dataclass(frozen=True)
class OfferedTool:
    """A tool as the model sees it, with what the client calls it."""

    tool: Tool
    declared: FunctionTool | CustomTool
    namespace: str | None = None


def flattened(tools: list[AnyTool]) -> Iterator[OfferedTool]:
    for declared in tools:
        if not isinstance(declared, Namespace):
            yield OfferedTool(declared.tool(), declared)
            continue
        for member in declared.tools:
            tool = member.tool()
            description = f"{declared.description or ''}\n{tool.description}".strip()
            tool = replace(tool, name=full_name(declared.name, tool.name), description=description)
            yield OfferedTool(tool, member, declared.name)
