"""The error for a run that can't be started or followed."""


class RunRefusedError(Exception):
    """Says what is wrong and what to do. `code` is the stable name that clients see."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
