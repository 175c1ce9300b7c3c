"""Each test runner, found from a project's files and run for real."""

import json
import shutil

import pytest

from agent import Project
from agent.sandbox import Frame, SandboxError
from tests.agent.sandbox.projects import encoded, write


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def package(**scripts):
    return {"package.json": json.dumps({"scripts": scripts})}


def verdicts(report):
    return {test: result.outcome for test, result in report.results.items()}


DJANGO = {"manage.py": "import django", "shop/tests.py": "class T: pass"}


@pytest.mark.parametrize(
    ("files", "name", "per_test"),
    [
        ({}, "pytest", True),
        ({"test_a.py": "", "Makefile": "test:\n\tpytest"}, "pytest", True),
        ({"test_a.py": "", "setup.py": "", **package(test="jest")}, "pytest", True),
        ({"tools/test_a.py": "", "go.mod": ""}, "go test ./...", True),
        (DJANGO, "python manage.py test", True),
        ({**DJANGO, "setup.cfg": "[tool:pytest]"}, "pytest", True),
        ({"Cargo.toml": ""}, "cargo test", True),
        (package(test="npm run lint && npm run unit", unit="nyc mocha"), "npm test", True),
        (package(test="jest && tsc"), "npm test", True),
        (package(test="node check.js"), "npm test", False),
        ({"a.test.js": "require('node:test')", "package.json": "[]"}, "node --test", True),
        ({"Makefile": "all:\ntest: all\n"}, "make test", False),
    ],
)
def test_the_runner_is_found_from_the_files(files, name, per_test):
    runner = Project.from_files(files).runner
    assert (runner.name, runner.per_test, runner.is_pytest) == (name, per_test, name == "pytest")


def test_a_test_command_is_judged_by_its_status_unless_its_runner_is_known(python):
    files = {"test_a.py": "def test_a(): pass\ndef test_b(): assert 0", "ok": "no"}
    by_status, known, absent = (
        Project.from_files(files, python=python, test_command=command)
        for command in ("grep yes ok", "python -m pytest -k 'not _b'", "no-such-tool test")
    )
    with by_status.open_sandbox() as sandbox:
        assert verdicts(by_status.runner.run(sandbox, {})) == {"grep yes ok": "failed"}
        assert by_status.runner.run(sandbox, {"ok": b"yes"}, tests=["grep yes ok"]).passed
        assert verdicts(known.runner.run(sandbox, {})) == {"test_a.py::test_a": "passed"}
        with pytest.raises(SandboxError, match="needs no-such-tool") as raised:
            absent.runner.run(sandbox, {})
    assert raised.value.code == "no_toolchain"


@needs("make")
def test_make(python):
    files = {"Makefile": "test:\n\tpython check.py\n", "check.py": "\nassert 1 == 2, 'wrong'"}
    project = Project.from_files(files, python=python)
    with project.open_sandbox() as sandbox:
        failure = project.runner.run(sandbox, {}).results["make test"].failure
        assert project.runner.run(sandbox, {"check.py": b""}).passed
    assert "AssertionError: wrong" in failure.message
    assert failure.frames == (Frame("check.py", 2, "<module>"),)


def test_django(machine):
    files = {
        "manage.py": """
            import os, sys
            from django.core.management import execute_from_command_line
            os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
            execute_from_command_line(sys.argv)
        """,
        "settings.py": "",
        "shop/__init__.py": "def net(a, b):\n    return a / b",
        "shop/test_broken.py": "import absent",
        "shop/tests.py": """
            import unittest
            from shop import net
            class Net(unittest.TestCase):
                def test_ok(self): pass
                def test_zero(self): net(1, 0)
                def test_parts(self):
                    with self.subTest(n=1): self.assertEqual(1, 2)
                @unittest.skip("later")
                def test_skipped(self): pass
            class Fixture(unittest.TestCase):
                @classmethod
                def setUpClass(cls): raise KeyError("x")
                def test_never(self): pass
        """,
    }
    project = Project.from_files(encoded(files), test_seconds=60)
    with project.open_sandbox() as sandbox:
        report = project.runner.run(sandbox, {})
        one = ["shop/tests.py::Net::test_ok"]
        narrowed = project.runner.run(sandbox, {"shop/test_broken.py": None}, tests=one)
    assert {test.rpartition("::")[2]: outcome for test, outcome in verdicts(report).items()} == {
        "test_ok": "passed",
        "test_zero": "failed",
        "test_parts": "failed",
        "test_skipped": "skipped",
        "test_never": "error",
    }
    failure = report.results["shop/tests.py::Net::test_zero"].failure
    assert failure.frames[-1] == Frame("shop/__init__.py", 2, "net")
    (error,) = report.collection_errors
    assert (error.path, error.failure.missing_module) == ("shop/test_broken.py", "absent")
    assert (narrowed.passed, list(narrowed.collected)) == (True, one)


