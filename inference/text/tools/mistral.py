"""Mistral writes calls after `[TOOL_CALLS]`: as a JSON list in older models, by name in newer.

Where a template shows an id with each call, the model writes one too. Only the results that it is
shown later name that id: the client has its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from inference.request import ToolCall
from inference.text.grammar import literal
from inference.text.scanner import Reading, Scanner, Spelling
from inference.text.tools.dialect import CallSink, json_call_rules, read_json_call, write_json_call
from inference.text.tools.signature import Signature

OPEN, CALL_ID, ARGUMENTS = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"
_BEFORE_ID, _ID = ', "id": "', "/[A-Za-z0-9]{9}/"


class MistralList:
    markers = (OPEN,)
    openers: Mapping[str, str] = {OPEN: ""}

    def write(self, calls: Sequence[ToolCall]) -> str:
        objects = (write_json_call(call, f'{_BEFORE_ID}{call.id}"') for call in calls)
        return f"{OPEN}[{', '.join(objects)}]"

    def rules(self, tools: Sequence[Signature], spelling: Spelling, *, parallel: bool) -> list[str]:
        more = '(", " call)*' if parallel else ""
        call = json_call_rules(tools, rf'{literal(_BEFORE_ID)} {_ID} "\""')
        return [f'calls: " "? "[" call {more} "]"', *call]

    def read(self, scanner: Scanner, tools: Sequence[Signature], sink: CallSink) -> Reading[None]:
        while True:
            yield from read_json_call(scanner, sink)
            yield from scanner.until(_BEFORE_ID)
            sink.add_id((yield from scanner.until('"')))


@dataclass(frozen=True)
class MistralNamed:
    ids: bool

    markers: ClassVar = (OPEN, CALL_ID, ARGUMENTS)
    openers: ClassVar[Mapping[str, str]] = {OPEN: ""}

    def write(self, calls: Sequence[ToolCall]) -> str:
        return "".join(
            f"{OPEN}{call.name}{CALL_ID + call.id if self.ids else ''}{ARGUMENTS}{call.arguments}"
            for call in calls
        )

    def rules(self, tools: Sequence[Signature], spelling: Spelling, *, parallel: bool) -> list[str]:
        opening, call_id, arguments = map(spelling.in_grammar, self.markers)
        between = f"{call_id} {_ID} {arguments}" if self.ids else arguments
        each = (f"{literal(tool.name)} {between} {tool.grammar()}" for tool in tools)
        more = f"({opening} call)*" if parallel else ""
        return [f"calls: call {more}", f"call: {' | '.join(each)}"]

    def read(self, scanner: Scanner, tools: Sequence[Signature], sink: CallSink) -> Reading[None]:
        while True:
            name: list[str] = []
            marker = yield from scanner.stream(name.append, CALL_ID, ARGUMENTS)
            sink.begin_call("".join(name))
            if marker == CALL_ID:
                sink.add_id((yield from scanner.until(ARGUMENTS)))
            yield from scanner.json_object(sink.add_arguments)
            yield from scanner.until(OPEN)
