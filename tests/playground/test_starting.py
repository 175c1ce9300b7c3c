"""What `hotloop up` leaves in its folder, and what it says when it can't start."""

import json
import os
import shutil
import socket
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from django.conf import settings
from django.core.management import call_command
from huggingface_hub import snapshot_download

from playground import limits
from playground.commands.database import check_database
from playground.commands.processes.redis_build import find_or_fetch_redis
from playground.commands.processes.redis_server import redis_problem
from playground.data_folder import DataFolder
from playground.errors import SetupError
from playground.workspaces import sandboxes
from tests.playground.databases import query, sqlite_only
from tests.playground.stack import MODEL, ROOT, hotloop
from tests.redis_server import private_redis

RELEASED = ROOT / "tests/playground/stored/0.1.0"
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
        with suppress(FileNotFoundError):  # SQLite's log comes and goes
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


@sqlite_only
def test_sqlite_is_in_wal_mode(stack):
    assert stack.query("PRAGMA journal_mode") == [{"journal_mode": "wal"}]


def test_django_finds_nothing_wrong():
    call_command("check", fail_level="WARNING")


def test_an_emptied_secret_key_is_restored_and_a_newer_database_is_refused(tmp_path, stack):
    folder = DataFolder(tmp_path)
    assert hotloop("key", "list", "--data-dir", tmp_path).returncode == 0
    key = folder.secret_key()
    assert key not in ("", DataFolder(stack.data).secret_key())

    folder.secret_key_file.write_text("")
    result = hotloop("key", "list", "--data-dir", tmp_path)
    assert (result.returncode, folder.secret_key()) == (0, key)
    assert f"{folder.secret_key_file} holds no key" in result.stderr

    columns = "django_migrations (app, name, applied)"
    query(tmp_path, f"INSERT INTO {columns} VALUES ('runs', '9999_future', CURRENT_TIMESTAMP)")
    assert refusal(tmp_path).startswith("A newer Hotloop has upgraded this database (runs.9999")


def cut(share):
    return lambda file: os.truncate(file, int(file.stat().st_size * share))


def overwrite_a_page(file):
    with file.open("r+b") as opened:
        opened.seek(-4096, os.SEEK_END)
        opened.write(b"\xff" * 4096)


def migrate_further(file):
    row = "(NULL, 'runs', '9999_future', CURRENT_TIMESTAMP)"
    query(file.parent, f"INSERT INTO django_migrations VALUES {row}")


def lock(file):
    database = sqlite3.connect(file)
    database.execute("BEGIN IMMEDIATE")
    return database


@sqlite_only
@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (cut(0.5), "malformed.*Restore it"),
        (cut(0), "the file is empty"),
        (overwrite_a_page, "(damaged|malformed).*Restore it"),
        (migrate_further, "A newer Hotloop"),
        (lock, "is locked.*Close the program"),
    ],
)
def test_doctors_check_finds_what_is_wrong_with_a_database(
    tmp_path, monkeypatch, django_db_blocker, spoil, said
):
    monkeypatch.setattr(limits, "LOCK_NOTICE", 0)
    folder = DataFolder(shutil.copytree(RELEASED, tmp_path / "data"))
    config = replace(settings.HOTLOOP, folder=folder)
    with django_db_blocker.unblock():
        check_database(config)
        assert folder.database.read_bytes() == (RELEASED / folder.database.name).read_bytes()
        holder = spoil(folder.database)
        with pytest.raises(SetupError, match=said):
            check_database(config)
    if holder:
        holder.close()


@pytest.mark.parametrize("name", ["secret-key", "up.lock", "celery.log", "hotloop.sqlite3"])
def test_a_file_of_the_data_folder_that_cannot_be_used_is_named(tmp_path, name):
    (tmp_path / name).mkdir()
    with pytest.raises(SetupError, match=name), DataFolder(tmp_path).claimed():
        pass


def test_a_busy_port_is_found_before_the_model(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal(tmp_path, f"--port={port}", f"--model={tmp_path}/absent")
    assert message.startswith(f"Port {port} is already in use.")


def test_with_a_public_url_it_says_that_keys_are_needed(tmp_path):
    settings = {"HOTLOOP_PUBLIC_URL": "https://example.com", "REDIS_URL": "ends the start"}
    said = hotloop("up", "--port=0", f"--data-dir={tmp_path}", **settings).stderr
    assert "needs an API key" in said
    assert "hotloop key create" in said


def test_a_context_too_long_for_the_memory(tmp_path):
    (model := tmp_path / "model").mkdir()
    for file in Path(snapshot_download(MODEL, allow_patterns=CHECKPOINT)).iterdir():
        (model / file.name).symlink_to(file)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").unlink()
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
    with pytest.raises(SetupError, match="Can't write to"):
        DataFolder(tmp_path / "file" / "data").check()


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
    monkeypatch.setattr(sandboxes, "self_test", lambda python: next(answers))
    monkeypatch.setattr(limits, "SANDBOX_RETRY", 0)
    state = sandboxes.SandboxState()
    assert [state.problem() for _ in range(3)] == ["The disk is full.", None, None]
