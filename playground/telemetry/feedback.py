"""Whether a suggestion was accepted."""

from playground.telemetry.recording.observations import Feedback
from playground.telemetry.recording.writer import writer


def record_feedback(owner: str, request_id: str, accepted: bool) -> None:
    """It never waits. The last word counts, and another owner's or an unknown id is ignored."""
    writer().rate(Feedback(owner, request_id, accepted))
