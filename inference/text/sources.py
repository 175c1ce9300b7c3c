"""Gives the drafter the files that a conversation has read, escaped as in a JSON string.

A call that writes a file back escapes each line break and quote, so the tokens of the prompt's own
copy stop matching at every line.
"""

import json
import re
from array import array

from inference.request import Chat
from inference.text.token_cache import TokenCache
from inference.text.tokenizer import Tokenizer

MOST_CHARACTERS = 128_000  # of the latest messages
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|\N{RIGHTWARDS ARROW}|: | ?\| ?)", re.MULTILINE)


class DraftSources:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._token_cache = TokenCache(tokenizer)

    def encode(self, owner: str, chat: Chat) -> "array[int]":
        """Returns the escaped texts that the user and the tools gave, the latest first."""
        tokens, room = array("i"), MOST_CHARACTERS
        for message in reversed(chat.messages):
            if room and message.role in ("tool", "user") and "\n" in message.content:
                text = message.content[:room]
                room -= len(text)
                escaped = json.dumps(_unnumbered(text), ensure_ascii=False)[1:-1]
                tokens += array("i", self._token_cache.encode(escaped, owner, str(hash(escaped))))
        return tokens


def _unnumbered(text: str) -> str:
    """Removes the line numbers that agents' tools add, since the model leaves them out."""
    bare, numbered = _LINE_NUMBER.subn("", text)
    return bare if 2 * numbered > text.count("\n") else text
