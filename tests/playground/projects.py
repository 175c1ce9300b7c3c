"""Small projects for the agent, and the frames that start runs on them."""

import subprocess

from agent.sandbox import Sandbox
from tests.agent.sandbox.environments import plain_python

TEST = """\
from calc import add


def test_add():
    assert add(2, 3) == 5
"""
PASSING = {"calc.py": "def add(a, b):\n    return a + b\n", "test_calc.py": TEST}
BROKEN = {**PASSING, "calc.py": "def add(a, b):\n    return a - b\n"}
# Its run stays in the first test, using no processor, until it is stopped.
STUCK = {"test_wait.py": "import time\n\n\ndef test_wait():\n    time.sleep(3600)\n"}


def run_on(files):
    return {"type": "run", "task": "", "files": files, "test_seconds": 300}


def follow(run_id, after=None):
    return {"type": "follow", "run": run_id, "after": after}


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())
    return folder


def git_apply(folder, diff):
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=folder, check=True)


def adds(folder):
    """Whether calc.py is mended. The model wrote it, so only the sandbox may run it."""
    files = {"calc.py": (folder / "calc.py").read_bytes(), "test_calc.py": TEST.encode()}
    with Sandbox(files, python=plain_python()) as sandbox:
        return [result.outcome for result in sandbox.run_tests().results.values()] == ["passed"]
