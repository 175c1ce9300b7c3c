"""Qwen and SmolLM3 write each tool call as a JSON object between `<tool_call>` tags."""

from collections.abc import Mapping, Sequence

from inference.request import ToolCall
from inference.text.scanner import Reading, Scanner, Spelling
from inference.text.tools.dialect import CallSink, json_call_rules, read_json_call, write_json_call
from inference.text.tools.signature import Signature

OPEN, CLOSE = "<tool_call>", "</tool_call>"


class TaggedJson:
    markers = (OPEN, CLOSE)
    openers: Mapping[str, str] = {OPEN: "\n"}

    def write(self, calls: Sequence[ToolCall]) -> str:
        return "\n".join(f"{OPEN}\n{write_json_call(call)}\n{CLOSE}" for call in calls)

    def rules(self, tools: Sequence[Signature], spelling: Spelling, *, parallel: bool) -> list[str]:
        opening, closing = map(spelling.in_grammar, self.markers)
        more = rf'("\n" {opening} "\n" block)* "\n"?' if parallel else ""
        return [f"calls: block {more}", rf'block: call "\n" {closing}', *json_call_rules(tools)]

    def read(self, scanner: Scanner, tools: Sequence[Signature], sink: CallSink) -> Reading[None]:
        while True:
            yield from read_json_call(scanner, sink)
