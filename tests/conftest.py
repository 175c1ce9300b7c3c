"""Fixtures for all tests. Imports are late, so that engine tests run without the web packages."""

import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest

from tests.groups import group_files, order_groups

gc.set_threshold(100_000)  # or the collector would walk torch and Django all through their imports

if "PYTEST_XDIST_WORKER" in os.environ:  # the other cores are running tests too
    os.environ.setdefault("OMP_NUM_THREADS", "1")

os.environ["HOTLOOP_DRAFT_TABLE"] = "off"  # or each new tokenizer would take a core for minutes

# A shell's background job ignores Ctrl-C, and so would each process that a test stops with it.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    gc.freeze()
    if not hasattr(config, "workerinput"):
        return (yield)
    groups = group_files(items)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups[item.path]))
    yield
    order_groups(items, groups)
    return None


@pytest.fixture(scope="session", autouse=True)
def weight_cache():
    """Keeps what any test rounds out of the user's own cache."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTLOOP_WEIGHT_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def redis_build(request):
    """Where a machine without Redis keeps the one that it fetches, from run to run."""
    return request.config.cache.mkdir("redis")


@pytest.fixture(scope="session")
def redis_url(redis_build):
    from tests.redis_server import private_redis

    # Not tmp_path, which can be too long for the address of a unix socket.
    with tempfile.TemporaryDirectory() as folder, private_redis(Path(folder), redis_build) as url:
        yield url
