"""Turns a chat into its prompt, and into the format that its reply must take."""

import json
import re
from array import array
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate

from inference import limits
from inference.request import Chat, Message, Tool
from inference.text.chat_input import FILLER, ConversationAdapter, tidy
from inference.text.chat_output import ChatOutputFormat, Remember
from inference.text.scanner import Spelling
from inference.text.template import ChatTemplate, probe
from inference.text.token_cache import TokenCache
from inference.text.tokenizer import Tokenizer
from inference.text.tools.signature import Signature
from inference.text.transcripts import Transcript, Transcripts, first_key, next_key

_NOTHING = Transcript((), 0, ())
MOST_CHARACTERS = 128_000  # of the latest messages
_LINE_NUMBER = re.compile(r"^ *\d+(?:\t|\N{RIGHTWARDS ARROW}|: | ?\| ?)", re.MULTILINE)


@dataclass(frozen=True)
class ChatPrompt:
    tokens: list[int]
    form: ChatOutputFormat
    remember: Remember


class ChatFormat:
    """Encodes chats. A chat that goes on from one of our replies extends that reply's tokens."""

    def __init__(self, template: ChatTemplate, tokenizer: Tokenizer, context: int) -> None:
        self._template, self._tokenizer, self._context = template, tokenizer, context
        self.capabilities = probe(template, tokenizer)
        self._adapter = ConversationAdapter(self.capabilities, tokenizer)
        self._transcripts = Transcripts()
        self._signatures = lru_cache(limits.CACHED_TOOL_SETS)(_signatures)

    def encode_question(self, text: str) -> list[int]:
        """Returns the prompt of a conversation that is one message from the user."""
        turns = self._adapter.turns([Message("user", text)])
        return self._tokenizer.encode_markup(self._template.render(turns))

    def encode(self, owner: str, chat: Chat) -> ChatPrompt:
        switches = [value for _, value in chat.template_options]
        reasoning = (any(switches) if switches else chat.reasoning) and not chat.prefill
        messages = tidy(chat.messages)
        start = first_key(owner, chat.tools, chat.response_format, reasoning)
        signatures = self._signatures(owner, chat.tools)
        key_after = partial(next_key, {tool.name: tool for tool in signatures})
        keys = list(accumulate(messages, key_after, initial=start))[1:]

        earlier, markup = self._continuation(messages, keys, reasoning)
        tokens = [*earlier.tokens, *self._tokenizer.encode_markup(markup)]
        # Old reasoning is kept only while it takes less room than is left.
        if earlier is _NOTHING or earlier.reasoning_tokens >= self._context - len(tokens):
            instructions = self._adapter.instructions(chat, reasoning=reasoning)
            turns, tools = (
                self._adapter.turns(messages, instructions),
                self._adapter.tools(chat.tools),
            )
            earlier, markup = _NOTHING, self._template.render(turns, tools, reasoning=reasoning)
            tokens = self._encode_by_turn(owner, markup)

        style = self.capabilities.reasoning
        opened = style is not None and markup.rstrip().endswith(style.opening)
        if chat.prefill:
            if style and opened:
                tokens += self._tokenizer.encode_markup(style.closing)
            tokens += self._tokenizer.encode_continuation(chat.prefill)
            style, opened = None, False

        def remember(reply: Message, written: Transcript) -> None:
            self._transcripts.add(
                key_after(keys[-1], reply),
                [*tokens, *written.tokens],
                earlier.reasoning_tokens + written.reasoning_tokens,
                written.call_ids,
            )

        dialect, spelling = self.capabilities.dialect, Spelling(self._tokenizer.controls)
        signatures = list(map(Signature, chat.narrowed_tools)) or signatures
        form = ChatOutputFormat(chat, signatures, dialect, spelling, style, reasoning, opened)
        return ChatPrompt(tokens, form, remember)

    def _encode_by_turn(self, owner: str, markup: str) -> list[int]:
        """Tokenises only the turns that the owner hasn't sent lately. No token spans two turns."""
        end = self.capabilities.end_of_turn
        tokens: list[int] = []
        for turn in re.split(rf"(?={re.escape(end)})(?<=\S)", markup) if end else [markup]:
            key = first_key(owner, turn)
            known = self._transcripts.get(key)
            ids = known.tokens if known else self._tokenizer.encode_markup(turn)
            self._transcripts.add(key, ids)
            tokens += ids
        return tokens

    def _continuation(
        self, messages: list[Message], keys: list[bytes], reasoning: bool
    ) -> tuple[Transcript, str]:
        """Returns the transcript up to our latest reply, and the markup of all that follows it."""
        end = self.capabilities.end_of_turn
        if not end:
            return _NOTHING, ""
        for index in reversed(range(len(messages) - 1)):
            earlier = self._transcripts.get(keys[index])
            if earlier and messages[index + 1].role != "assistant":
                break
        else:
            return _NOTHING, ""
        # What follows the reply is the same after a short conversation as after the real one.
        # A template that moves the system message to the user's latest would show it again.
        stays = messages[0].role == "system" and self.capabilities.system_with_results
        system = messages[:1] if stays else []
        short = [*system, Message("user", FILLER), messages[index]]
        before = self._template.render(self._adapter.turns(short), reasoning=reasoning, ask=False)
        if not before.rstrip().endswith(end):
            return _NOTHING, ""
        turns = self._adapter.turns(short + messages[index + 1 :], call_ids=earlier.call_ids)
        whole = self._template.render(turns, reasoning=reasoning)
        return earlier, end + whole.split(end, before.count(end))[-1]


def _signatures(_owner: str, tools: tuple[Tool, ...]) -> list[Signature]:
    """Wraps the tools. The cache is keyed by owner, or a quick answer would reveal another's."""
    return list(map(Signature, tools))


class DraftSources:
    """Gives the drafter the files that a conversation has read, escaped as in a JSON string.

    A call that writes a file back escapes each line break and quote, so the tokens of the prompt's
    own copy stop matching at every line.
    """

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
