"""Records whether a suggestion was accepted."""

from playground.telemetry.recording.observations import Feedback
from playground.telemetry.recording.writer import writer


def record_feedback(owner: str, request_id: str, accepted: bool) -> None:
    """Queues feedback on a request, without waiting.

    The latest feedback counts. An unknown id, or that of another owner's request, is ignored.
    """
    writer().rate(Feedback(owner, request_id, accepted))
