"""`/health`: whether a request would be served now, and by what."""

from http import HTTPStatus
from typing import Any

from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from hotloop import __version__
from inference.client import WorkerInfo
from inference.errors import InferenceError
from playground.api.inference_client import inference_client
from playground.database_watch import database_watch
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
        status = await _status(workers)
    except InferenceError:
        workers, status = [], "unavailable"
    body: dict[str, Any] = {"status": status}
    # Anyone may ask, so a stranger learns nothing about the machine.
    if request.scope["owner"]:
        body["version"] = __version__
        body["workers"] = [{name: getattr(w, name) for name in WORKER_FIELDS} for w in workers]
        outside = request.scope["visitor"].outside_model
        body["outside_model"] = outside and {"name": outside.name, "host": outside.host}
    return JsonResponse(
        body, status=HTTPStatus.OK if status == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
    )


async def _status(workers: list[WorkerInfo]) -> str:
    if inference_client().draining:
        return "stopping"
    if outage := database_watch().outage:
        return outage.value
    if not any(worker.state == "ready" for worker in workers):
        return "loading" if workers else "no_worker"
    return "runs_stalled" if await are_workers_silent() else "ok"
