"""The routes that Django serves. The websockets and the APIs bypass it, in asgi.py."""

from django.urls import include, path

from playground.api.health import health
from playground.api.websocket.schema import schema
from playground.workspaces.views import playground

urlpatterns = [
    path("", playground),
    path("health", health),
    path("ws/v1/schema.json", schema),
    path("", include("playground.accounts.urls")),
    path("", include("playground.runs.urls")),
    path("", include("playground.telemetry.urls")),
    path("", include("playground.workspaces.urls")),
]
