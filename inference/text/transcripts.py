"""Remembers recent conversations as the very tokens that the model read and wrote.

A client sends a reply back respelt: trimmed, with its arguments serialised anew and its reasoning
dropped. Rendered afresh, that would differ from what the KV cache holds, and be prefilled again.
"""

import hashlib
import json
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from inference import limits
from inference.request import Message, ToolCall
from inference.text.lru import LruCache
from inference.text.tools.signature import Signature


@dataclass(frozen=True)
class Transcript:
    tokens: Sequence[int]  # up to the end of the last reply, without its end token
    reasoning_tokens: int  # of those, which a fresh rendering might leave out
    call_ids: Sequence[str]  # that the model wrote for that reply's calls, as Mistral's do


def first_key(owner: str, *beginning: object) -> bytes:
    """Returns the key of what a conversation begins with. No key is shared between owners."""
    return _digest(b"", repr((owner, beginning)))


def next_key(tools: Mapping[str, Signature], key: bytes, message: Message) -> bytes:
    """Returns the key of a conversation with one more message, however a reply is spelt."""
    text = message.content.strip() if message.role == "assistant" else message.content
    calls = [(call.name, _canonical(call, tools)) for call in message.tool_calls]
    return _digest(key, repr((message.role, calls)) + text)


class Transcripts(LruCache[bytes, Transcript]):
    def __init__(self) -> None:
        super().__init__(limits.CACHED_TOKENS)

    def add(
        self, key: bytes, tokens: Sequence[int], reasoning: int = 0, call_ids: Sequence[str] = ()
    ) -> None:
        size = len(tokens) + 128  # for its key and objects
        self.put(key, Transcript(array("i", tokens), reasoning, call_ids), size)


def _digest(key: bytes, text: str) -> bytes:
    return hashlib.sha256(key + text.encode()).digest()


def _canonical(call: ToolCall, tools: Mapping[str, Signature]) -> str:
    """Returns a call's arguments in one spelling, however the client sent them back."""
    # A client may reorder keys, change spaces and escapes, write 1.0 as 1, and add defaults.
    defaults = tools[call.name].defaults if call.name in tools else {}
    try:
        arguments = json.loads(call.arguments or "{}", parse_float=_number)
        whole = defaults | arguments if isinstance(arguments, dict) else arguments
        return json.dumps(whole, sort_keys=True)
    except (ValueError, RecursionError):
        return call.arguments


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number
