"""Sends chats to an outside model, and edits and completions to Hotloop's own worker."""

from collections.abc import Callable, Generator
from contextlib import closing

from agent.models.client import ModelClient
from inference.events import Delta, Event, Failed, Queued
from inference.request import Chat, Request


class SplitClient:
    """A `ModelClient` that uses the outside model for chats, and whenever no worker can serve."""

    def __init__(
        self, outside: ModelClient, own: ModelClient, has_worker: Callable[[], bool]
    ) -> None:
        self._outside, self._own, self._has_worker = outside, own, has_worker
        self._serving: dict[str, ModelClient] = {}

    def stream(self, request: Request) -> Generator[Event, None, None]:
        is_own = not isinstance(request.prompt, Chat) and self._has_worker()
        is_queued = has_written = False
        try:
            for client in (self._own, self._outside) if is_own else (self._outside,):
                self._serving[request.id] = client
                with closing(client.stream(request)) as events:
                    for event in events:
                        if isinstance(event, Failed) and client is self._own and not has_written:
                            break  # such as a file that is too long for the worker's context
                        if not (is_queued and isinstance(event, Queued)):
                            yield event
                        is_queued |= isinstance(event, Queued)
                        has_written |= isinstance(event, Delta)
                    else:
                        return
        finally:
            self._serving.pop(request.id, None)

    def cancel(self, request_id: str) -> None:
        if client := self._serving.get(request_id):
            client.cancel(request_id)
