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
from playground.workspaces import encodings, store, text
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
        """Returns a file as the run found it, which tells its changes from those typed since."""
        path, found = request.GET.get("path", ""), _find(self.workspace.runs, run)
        file = None if "\0" in path else found.files.filter(path=path).first()
        base = self._decode(path, bytes(file.content)) if file else ""
        return {"text": base, "decisions": found.decisions}

    def patch(self, request: HttpRequest, run: str) -> Json:
        """Records a decision. An accepted change is in the file, so it can't become rejected."""
        made = self.read(Decision)
        with transaction.atomic():
            found = _find(self.workspace.runs.select_for_update(), run)
            if made.path not in found.changed_paths():
                raise WorkspaceError("no_such_file", "This run did not change that file.")
            if found.decisions.get(made.path) != "accepted":
                found.decisions[made.path] = made.decision
                found.save(update_fields=["decisions"])
        store.touch(self.workspace)
        return {"decisions": found.decisions}

    def _decode(self, path: str, content: bytes) -> str:
        """Reads a file as the agent does if it is UTF-8, and else as the workspace does."""
        kept = self.workspace.files.filter(path=path).values_list("encoding", flat=True).first()
        declared = encodings.declared(path, content.decode("latin-1"))
        fitting = (one for one in ("utf-8", declared, kept) if one and encodings.fits(content, one))
        return text.decode(content, next(fitting, "latin-1"))


def _find(runs: QuerySet, name: str) -> Run:
    try:
        return runs.get(id=uuid.UUID(name))
    except (ValueError, Run.DoesNotExist):
        raise WorkspaceError("no_such_run", "This workspace has no run with this id.") from None
