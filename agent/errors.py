"""Errors whose message is written for the person who caused them."""

from agent.events import Evidence, Status


class AgentError(Exception):
    """Bad input: a folder, a task or a budget that can't be used, or a refused tool call."""


class EndOfRun(Exception):  # noqa: N818 (most endings are not errors)
    """Ends the loop from wherever it is. It never leaves the package."""

    def __init__(self, status: Status, message: str, evidence: Evidence | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.evidence = evidence


class RejectedReply(Exception):  # noqa: N818
    """A reply that isn't worth a test run. The message completes "The reply ..."."""


class Unchanged(RejectedReply):
    def __init__(self) -> None:
        super().__init__("changes nothing")


class PromptTooLong(RejectedReply):
    """The model's context can't hold what it was given."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"never came: {cause.removesuffix('.')}")
        self.cause = cause
