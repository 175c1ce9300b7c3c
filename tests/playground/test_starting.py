"""What `hotloop up` leaves in its folder, and what it says when it can't start."""

import json
import shutil
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import Celery
from django.core.management import call_command
from huggingface_hub import snapshot_download

from playground import limits
from playground.data_folder import DataFolder
from playground.errors import SetupError
from playground.launcher.redis_build import find_or_fetch_redis
from playground.launcher.redis_server import private_redis, redis_problem
from playground.runs import sandbox_state
from tests.playground.databases import query, sqlite_only
from tests.playground.stack import MODEL, hotloop, wait_for

CHECKPOINT = ["*.json", "model.safetensors"]


def refusal(folder, *flags, **environment):
    """The one line with which `hotloop up` gives up."""
    result = hotloop(
        "up", "--port=0", f"--model={MODEL}", "--data-dir", folder, *flags, **environment
    )
    assert result.returncode == 1
    assert "Ready" not in result.stdout
    [message] = result.stderr.splitlines()
    return message


def test_it_names_the_model_and_the_engine_before_the_address(stack):
    [worker] = stack.get("/health").json()["workers"]
    before, address = stack.output.split("Ready: ")
    assert MODEL in before
    assert worker["engine_reason"] in before
    assert "ERROR" not in before
    assert address.startswith("http://127.0.0.1:")


def test_the_data_is_private(stack):
    for path in (stack.data, *stack.data.iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


@sqlite_only
def test_sqlite_is_in_wal_mode(stack):
    assert stack.query("PRAGMA journal_mode") == [{"journal_mode": "wal"}]


def test_a_database_from_a_newer_version_is_left_alone(tmp_path):
    assert hotloop("key", "list", "--data-dir", tmp_path).returncode == 0
    columns = "django_migrations (app, name, applied)"
    query(tmp_path, f"INSERT INTO {columns} VALUES ('runs', '9999_future', CURRENT_TIMESTAMP)")
    assert refusal(tmp_path).startswith("A newer Hotloop has upgraded this database (runs.9999")


def test_celery_answers_on_the_private_redis(stack):
    with Celery(broker=f"redis+socket://{DataFolder(stack.data).redis_socket}") as app:
        [answer] = wait_for(lambda: app.control.ping(limit=1), "Celery")
    assert list(answer.values()) == [{"ok": "pong"}]


def test_django_finds_nothing_wrong():
    call_command("check", fail_level="WARNING")


def test_the_secret_key_lasts_and_differs_between_folders(tmp_path):
    keys = [DataFolder(tmp_path / name).secret_key() for name in ("a", "a", "b")]
    assert keys[0] == keys[1] != keys[2]


def test_a_busy_port_is_found_before_the_model(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal(tmp_path, f"--port={port}", f"--model={tmp_path}/absent")
    assert message.startswith(f"Port {port} is already in use.")


def test_with_a_public_url_it_says_that_keys_are_needed(tmp_path):
    flags = ("--port=0", f"--model={tmp_path}/absent", f"--data-dir={tmp_path}")
    said = hotloop("up", *flags, HOTLOOP_PUBLIC_URL="https://example.com").stderr
    assert "needs an API key" in said
    assert "hotloop key create" in said


def test_a_context_too_long_for_the_memory(tmp_path):
    model = shutil.copytree(snapshot_download(MODEL, allow_patterns=CHECKPOINT), tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps({**config, "max_position_embeddings": 10**9}))
    message = refusal(tmp_path, f"--model={model}", f"--context={10**9}")
    assert "free" in message
    assert "--context" in message


def test_a_missing_model(tmp_path):
    assert f"{tmp_path}/absent" in refusal(tmp_path, f"--model={tmp_path}/absent")
    assert redis_problem(DataFolder(tmp_path).redis_url), "Redis was left running"


def test_a_second_server_on_one_folder_leaves_the_first_alone(stack, api):
    message = refusal(stack.data)
    assert f"already running on {stack.data} (process {stack.process.pid})" in message
    api.assert_works_and_is_quiet()


def test_a_data_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert refusal(tmp_path / "file" / "data").startswith("Can't write to the data folder")


def test_a_data_folder_in_a_home_that_does_not_exist():
    assert refusal("~no-such-user/data").startswith("Can't find the data folder")


@sqlite_only
def test_a_damaged_database_is_reported_and_kept(tmp_path):
    database = DataFolder(tmp_path).database
    database.write_text("not a database " * 100)
    assert refusal(tmp_path).startswith(f"Can't use the database {database}")
    assert database.read_text() == "not a database " * 100


@pytest.mark.parametrize("url", ["unix://:hunter2@{folder}/absent.sock", "hunter2"])
def test_a_redis_url_that_does_not_work(tmp_path, url):
    message = refusal(tmp_path, REDIS_URL=url.format(folder=tmp_path))
    assert message.startswith("Can't use the Redis that REDIS_URL names")
    assert "hunter2" not in message


@pytest.mark.parametrize("name", ["a b#c?é", "long" * 40])
def test_the_private_redis_runs_in_any_folder(tmp_path, name):
    with private_redis(tmp_path / name) as url:
        assert redis_problem(url) is None
    assert redis_problem(url)


@pytest.mark.skipif(not shutil.which("apt-get"), reason="Only apt can fetch Redis")
def test_a_machine_without_redis_fetches_it_once(tmp_path, monkeypatch, capsys):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if "-server" in name else which(name))
    with ThreadPoolExecutor() as pool:
        list(pool.map(find_or_fetch_redis, [tmp_path / "redis"] * 2))
    with private_redis(tmp_path) as url:
        assert redis_problem(url) is None
    assert capsys.readouterr().err.count("Fetching") == 1


def test_where_it_cannot_be_fetched_the_install_command_is_named(tmp_path, monkeypatch):
    (tmp_path / "dnf").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match="sudo dnf install valkey"):
        find_or_fetch_redis(tmp_path / "redis")


def test_a_sandbox_that_failed_is_tried_again_until_it_passes(monkeypatch):
    answers = iter(["The disk is full.", None])
    monkeypatch.setattr(sandbox_state, "self_test", lambda python: next(answers))
    monkeypatch.setattr(limits, "SANDBOX_RETRY", 0)
    state = sandbox_state.SandboxState()
    assert [state.problem() for _ in range(3)] == ["The disk is full.", None, None]
