"""Errors whose message is written for the person who caused them."""

import sys
from collections.abc import Callable


class InferenceError(Exception):
    """An error that says what happened and what to do. `code` is its stable name for clients."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class PromptTooLongError(InferenceError):
    """Carries the prompt's and the context's lengths, which each API words for its clients."""

    def __init__(self, message: str, prompt_tokens: int, context: int) -> None:
        super().__init__("prompt_too_long", message)
        self.prompt_tokens, self.context = prompt_tokens, context


def exit_status(command: Callable[[], int | None], *expected: type[Exception]) -> int:
    """Runs a command, and returns its exit status: by default 0, and 130 after Ctrl-C.

    An `InferenceError` or one of the `expected` errors is printed without a traceback, and gives 2.
    """
    expected += (InferenceError,)
    try:
        return command() or 0
    except expected as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
