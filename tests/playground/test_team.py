"""Two machines with no shared disk: each has a Daphne and a worker, on one Redis and PostgreSQL."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest
from django.conf import settings

from playground.commands.database import check_database
from playground.data_folder import DataFolder
from playground.errors import SetupError
from tests.playground.browsing import Guest
from tests.playground.databases import postgresql, query
from tests.playground.projects import PASSING, follow, run_on
from tests.playground.stack import hotloop, running_stack, wait_for
from tests.redis_server import private_redis

# One owner's chats never share a worker, as completions may.
NOISE = {
    "type": "chat",
    "messages": [{"role": "user", "content": "Hi"}],
    "temperature": 100,
    "top_k": 0,
    "top_p": 1,
    "seed": 1,
    "max_tokens": 4000,
}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return postgresql().database(tmp_path_factory.mktemp("team"))


@pytest.fixture(scope="module")
def machines(tmp_path_factory, database):
    """They start together on an empty database. Only the first works on runs."""
    with ExitStack() as running, ThreadPoolExecutor() as threads:
        redis = running.enter_context(private_redis(tmp_path_factory.mktemp("redis")))
        shared = {"REDIS_URL": redis, "DATABASE_URL": database}
        stacks = [
            running_stack(tmp_path_factory.mktemp("machine"), *flags, **shared)
            for flags in ((), ("--only", "web", "inference"))
        ]
        yield (both := list(threads.map(running.enter_context, stacks)))
    assert not any("Traceback" in stack.output for stack in both), [s.output for s in both]


def test_they_share_a_secret_key_and_keep_no_database_of_their_own(machines):
    first, second = (DataFolder(stack.data) for stack in machines)
    assert first.secret_key() == second.secret_key()
    assert not first.database.exists()
    assert machines[1].child("celery") is None


def test_both_workers_write_at_once_and_each_request_is_recorded_once(machines, database):
    with machines[0].client() as first, machines[1].client() as second:
        clients, begun = (first, second), []
        for client in clients:
            client.send(NOISE, id=1)
            begun.append(client.until_writing(1))
        for client, replies in zip(clients, begun, strict=True):
            client.send({"type": "cancel", "id": 1})
            assert client.finish(1, replies)[-1]["finish_reason"] == "cancelled"

    def workers():
        sql = "SELECT worker FROM telemetry_requestrecord WHERE ending = 'cancelled'"
        return [row["worker"] for row in query(None, sql, url=database)]

    wait_for(lambda: len(workers()) >= 2, "both records")
    assert len(workers()) == len(set(workers())) == 2


def test_a_save_at_one_is_seen_at_the_other_and_only_one_of_two_at_once_wins(machines):
    guest = Guest()
    route = guest.new_file(machines[0], "x = 0\n")
    assert guest.read(machines[1], route) == "x = 0\n"
    for version in range(1, 11):

        def save(number, version=version):
            text = f"x = {version}, {number}\n"
            return guest.ask(machines[number], "PUT", route, text=text, version=version).status

        with ThreadPoolExecutor() as threads:
            statuses = list(threads.map(save, (0, 1)))
        assert sorted(statuses) == [200, 409]
        assert guest.read(machines[0], route) == f"x = {version}, {statuses.index(200)}\n"


def test_a_run_started_at_one_is_followed_at_the_other(machines):
    with machines[1].client() as starter, machines[0].client() as follower:
        frames = starter.ask(run_on(PASSING))
        assert frames[-1]["status"] == "already_passing"
        assert follower.ask(follow(frames[0]["run"])) == frames


def test_a_back_up_restores_into_a_working_installation(machines, database, tmp_path):
    guest, server = Guest(), postgresql()
    route = guest.new_file(machines[0], "kept = '\0漢'\n")
    dump = subprocess.check_output([server.programs / "pg_dump", "--format=custom", database])
    restored = server.database(tmp_path)
    subprocess.run([server.programs / "pg_restore", "-d", restored], input=dump, check=True)
    with running_stack(tmp_path, "--only=web", DATABASE_URL=restored) as stack:
        assert guest.read(stack, route) == "kept = '\0漢'\n"
    assert DataFolder(stack.data).secret_key() == DataFolder(machines[0].data).secret_key()


def test_while_postgresql_is_down_saves_say_so_and_completions_go_on(machines):
    guest, stack = Guest(), machines[0]
    route = guest.new_file(stack, "x = 0\n")
    postgresql().stop()
    try:
        refused = guest.ask(stack, "PUT", route, text="x = 1\n", version=1)
        with stack.client() as client:
            client.assert_works_and_is_quiet()
        wait_for(lambda: stack.get("/health").json()["status"] == "database_down", "/health")
    finally:
        postgresql().start()
    assert (refused.status, refused.json()["code"]) == (503, "unavailable")
    wait_for(lambda: guest.ask(stack, "GET", route).status == 200, "the database")
    assert guest.read(stack, route) == "x = 0\n"
    wait_for(lambda: stack.get("/health").status == 200, "health")
    with stack.client() as client:
        assert client.ask(run_on(PASSING))[-1]["status"] == "already_passing"


def test_another_projects_database_is_named_and_left_alone(tmp_path, django_db_blocker):
    url = postgresql().database(tmp_path)
    config = replace(settings.HOTLOOP, database_url=url)
    with django_db_blocker.unblock():
        check_database(config)
        query(None, "CREATE TABLE django_migrations (app text, name text)", url=url)
        query(None, "INSERT INTO django_migrations VALUES ('shop', '0001_initial')", url=url)
        query(None, "CREATE TABLE shop_order (id integer)", url=url)
        with pytest.raises(SetupError, match="DATABASE_URL names another program's") as refusal:
            check_database(config)
    result = hotloop("up", "--port=0", "--data-dir", tmp_path, DATABASE_URL=url)
    assert (result.returncode, result.stderr) == (1, f"{refusal.value}\n")
    assert len(query(None, "SELECT 1 FROM pg_tables WHERE schemaname = 'public'", url=url)) == 2


@pytest.mark.parametrize(
    ("url", "said"),
    [
        (
            "postgresql://me:hunter2@%2F{}/absent",
            "Can't use the PostgreSQL that DATABASE_URL names",
        ),
        ("mysql://me:hunter2@{}/a", "DATABASE_URL must be like"),
        ("postgresql://me:hunter2/@{}", "DATABASE_URL must be like"),
    ],
)
def test_a_database_url_that_does_not_work(tmp_path, url, said):
    url = url.format(str(tmp_path)[1:].replace("/", "%2F"))
    result = hotloop("up", "--port=0", "--data-dir", tmp_path, DATABASE_URL=url)
    [message] = result.stderr.splitlines()
    assert (result.returncode, message[: len(said)]) == (1, said)
    assert "hunter2" not in json.dumps([result.stdout, message])
