"""Tells the server which websockets have an owner. It keeps little of what the others send."""

from typing import Any

from playground.accounts.gate import Application, Receive, Scope, Send

SIGNED_IN = {"type": "websocket.signed_in", "signed_in": True}


class Admission:
    """Marks the acceptance of a socket whose owner the gate has found, whatever its route."""

    def __init__(self, application: Application) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_for_owner(message: dict[str, Any]) -> None:
            is_acceptance = message["type"] == "websocket.accept"
            await send(SIGNED_IN | message if is_acceptance else message)

        await self._application(scope, receive, send_for_owner if scope["owner"] else send)
