"""Hotloop as one user of a Redis that belongs to somebody else."""

import shutil
import signal
import socket
import subprocess
import uuid
from contextlib import contextmanager
from dataclasses import replace

import pytest
import redis
from celery import Celery
from django.conf import settings
from kombu.exceptions import OperationalError

from playground.celery import celery_settings
from playground.commands.processes.redis_build import find_redis
from playground.commands.processes.redis_server import redis_problem, require_redis
from playground.errors import SetupError
from tests.playground.databases import ON_POSTGRESQL, query
from tests.playground.projects import PASSING, follow, run_on
from tests.playground.stack import ROOT, running_stack, wait_for

PASSWORD = "hunter2%3B%2F"  # with a semicolon, at which Celery would cut its URL


@contextmanager
def redis_server(folder, port_flag, *flags):
    """Gives its owner's URL, and the port that `port_flag` was given."""
    url = f"unix://{folder}/redis.sock"
    with socket.socket() as reserved:  # it never listens, so Redis may bind the same port
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        flags += (f"{port_flag} {port}", "--port 0", "--bind 127.0.0.1", "--unixsocket redis.sock")
        command = [find_redis(folder), *" ".join(flags).split(), "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                wait_for(lambda: server.poll() or not redis_problem(url), "Redis")
                yield url, port
            finally:
                server.terminate()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """The owner's URL, and ours: by TLS, as a user who may touch only keys under `hotloop:`."""
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(["openssl", *f"{request} {files}".split()], cwd=folder, check=True)
    tls = "--tls-cert-file ca.pem --tls-key-file key.pem --tls-auth-clients no"
    user = "--user hotloop on >hunter2;/ ~hotloop:* +@all -@dangerous"
    with redis_server(folder, "--tls-port", tls, user) as (owners, port):
        address = f"hotloop:{PASSWORD}@127.0.0.1:{port}"
        yield f"{owners}?db=3", f"rediss://{address}?db=3&ssl_ca_certs={folder}/ca.pem"


def refusal(url):
    with pytest.raises(SetupError) as refused:
        require_redis(replace(settings.HOTLOOP, external_redis_url=url))
    assert "hunter2" not in str(refused.value)
    return str(refused.value)


def queue_as_the_release_did(data, app):
    """Returns the id of a run that waits in its database, with a task in Celery's default queue."""
    shutil.copytree(ROOT / "tests/playground/stored/0.1.0", data)
    run = uuid.uuid4().hex
    columns = "id, owner, task, state, outcome, size, last_seq, cancel_asked, decisions, created"
    row = "?, 'local', '', 'queued', '', 0, 0, 0, '{}', '2000-01-01'"
    query(data, f"INSERT INTO runs_run ({columns}) VALUES ({row})", run)
    query(data, "INSERT INTO runs_runframe VALUES (NULL, 0, ?, ?)", '{"type":"queued"}', run)
    for path, text in PASSING.items():
        query(data, "INSERT INTO runs_runfile VALUES (NULL, ?, ?, ?)", path, text.encode(), run)
    app.send_task("hotloop.run", [run])
    return run


def test_everything_works_there_and_nothing_of_another_programs_is_touched(shared, tmp_path):
    owners, ours = shared
    left_over = {
        "CELERY_BROKER_URL": f"redis+socket://{tmp_path}/absent.sock",
        "CELERY_RESULT_BACKEND": "absent",
        "CELERY_WORKER_QUEUES": "celery",
    }
    with Celery(set_as_current=False) as other, redis.Redis.from_url(owners) as server:
        other.conf.broker_url = celery_settings(owners)["broker_url"]
        other.send_task("shop.send_invoice", [7])
        old_runs = [] if ON_POSTGRESQL else [queue_as_the_release_did(tmp_path / "data", other)]
        theirs = {key: server.dump(key) for key in server.scan_iter()}
        assert b"celery" in theirs

        with running_stack(tmp_path, "--host=localhost", REDIS_URL=ours, **left_over) as stack:
            with stack.client() as client:
                for asked in (*map(follow, old_runs), run_on(PASSING)):
                    assert client.ask(asked)[-1]["status"] == "already_passing"
                client.assert_works_and_is_quiet()
            assert stack.child("-server") is None
            # Anyone can read a command line.
            assert not any("hunter2" in " ".join(child.cmdline()) for child in stack.descendants())
            stack.assert_no_process_outlives(signal.SIGINT)

        keys = (key for key in server.scan_iter() if not key.startswith(b"hotloop:"))
        assert {key: server.dump(key) for key in keys} == theirs
        assert {entry["object"] for entry in server.acl_log()} <= {"info"}  # what it was denied
        assert list(server.info("keyspace")) == ["db3"]
    assert "Traceback" not in stack.output + (stack.data / "celery.log").read_text()


def test_a_certificate_that_is_not_trusted_is_refused_by_celery_too(shared):
    untrusted = shared[1].partition("&")[0]
    assert "To trust a private certificate, add ?ssl_ca_certs=" in refusal(untrusted)
    with Celery(set_as_current=False) as app:
        app.conf.update(celery_settings(untrusted))
        with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
            app.connection_for_write().ensure_connection(max_retries=0)


def test_a_cluster_is_refused_by_name(tmp_path_factory):
    folder, user = tmp_path_factory.mktemp("cluster"), "--user guest on >hunter2 +@all -info"
    with redis_server(folder, "--cluster-port", "--cluster-enabled yes", user) as (url, _):
        for each in (url, url.replace("//", "//guest:hunter2@", 1)):
            assert "(it is a Redis Cluster)" in refusal(each)


def test_a_redis_before_6_is_refused_by_name(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(redis.Redis, "info", lambda server: {"redis_version": "5.0.7"})
    assert "(it is Redis 5.0.7). Name a single, writable Redis 6 or later" in refusal(shared[0])

    (installed := tmp_path / "redis-server").write_text("#!/bin/sh\necho Redis server v=5.0.7\n")
    installed.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=r"is Redis 5\.0\.7, and Hotloop needs Redis 6"):
        find_redis(tmp_path / "build")


def test_an_unknown_option_in_the_url_is_named(shared):
    assert "'ssl_ca_cert'" in refusal(f"{shared[1]}&ssl_ca_cert=ca.pem")
