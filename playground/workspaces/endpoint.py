"""The base of the page's JSON views: JSON in, JSON out, and refusals that name their cause."""

from http import HTTPStatus
from typing import Annotated, Any, TypeVar

from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.cache import add_never_cache_headers
from django.views import View
from pydantic import StringConstraints, ValidationError

from playground import limits
from playground.databases import storage_failure
from playground.errors import WorkspaceError
from playground.parsing.json_size import JsonSize
from playground.parsing.reading import LARGEST, LISTED_PROBLEMS
from playground.parsing.strict import Strict
from playground.workspaces import store

Shape = TypeVar("Shape", bound=Strict)

Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True,
        min_length=1,
        max_length=limits.WORKSPACE_NAME_CHARACTERS,
        pattern=r"^\P{Cc}*$",
    ),
]


class Endpoint(View):
    """A JSON view. If its route names a workspace, only the owner gets it, as `self.workspace`."""

    def dispatch(self, request: HttpRequest, workspace: str = "", **route: Any) -> HttpResponse:
        self.owner = request.scope["owner"]
        try:
            if workspace:
                self.workspace = store.find(self.owner, workspace)
            answer = super().dispatch(request, **route)
        except WorkspaceError as error:
            answer = JsonResponse({"code": error.code, "message": str(error)}, status=error.status)
        except OperationalError as error:
            answer = JsonResponse(storage_failure(error), status=HTTPStatus.SERVICE_UNAVAILABLE)
        response = JsonResponse(answer) if isinstance(answer, dict) else answer
        add_never_cache_headers(response)
        return response

    def read(self, shape: type[Shape]) -> Shape:
        return parse(shape, self.first_line())

    def first_line(self) -> bytes:
        """Returns the body's first line, which is JSON. An upload's files follow it."""
        line: bytes = self.request.readline(limits.WORKSPACE_JSON_BYTES + 1)
        if len(line) > limits.WORKSPACE_JSON_BYTES:
            most = limits.WORKSPACE_JSON_BYTES // limits.MIB
            raise WorkspaceError("too_large", f"This request is over the limit of {most} MiB.")
        return line


def parse(shape: type[Shape], text: str | bytes, largest: JsonSize = LARGEST) -> Shape:
    if not largest.holds(text):
        message = f"This request has too many parts. The limits are {largest}."
        raise WorkspaceError("too_large", message)
    try:
        return shape.model_validate_json(text)
    except ValidationError as error:
        if (count := error.error_count()) > LISTED_PROBLEMS:
            raise WorkspaceError("invalid_request", f"{count:,} fields are unknown.") from None
        problem = error.errors(include_input=False)[0]
        field = ".".join(map(str, problem["loc"]))[:100] or "The request"
        raise WorkspaceError("invalid_request", f"{field}: {problem['msg']}.") from None
