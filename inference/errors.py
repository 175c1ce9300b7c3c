"""Errors whose message is written for the person who caused them."""


class InferenceError(Exception):
    """Says what happened and what to do. `code` is the stable name that clients see."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class PromptTooLongError(InferenceError):
    """Carries the two counts, which each API words in the way that its clients look for."""

    def __init__(self, message: str, prompt_tokens: int, context: int) -> None:
        super().__init__("prompt_too_long", message)
        self.prompt_tokens, self.context = prompt_tokens, context
