"""Errors whose message is written for the person who caused them."""

from agent.events import Status


class AgentError(Exception):
    """Bad input: a folder, a file, a task or a budget that can't be used."""


class EndOfRun(Exception):  # noqa: N818 (most endings are not errors)
    """Ends the loop from wherever it is. It never leaves the package."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class RejectedReply(Exception):  # noqa: N818
    """A reply that isn't worth a test run. The message completes "The reply ..."."""
