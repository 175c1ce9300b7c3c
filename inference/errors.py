"""Errors whose message is written for the person who caused them."""


class InferenceError(Exception):
    """Says what happened and what to do. `code` is the stable name that clients see."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
