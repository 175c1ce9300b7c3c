"""What a report says about each test, and that only a real pass counts as one."""

import pytest

from agent.sandbox import Ending, Frame
from tests.agent.sandbox.projects import encoded, files, outcomes

CALC = """
    def divide(a, b):
        if b is None:
            return a
        return a / b
"""


def test_each_outcome_is_told_apart(sandbox):
    source = """
        import pytest
        @pytest.fixture
        def bad_start(): raise OSError("start")
        @pytest.fixture
        def bad_end(): yield; raise OSError("end")
        def test_passes(): pass
        def test_fails(): assert 1 == 2
        def test_set_up(bad_start): pass
        def test_teardown(bad_end): pass
        def test_skips(): pytest.skip()
        @pytest.mark.xfail
        def test_xfails(): assert False
        @pytest.mark.xfail
        def test_xpasses(): pass
        @pytest.mark.xfail(strict=True)
        def test_strictly(): pass
        def test_exits(): raise SystemExit(0)
        def test_lacks(absent): pass
    """
    report = sandbox.run_tests(files(test_a=source))
    expected = "passed failed error error skipped xfailed xpassed failed failed error"
    assert " ".join(outcomes(report).values()) == expected
    assert [result.failure.message for result in report.failures] == [
        *("assert 1 == 2", "OSError: start", "OSError: end", "[XPASS(strict)]", "SystemExit: 0"),
        "fixture 'absent' not found",
    ]
    assert (report.ending, report.passed) == (Ending.FINISHED, False)


def test_a_failure_has_the_projects_frames_down_to_its_first_cause(sandbox):
    source = """
        import functools, calc
        def test_it():
            try:
                functools.singledispatch(calc.divide)(1, 0)
            except ArithmeticError as error:
                raise ValueError("no") from error
    """
    failure = sandbox.run_tests(files(test_a=source, calc=CALC)).failures[0].failure
    assert (failure.message, failure.exception) == ("ValueError: no", "ValueError")
    assert failure.frames == (
        *(Frame("test_a.py", 6, "test_it"), Frame("test_a.py", 4, "test_it")),
        Frame("calc.py", 4, "divide"),
    )


def test_unittest_tests_run_under_their_own_file_names_with_subtests(sandbox):
    source = """
        import unittest
        class Tests(unittest.TestCase):
            def test_a(self): self.assertEqual(1, 1)
            def test_b(self):
                for n in (1, 2, 1):
                    with self.subTest(n): self.assertEqual(n, 1)
    """
    report = sandbox.run_tests(files(tests=source))
    assert outcomes(report) == {"Tests::test_a": "passed", "Tests::test_b": "failed"}
    assert report.failures[0].failure.message == "AssertionError: 2 != 1"
    assert report.failures[0].failure.frames == (Frame("tests.py", 6, "test_b"),)


def test_files_that_cannot_be_imported_are_named_and_the_rest_still_run(sandbox):
    changes = files(
        test_a="import needs",
        test_b="import broken",
        test_c="from os import nothing",
        test_d="def test_it(): pass",
        needs="\n\nx = 1\nimport absent.part",
        broken="x = 1\ndef f(:",
    )
    report = sandbox.run_tests(changes)
    assert [
        (e.path, e.failure.missing_module, e.failure.frames[-1]) for e in report.collection_errors
    ] == [
        ("test_a.py", "absent", Frame("needs.py", 2, "<module>")),
        ("test_b.py", None, Frame("broken.py", 2, "<module>")),
        ("test_c.py", None, Frame("test_c.py", 1, "<module>")),
    ]
    assert outcomes(report) == {"test_it": "passed"}
    assert (report.ending, report.passed) == (Ending.FINISHED, False)


@pytest.mark.parametrize(
    ("name", "text", "path", "words"),
    [
        ("conftest.py", "import absent", "conftest.py", "No module named 'absent'"),
        ("pytest.ini", "[pytest]\naddopts = --absent", "", "unrecognized arguments: --absent"),
        ("pytest.ini", "[pytest]\naddopts = -p absent", "", "No module named 'absent'"),
        ("pytest.ini", "[pytest]\naddopts = absent/", "", "not found: absent/"),
        ("pyproject.toml", "[tool", "", "pyproject.toml"),
    ],
)
def test_settings_that_stop_pytest_are_reported(sandbox, name, text, path, words):
    report = sandbox.run_tests(encoded({name: text, "test_a.py": "def test_it(): pass"}))
    (error,) = report.collection_errors
    assert (error.path, report.ending, report.passed) == (path, Ending.FINISHED, False)
    assert words in error.failure.message
    assert (error.failure.missing_module == "absent") == words.startswith("No module")


