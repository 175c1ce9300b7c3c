"""Qwen3-Coder writes a tool call as a tag for the function and a tag for each parameter.

A string stands as it is, and any other value as JSON, so only the schema tells them apart.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from inference.errors import InferenceError
from inference.request import ToolCall
from inference.text.grammar import json_value, literal
from inference.text.scanner import Reading, Scanner, Spelling
from inference.text.tools.dialect import CallSink
from inference.text.tools.signature import (
    ANNOTATIONS,
    PLAIN_OBJECT,
    Signature,
    json_types,
    property_schema,
    type_of,
)
from inference.text.tools.tagged import CLOSE, OPEN
from inference.validation import read_json

FUNCTION, END_FUNCTION = "<function=", "</function>\n"
PARAMETER, END_PARAMETER = "<parameter=", "</parameter>\n"
END_NAME = ">\n"
_PYTHON = {"True": "true", "False": "false", "None": "null"}  # as the template shows these


class QwenCoderXml:
    markers = (OPEN, CLOSE)
    openers: Mapping[str, str] = {OPEN: f"\n{FUNCTION}", FUNCTION: ""}  # it may skip the first

    def write(self, calls: Sequence[ToolCall]) -> str:
        return "\n".join(map(_write, calls))

    def rules(self, tools: Sequence[Signature], spelling: Spelling, *, parallel: bool) -> list[str]:
        opening, closing = map(spelling.in_grammar, self.markers)
        more = rf'("\n" {opening} {literal(self.openers[OPEN])} call)* "\n"?' if parallel else ""
        each = (f"{literal(tool.name + END_NAME)} {_parameters(tool)}" for tool in tools)
        return [
            f"calls: call {more}",
            f"call: ({' | '.join(each)}) {literal(END_FUNCTION)} {closing}",
            rf"any_parameter: /{PARAMETER}[^<>\n]{{1,100}}>\n/ text_value",
            rf"text_value[lazy]: /(?s:.*)\n/? {literal(END_PARAMETER)}",
        ]

    def read(self, scanner: Scanner, tools: Sequence[Signature], sink: CallSink) -> Reading[None]:
        while True:
            name = yield from scanner.until(END_NAME)
            sink.begin_call(name)
            yield from _read_parameters(scanner, next(t for t in tools if t.name == name), sink)
            yield from scanner.until(FUNCTION)


class _Value:
    """How one parameter's value is written, which its grammar and its reader must agree on."""

    def __init__(self, tool: Signature, name: str) -> None:
        self._tool, self._name = tool, name
        stated = tool.schema.get("properties", {}).get(name)
        stated = stated if isinstance(stated, dict) else {}
        self._types = json_types(stated, tool.schema)
        textual = self._types <= {"string", "null"}
        choices = [stated["const"]] if "const" in stated else stated.get("enum", [])
        self._choices = choices if textual and all(map(_is_word, choices)) else []
        # Bare text can't be held to a pattern or a length, so a strict tool has those in quotes.
        held = self._choices or (textual and stated.keys() <= {"type", *ANNOTATIONS})
        self._as_json = "string" not in self._types or (tool.strict and not held)

    def grammar(self) -> str:
        end = literal(f"\n{END_PARAMETER}")
        if self._as_json:
            schema, strict = property_schema(self._tool.schema, self._name), self._tool.strict
            value = json_value(schema, strict=strict, one_line=True)
            python = ' | "True" | "False"' if self._types == {"boolean"} and not strict else ""
            return f"({value}{python}) {end}"
        words = [literal("null" if choice is None else choice) for choice in self._choices]
        return f"({' | '.join(words)}) {end}" if words else "text_value"

    def read(self, scanner: Scanner, sink: CallSink) -> Reading[None]:
        if (yield from scanner.opens(END_PARAMETER)):
            sink.add_arguments('""')
        elif self._types == {"string"} and not self._as_json:
            sink.add_arguments('"')
            yield from scanner.stream(
                lambda text: sink.add_arguments(_json(text)[1:-1]), f"\n{END_PARAMETER}"
            )
            sink.add_arguments('"')
        else:
            text = yield from scanner.until(f"\n{END_PARAMETER}")
            value = _PYTHON.get(text, text)
            sink.add_arguments(value if self._as_json or self._is_other(value) else _json(text))

    def _is_other(self, text: str) -> bool:
        """Returns whether the text is JSON of a type, other than string, that the schema takes."""
        try:
            name = type_of(read_json(text))
        except ValueError:
            return False
        return name in self._types - {"string"} or (name == "integer" and "number" in self._types)


def _is_word(choice: Any) -> bool:
    return choice is None or (isinstance(choice, str) and not {"\n", "<"} & {*choice})


def _parameters(tool: Signature) -> str:
    schema = tool.schema
    properties, required = schema.get("properties", {}), schema.get("required", [])
    plain = schema.keys() <= PLAIN_OBJECT and {*required} <= properties.keys()
    if not (plain and all(END_NAME not in name for name in properties)):
        if tool.strict:
            raise InferenceError(
                "invalid_request",
                f"This model writes each argument in a tag of its own, so it can't be held to the "
                f"schema of {tool.name}. Give that only properties at its top, or turn strict off.",
            )
        return "any_parameter*"
    if not properties and schema.get("additionalProperties") is not False and not tool.strict:
        return "any_parameter*"
    return " ".join(
        f"({literal(PARAMETER + name + END_NAME)} {_Value(tool, name).grammar()})"
        + ("" if name in required else "?")
        for name in properties
        if properties[name] is not False
    )


def _read_parameters(scanner: Scanner, tool: Signature, sink: CallSink) -> Reading[None]:
    separator = ""
    sink.add_arguments("{")
    while (yield from scanner.opens(PARAMETER, END_FUNCTION)) == PARAMETER:
        name = yield from scanner.until(END_NAME)
        sink.add_arguments(f"{separator}{_json(name)}: ")
        yield from _Value(tool, name).read(scanner, sink)
        separator = ", "
    if not scanner.closed:
        sink.add_arguments("}")


def _write(call: ToolCall) -> str:
    values = {
        name: value if isinstance(value, str) else _json(value)
        for name, value in json.loads(call.arguments).items()
    }
    tags = (f"{PARAMETER}{name}{END_NAME}{text}\n{END_PARAMETER}" for name, text in values.items())
    return f"{OPEN}\n{FUNCTION}{call.name}{END_NAME}{''.join(tags)}{END_FUNCTION}{CLOSE}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
