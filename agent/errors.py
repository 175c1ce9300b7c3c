"""Errors whose message is written for the person who caused them."""

from agent.events import Evidence, Status


class AgentError(Exception):
    """Raised for a folder, a task or a budget that can't be used, or for a refused tool call."""


class EndOfRun(Exception):  # noqa: N818 (most endings are not errors)
    """Raised anywhere in the loop to end the run. `run_agent` turns it into a `Result`."""

    def __init__(self, status: Status, message: str, evidence: Evidence | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.evidence = evidence


class RejectedReply(Exception):  # noqa: N818
    """Raised for a reply that isn't worth a test run. The message completes "The reply ..."."""


class Unchanged(RejectedReply):
    def __init__(self) -> None:
        super().__init__("changes nothing")


class PromptTooLong(RejectedReply):
    """Raised when a prompt doesn't fit the model's context."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"never came: {cause.removesuffix('.')}")
        self.cause = cause