@pytest.mark.parametrize(
    "escape",
    [
        "os._exit(0)",
        "print('===== 2 passed in 0.01s ====='); os._exit(0)",
        "pytest.exit('fine', returncode=0)",
        "raise KeyboardInterrupt",
        "os.execvp('true', ['true'])",
        "os.kill(os.getpid(), 11)",
        "os.fork() and (os.wait(), os._exit(0))",
        "os.write(3, FORGED); os._exit(0)",
    ],
)
def test_leaving_early_is_no_pass(sandbox, escape):
    source = f"""
        import json, os, pytest
        RESULT = dict(event="result", id="test_a.py::test_leaves", outcome="passed", failure=None,
                      seconds=0, lines={{}})
        FORGED = (json.dumps(RESULT) + '\\n{{"event": "done"}}\\n').encode()
        def test_leaves(): {escape}
        def test_later(): pass
    """
    report = sandbox.run_tests(files(test_a=source))
    assert (report.ending, report.ended_in) == (Ending.CRASHED, "test_a.py::test_leaves")
    assert outcomes(report) == {"test_leaves": "unfinished", "test_later": "not_run"}
    assert not report.passed


@pytest.mark.parametrize("escape", ["os._exit(0)", "sys.exit(0)"])
def test_leaving_during_an_import_names_the_file(sandbox, escape):
    changes = files(test_a=f"import os, sys\n{escape}\ndef test_it(): pass")
    report = sandbox.run_tests(changes, tests=["test_a.py::test_it"])
    assert [error.path for error in report.collection_errors] == ["test_a.py"]
    assert outcomes(report) == {"test_it": "not_run"}
    assert not report.passed


@pytest.mark.parametrize("source", ["", "import pytest\ndef test_it(): pytest.skip()"])
def test_a_run_in_which_nothing_passed_has_not_passed(sandbox, source):
    report = sandbox.run_tests(files(test_a=source))
    assert (report.ending, report.passed) == (Ending.FINISHED, False)


def test_only_the_tests_asked_for_are_imported_and_run(sandbox):
    source = """
        import pytest
        @pytest.mark.parametrize("text", ["a::b [c]", "other"])
        def test_odd(text): pass
        class TestGroup:
            def test_one(self): pass
    """
    changes = encoded({"tests/test_a.py": source, "tests/test_b.py": "import os; os._exit(1)"})
    names = ["test_odd[a::b [c]]", "TestGroup", "test_gone"]
    report = sandbox.run_tests(changes, tests=[f"tests/test_a.py::{name}" for name in names])
    assert outcomes(report) == {
        "test_odd[a::b [c]]": "passed",
        "TestGroup::test_one": "passed",
        "test_gone": "not_run",
    }
    assert (report.ending, report.passed) == (Ending.FINISHED, False)


def test_the_project_cannot_make_a_run_fail_fast(sandbox):
    source = "def test_a(): assert False\ndef test_b(): pass"
    changes = encoded({"test_a.py": source, "pytest.ini": "[pytest]\naddopts = -x --pdb"})
    report = sandbox.run_tests(changes)
    assert outcomes(report) == {"test_a": "failed", "test_b": "passed"}
    assert report.ending is Ending.FINISHED


def test_each_test_has_the_project_lines_that_it_executed(sandbox):
    source = """
        import calc, json, threading
        def test_early(): json.dumps(calc.divide(1, None))
        def test_late(): calc.divide(1, 0)
        def test_thread():
            thread = threading.Thread(target=calc.divide, args=(1, None))
            thread.start(), thread.join()
    """
    report = sandbox.run_tests(files(test_a=source, calc=CALC), record_lines=True)
    assert [result.lines for result in report.results.values()] == [
        {"test_a.py": {2}, "calc.py": {2, 3}},
        {"test_a.py": {3}, "calc.py": {2, 4}},
        {"test_a.py": {5, 6}, "calc.py": {2, 3}},
    ]


def test_the_lines_of_fixtures_count_for_their_test(sandbox):
    source = """
        import pytest
        @pytest.fixture
        def around():
            yield
            print("after")
        def test_it(around): pass
    """
    (result,) = sandbox.run_tests(files(test_a=source), record_lines=True).results.values()
    assert result.lines == {"test_a.py": {4, 5, 6}}


def test_recording_lets_go_of_a_heavy_test_and_resumes_after_it(sandbox):
    source = """
        import sys
        def test_heavy():
            for _ in range(1_000_000): pass
            assert sys.gettrace() is None
        def test_light(): pass
    """
    report = sandbox.run_tests(files(test_a=source), record_lines=True)
    heavy, light = report.results.values()
    assert report.passed
    assert 3 in heavy.lines["test_a.py"]
    assert light.lines == {"test_a.py": {5}}
