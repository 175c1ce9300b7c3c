"""The gate, when it can't look up who is asking."""

import pytest
from channels.testing import HttpCommunicator
from django.db import OperationalError

from playground.accounts import visitors
from playground.accounts.gate import Gate


@pytest.mark.parametrize(("path", "status"), [("/health", 200), ("/workspaces/", 503)])
async def test_without_the_database_only_health_is_let_through(monkeypatch, path, status):
    async def fail(_secret):
        raise OperationalError

    async def answer(_scope, _receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b""})

    monkeypatch.setattr(visitors, "find_key", fail)
    asking = HttpCommunicator(Gate(answer), "GET", path, headers=[(b"x-api-key", b"key")])
    assert (await asking.get_response(timeout=300))["status"] == status
