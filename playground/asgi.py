"""The ASGI application: every request passes the gate, then goes to Django, an API or a socket."""

import os

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import re_path

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "playground.settings")
django = get_asgi_application()

# These need the models.
from playground.accounts.gate import API_ROUTES, Gate, Receive, Scope, Send  # noqa: E402
from playground.api.body_limits import with_bounded_bodies  # noqa: E402
from playground.api.routes import serve  # noqa: E402
from playground.api.websocket.consumer import ApiConsumer, no_such_socket  # noqa: E402
from playground.telemetry import urls as telemetry  # noqa: E402
from playground.workspaces import urls as workspaces  # noqa: E402

pages = with_bounded_bodies(django)


async def http(scope: Scope, receive: Receive, send: Send) -> None:
    await (serve if API_ROUTES.fullmatch(scope["path"]) else pages)(scope, receive, send)


sockets = URLRouter(
    [
        re_path(r"^ws/v1/?$", ApiConsumer.as_asgi()),
        *telemetry.sockets,
        *workspaces.sockets,
        re_path("", no_such_socket),
    ]
)
application = Gate(ProtocolTypeRouter({"http": http, "websocket": sockets}))
