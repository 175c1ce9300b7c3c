"""Reads a reply that is one JSON call without `<tool_call>` tags, as Qwen2.5-Coder writes.

It counts only at a reply's very start, and only with the name of one of the tools. So other JSON
stays text, and so does a call that an answer quotes.
"""

from collections.abc import Sequence

from inference.text.grammar import literal
from inference.text.scanner import SPACE, Reading, Scanner
from inference.text.tools.dialect import CallSink
from inference.text.tools.signature import Signature

_WRAPPERS = ("```json\n", "```\n", "<tools>\n")


def rules(tools: Sequence[Signature]) -> list[str]:
    """Returns the rule `bare_call` and its parts, which need those of `json_call_rules`."""
    each = (f"bare_{n} arguments_{n}" for n in range(len(tools)))
    return [
        f'bare_call: ({" | ".join(each)}) "}}"',
        rf"WRAPPER: /[ \t\r\n]*/ ({_one_of(_WRAPPERS)})?",
        *(f"bare_{n}[lazy]: WRAPPER ({_one_of(_heads(tool))})" for n, tool in enumerate(tools)),
    ]


def read(scanner: Scanner, tools: Sequence[Signature], sink: CallSink) -> Reading[bool]:
    """Reads the bare call that comes next, and returns whether one did."""
    names = {
        wrapper + head: tool.name
        for tool in tools
        for head in _heads(tool)
        for wrapper in ("", *_WRAPPERS)
    }
    if found := (yield from scanner.opens(*names, after=SPACE)):
        sink.begin_call(names[found])
        yield from scanner.json_object(sink.add_arguments)
    return bool(found)


def _heads(tool: Signature) -> list[str]:
    """Returns what stands before the arguments: on one line, or indented by two or four."""
    gaps = ("", "\n  ", "\n    ")
    return [f'{{{gap}"name": "{tool.name}",{gap or " "}"arguments": ' for gap in gaps]


def _one_of(texts: Sequence[str]) -> str:
    return " | ".join(map(literal, texts))
