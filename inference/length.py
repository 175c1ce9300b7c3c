"""Refuses a prompt that is far too long for the model, without tokenising all of it."""

from collections.abc import Callable, Iterable

from inference import limits
from inference.errors import PromptTooLongError
from inference.request import Chat, Edit, Raw, Request

MORE_ROOM = "start with a longer --context, or with a model that holds more."
AVERAGE_TOKEN = 4  # characters
_MANY_TEXTS = 500
_SLACK = 1.01  # a text that is tokenised in pieces has a few more tokens than it has whole


def is_large(request: Request) -> bool:
    """Returns whether checking and encoding the request would hold up an event loop."""
    return len(_texts(request)) > _MANY_TEXTS or _size(request) > limits.LONG_PROMPT_CHARACTERS


def _size(request: Request) -> int:
    """Returns how many characters or token ids the model must read. A completion is cut to fit."""
    return len(_token_ids(request)) + sum(map(len, _texts(request)))


def check_length(request: Request, context: int) -> None:
    """Raises `PromptTooLongError` if the length alone shows that the prompt can't fit."""
    most, length = _most_tokens(request, context), _size(request)
    if len(_token_ids(request)) > most:
        raise too_many_tokens(length, context)
    if length > most * limits.CHARACTERS_PER_TOKEN:
        raise _too_many_characters(length, length // AVERAGE_TOKEN, context)


def check_start(
    request: Request, context: int, pieces: Callable[[str], Iterable[tuple[int, list[int]]]]
) -> None:
    """Tokenises a long prompt piece by piece, and refuses it as soon as its start is too long.

    pieces: yields the characters and the tokens of each piece of a text.
    """
    check_length(request, context)
    most, length = _most_tokens(request, context), _size(request)
    if length <= max(most * AVERAGE_TOKEN, limits.LONG_PROMPT_CHARACTERS):
        return
    characters = tokens = 0
    for text in _texts(request):
        for count, piece in pieces(text):
            characters, tokens = characters + count, tokens + len(piece)
            if tokens > most * _SLACK:
                raise _too_many_characters(length, length * tokens // characters, context)


def too_many_tokens(tokens: int, context: int) -> PromptTooLongError:
    return _refusal(f"{tokens:,} tokens", tokens, context)


def _most_tokens(request: Request, context: int) -> int:
    """Clients count a prompt's tokens to learn how far over the context it is."""
    return max(context, limits.MAX_COUNTED_TOKENS) if request.count_only else context


def _too_many_characters(characters: int, tokens: int, context: int) -> PromptTooLongError:
    return _refusal(f"{characters:,} characters, or about {tokens:,} tokens,", tokens, context)


def _refusal(amount: str, tokens: int, context: int) -> PromptTooLongError:
    message = f"This prompt has {amount} and the model holds {context:,}."
    return PromptTooLongError(f"{message} Shorten it, or {MORE_ROOM}", tokens, context)


def _token_ids(request: Request) -> tuple[int, ...]:
    content = request.prompt.content if isinstance(request.prompt, Raw) else ""
    return () if isinstance(content, str) else content


def _texts(request: Request) -> list[str]:
    """Earlier reasoning is left out, as templates leave it out."""
    match request.prompt:
        case Raw(str(content)):
            return [content]
        case Edit(text, instruction):
            return [instruction, text]
        case Chat(messages, tools, prefill=prefill):
            return [
                *(message.content for message in messages),
                *(call.arguments for message in messages for call in message.tool_calls),
                *(text for tool in tools for text in (tool.description, tool.parameters)),
                prefill,
            ]
    return []
