"""Calls the editor from the thread in which a turn runs, and waits for its answers."""

import asyncio
import threading
import time
from collections.abc import Coroutine, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from acp import Client, RequestError, schema
from pydantic import ValidationError

from agent import AgentError
from agent.limits import CANCEL_POLL

GRACE_SECONDS = 5.0  # after a cancel, for the editor to finish a write or to take an update
READS_AT_ONCE = 16
ALLOW = schema.PermissionOption(option_id="allow", name="Write it", kind="allow_once")
REJECT = schema.PermissionOption(option_id="reject", name="Don't write it", kind="reject_once")

T = TypeVar("T")


class EditorError(AgentError):
    """The editor refused a request, or didn't answer it."""


class Editor:
    """One session's client of the editor. It is made on the event loop, and used off it."""

    def __init__(
        self, client: Client, session_id: str, folder: Path, files: schema.FileSystemCapabilities
    ) -> None:
        self._client = client
        self._session_id = session_id
        self._loop = asyncio.get_running_loop()
        self.folder = folder  # as the editor spells it, which may be through a link
        self.can_read, self.can_write = bool(files.read_text_file), bool(files.write_text_file)
        self.cancel = threading.Event()  # of the present turn

    def update(self, update: Any) -> None:
        with suppress(EditorError):
            sending = self._client.session_update(session_id=self._session_id, update=update)
            self._wait(sending, GRACE_SECONDS)

    def permits(self, call: schema.ToolCallUpdate) -> bool:
        """Asks the user's permission for a tool call. Anything but a plain yes is a no."""
        asking = self._client.request_permission(
            session_id=self._session_id, tool_call=call, options=[ALLOW, REJECT]
        )
        try:
            outcome = self._wait(asking).outcome
        except EditorError:
            if self.cancel.is_set():
                return False
            raise
        is_yes = isinstance(outcome, schema.AllowedOutcome) and outcome.option_id == ALLOW.option_id
        return is_yes and not self.cancel.is_set()

    def read(self, paths: Sequence[str]) -> dict[str, str]:
        """Returns the editor's text of each file that it can give, saved or not."""
        return self._wait(self._read_all(paths)) if self.can_read and paths else {}

    def write(self, path: str, text: str) -> None:
        writing = self._client.write_text_file(
            session_id=self._session_id, path=str(self.folder / path), content=text
        )
        self._wait(writing, GRACE_SECONDS)

    async def _read_all(self, paths: Sequence[str]) -> dict[str, str]:
        texts: dict[str, str] = {}
        unread = iter(paths)

        async def read_on() -> None:
            for path in unread:
                with suppress(RequestError, ValidationError):
                    answer = await self._client.read_text_file(
                        session_id=self._session_id, path=str(self.folder / path)
                    )
                    texts[path] = answer.content

        await asyncio.gather(*(read_on() for _ in range(READS_AT_ONCE)))
        return texts

    def _wait(self, call: Coroutine[Any, Any, T], grace: float = 0) -> T:
        """Returns a call's result. It gives up `grace` seconds after the turn is cancelled."""
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        deadline = None
        while not wait([future], CANCEL_POLL).done:
            if self.cancel.is_set():
                deadline = deadline or time.monotonic() + grace
                if time.monotonic() >= deadline and future.cancel():
                    break
        try:
            return future.result()
        except (ConnectionError, CancelledError):
            self.cancel.set()
            raise EditorError("The editor didn't answer.") from None
        except RequestError as error:
            raise EditorError(f"The editor refused: {str(error).rstrip('.')}.") from None
        except ValidationError:
            raise EditorError("The editor's answer doesn't follow the protocol.") from None
