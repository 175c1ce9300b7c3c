"""The websocket's JSON Schema, generated from the frames that are parsed and the client's types."""

from functools import cache
from typing import Any

from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe
from pydantic import TypeAdapter

from hotloop.replies import REPLY_TYPES
from playground import limits
from playground.api.websocket.frames import FRAME_TYPES, LARGEST_ID

ID = {
    "anyOf": [
        {"type": "string", "minLength": 1, "maxLength": limits.ID_CHARACTERS},
        {"type": "integer", "minimum": -LARGEST_ID, "maximum": LARGEST_ID},
    ]
}
OPTIONAL_ID = {"anyOf": [{"$ref": "#/$defs/Id"}, {"type": "null"}]}


@require_safe
def schema(request: HttpRequest) -> JsonResponse:
    return JsonResponse(websocket_schema(), json_dumps_params={"indent": 2})


@cache
def websocket_schema() -> dict[str, Any]:
    sent = {kind: name for name, kind in FRAME_TYPES.items()}
    names: dict[Any, str] = {**sent, **REPLY_TYPES}
    _, whole = TypeAdapter.json_schemas([(kind, "validation", TypeAdapter(kind)) for kind in names])
    definitions = whole["$defs"]
    for kind, name in names.items():
        frame = definitions[kind.__name__]
        own = {field: value for field, value in frame["properties"].items() if field != "id"}
        frame_id = OPTIONAL_ID if name in ("auth", "error") else {"$ref": "#/$defs/Id"}
        frame["properties"] = {"type": {"const": name}, "id": frame_id, **own}
        frame["required"] = ["type", *([] if kind in sent else ["id"]), *frame["required"]]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A frame of Hotloop's websocket, /ws/v1/",
        **_any_of(["ClientFrame", "ServerFrame"]),
        "$defs": {
            "ClientFrame": _any_of([kind.__name__ for kind in sent]),
            "ServerFrame": _any_of([kind.__name__ for kind in REPLY_TYPES]),
            "Id": ID,
            **definitions,
        },
    }


def _any_of(names: list[str]) -> dict[str, Any]:
    return {"anyOf": [{"$ref": f"#/$defs/{name}"} for name in names]}
