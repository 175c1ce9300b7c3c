"""The error for anything that a workspace refuses."""

from http import HTTPStatus

from playground.errors import RefusalError


class WorkspaceError(RefusalError):
    """A refusal by a workspace. Its `code` decides the HTTP status that the page sees."""

    @property
    def status(self) -> HTTPStatus:
        if self.code.startswith("no_such_"):
            return HTTPStatus.NOT_FOUND
        return HTTPStatus.CONFLICT if self.code == "changed" else HTTPStatus.BAD_REQUEST
