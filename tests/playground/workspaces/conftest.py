import pytest

from tests.playground.workspaces.visitor import Visitor


@pytest.fixture
def visitor(stack):
    return Visitor(stack)
