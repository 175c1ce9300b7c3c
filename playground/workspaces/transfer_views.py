"""The page's routes for import, and for export as a zip or as a patch against the import."""

import io
import stat
import zipfile
from dataclasses import asdict
from typing import Annotated

from django.http import HttpRequest, HttpResponse
from django.utils.http import content_disposition_header
from pydantic import Field

from agent.workspace.version import file_diff
from playground import limits
from playground.errors import WorkspaceError
from playground.parsing.json_size import JsonSize
from playground.parsing.strict import Items, Strict
from playground.workspaces import importing, store
from playground.workspaces.endpoint import Endpoint, parse
from playground.workspaces.importing import Upload
from playground.workspaces.models import Workspace
from playground.workspaces.upload_filter import Entry, Skipped, filter_upload, too_many_entries
from playground.workspaces.views import Json, describe

# Each file is a list and a string, within the listing's object, its one field's name, and its list.
LARGEST_LISTING = JsonSize(nodes=2 * limits.UPLOAD_ENTRIES + 3, values=2 * limits.UPLOAD_ENTRIES)
LEFT_OUT = "A patch can't carry binary or empty files, so these changes are only in the zip:"


class Listing(Strict):
    files: Items[tuple[str, Annotated[int, Field(ge=0)]]]  # each one's path and size


def _entries(line: bytes) -> list[Entry]:
    try:
        listing = parse(Listing, line, LARGEST_LISTING)
    except WorkspaceError as error:
        raise too_many_entries() if error.code == "too_large" else error from None
    return [Entry(path, size) for path, size in listing.files]


class UploadFilter(Endpoint):
    def post(self, request: HttpRequest) -> Json:
        """Says which files of a folder to send, so that its .venv never leaves the browser."""
        return {
            "wanted": list(filter_upload(_entries(self.first_line()), unwrap=False).kept.values())
        }


class Import(Endpoint):
    def post(self, request: HttpRequest) -> Json:
        store.check_workspace_count(self.owner)
        if request.content_type == "application/zip":
            upload = importing.read_zip(self.owner, request)
        else:
            entries = _entries(self.first_line())
            upload = importing.read_files(self.owner, request, entries, unwrap=True)
        if not upload.files:
            why = "".join(f" Skipped {one.path}: {one.reason}." for one in upload.skipped[:3])
            raise WorkspaceError("invalid_request", f"There is no file to import.{why}")
        name = "".join(filter(str.isprintable, request.GET.get("name", ""))).strip()
        name = (name or upload.folder or "Imported")[: limits.WORKSPACE_NAME_CHARACTERS]
        workspace = store.create(self.owner, name, upload.files)
        return {"workspace": describe(workspace), **_report(upload)}


class AddFiles(Endpoint):
    def post(self, request: HttpRequest) -> Json:
        """Adds uploaded files. A file that the workspace already has is left as it is."""
        upload = importing.read_files(
            self.owner, request, _entries(self.first_line()), unwrap=False
        )
        taken = set(self.workspace.files.values_list("path", flat=True))
        new = [file for file in upload.files if file.path not in taken]
        twins = sorted(taken.intersection(file.path for file in upload.files))
        skipped = [Skipped(path, "the workspace has a file of this name") for path in twins]
        store.add(self.workspace, new)
        report = _report(Upload(new, skipped + upload.skipped, ""))
        return {"workspace": describe(self.workspace), **report}


class Zip(Endpoint):
    def get(self, request: HttpRequest) -> HttpResponse:
        content = _as_zip(self.workspace)
        return _download(content, f"{self.workspace.name}.zip", "application/zip")


class Patch(Endpoint):
    def get(self, request: HttpRequest) -> HttpResponse:
        content, left_out = _as_patch(self.workspace)
        response = _download(content, f"{self.workspace.name}.patch", "text/x-diff")
        response["Hotloop-Left-Out"] = len(left_out)
        return response


def _report(upload: Upload) -> Json:
    return {
        "imported": len(upload.files),
        "folder": upload.folder,
        "skipped": [asdict(one) for one in upload.skipped],
        "uneditable": [file.path for file in upload.files if not file.encoding],
        "encodings": {f.path: f.encoding for f in upload.files if f.encoding not in ("", "utf-8")},
    }


def _download(content: bytes, name: str, kind: str) -> HttpResponse:
    disposition = content_disposition_header(as_attachment=True, filename=name)
    return HttpResponse(content, content_type=kind, headers={"Content-Disposition": disposition})


def _as_zip(workspace: Workspace) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for file in workspace.files.order_by("path").iterator(chunk_size=100):
            info = zipfile.ZipInfo(file.path, workspace.updated.timetuple()[:6])
            info.external_attr = (stat.S_IFREG | (0o755 if file.executable else 0o644)) << 16
            archive.writestr(info, bytes(file.content), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _as_patch(workspace: Workspace) -> tuple[bytes, list[str]]:
    """Returns a patch for `git apply` or `patch -p1`, and the paths that it can't carry."""
    before = {original.path: bytes(original.content) for original in workspace.originals.all()}
    after = workspace.contents()
    diffs, left_out = [], []
    for path in sorted(before.keys() | after.keys()):
        old, new = before.get(path), after.get(path)
        if old == new:
            continue
        if not (old or new) or b"\0" in (old or b"") + (new or b""):
            left_out.append(path)
        else:
            diffs.append(file_diff(path, old, new))
    heading = [f"# {line}\n" for line in (LEFT_OUT, *left_out)] if left_out else []
    return "".join(heading + diffs).encode(errors="surrogateescape"), left_out
