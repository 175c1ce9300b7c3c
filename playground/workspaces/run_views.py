"""The page's routes for a workspace's past runs. Their frames come from `follow` on /ws/v1/."""

import uuid
from typing import Literal

from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest

from playground import limits
from playground.api.strict import Strict
from playground.runs.models import Run
from playground.runs.sandbox_state import sandbox_problem
from playground.workspaces import text
from playground.workspaces.endpoint import Endpoint
from playground.workspaces.errors import WorkspaceError
from playground.workspaces.views import Json


class Decision(Strict):
    path: str
    decision: Literal["accepted", "rejected"]


class SandboxState(Endpoint):
    def get(self, request: HttpRequest) -> Json:
        return {"problem": sandbox_problem()}


class Runs(Endpoint):
    def get(self, request: HttpRequest) -> Json:
        fields = ("id", "task", "outcome", "evidence", "created", "last_seq", "decisions")
        latest = self.workspace.runs.order_by("-created").values(*fields)[: limits.RUNS_LISTED]
        return {"runs": [{**run, "id": run["id"].hex} for run in latest]}


class OneRun(Endpoint):
    def get(self, request: HttpRequest, run: str) -> Json:
        """A file as the run found it, which tells the agent's changes from those typed since."""
        path = request.GET.get("path", "")
        files = _find(self.workspace.runs, run).files
        if "\0" not in path and (file := files.filter(path=path).first()):
            content = bytes(file.content)
            return {"text": text.decode(content, text.encoding_of(path, content) or "latin-1")}
        return {"text": ""}

    def patch(self, request: HttpRequest, run: str) -> Json:
        made = self.read(Decision)
        with transaction.atomic():
            found = _find(self.workspace.runs.select_for_update(), run)
            if made.path not in found.changed_paths():
                raise WorkspaceError("no_such_file", "This run did not change that file.")
            found.decisions[made.path] = made.decision
            found.save(update_fields=["decisions"])
        return {}


def _find(runs: QuerySet, name: str) -> Run:
    try:
        return runs.get(id=uuid.UUID(name))
    except (ValueError, Run.DoesNotExist):
        raise WorkspaceError("no_such_run", "This workspace has no run with this id.") from None
