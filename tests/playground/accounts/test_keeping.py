"""What is kept, for how long, and how much of it."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from playground import limits
from playground.accounts.models import Guest
from playground.accounts.visitors import COOKIE, guest_of
from playground.api.models import StoredResponse
from playground.api.openai.responses import store as responses
from playground.errors import WorkspaceError
from playground.installation.ownership import adopt
from playground.installation.tasks import expire
from playground.runs import store as runs
from playground.runs.models import Run, State
from playground.runs.options import RunOptions
from playground.workspaces import store as workspaces
from playground.workspaces.models import Workspace
from playground.workspaces.store import NewFile

pytestmark = pytest.mark.django_db


def ago(days):
    return timezone.now() - timedelta(days=days)


def workspace(owner, days=0, content=b""):
    made = workspaces.create(owner, "Mine", [NewFile("a.py", content)])
    Workspace.objects.filter(id=made.id).update(updated=ago(days))
    return made


def run(owner, days=0, state=State.ENDED, content=b""):
    run_id = runs.create(owner, str(days), {"a.py": content}, RunOptions())
    Run.objects.filter(id=run_id).update(state=state, created=ago(days), ended=ago(days))


def left(model, field="owner"):
    return sorted(model.objects.values_list(field, flat=True))


def test_only_a_guest_with_no_sign_of_life_loses_their_work():
    for owner in ("guest-gone", "guest-visits", "guest-edits", "user-guest", "local", "key-a"):
        workspace(owner, days=31)
        run(owner, days=31)
    workspace("guest-edits", days=29)
    Guest.objects.create(owner="guest-visits", expires=ago(-1))
    Guest.objects.create(owner="guest-gone", expires=ago(1))
    expire()
    kept = ["guest-edits", "guest-visits", "key-a", "local", "user-guest"]
    assert (left(Workspace), left(Run)) == (["guest-edits", *kept], kept)


def test_old_runs_go_unless_they_have_not_ended():
    for days, state in ((89, State.ENDED), (91, State.ENDED), (92, State.QUEUED)):
        run("user-ada", days, state)
    expire()
    assert left(Run, "task") == ["89", "92"]


@pytest.mark.parametrize(("limit", "value"), [("KEPT_RUNS", 2), ("KEPT_RUN_BYTES", 25)])
def test_a_new_run_pushes_out_its_owners_oldest(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    run("user-bob", 9)
    for days, state in ((4, State.RUNNING), (3, State.ENDED), (2, State.ENDED), (1, State.ENDED)):
        run("user-ada", days, state, bytes(10))
    assert left(Run, "task") == ["1", "2", "4", "9"]


def response(owner, name):
    responses.save(owner, [], {"id": name, "output": []})


@pytest.mark.parametrize(("limit", "value"), [("KEPT_RESPONSES", 2), ("KEPT_RESPONSE_BYTES", 60)])
def test_responses_go_when_they_are_old_or_their_owner_has_too_many(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    response("user-bob", "z")
    for name in "abc":
        response("user-ada", name)
    assert left(StoredResponse, "id") == ["b", "c", "z"]
    StoredResponse.objects.filter(id="z").update(created=ago(31))
    expire()
    assert left(StoredResponse, "id") == ["b", "c"]


def test_an_owners_workspaces_share_one_limit(monkeypatch):
    first = workspace("user-ada", content=b"x" * 60)
    monkeypatch.setattr(limits, "STORED_BYTES", 50)
    workspace("user-bob", content=b"x" * 50)
    file = first.files.get().id
    for grow in (
        lambda: workspace("user-ada", content=b"x"),
        lambda: workspaces.save(first, file, 1, "x" * 61, as_utf8=False, newline="\n"),
    ):
        with pytest.raises(WorkspaceError, match="Your workspaces may hold"):
            grow()
    assert (left(Workspace), first.contents()) == (["user-ada", "user-bob"], {"a.py": b"x" * 60})
    assert workspaces.save(first, file, 1, "x" * 59, as_utf8=False, newline="\n").size == 59


@pytest.mark.parametrize("has_own", [True, False])
def test_a_user_with_workspaces_is_not_handed_an_unused_example(ada, rf, has_own):
    rf.cookies[COOKIE] = "0" * 64
    guest = guest_of((request := rf.get("/")).COOKIES)
    if has_own:
        workspace("user-ada")
    workspaces.create(guest, "made", [])
    made = {name: workspaces.create(guest, name, [], "bug") for name in ("edited", "run", "unused")}
    workspaces.add(made["edited"], [NewFile("a.py", b"")])
    run(guest)
    Run.objects.update(workspace=made["run"])
    adopt(request, ada)
    stayed = Workspace.objects.exclude(owner="user-ada").values_list("name", flat=True)
    assert list(stayed) == ["unused"] * has_own


def test_the_pages_that_delete_users_list_their_work(ada, client):
    client.force_login(User.objects.create_superuser("root"))
    for owner in ("user-ada", "user-ada", "user-bob"):
        workspace(owner)
    run("user-ada")
    response("user-ada", "a")
    several = {"action": "delete_selected", "_selected_action": ada.id}
    for page in (
        client.get(f"/admin/auth/user/{ada.id}/delete/"),
        client.post("/admin/auth/user/", several),
    ):
        for line in ("Their 2 workspaces,", "Their 1 run,", "Their 1 stored response,"):
            assert line in page.text


def test_a_deleted_users_work_is_not_left_for_the_next_of_that_name(ada):
    workspace("user-ada")
    workspace("user-bob")
    run("user-ada")
    run("user-ada", state=State.RUNNING)
    response("user-ada", "a")
    ada.delete()
    assert left(StoredResponse) == []
    assert (left(Workspace), left(Run)) == (["user-bob"], ["guest-deleted"])
    assert Run.objects.get().cancel_asked