@needs("npm")
def test_npm_with_installed_packages_and_a_workspace(python, tmp_path):
    files = {
        **package(test="node --test"),
        "node_modules/two/index.js": "module.exports = 2",
        "packages/calc/index.js": "exports.add = function add(a, b) {\n  throw new Error('no')\n}",
        "broken.test.js": "require('absent')",
        "a.test.js": """
            const { describe, it } = require("node:test")
            describe("calc", () => {
              it("adds", () => { require("calc").add(1, require("two")) })
              it("twice", () => {})
              it("twice", { skip: true }, () => {})
            })
        """,
    }
    write(tmp_path, files)
    (tmp_path / "node_modules/calc").symlink_to("../packages/calc")
    project = Project.from_folder(tmp_path, python=python)
    fix = {"packages/calc/index.js": b"exports.add = () => 3", "broken.test.js": None}
    with project.open_sandbox() as sandbox:
        report = project.runner.run(sandbox, {})
        assert project.runner.run(sandbox, fix).passed
        assert sandbox.run_command("echo > node_modules/two/index.js").exit_code == 1
    assert verdicts(report) == {
        "a.test.js::calc::adds": "failed",
        "a.test.js::calc::twice": "passed",
        "a.test.js::calc::twice[2]": "skipped",
    }
    failure = report.failures[0].failure
    assert failure.message == "Error: no"
    assert [(f.path, f.line) for f in failure.frames] == [
        ("a.test.js", 3),
        ("packages/calc/index.js", 2),
    ]
    (error,) = report.collection_errors
    assert (error.path, "Cannot find module 'absent'" in error.failure.message) == (
        "broken.test.js",
        True,
    )


@needs("node")
def test_a_command_that_fails_after_its_tests_passed_has_not_passed(python):
    files = {"a.test.js": "require('node:test')('ok', () => {})"}
    project = Project.from_files(files, python=python, test_command="node --test && exit 4")
    with project.open_sandbox() as sandbox:
        report = project.runner.run(sandbox, {})
    assert (verdicts(report), report.passed) == ({"a.test.js::ok": "passed"}, False)
    assert "exited with status 4" in report.collection_errors[0].failure.message


@needs("cargo")
def test_cargo(python, tmp_path):
    source = """
        pub fn add(a: i32, b: i32) -> i32 { a - b }
        #[test] fn adds() { assert_eq!(add(1, 2), 3); }
        #[test] #[ignore] fn later() {}
        #[test] #[should_panic] fn panics() { panic!() }
    """
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\n[lib]\ndoctest = false'
    write(tmp_path, {"Cargo.toml": manifest, "src/lib.rs": source})
    project = Project.from_folder(tmp_path, python=python)
    with project.open_sandbox() as sandbox:
        fixed, report, broken = (
            project.runner.run(sandbox, encoded(changes))
            for changes in (
                {"src/lib.rs": source.replace("a - b", "a + b")},
                {},
                {"src/lib.rs": "\\"},
            )
        )
    assert fixed.passed, fixed.output
    assert verdicts(report) == {
        "src/lib.rs::adds": "failed",
        "src/lib.rs::later": "skipped",
        "src/lib.rs::panics": "passed",
    }
    failure = report.failures[0].failure
    assert failure.message.startswith("assertion `left == right` failed")
    assert (failure.frames[-1].path, failure.frames[-1].line) == ("src/lib.rs", 2)
    assert broken.collection_errors[0].failure.frames[-1].path == "src/lib.rs"


@needs("go")
@pytest.mark.timeout(600)  # the first run compiles Go's standard library
def test_go(python, tmp_path):
    files = {
        "go.mod": "module example.com/shop\ngo 1.18",
        "calc/calc.go": "package calc\nfunc Add(a, b int) int { return a - b }",
        "calc/calc_test.go": """
            package calc
            import "testing"
            func TestAdd(t *testing.T) {
                t.Run("one", func(t *testing.T) { if Add(1, 2) != 3 { t.Errorf("wrong") } })
            }
            func TestLater(t *testing.T) { t.Skip() }
        """,
    }
    write(tmp_path, files)
    project = Project.from_folder(tmp_path, python=python)
    one = "calc/calc_test.go::TestAdd::one"
    with project.open_sandbox() as sandbox:
        report = project.runner.run(sandbox, {}, timeout=500)
        fix = {"calc/calc.go": files["calc/calc.go"].replace("-", "+").encode()}
        fixed = project.runner.run(sandbox, fix, tests=[one])
        broken = project.runner.run(sandbox, {"calc/calc.go": b"package calc\nvar x int = ``"})
    assert verdicts(report) == {
        "calc/calc_test.go::TestAdd": "failed",
        one: "failed",
        "calc/calc_test.go::TestLater": "skipped",
    }
    assert report.results[one].failure.frames == (Frame("calc/calc_test.go", 4, ""),)
    assert (fixed.passed, fixed.collected) == (True, (one,))
    assert broken.collection_errors[0].failure.frames[-1] == Frame("calc/calc.go", 2, "")
