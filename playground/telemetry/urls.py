"""This app's HTTP routes and websockets."""

from channels.sessions import CookieMiddleware
from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from playground.telemetry.dashboard.benchmarks import benchmarks
from playground.telemetry.dashboard.calculator import calculator
from playground.telemetry.dashboard.live import LiveConsumer, live
from playground.telemetry.dashboard.page import for_staff
from playground.telemetry.dashboard.requests import request_list, request_page
from playground.telemetry.dashboard.runs import conversation_page, run_list, run_page
from playground.telemetry.dashboard.selection import export_requests, export_runs
from playground.telemetry.dashboard.summary import charts
from playground.telemetry.metrics import metrics
from playground.telemetry.sign_in import sign_in

STAFF_PAGES = (
    ("", live, "live"),
    ("charts/", charts, "charts"),
    ("requests/", request_list, "requests"),
    ("requests.csv", export_requests, "requests_csv"),
    ("requests/<path:request_id>/", request_page, "request"),
    ("runs/", run_list, "runs"),
    ("runs.csv", export_runs, "runs_csv"),
    ("runs/<uuid:run_id>/", run_page, "run"),
    ("conversations/<uuid:conversation>/", conversation_page, "conversation"),
    ("benchmarks/", benchmarks, "benchmarks"),
    ("ceiling/", calculator, "ceiling"),
)
dashboard = [
    *(path(route, for_staff(view), name=name) for route, view, name in STAFF_PAGES),
    path("enter/<int:user_id>/<str:token>/", sign_in, name="sign_in"),
]

urlpatterns = [
    path("metrics", metrics),
    path("admin", RedirectView.as_view(url="/admin/")),
    path("admin/", include((dashboard, "dashboard"))),
    path("admin/", admin.site.urls),
]
sockets = [path("ws/admin/live/", CookieMiddleware(LiveConsumer.as_asgi()))]
