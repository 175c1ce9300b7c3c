"""The error for anything that a workspace refuses."""

from http import HTTPStatus


class WorkspaceError(Exception):
    """Says what is wrong and what to do. `code` is the stable name that the page sees."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    @property
    def status(self) -> HTTPStatus:
        if self.code.startswith("no_such_"):
            return HTTPStatus.NOT_FOUND
        return HTTPStatus.CONFLICT if self.code == "changed" else HTTPStatus.BAD_REQUEST
