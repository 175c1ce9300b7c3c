"""Makes every change to a workspace, each in one transaction that locks the workspace's row."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from django.db import transaction
from django.db.models import F, Sum

from playground import limits
from playground.errors import WorkspaceError
from playground.workspaces import encodings
from playground.workspaces.models import File, Original, Workspace
from playground.workspaces.paths import first_path_problem


@dataclass(frozen=True)
class NewFile:
    path: str
    content: bytes
    encoding: str = "utf-8"
    executable: bool = False


def find(owner: str, name: str) -> Workspace:
    try:
        return Workspace.objects.get(id=uuid.UUID(name), owner=owner)
    except (ValueError, Workspace.DoesNotExist):
        # The same words for another's workspace, whose existence is not to be learnt.
        raise WorkspaceError("no_such_workspace", "You have no workspace with this id.") from None


def find_file(workspace: Workspace, number: int) -> File:
    try:
        return workspace.files.get(id=number)
    except File.DoesNotExist:
        raise WorkspaceError("no_such_file", "This file has been deleted.") from None


@transaction.atomic
def create(owner: str, name: str, files: Sequence[NewFile], example: str = "") -> Workspace:
    check_workspace_count(owner)
    workspace = Workspace.objects.create(owner=owner, name=name, example=example)
    _add(workspace, files)
    Original.objects.bulk_create(
        Original(workspace=workspace, path=file.path, content=file.content) for file in files
    )
    return workspace


def rename(workspace: Workspace, name: str) -> None:
    with _changing(workspace):
        Workspace.objects.filter(id=workspace.id).update(name=name)


def add(workspace: Workspace, files: Sequence[NewFile]) -> None:
    with _changing(workspace):
        _add(workspace, files)


def save(
    workspace: Workspace, number: int, version: int, new: str, *, newline: str, as_utf8: bool
) -> File:
    """Saves a text, unless the file is past `version`, so nothing unseen is overwritten.

    A text whose declaration has changed is saved in the encoding that it now declares.
    """
    file = find_file(workspace, number)
    if not file.encoding:
        raise WorkspaceError("invalid_request", f"{file.path} can't be edited.")
    if file.version != version:
        raise _changed_elsewhere(file)
    check_editable(file.path, new := encodings.with_lf(new))
    old, encoding = bytes(file.content).decode(file.encoding), file.encoding
    declared = encodings.declared(file.path, new)
    if as_utf8:
        new, encoding = encodings.declaring_utf8(file.path, new), "utf-8"
    elif declared != encodings.declared(file.path, old) and not old.startswith(encodings.BOM):
        encoding = declared or encoding
    encodings.check_encodable(file.path, new, encoding)
    content = encodings.encode(new, old, encoding, newline)
    check_editable(file.path, content)
    return _update(workspace, file, content, encoding)


def reopen(workspace: Workspace, number: int, encoding: str) -> None:
    """Has a file read in another encoding from now on. Its bytes stay as they are."""
    file = find_file(workspace, number)
    content = bytes(file.content)
    check_editable(file.path, content)
    if encoding not in encodings.OFFERED:
        message = f"The encodings are {', '.join(encodings.OFFERED)}."
        raise WorkspaceError("invalid_request", message)
    if not encodings.fits(content, encoding):
        raise WorkspaceError("encoding", f"{file.path} is not text in {encoding}. Choose another.")
    _update(workspace, file, content, encoding)


def add_file(workspace: Workspace, path: str, new: str) -> None:
    """Adds a text as a new file, in the encoding that it declares or else in UTF-8."""
    check_editable(path, new)
    encoding = encodings.declared(path, new) or "utf-8"
    try:
        content = new.encode(encoding)
    except UnicodeEncodeError:
        content, encoding = encodings.declaring_utf8(path, new).encode(), "utf-8"
    check_editable(path, content)
    add(workspace, [NewFile(path, content, encoding)])


@contextmanager
def changing_runs(workspace: Workspace) -> Iterator[None]:
    """Locks the workspace while its runs change, and counts that, so every tab hears of it."""
    with _changing(workspace):
        yield
        Workspace.objects.filter(id=workspace.id).update(runs_revision=F("runs_revision") + 1)


def restore(workspace: Workspace, contents: Mapping[str, bytes]) -> None:
    """Makes the workspace hold exactly these files, and leaves the unchanged ones alone."""
    with _changing(workspace):
        present = workspace.contents()
        files = {file.path: file for file in workspace.files.defer("content")}
        workspace.files.filter(id__in=[files[p].id for p in present if p not in contents]).delete()
        missing = []
        for path, content in contents.items():
            if path not in present:
                missing.append(NewFile(path, content, encodings.encoding_of(path, content)))
            elif present[path] != content:
                kept = files[path].encoding
                guess = encodings.encoding_of(path, content)
                is_kept = guess != "utf-8" and kept and encodings.fits(content, kept)
                workspace.files.filter(path=path).update(
                    content=content,
                    size=len(content),
                    encoding=kept if is_kept else guess,
                    version=F("version") + 1,
                )
        _add(workspace, missing)


def move(workspace: Workspace, old: str, new: str) -> None:
    """Renames a file, or a folder with all that is in it."""
    with _changing(workspace):
        if problem := first_path_problem([new]):  # before it is repeated in every file's path
            raise WorkspaceError("bad_path", problem)
        moved = _at(workspace, old)
        for file in moved:
            file.path = new + file.path.removeprefix(old)
        _check_paths(workspace, [file.path for file in moved])
        File.objects.bulk_update(moved, ["path"], batch_size=200)


def remove(workspace: Workspace, path: str) -> None:
    """Deletes a file, or a folder with all that is in it."""
    with _changing(workspace):
        workspace.files.filter(id__in=[file.id for file in _at(workspace, path)]).delete()


def check_workspace_count(owner: str) -> None:
    if Workspace.objects.filter(owner=owner).count() >= limits.WORKSPACES:
        message = f"You have {limits.WORKSPACES} workspaces, which is the limit. Delete one."
        raise WorkspaceError("too_large", message)


def check_size(files: int, size: int) -> None:
    if files > limits.WORKSPACE_FILES:
        message = f"That makes too many files: a workspace holds {limits.WORKSPACE_FILES:,}."
        raise WorkspaceError("too_large", f"{message} Leave out data and build folders.")
    if size > limits.WORKSPACE_BYTES:
        message = (
            f"That makes {size / limits.MIB:,.1f} MiB, and a workspace holds "
            f"{limits.WORKSPACE_BYTES // limits.MIB} MiB. Leave out data and build folders."
        )
        raise WorkspaceError("too_large", message)


def check_editable(path: str, content: bytes | str) -> None:
    """Raises if a file is too large to edit. Text counts by characters, each a byte or more."""
    if len(content) > limits.EDITABLE_BYTES:
        most = limits.EDITABLE_BYTES // limits.MIB
        raise WorkspaceError("too_large", f"{path} is over the editor's limit of {most} MiB.")


@contextmanager
def _changing(workspace: Workspace) -> Iterator[None]:
    with transaction.atomic():
        held = Workspace.objects.select_for_update().filter(id=workspace.id).first()
        if held is None:
            raise WorkspaceError("no_such_workspace", "This workspace has been deleted.")
        yield
        held.revision += 1
        held.save(update_fields=["revision", "updated"])
    workspace.refresh_from_db()


def _changed_elsewhere(file: File) -> WorkspaceError:
    return WorkspaceError("changed", f"{file.path} was changed elsewhere.")


def _update(workspace: Workspace, file: File, content: bytes, encoding: str) -> File:
    """Stores the file's next version, unless another request has done so since it was read."""
    fields = {"content": content, "size": len(content), "encoding": encoding}
    with _changing(workspace):
        unchanged = workspace.files.filter(id=file.id, version=file.version)
        if not unchanged.update(**fields, version=file.version + 1):
            raise _changed_elsewhere(file)
        check_size(0, _size(workspace))
        check_storage(workspace.owner, 0, grows=len(content) > file.size)
    file.version += 1
    file.content, file.size, file.encoding = content, len(content), encoding
    return file


