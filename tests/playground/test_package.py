"""Hotloop as `pip install` leaves it, outside the checkout, among modules with our names."""

import json
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.playground.browsing import Guest
from tests.playground.databases import database_environment
from tests.playground.projects import BROKEN, write
from tests.playground.stack import ROOT, running_stack

OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index", "--quiet")
SHIPPED = ("agent", "inference", "playground", "static", "templates")
FOR_THE_SANDBOX = ("_pytest", "iniconfig", "packaging", "pluggy", "pygments", "pytest")
HOSTILE = "raise SystemExit('imported the user\\'s module')\n"


def pip(python, *words):
    subprocess.run([python, "-m", "pip", *words, *OFFLINE], check=True)


def installed(folder, what):
    """A new environment that borrows our dependencies, but not our editable install.

    The sandbox doesn't follow path files, so pytest is copied.
    """
    venv.create(folder)
    [site] = folder.glob("lib/python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(Path(sysconfig.get_path("purelib"), "py.py"), site)
    for name in FOR_THE_SANDBOX:
        shutil.copytree(Path(sysconfig.get_path("purelib"), name), site / name)
    pip(folder / "bin/python", "install", "--ignore-installed", what)
    return folder


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip(sys.executable, "wheel", "--wheel-dir", folder, ROOT)
    return installed(folder / "env", next(folder.glob("*.whl")))


@pytest.fixture
def from_git(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("git"), f"git+{ROOT.as_uri()}")


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_it_has_every_file_and_its_command_and_takes_only_its_own_names(request, source):
    folder = request.getfixturevalue(source)
    [site] = folder.glob("lib/python*/site-packages")
    listing = ["ls-files"] if source == "from_wheel" else ["ls-tree", "-r", "--name-only", "HEAD"]
    tracked = subprocess.check_output(["git", *listing, *SHIPPED], cwd=ROOT, text=True).split()
    assert {Path(name).suffix for name in tracked} >= {".cu", ".h", ".jinja", ".js", ".toml"}
    assert [name for name in tracked if not (site / "hotloop/_server" / name).exists()] == []
    names = {path.name for path in site.iterdir()} - {
        "dependencies.pth",
        "__pycache__",
        "py.py",
        *FOR_THE_SANDBOX,
    }
    assert all("hotloop" in name for name in names), names
    assert b"doctor" in subprocess.check_output([folder / "bin/hotloop", "--help"], cwd=folder)


def test_a_users_modules_come_first_even_without_an_init_file(from_wheel, tmp_path):
    def imported(code):
        command = [from_wheel / "bin/python", "-c", code]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    assert imported("import agent; print(agent.__file__)").startswith(str(from_wheel))
    write(tmp_path, {"agent/own.py": "WHOSE = 'mine'\n", "inference.py": "WHOSE = 'mine too'\n"})
    code = "import hotloop, agent.own, inference; print(agent.own.WHOSE, inference.WHOSE)"
    assert imported(code) == "mine mine too"


def test_it_serves_the_page_fixes_a_project_and_leaves_nothing_when_killed(from_wheel, tmp_path):
    command = [from_wheel / "bin/hotloop"]
    write(tmp_path, {f"{name}.py": HOSTILE for name in SHIPPED})
    its_own = running_stack(tmp_path, command=command, HOTLOOP_SANDBOX_PYTHON="")
    with its_own as stack, stack.client() as client:
        script = stack.get(re.search(r"/static/\S*/main.js", stack.get("/").text)[0])
        assert (script.status, stack.get("/admin/login/").status) == (200, 200)
        assert "immutable" in script.headers["Cache-Control"]
        assert Guest().ask(stack, "POST", "/workspaces/", example="bug").json()["files"]
        client.assert_works_and_is_quiet()
        fix = subprocess.run(
            [*command, "fix", write(tmp_path / "project", BROKEN), "--json", "--data-dir=data"],
            cwd=tmp_path,
            env={"PATH": "/usr/bin:/bin", **database_environment(stack.data)},
            capture_output=True,
            check=False,
        )
        assert json.loads(fix.stdout)["status"] == "passed", fix.stderr
        stack.assert_no_process_outlives(signal.SIGKILL)
