"""The command that lists and runs the benchmarks."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from benchmarks.__main__ import summaries


def benchmarks(*words):
    command = [sys.executable, "-m", "benchmarks", *words]
    return subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False
    )


def test_it_lists_the_scripts_but_not_their_helpers():
    names = {line.split()[0] for line in benchmarks().stdout.splitlines()[2:]}
    assert {"keystroke", "limits", "everyday"} <= names
    assert not names & {"page_feed", "slow_link"}


def test_it_passes_flags_on_and_names_the_choices_for_a_wrong_name():
    assert "--help" in benchmarks("commits", "--help").stdout
    refusal = benchmarks("keystrokes")
    assert refusal.returncode == 2
    assert "keystroke," in refusal.stderr


@pytest.mark.parametrize("name", summaries())
def test_each_one_still_imports(name):
    is_package = (Path(__file__).parents[1] / "benchmarks" / name).is_dir()
    assert import_module(f"benchmarks.{name}" + ".__main__" * is_package).__doc__