def _add(workspace: Workspace, files: Sequence[NewFile]) -> None:
    added = sum(len(file.content) for file in files)
    check_size(workspace.files.count() + len(files), _size(workspace) + added)
    check_storage(workspace.owner, added, grows=added > 0)
    _check_paths(workspace, [file.path for file in files])
    File.objects.bulk_create(
        File(workspace=workspace, size=len(file.content), **vars(file)) for file in files
    )


def check_storage(owner: str, added: int, *, grows: bool) -> None:
    """Raises if an owner's files grow past the limit. Shrinking them is always allowed.

    Taking over a guest's workspaces can put a user over the limit.
    """
    own = File.objects.filter(workspace__owner=owner)
    if grows and own.aggregate(total=Sum("size", default=0))["total"] + added > limits.STORED_BYTES:
        most = limits.STORED_BYTES // limits.MIB
        message = f"Your workspaces may hold {most:,} MiB in all. Delete one that you don't need."
        raise WorkspaceError("too_large", message)


def _at(workspace: Workspace, path: str) -> list[File]:
    # Compared here, because SQLite's LIKE takes Pkg/ for pkg/.
    files = workspace.files.only("path", "workspace")
    folder = f"{path}/"
    if found := [file for file in files if f"{file.path}/".startswith(folder)]:
        return found
    raise WorkspaceError("no_such_file", "This file or folder is no longer there.")


def _check_paths(workspace: Workspace, new: Sequence[str]) -> None:
    present = set(workspace.files.values_list("path", flat=True))
    if taken := present.intersection(new):
        raise WorkspaceError("bad_path", f"There is already a file named {min(taken)}.")
    if problem := first_path_problem(present.union(new)):
        raise WorkspaceError("bad_path", problem)


def _size(workspace: Workspace) -> int:
    return int(workspace.files.aggregate(total=Sum("size", default=0))["total"])
