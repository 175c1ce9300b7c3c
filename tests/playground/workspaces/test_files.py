"""Making, saving, moving and deleting files, and who may."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from playground import limits
from tests.playground.projects import PASSING
from tests.playground.workspaces.visitor import Visitor


def test_of_many_saves_on_one_version_exactly_one_is_made(visitor):
    workspace = visitor.workspace({"a.py": ""})
    route = visitor.route(workspace, "a.py")

    def save(number):
        return visitor.send("PUT", route, {"text": str(number), "version": 1})[0]

    with ThreadPoolExecutor(6) as threads:
        statuses = list(threads.map(save, range(6)))

    assert sorted(statuses) == [200, *[409] * 5]
    assert visitor.read(workspace, "a.py") == str(statuses.index(200))


def test_a_folder_moves_and_goes_with_its_files_and_no_others(visitor):
    workspace = visitor.workspace({"pkg/a.py": "a", "pkg2/b.py": "b", "Pkg/c.py": "c"})

    visitor.call("PATCH", f"{workspace}/files", {"path": "pkg", "to": "src/pkg"})
    assert visitor.exported(workspace).keys() == {"src/pkg/a.py", "pkg2/b.py", "Pkg/c.py"}

    visitor.call("DELETE", f"{workspace}/files", {"path": "src"})
    assert visitor.exported(workspace) == {"pkg2/b.py": b"b", "Pkg/c.py": b"c"}


@pytest.mark.parametrize(
    "path", ["../x.py", "/x.py", "", "a//b", ".git/config", "a\0b", "b.py", "b.py/c", "x" * 256]
)
def test_a_bad_name_is_refused_and_nothing_changes(visitor, path):
    files = {"a.py": b"a", "b.py": b"b"}
    workspace = visitor.workspace(files)
    route = f"{workspace}/files"

    assert visitor.refusal("POST", route, {"path": path})["code"] == "bad_path"
    assert visitor.refusal("PATCH", route, {"path": "a.py", "to": path})["code"] == "bad_path"
    assert visitor.exported(workspace) == files


def test_a_save_past_the_limit_names_it(visitor):
    workspace = visitor.workspace({"a.py": "a"})
    save = {"text": "x" * (limits.EDITABLE_BYTES + 1), "version": 1}

    assert "4 MiB" in visitor.refusal("PUT", visitor.route(workspace, "a.py"), save)["message"]
    assert visitor.read(workspace, "a.py") == "a"


def test_a_change_needs_the_pages_own_token(visitor):
    assert visitor.send("POST", "", {}, {"X-CSRFToken": "y" * 32})[0] == 403


def test_one_visitor_reaches_nothing_of_anothers(visitor, stack):
    workspace = visitor.workspace(PASSING)
    file = visitor.route(workspace, "calc.py")
    with visitor.socket() as client:
        run = client.ask({"type": "run", "workspace": workspace})[0]["run"]
    other = Visitor(stack)
    own = other.workspace({"a.py": ""})

    reads = ["", "zip", "patch", "runs", f"runs/{run}", f"runs/{run}/back"]
    asks = [
        *[("GET", f"{workspace}/{rest}", None) for rest in reads],
        ("GET", file, None),
        ("PUT", file, {"text": "", "version": 1}),
        ("PATCH", f"{workspace}/", {"name": "mine"}),
        ("DELETE", f"{workspace}/", None),
        ("POST", f"{workspace}/files", {"path": "new.py"}),
        ("PATCH", f"{workspace}/files", {"path": "calc.py", "to": "new.py"}),
        ("DELETE", f"{workspace}/files", {"path": "calc.py"}),
        ("POST", f"{workspace}/import", {"files": []}),
        ("GET", file.replace(workspace, own), None),
        ("GET", f"{own}/runs/{run}?path=calc.py", None),
        ("POST", f"{own}/runs/{run}", {"path": "calc.py"}),
        ("POST", f"{own}/runs/{run}/back", {"discard_edits": True}),
        ("POST", f"{workspace}/runs/{run}/back", {"discard_edits": True}),
    ]
    assert [other.send(*ask)[0] for ask in asks] == [404] * len(asks)
    assert [one["id"] for one in other.call("GET", "")["workspaces"]] == [own]
    assert other.execute(workspace)[1]["code"] == "no_such_workspace"
    with other.socket() as client:
        assert client.ask({"type": "run", "workspace": workspace})[0]["code"] == "no_such_workspace"
        assert client.ask({"type": "follow", "run": run})[0]["code"] == "no_such_run"
    assert visitor.read(workspace, "calc.py") == PASSING["calc.py"]
