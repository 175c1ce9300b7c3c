"""Granite 3 writes its tool calls as one JSON list after `<|tool_call|>`."""

from collections.abc import Mapping, Sequence

from inference.request import ToolCall
from inference.text.scanner import Reading, Scanner, Spelling
from inference.text.tools.dialect import CallSink, json_call_rules, read_json_call, write_json_call
from inference.text.tools.signature import Signature

OPEN = "<|tool_call|>"


class GraniteList:
    markers = (OPEN,)
    openers: Mapping[str, str] = {OPEN: "[", "<tool_call>": "["}  # it often spells the second

    def write(self, calls: Sequence[ToolCall]) -> str:
        return f"{OPEN}[{', '.join(map(write_json_call, calls))}]"

    def rules(self, tools: Sequence[Signature], spelling: Spelling, *, parallel: bool) -> list[str]:
        more = '(", " call)*' if parallel else ""
        return [f'calls: call {more} "]"', *json_call_rules(tools)]

    def read(self, scanner: Scanner, tools: Sequence[Signature], sink: CallSink) -> Reading[None]:
        while True:
            yield from read_json_call(scanner, sink)
