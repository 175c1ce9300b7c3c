"""The socket behind Run and Run tests. Its first message is the job, and any other stops it.

It sends `output` frames, and then one `done` or `error`. Closing it stops the job too.
The page closes it: Daphne would give a slow reader one second, and then drop what was unread.
"""

import asyncio
import json
import logging
import threading
from collections import deque
from concurrent.futures import Future
from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.db import connection

from playground import limits
from playground.accounts.gate import Receive, Scope, Send
from playground.parsing.reading import too_large
from playground.workspaces.endpoint import parse
from playground.workspaces.errors import WorkspaceError
from playground.workspaces.execution import Job, execute

log = logging.getLogger(__name__)

CRASHED = {
    "type": "error",
    "code": "internal_error",
    "message": "The server's log says what failed.",
}


class ExecutionConsumer(AsyncWebsocketConsumer):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.stop = threading.Event()
        self.output: deque[str] = deque()
        self.relay: asyncio.Task[None] | None = None
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.stop.set()
            if self.relay:
                self.relay.cancel()

    async def websocket_receive(self, message: dict[str, Any]) -> None:
        if self.relay:
            self.stop.set()
            return
        ending: Future[dict[str, Any]] = Future()
        # A thread of its own: a long job must not take one of the few that the database shares.
        threading.Thread(target=self._work, args=[message, ending], daemon=True).start()
        self.relay = asyncio.create_task(self._relay(ending))

    def _work(self, message: dict[str, Any], ending: Future[dict[str, Any]]) -> None:
        owner, workspace = self.scope["owner"], self.scope["url_route"]["kwargs"]["workspace"]
        try:
            if size := message.get("size"):  # the server has kept only its ends
                raise WorkspaceError("too_large", too_large(size))
            job = parse(Job, message.get("text", ""))
            report = execute(owner, workspace, job, self.stop, self.output.append)
            ending.set_result({"type": "done", **report})
        except WorkspaceError as error:
            ending.set_result({"type": "error", "code": error.code, "message": str(error)})
        except Exception:
            log.exception("The code of workspace %s could not be run", workspace)
            ending.set_result(CRASHED)
        finally:
            connection.close()

    async def _relay(self, ending: Future[dict[str, Any]]) -> None:
        while not ending.done() or self.output:
            batch = ""
            while self.output and len(batch) < limits.OUTPUT_BATCH_CHARACTERS:
                batch += self.output.popleft()
            if batch:
                await self._send_paced({"type": "output", "text": batch})
            await asyncio.sleep(0 if len(self.output) > 1 else limits.OUTPUT_INTERVAL)
        await self._send_paced(ending.result())

    async def _send_paced(self, frame: dict[str, Any]) -> None:
        await self.base_send({"type": "websocket.send", "text": json.dumps(frame), "paced": True})
