"""The HTTP routes. The websocket's is in asgi.py."""

from django.urls import include, path

from playground.api.health import health
from playground.pages.views import playground

urlpatterns = [
    path("", playground),
    path("health", health),
    path("", include("playground.telemetry.urls")),
    path("", include("playground.workspaces.urls")),
]
