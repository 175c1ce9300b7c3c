"""Errors in OpenAI's form, which llama.cpp has too."""

from typing import Any

from inference.errors import InferenceError, PromptTooLongError
from playground.api.errors import MORE_ROOM, status_of
from playground.parsing.reading import InvalidInputError

TYPES = {401: "authentication_error", 429: "rate_limit_error"}


def error_body(error: InferenceError) -> dict[str, Any]:
    status, message = status_of(error.code), str(error)
    if isinstance(error, PromptTooLongError):  # agents look for these words, and then compact
        message = (
            f"This model's maximum context length is {error.context} tokens, and the prompt "
            f"resulted in {error.prompt_tokens} tokens. {MORE_ROOM}"
        )
    kind = TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    param = error.field if isinstance(error, InvalidInputError) else None
    return {"error": {"message": message, "type": kind, "param": param, "code": error.code}}


def response_error_body(error: InferenceError) -> dict[str, Any]:
    """Returns the error as /v1/responses words it: Codex knows a full context only by its code."""
    body = error_body(error)
    if error.code == "prompt_too_long":
        body["error"] |= {"code": "context_length_exceeded", "param": "input"}
    return body
