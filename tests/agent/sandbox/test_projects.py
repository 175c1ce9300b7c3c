"""Projects as people have them: their settings, their layouts and their environments."""

import shutil
import sys

import pytest

from agent.sandbox import Sandbox, SandboxError
from tests.agent.sandbox.environments import make_environment, site_packages
from tests.agent.sandbox.projects import encoded, files, outcomes, run, write

USES_SHOP = """
    import subprocess, sys, shop
    def test_here(): assert shop.PRICE == 2
    def test_in_a_child(tmp_path):
        code = "import shop; assert shop.PRICE == 2"
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
"""
# The shape of the import hook that setuptools writes for an editable install.
FINDER = """
    import sys
    from importlib.util import spec_from_file_location
    MAPPING = {mapping!r}
    class Finder:
        @staticmethod
        def find_spec(name, *_):
            if name in MAPPING:
                return spec_from_file_location(name, MAPPING[name] + "/__init__.py")
    sys.meta_path.append(Finder)
"""


@pytest.fixture
def own_python(python, tmp_path):
    """An environment inside the project's folder, to install things in."""
    shutil.copytree(python.parent.parent, tmp_path / ".venv", symlinks=True)
    return tmp_path / ".venv/bin/python"


def install(own_python, sources):
    write(site_packages(own_python.parent.parent), sources)


def test_the_projects_settings_conftest_and_plugins_apply(sandbox):
    settings = """
        [tool.pytest.ini_options]
        testpaths = ["checks"]
        python_files = "check_*.py"
        pythonpath = ["lib"]
        addopts = "-p mine --doctest-modules"
    """
    changes = {
        "pyproject.toml": settings,
        "lib/mine.py": "import pytest\n@pytest.fixture\ndef one(): return 1",
        "checks/conftest.py": "import pytest\n@pytest.fixture\ndef two(): return 2",
        "checks/check_a.py": "'''\n>>> 1\n2\n'''\ndef test_it(one, two): assert one < two",
        "test_elsewhere.py": "def test_not_ours(): pass",
    }
    report = sandbox.run_tests(encoded(changes))
    assert outcomes(report) == {"check_a": "failed", "test_it": "passed"}
    assert "Expected:\n    2\nGot:\n    1" in report.failures[0].failure.message
    assert report.failures[0].failure.frames[-1].line == 2


def test_installed_plugins_work_even_when_warnings_are_errors():
    settings = """
        [pytest]
        addopts = --timeout 30
        asyncio_mode = auto
        asyncio_default_fixture_loop_scope = function
        filterwarnings = error
    """
    changes = encoded({"pytest.ini": settings, "test_a.py": "async def test_it(): pass"})
    with Sandbox(changes) as sandbox:
        report = sandbox.run_tests()
    assert report.passed, report.output


@pytest.mark.parametrize("name", ["agent", "inference", "calendar", "setup", "plugin"])
def test_a_projects_module_is_its_own_whatever_its_name(sandbox, name):
    test = f"import {name}\ndef test_it(): assert {name}.MINE"
    assert sandbox.run_tests(files(test_a=test, **{name: "MINE = True"})).passed


@pytest.mark.parametrize(
    ("folder", "install_as"),
    [("src", None), ("src", "a wheel"), ("lib", "a path"), ("lib", "a hook")],
)
def test_imports_reach_the_copy_and_never_the_original(own_python, tmp_path, folder, install_as):
    module = f"{folder}/shop/__init__.py"
    paths = write(tmp_path, {module: "PRICE = 1", "tests/test_shop.py": USES_SHOP})
    installs = {
        "a wheel": {"shop/__init__.py": "PRICE = 1"},
        "a path": {"shop.pth": str(tmp_path / folder)},
        "a hook": {
            "shop.pth": "import __editable___shop_finder",
            "__editable___shop_finder.py": FINDER.format(
                mapping={"shop": str(tmp_path / folder / "shop")}
            ),
        },
    }
    install(own_python, installs.get(install_as, {}))
    with Sandbox.from_folder(tmp_path, paths, python=own_python) as sandbox:
        before = sandbox.run_tests()
        after = sandbox.run_tests({module: b"PRICE = 2"})
    assert before.failures[0].failure.message.startswith("assert 1 == 2")
    assert after.passed, after.output


def test_a_package_that_pytest_itself_imports_can_be_the_project(python):
    root = site_packages(python.parent.parent) / "iniconfig"
    paths = [file.name for file in root.glob("*.py")]
    changes = files(test_a="import iniconfig\ndef test_it(): assert iniconfig.CHANGED")
    changes["__init__.py"] = (root / "__init__.py").read_bytes() + b"\nCHANGED = True"
    with Sandbox.from_folder(root, paths, python=python) as sandbox:
        report = sandbox.run_tests(changes)
    assert report.passed, report.output


def test_other_editable_installs_serve_a_project_but_not_a_visitor(own_python, tmp_path):
    write(tmp_path, {"checkout/library.py": "print('imported')"})
    install(own_python, {"library.pth": str(tmp_path / "checkout")})
    with Sandbox({}, python=own_python, root=tmp_path / "project") as sandbox:
        assert run(sandbox, "import library").output == "imported\n"
    with Sandbox({}, python=own_python) as sandbox:
        assert "ModuleNotFoundError" in run(sandbox, "import library").output


def test_an_environment_without_pytest_says_so_and_still_runs_scripts(machine, tmp_path):
    bare = make_environment(tmp_path, sys.executable, packages=())
    with Sandbox({}, python=bare) as sandbox:
        with pytest.raises(SandboxError, match="pip install --upgrade pytest") as raised:
            sandbox.run_tests()
        assert raised.value.code == "no_pytest"
        assert run(sandbox, "print(1)").output == "1\n"
