"""Exports a workspace as a zip, or as a patch against what was imported."""

import io
import stat
import zipfile

from agent.workspace.diff import file_diff
from playground.workspaces.models import Workspace

LEFT_OUT = "A patch can't carry binary or empty files, so these changes are only in the zip:"


def as_zip(workspace: Workspace) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for file in workspace.files.order_by("path").iterator(chunk_size=100):
            info = zipfile.ZipInfo(file.path, workspace.updated.timetuple()[:6])
            info.external_attr = (stat.S_IFREG | (0o755 if file.executable else 0o644)) << 16
            archive.writestr(info, bytes(file.content), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def as_patch(workspace: Workspace) -> tuple[bytes, list[str]]:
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
