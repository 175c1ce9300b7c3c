"""`/health`, which says whether a request would be served now, and by which workers."""

from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from hotloop import __version__
from inference.client import WorkerInfo
from inference.errors import InferenceError
from playground.api.inference_client import inference_client
from playground.runs.database_monitor import database_monitor
from playground.runs.stream import are_workers_silent

WORKER_FIELDS = (
    "state",
    "model",
    "engine",
    "engine_reason",
    "device",
    "dtype",
    "kv_dtype",
    "ranks",
    "context",
    "fill_in_middle",
    "read_ceiling",
)


@require_safe
@never_cache
async def health(request: HttpRequest) -> JsonResponse:
    try:
        workers = await inference_client().workers()
        status, serves = await _status(workers)
    except InferenceError:
        workers, status, serves = [], "unavailable", False
    body: dict[str, Any] = {"status": status}
    # Anyone may ask, so an unauthenticated client learns nothing about the machine.
    if request.scope["owner"]:
        body["version"] = __version__
        body["workers"] = [{name: getattr(w, name) for name in WORKER_FIELDS} for w in workers]
        outside = request.scope["visitor"].outside_model
        body["outside_model"] = outside and {"name": outside.name, "host": outside.host}
    return JsonResponse(body, status=HTTPStatus.OK if serves else HTTPStatus.SERVICE_UNAVAILABLE)


async def _status(workers: list[WorkerInfo]) -> tuple[str, bool]:
    """Returns the status, and whether a load balancer should keep sending requests here."""
    if inference_client().draining:
        return "stopping", False
    is_ready = any(worker.state == "ready" for worker in workers)
    if outage := database_monitor().outage:
        return outage.value, is_ready
    if not is_ready:
        return "loading" if workers else "no_worker", False
    if await are_workers_silent():
        # Servers that share a Redis would all fail at once, and leave nobody to complete code.
        return "runs_stalled", bool(settings.HOTLOOP.external_redis_url)
    return "ok", True
