"""Refuses a request that no model could serve. The client and the worker both call it."""

import math
from collections.abc import Iterator

from inference import limits
from inference.errors import InferenceError
from inference.request import Chat, Completion, Edit, Prompt, Raw, Request


def validate(request: Request) -> None:
    problem = next(_problems(request), None)
    if problem:
        raise InferenceError("invalid_request", problem)


def _problems(request: Request) -> Iterator[str]:
    if request.max_tokens is not None and request.max_tokens < 0:
        yield "max_tokens must be 0, which only warms the cache, or more."
    if request.temperature is not None and not 0 <= request.temperature <= limits.MAX_TEMPERATURE:
        yield f"temperature must be from 0 to {limits.MAX_TEMPERATURE:g}."
    if request.top_k is not None and request.top_k < 0:
        yield "top_k must be 0, which keeps every token, or more."
    if request.top_p is not None and not 0 <= request.top_p <= 1:
        yield "top_p must be from 0 to 1."

    yield from _too_many("stop strings", len(request.stop), limits.MAX_STOP_STRINGS)
    if not all(0 < len(stop) <= limits.MAX_STOP_CHARACTERS for stop in request.stop):
        yield f"A stop string must have from 1 to {limits.MAX_STOP_CHARACTERS:,} characters."

    yield from _prompt_problems(request.prompt)

    characters = sum(len(text) for _, text in _texts(request))
    yield from _too_many("characters", characters, limits.MAX_REQUEST_CHARACTERS)
    for name, text in _texts(request):
        try:
            text.encode()
        except UnicodeEncodeError as error:
            yield (
                f"{name} has half of a surrogate pair at character {error.start:,}. "
                "Split text between characters, not between UTF-16 units."
            )


def _prompt_problems(prompt: Prompt) -> Iterator[str]:
    if isinstance(prompt, Chat):
        if not prompt.messages:
            yield "A chat needs at least one message."
        yield from _too_many("messages", len(prompt.messages), limits.MAX_MESSAGES)
    elif isinstance(prompt, Completion):
        yield from _too_many("context files", len(prompt.context), limits.MAX_CONTEXT_FILES)
        if prompt.n_indent < 0:
            yield "n_indent must be 0 or more."
        if not 0 <= prompt.t_max_predict_ms < math.inf:
            yield "t_max_predict_ms must be 0, which sets no limit, or more."
    elif isinstance(prompt, Raw):
        if not isinstance(prompt.content, str):
            yield from _too_many("token ids", len(prompt.content), limits.MAX_REQUEST_CHARACTERS)
    elif not prompt.instruction.strip():
        yield "An edit needs an instruction. Say what to change."


def _too_many(things: str, count: int, limit: int) -> Iterator[str]:
    if count > limit:
        yield f"This request has {count:,} {things}, and the limit is {limit:,}."


def _texts(request: Request) -> Iterator[tuple[str, str]]:
    """Each text that a user wrote, with the name of its field."""
    prompt = request.prompt
    if isinstance(prompt, Chat):
        for index, message in enumerate(prompt.messages):
            yield f"messages[{index}].role", message.role
            yield f"messages[{index}].content", message.content
    elif isinstance(prompt, Edit):
        yield "text", prompt.text
        yield "instruction", prompt.instruction
        yield "path", prompt.path
    elif isinstance(prompt, Raw):
        if isinstance(prompt.content, str):
            yield "prompt", prompt.content
    else:
        yield "prefix", prompt.prefix
        yield "suffix", prompt.suffix
        yield "path", prompt.path
        for index, file in enumerate(prompt.context):
            yield f"context[{index}].path", file.path
            yield f"context[{index}].text", file.text
    for index, stop in enumerate(request.stop):
        yield f"stop[{index}]", stop
    yield "prediction", request.prediction
