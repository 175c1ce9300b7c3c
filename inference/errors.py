"""Errors whose message is written for the person who caused them."""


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
