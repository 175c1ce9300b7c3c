"""What holds for every websocket that the gate has let through, whatever its route."""

from collections import Counter
from typing import Any

from playground import limits
from playground.accounts.gate import Application, Receive, Scope, Send, refuse_socket

# Tells the server that a socket has an owner. Until then it keeps little of what the socket sends.
SIGNED_IN = {"type": "websocket.signed_in", "signed_in": True}


class Admission:
    """Counts each user's sockets in this process, and tells the server which have an owner.

    The gate counts them in Redis, but lets one in if no answer comes in time, as in a burst.
    """

    def __init__(self, application: Application) -> None:
        self._application = application
        self._open = Counter[str | None]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name, most = scope["visitor"].allowance, limits.SOCKETS_PER_USER
        if name is not None and self._open[name] >= most:
            reason = f"You have {most:,} websockets open, which is the limit. Close one."
            await refuse_socket(receive, send, reason, 429)
            return

        async def send_for_owner(message: dict[str, Any]) -> None:
            is_acceptance = message["type"] == "websocket.accept"
            await send(SIGNED_IN | message if is_acceptance else message)

        self._open[name] += 1
        try:
            await self._application(scope, receive, send_for_owner if scope["owner"] else send)
        finally:
            self._open[name] -= 1
            if not self._open[name]:
                del self._open[name]
