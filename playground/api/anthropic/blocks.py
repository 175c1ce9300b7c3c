"""The content blocks of Anthropic's messages, and the conversation that they stand for."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field

from inference.request import Message, ToolCall
from playground.api.options import UNSEEN, text_as_list
from playground.parsing.reading import json_text
from playground.parsing.strict import Items, Lenient

SIGNATURE = "hotloop:"


def signature_of(hidden_reasoning: str) -> str:
    """Returns a thinking block's signature, which carries the reasoning that it doesn't show."""
    return SIGNATURE + base64.b64encode(hidden_reasoning.encode()).decode()


class Text(Lenient):
    type: Literal["text"]
    text: str


class Thinking(Lenient):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""
    signature: str = ""

    def reasoning(self) -> str:
        if not self.thinking and self.signature.startswith(SIGNATURE):
            with suppress(ValueError):  # a damaged one loses only the reasoning
                return base64.b64decode(self.signature.removeprefix(SIGNATURE)).decode()
        return self.thinking


class ToolUse(Lenient):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class ResultPart(Lenient):
    type: str
    text: str = ""
    tool_name: str = ""  # of a `tool_reference`, which loads a deferred tool

    def shown(self) -> str:
        if self.type == "tool_reference":
            return f"The tool {self.tool_name} is now available."
        return self.text if self.type == "text" else UNSEEN


class ToolResult(Lenient):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[Items[ResultPart] | None, text_as_list("text")] = None
    is_error: bool | None = None

    def message(self) -> Message:
        text = "\n\n".join(part.shown() for part in self.content or ())
        return Message(
            "tool", f"Error: {text}" if self.is_error else text, tool_call_id=self.tool_use_id
        )


class ToolReference(Lenient):
    type: Literal["tool_reference"]
    name: str


class ToolChange(Lenient):
    type: Literal["tool_addition", "tool_removal"]
    tool: ToolReference


Block = Annotated[Text | Thinking | ToolUse | ToolResult | ToolChange, Field(discriminator="type")]


class Turn(Lenient):
    role: Literal["user", "assistant", "system"]
    content: Annotated[Items[Block], text_as_list("text")] = Field(default_factory=list)
    clear_at: Literal["next_user_message", "never"] | None = None

    def messages(self) -> Iterator[Message]:
        """Yields each tool's result, and then the rest as one message."""
        blocks = self.content
        yield from (block.message() for block in blocks if isinstance(block, ToolResult))
        texts = [block.text for block in blocks if isinstance(block, Text)]
        reasoning = "".join(block.reasoning() for block in blocks if isinstance(block, Thinking))
        calls = tuple(
            ToolCall(block.id, block.name, json_text(block.input))
            for block in blocks
            if isinstance(block, ToolUse)
        )
        if texts or reasoning or calls:
            yield Message(self.role, "\n\n".join(texts), calls, reasoning)

    def tool_changes(self) -> Iterator[tuple[str, bool]]:
        """Yields each tool that this turn loads or removes, and whether it is then offered."""
        for block in self.content:
            if isinstance(block, ToolChange):
                yield block.tool.name, block.type == "tool_addition"
            elif isinstance(block, ToolResult):
                yield from ((part.tool_name, True) for part in block.content or ())
