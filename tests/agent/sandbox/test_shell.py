"""The sandbox agrees with the user's shell, keeps secrets out, and owns up where it differs."""

import dataclasses
import subprocess

import pytest

from agent import AgentError, Project
from agent.workspace import folder
from hotloop._secrets import holds_secrets
from tests.agent.sandbox.projects import outcomes, write

KEY = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64 + "\n-----END PRIVATE KEY-----\n"


def shell(root, line):
    identity = 'git() { command git -c user.name=A -c user.email=a@example.com "$@"; }; '
    done = subprocess.run(
        ["bash", "-ec", identity + line], cwd=root, check=True, capture_output=True
    )
    return done.stdout.decode()


def causes(project, **options):
    with project.open_sandbox() as sandbox:
        report = project.runner.run(sandbox, {}, **options)
    return {
        result.id.partition("::")[2]: project.sandbox_cause(report, result.failure)
        for result in report.failures
    }


@pytest.mark.parametrize(
    ("path", "content", "secret"),
    [
        (".env", "", True),
        ("deploy/.env.production", "", True),
        (".env.example", "KEY=", False),
        ("env.py", "", False),
        ("secrets.py", "", False),
        ("certs/server.pem", KEY, True),
        ("certs/server.pem", KEY.replace("PRIVATE KEY", "CERTIFICATE"), False),
        ("account.json", '{"private_key": "' + KEY.replace("\n", "\\n"), True),
        ("test_keys.py", f'KEY = """{KEY}"""', False),
        (".npmrc", "//registry.example.com/:_authToken=abc", True),
        (".npmrc", "//registry.example.com/:_authToken=${NPM_TOKEN}\nsave-exact=true", False),
        (".pypirc", "[pypi]\npassword = abc", True),
        (".netrc", "", True),
        (".aws/config", "", True),
    ],
)
def test_which_files_hold_secrets(path, content, secret):
    assert holds_secrets(path, content.encode()) is secret
    project = Project.from_files({path: content})
    seen = {*project.version.sources, *project.version.paths, *project.files}
    assert (seen, bool(project.notes)) == (set() if secret else {path}, secret)


@pytest.mark.parametrize("inside", ["", "libs/shop"])
def test_the_copy_has_the_git_state_and_the_data_but_no_secret(python, tmp_path, inside):
    root = tmp_path / inside
    write(
        tmp_path,
        {".gitignore": "*.csv\ndata/\nlocal.yaml\n", "other/a.txt": "hunter2" if inside else ""},
    )
    write(
        root,
        {"a.py": "1\n", "b.py": "", ".env": "KEY=hunter2", "gone.txt": "hunter2", "a.png": "\0"},
    )
    shell(tmp_path, "git init; git add .; git commit -m one; git tag -a v1 -m v1")
    shell(root, "git rm gone.txt; git commit -m two; git remote add o https://a:hunter2@localhost/")
    ignored = {"a.csv": "x", "data/deep/b.bin": "y", "local.yaml": "password: hunter2"}
    write(root, {"a.py": "2\n", "new.py": "", **ignored})
    shell(root, "rm b.py; mkdir -p logs/empty")
    line = """
        git rev-parse HEAD; git describe --dirty; git status --short; git log --oneline; git diff
        git branch --show-current; git rev-parse --show-prefix; cat a.csv data/deep/b.bin; ls logs
    """
    project = Project.from_folder(root, python=python)
    with project.open_sandbox() as sandbox:
        report = sandbox.run_command(line)
        everything = "git cat-file --batch-all-objects --batch; grep -rah '' $HOME/../copy"
        seen = sandbox.run_command(f"({everything}) | grep -ac hunter2").output
    assert (report.output, report.written) == (shell(root, line), {})
    assert seen == "0\n"
    assert project.notes == ("Left out .env, local.yaml, which may hold secrets.",)
    assert {*project.contents.secrets, *project.contents.data} == {".env", *ignored}


def test_what_git_ignores_is_copied_within_bounds(tmp_path, monkeypatch):
    write(tmp_path, {".gitignore": "big/\nsmall/\n", "big/1": "1", "big/2": "2", "small/1": ""})
    monkeypatch.setattr(folder, "IGNORED_FILES", 2)
    project = Project.from_folder(tmp_path)
    assert (project.contents.secrets, project.contents.data) == ({}, ("small/1",))
    assert project.notes == ("Left out big/, which git ignores and is too large to copy.",)


