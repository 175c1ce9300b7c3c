"""Errors in Anthropic's form."""

from typing import Any

from inference.errors import InferenceError, PromptTooLongError
from playground.api.errors import MORE_ROOM, status_of

TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def error_body(error: InferenceError) -> dict[str, Any]:
    status, message = status_of(error.code), str(error)
    if isinstance(error, PromptTooLongError):  # Claude Code reads the two counts, and compacts
        counts = f"{error.prompt_tokens} tokens > {error.context - 1} maximum"
        message = f"prompt is too long: {counts}. {MORE_ROOM}"
    kind = TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message, "code": error.code}}
