"""Defines `Dialect`, a family's syntax for tool calls, and the parts that JSON dialects share."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from inference.request import ToolCall
from inference.text.grammar import literal
from inference.text.scanner import Reading, Scanner, Spelling
from inference.text.tools.signature import Signature

_BEFORE_NAME, _AFTER_NAME = '{"name": "', '", "arguments": '


class CallSink(Protocol):
    def begin_call(self, name: str) -> None: ...

    def add_arguments(self, text: str) -> None:
        """Takes the next piece of the JSON object of the latest call's arguments."""

    def add_id(self, text: str) -> None:
        """Takes the id that the model gave the latest call, in a dialect that has ids."""


class Dialect(Protocol):
    @property
    def markers(self) -> tuple[str, ...]:
        """The parts of its syntax that a vocabulary may have as control tokens."""

    @property
    def openers(self) -> Mapping[str, str]:
        """The markers that begin a reply's calls, the usual one first, and the text after each."""

    def write(self, calls: Sequence[ToolCall]) -> str:
        """Returns the calls as the family's template writes them."""

    def rules(self, tools: Sequence[Signature], spelling: Spelling, *, parallel: bool) -> list[str]:
        """Returns a grammar's rules, among them `calls` for all that follows an opener."""

    def read(self, scanner: Scanner, tools: Sequence[Signature], sink: CallSink) -> Reading[None]:
        """Parses the text that the rule `calls` matches, and passes the calls to the sink."""


def write_json_call(call: ToolCall, extra: str = "") -> str:
    return f"{_BEFORE_NAME}{call.name}{_AFTER_NAME}{call.arguments}{extra}}}"


def json_call_rules(tools: Sequence[Signature], extra: str = "") -> list[str]:
    """Returns the rule `call`, and for the Nth tool the rule `arguments_N`.

    A call is an object of a name, its arguments, and the `extra` expression.
    """
    each = (f"{literal(tool.name + _AFTER_NAME)} arguments_{n}" for n, tool in enumerate(tools))
    return [
        f'call: {literal(_BEFORE_NAME)} ({" | ".join(each)}) {extra} "}}"',
        *(f"arguments_{n}: {tool.grammar()}" for n, tool in enumerate(tools)),
    ]


def read_json_call(scanner: Scanner, sink: CallSink) -> Reading[None]:
    """Passes over all that stands before the next `call`, and reads its name and arguments."""
    yield from scanner.until(_BEFORE_NAME)
    sink.begin_call((yield from scanner.until(_AFTER_NAME)))
    yield from scanner.json_object(sink.add_arguments)
