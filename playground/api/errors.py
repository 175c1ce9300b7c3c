"""The HTTP status and headers of each error code, which are the same in every protocol."""

from inference.events import Failed

INTERNAL_ERROR = Failed("internal_error", "The server failed. Its log says why.")
MORE_ROOM = "Shorten it, or start Hotloop with a longer --context."

# Any other code is a 500. The SDKs retry 429 and 5xx.
STATUSES = {
    "invalid_request": 400,
    "prompt_too_long": 400,
    "no_chat_template": 400,
    "previous_response_not_found": 400,
    "unauthorized": 401,
    "not_found": 404,
    "method_not_allowed": 405,
    "body_too_large": 413,
    "queue_full": 429,
    "rate_limited": 429,
    "no_worker": 503,
    "worker_lost": 503,
    "unavailable": 503,
}
ERROR_HEADERS = {
    "unauthorized": {"www-authenticate": "Bearer"},
    "queue_full": {"retry-after": "1"},
    "rate_limited": {"retry-after": "20"},
    "no_worker": {"x-should-retry": "false"},  # it has waited for two minutes already
    "worker_lost": {"x-should-retry": "false"},  # two workers have died on it
    "out_of_memory": {"x-should-retry": "false"},
}


def status_of(code: str) -> int:
    return STATUSES.get(code, 500)
