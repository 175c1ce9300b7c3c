"""The errors whose messages are written for the owner or for a client."""

from http import HTTPStatus


class SetupError(Exception):
    """Says what keeps Hotloop from running, and what to do. It is printed without a traceback."""


class RefusalError(Exception):
    """Says why a client's request is refused, and what to do. `code` is its stable name."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class WorkspaceError(RefusalError):
    """A refusal by a workspace. Its `code` decides the HTTP status that the page sees."""

    @property
    def status(self) -> HTTPStatus:
        if self.code.startswith("no_such_"):
            return HTTPStatus.NOT_FOUND
        return HTTPStatus.CONFLICT if self.code == "changed" else HTTPStatus.BAD_REQUEST