def test_pytest_collects_what_it_would_in_the_shell(python, tmp_path):
    passes = "def test_it(one): pass"
    files = {
        "pytest.ini": "[pytest]\ntestpaths = shop/unit\npython_files = check_*.py",
        "conftest.py": "import pytest\ncollect_ignore = ['shop/unit/check_not.py']\n"
        "@pytest.fixture\ndef one(): return 1",
        "common.py": "",
        **dict.fromkeys(("shop/unit/check_a.py", "shop/unit/check_not.py"), passes),
        **dict.fromkeys(("shop/slow/check_b.py", "shop/unit/test_odd.py"), passes),
    }
    write(tmp_path, files)
    shell(tmp_path, "git init")
    for root, named in (
        (tmp_path, ["", "shop/slow", "shop/unit/test_odd.py"]),
        (tmp_path / "shop", [""]),
    ):
        project = Project.from_folder(root, python=python)
        with project.open_sandbox() as sandbox:
            for path in named:
                line = f"{python} -B -m pytest --collect-only -q -p no:cacheprovider {path}"
                theirs = [test for test in shell(root, line).split() if "::" in test]
                report = project.runner.run(sandbox, {}, tests=path.split())
                ours = [str((root / test).relative_to(tmp_path)) for test in report.collected]
                assert (ours, report.passed) == (theirs, True)
            report = sandbox.run_tests({"check_c.py": b"import common"}, tests=["check_c.py"])
    cause = project.sandbox_cause(report, report.collection_errors[0].failure)
    assert f"import common from {tmp_path}" in cause


def test_a_runners_variables_pass_by_themselves_and_others_by_name(python, tmp_path, monkeypatch):
    source = """
        import os, pathlib, time, warnings, helper
        def test_warns(): warnings.warn("old")
        def test_zone(): assert time.tzname[0] == "JST"
        def test_given(): assert pathlib.Path(os.environ["GIVEN"]).read_text() == "X = 1"
        def test_unseen(): assert not {"SHOP_URL", "GOFLAGS"} & set(os.environ)
    """
    write(tmp_path, {"test_a.py": source, "lib/helper.py": "X = 1"})
    in_shell = {"PYTEST_ADDOPTS": "-W error", "TZ": "JST-9", "PYTHONPATH": "lib", "SHOP_URL": "x"}
    for name, value in {**in_shell, "GOFLAGS": "-ldflags=-X=main.token=abc"}.items():
        monkeypatch.setenv(name, value)
    given = {"GIVEN": f"{tmp_path}/lib/helper.py"}
    with Project.from_folder(tmp_path, python=python, variables=given).open_sandbox() as sandbox:
        assert outcomes(sandbox.run_tests()) == {
            "test_warns": "failed",
            **dict.fromkeys(("test_zone", "test_given", "test_unseen"), "passed"),
        }
    with Project.from_files({}, python=python).open_sandbox() as sandbox:
        assert sandbox.run_command("echo $TZ$PYTEST_ADDOPTS$SHOP_URL").output == "\n"
    with pytest.raises(AgentError, match="HOME can't be passed"):
        Project.from_folder(tmp_path, variables={"HOME": "/"})


def test_djangos_settings_pass_if_they_are_the_projects(tmp_path, monkeypatch):
    write(tmp_path, {"src/shop/settings.py": ""})
    for module, passed in (("shop.settings", "shop.settings"), ("playground.settings", None)):
        monkeypatch.setenv("DJANGO_SETTINGS_MODULE", module)
        assert Project.from_folder(tmp_path).variables.get("DJANGO_SETTINGS_MODULE") == passed


def test_a_failure_that_the_sandbox_caused_is_named(python, machine, tmp_path, monkeypatch):
    code = """
        import os
        URL = os.getenv("SHOP_URL", "")
        def add(a, b):
            return a - b
    """
    tests = """
        import os, socket, shop
        def test_direct():
            os.environ["SHOP_URL"]
        def test_constant():
            assert shop.URL
        def test_dotenv():
            assert os.environ.get("DATABASE")
        def test_key():
            open("server.key")
        def test_server():
            socket.create_server(("127.0.0.1", 0))
        def test_move(tmp_path):
            os.rename("shop.py", tmp_path / "shop.py")
        def test_bug():
            assert shop.add(1, 2) == 3
        def test_nobody_has_it():
            os.environ["SHOP_ABSENT"]
        def test_unsets_it(monkeypatch):
            monkeypatch.delenv("SHOP_URL", raising=False)
            os.environ["SHOP_URL"]
    """
    write(tmp_path, {"shop.py": code, "test_a.py": tests, ".env": "DATABASE=x", "server.key": KEY})
    monkeypatch.setenv("SHOP_URL", "x")
    oldest = dataclasses.replace(machine, namespaces=False, landlock=1)
    project = dataclasses.replace(Project.from_folder(tmp_path, python=python), isolation=oldest)
    found = causes(project)
    for test, words in {
        "test_direct": "--env SHOP_URL",
        "test_constant": "--env SHOP_URL",
        "test_dotenv": "DATABASE, which .env sets",
        "test_key": "needs server.key",
        "test_server": "no network",
        "test_move": "ABI 1",
    }.items():
        assert words in found.pop(test)
    assert found == dict.fromkeys(("test_bug", "test_nobody_has_it", "test_unsets_it"))
    visitors = Project.from_files(
        {"test_a.py": "import os\ndef test_it(): os.environ['SHOP_URL']"}, python=python
    )
    assert causes(visitors) == {"test_it": None}
