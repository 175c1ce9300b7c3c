"""The page's routes for a workspace's runs. Their frames come from `follow` on /ws/v1/."""

import uuid
from dataclasses import asdict
from typing import Any, Literal

from django.http import HttpRequest

from playground.errors import WorkspaceError
from playground.parsing.strict import Items, Strict
from playground.runs.changes import changes_of, decide, decode, find_change, go_back
from playground.runs.models import Run
from playground.workspaces import encodings, store
from playground.workspaces.endpoint import Endpoint
from playground.workspaces.views import Json, describe

LISTED = ("task", "outcome", "evidence", "created", "last_seq", "decisions", "undone")


class DecisionBody(Strict):
    path: str
    decision: Literal["accepted", "rejected", "undone"]
    keys: Items[str] | None = None  # of hunks. Without them, all of the file's


class RestoreFileBody(Strict):
    path: str


class GoBackBody(Strict):
    discard_edits: bool = False


class RunList(Endpoint):
    def get(self, request: HttpRequest) -> Json:
        """Lists the turns of every conversation, the newest first."""
        rows = self.workspace.runs.order_by("-created").values("id", "conversation", *LISTED)
        runs = [
            run | {"id": run["id"].hex, "conversation": (run["conversation"] or run["id"]).hex}
            for run in rows
        ]
        return {"revision": self.workspace.runs_revision, "runs": runs}


class RunEndpoint(Endpoint):
    def find(self, name: str) -> Run:
        try:
            run: Run = self.workspace.runs.get(id=uuid.UUID(name))
        except (ValueError, Run.DoesNotExist):
            raise WorkspaceError("no_such_run", "This workspace has no run with this id.") from None
        return run


class RunDetail(RunEndpoint):
    def get(self, request: HttpRequest, run: str) -> Json:
        """Returns the run's change by file and hunk, or with `path`, a file as the run found it."""
        found = self.find(run)
        answer: dict[str, Any] = {"decisions": found.decisions}
        if (path := request.GET.get("path")) is None:
            changes = [asdict(change) | {"keys": change.keys} for change in changes_of(found)]
            return answer | {"changes": changes}
        file = None if "\0" in path else found.files.filter(path=path).first()
        return answer | {"text": decode(path, bytes(file.content)) if file else ""}

    def patch(self, request: HttpRequest, run: str) -> Json:
        found, body = self.find(run), self.read(DecisionBody)
        decide(found, body.path, body.keys, body.decision)
        return {"decisions": found.decisions}

    def post(self, request: HttpRequest, run: str) -> Json:
        """Brings back a file that the run deleted, with the bytes that it had."""
        found = self.find(run)
        path = find_change(found, self.read(RestoreFileBody).path).path
        if not (file := found.files.filter(path=path).first()):
            raise WorkspaceError("no_such_file", "This run was not given that file.")
        content = bytes(file.content)
        store.add(
            self.workspace, [store.NewFile(path, content, encodings.encoding_of(path, content))]
        )
        return describe(self.workspace)


class GoBack(RunEndpoint):
    def get(self, request: HttpRequest, run: str) -> Json:
        """Lists the files that are not as they were when the run began."""
        then, now = self.find(run).given_contents(), self.workspace.contents()
        return {"paths": sorted(p for p in then.keys() | now.keys() if then.get(p) != now.get(p))}

    def post(self, request: HttpRequest, run: str) -> Json:
        go_back(self.find(run), discard_edits=self.read(GoBackBody).discard_edits)
        return describe(self.workspace)
