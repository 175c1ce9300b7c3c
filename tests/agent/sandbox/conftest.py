import dataclasses
import os

import pytest

from agent.sandbox import Limits, Sandbox, SandboxError, best_isolation
from agent.sandbox.limits import MIB
from tests.agent.sandbox.environments import plain_python

SMALL = Limits(
    seconds=60, memory_bytes=128 * MIB, disk_bytes=8 * MIB, processes=24, output_bytes=MIB
)
MODES = {
    "bubblewrap": {"namespaces": True},
    "no namespaces": {"namespaces": False},
    "oldest Landlock": {"namespaces": False, "landlock": 1},  # seccomp and the broker do the rest
}


@pytest.fixture(scope="session")
def machine():
    try:
        return best_isolation()
    except SandboxError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session", params=MODES)
def isolation(request, machine):
    if MODES[request.param]["namespaces"] and not machine.namespaces:
        pytest.skip("bubblewrap does not work on this machine")
    return dataclasses.replace(machine, **MODES[request.param])


@pytest.fixture(scope="session")
def python(machine):
    return plain_python()


@pytest.fixture(scope="session")
def walled(python, isolation):
    """An empty project with small limits, in each mode. Tests bring their code as changes."""
    with Sandbox({}, python=python, isolation=isolation, limits=SMALL) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def sandbox(python):
    """The same, for what does not depend on the mode."""
    with Sandbox({}, python=python) as sandbox:
        yield sandbox
