import time

import pytest
from django.contrib.auth.models import User

from playground import limits
from playground.telemetry.recording import store
from playground.telemetry.recording.writer import Writer


@pytest.fixture
def hour_ago():
    return int(time.time()) - 3600


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_RECORDS", 64)


@pytest.fixture
def staff(client, db):
    """Django's test client, signed in as a user who is staff and has no other right."""
    client.force_login(User.objects.create(username="operator", is_staff=True))
    return client


@pytest.fixture
def writer(db, redis_url, monkeypatch):
    """It stores only when it is flushed, and so in the test's own transaction."""
    monkeypatch.setattr(Writer, "_work", lambda self: None)
    made = Writer(redis_url, store.save)
    yield made
    made.close()
