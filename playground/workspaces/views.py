"""The playground page, and its routes for workspaces and their files."""

from typing import Any, Literal

from django.conf import settings
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import ensure_csrf_cookie
from django.views.decorators.http import require_safe

from agent.limits import MAX_TASK_CHARACTERS
from playground import limits
from playground.accounts.visitors import remember_visitor
from playground.errors import WorkspaceError
from playground.parsing.strict import Strict
from playground.workspaces import encodings, store
from playground.workspaces.endpoint import Endpoint, Name
from playground.workspaces.examples import examples
from playground.workspaces.models import Workspace
from playground.workspaces.programs import RUNNABLE
from playground.workspaces.sandboxes import sandbox_problem
from playground.workspaces.store import NewFile

Json = dict[str, Any]

FILE_FIELDS = ("id", "path", "size", "encoding", "version")


class CreateBody(Strict):
    name: Name = "Untitled"
    example: str = ""


class RenameBody(Strict):
    name: Name


class AddFileBody(Strict):
    path: str
    text: str = ""


class MoveBody(Strict):
    path: str
    to: str


class RemoveBody(Strict):
    path: str


class SaveBody(Strict):
    text: str
    version: int
    newline: Literal["\n", "\r\n", "\r"] = "\n"  # for a file that has no line ending left
    as_utf8: bool = False


class ReopenBody(Strict):
    encoding: str


@require_safe
@never_cache
@ensure_csrf_cookie
def playground(request: HttpRequest) -> HttpResponse:
    """Serves the page. All that it generates goes through the public websocket."""
    given = {
        "csrfCookie": settings.CSRF_COOKIE_NAME,
        "uploadBytes": limits.UPLOAD_BYTES,
        "taskCharacters": MAX_TASK_CHARACTERS,
        "runnable": RUNNABLE,
        "examples": {
            name: {"kind": example.kind, "summary": example.summary, "task": example.task}
            for name, example in examples().items()
        },
    }
    context = {"given": given, "examples": examples(), "account": request.scope["user"]}
    response = render(request, "playground.html", context)
    remember_visitor(request, response)
    return response


def describe(workspace: Workspace) -> Json:
    return {
        "id": workspace.id.hex,
        "name": workspace.name,
        "example": workspace.example,
        "revision": workspace.revision,
        "runs_revision": workspace.runs_revision,
        "files": list(workspace.files.order_by("id").values(*FILE_FIELDS)),
    }


class WorkspaceList(Endpoint):
    def get(self, request: HttpRequest) -> Json:
        own = Workspace.objects.filter(owner=self.owner).annotate(count=Count("files"))
        return {
            "workspaces": [
                {"id": one.id.hex, "name": one.name, "files": one.count, "updated": one.updated}
                for one in own.order_by("-updated")
            ]
        }

    def post(self, request: HttpRequest) -> Json:
        wanted = self.read(CreateBody)
        if not wanted.example:
            return describe(store.create(self.owner, wanted.name, []))
        if not (example := examples().get(wanted.example)):
            raise WorkspaceError("no_such_example", f"The examples are {', '.join(examples())}.")
        files = [NewFile(path, code.encode()) for path, code in example.files.items()]
        return describe(store.create(self.owner, example.title, files, wanted.example))


class WorkspaceDetail(Endpoint):
    def get(self, request: HttpRequest) -> Json:
        """Describes the workspace, or gives only the revision to a tab that is up to date."""
        if request.GET.get("revision") == str(self.workspace.revision):
            return {"revision": self.workspace.revision}
        return describe(self.workspace)

    def patch(self, request: HttpRequest) -> Json:
        store.rename(self.workspace, self.read(RenameBody).name)
        return describe(self.workspace)

    def delete(self, request: HttpRequest) -> Json:
        self.workspace.delete()
        return {}


class FileList(Endpoint):
    def post(self, request: HttpRequest) -> Json:
        new = self.read(AddFileBody)
        store.add_file(self.workspace, new.path, new.text)
        return describe(self.workspace)

    def patch(self, request: HttpRequest) -> Json:
        move = self.read(MoveBody)
        store.move(self.workspace, move.path, move.to)
        return describe(self.workspace)

    def delete(self, request: HttpRequest) -> Json:
        store.remove(self.workspace, self.read(RemoveBody).path)
        return describe(self.workspace)


class FileDetail(Endpoint):
    def get(self, request: HttpRequest, number: int) -> Json:
        file = store.find_file(self.workspace, number)
        if not file.encoding:
            return {"version": file.version, "text": None}
        content = bytes(file.content)
        return {
            "version": file.version,
            "text": encodings.decode(content, file.encoding),
            "newline": encodings.newline_of(content, file.encoding),
        }

    def put(self, request: HttpRequest, number: int) -> Json:
        """Saves a text. With `as_utf8`, which may change its declaration, the text comes back."""
        save = self.read(SaveBody)
        file = store.save(
            self.workspace,
            number,
            save.version,
            save.text,
            newline=save.newline,
            as_utf8=save.as_utf8,
        )
        saved = {name: getattr(file, name) for name in FILE_FIELDS}
        return saved | {"text": encodings.decode(file.content, "utf-8")} if save.as_utf8 else saved


class Encodings(Endpoint):
    def get(self, request: HttpRequest, number: int) -> Json:
        """Lists the encodings in which the file is text, each with a sample of how it reads."""
        file = store.find_file(self.workspace, number)
        content = bytes(file.content)
        store.check_editable(file.path, content)
        return {
            "encodings": [
                {"name": name, "label": label, "sample": encodings.sample(content, name)}
                for name, label in encodings.OFFERED.items()
                if encodings.fits(content, name)
            ]
        }

    def put(self, request: HttpRequest, number: int) -> Json:
        store.reopen(self.workspace, number, self.read(ReopenBody).encoding)
        return describe(self.workspace)


class SandboxStatus(Endpoint):
    def get(self, request: HttpRequest) -> Json:
        return {"problem": sandbox_problem()}
