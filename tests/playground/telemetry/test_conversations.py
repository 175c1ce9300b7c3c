"""Each run is recorded under the command that made it, as a turn of its conversation."""

import uuid
from importlib import import_module
from unittest.mock import AsyncMock, Mock

import pytest
from django.apps import apps

from playground.commands.acp import server
from playground.commands.chat import command as chat_command
from playground.commands.fix import local_agent
from playground.config import Config
from playground.runs import store as runs
from playground.runs.models import Run
from playground.runs.options import RunOptions
from playground.telemetry.models import RequestRecord, RunRecord
from playground.telemetry.recording.runs import RunWatch
from tests.playground.chat.conftest import model, served_model  # noqa: F401
from tests.playground.chat.test_conversation import User, options
from tests.playground.projects import write


def run_chat(config, flags, talk, patch):
    patch.setattr(chat_command, "sys", Mock())  # which has a terminal
    patch.setattr(chat_command, "stop_on_signals", Mock())
    patch.setattr(chat_command, "Terminal", lambda _, agent, __: Mock(talk=lambda: talk(agent)))
    chat_command.chat(config, flags, ".")


def run_acp(config, flags, talk, patch):
    for module in ("os", "stat", "sys"):  # so that it finds an editor's pipes
        patch.setattr(server, module, Mock())
    patch.setattr(server, "_serve", AsyncMock())
    patch.setattr(server, "Server", talk)
    server.acp(config, flags)


@pytest.mark.usefixtures("writer")
@pytest.mark.parametrize(("front", "command"), [("chat", run_chat), ("acp", run_acp)])
def test_a_commands_turns_carry_its_name(staff, model, monkeypatch, tmp_path, front, command):  # noqa: F811
    def talk(agent):
        user = User(agent, write(tmp_path / "project", {"rates.py": "LOW = 1\n"}))
        model.kind = "question"
        model.calls_tool("read", path="rates.py")
        for words in ("What is LOW?", "Why?", "/new", "What else?"):
            user.says(words)

    monkeypatch.setattr(local_agent, "self_test", lambda: None)
    monkeypatch.setattr("django.setup", lambda: None)  # the tests have done that
    config = Config.from_environment(str(tmp_path))
    for used_by_a_server in (config.folder.address, config.folder.database):
        used_by_a_server.touch()
    command(config, options(*model.flags), talk, monkeypatch)

    first, second, third = recorded = RunRecord.objects.order_by("ended")
    assert [(run.front, run.tool_calls) for run in recorded] == [(front, 2), (front, 1), (front, 1)]
    assert first.conversation == second.conversation != third.conversation
    called = RequestRecord.objects.filter(run_id=first.run_id, tool_calls=1).order_by("ended")
    assert [record.tool for record in called] == ["read", "answer"]
    page = staff.get(f"/admin/runs/{second.run_id}/").text
    assert (f"<code>hotloop {front}</code>" in page, "turn 2 of 2" in page) == (True, True)
    assert "with 3 turns and 4 tool calls" in staff.get(f"/admin/runs/?front={front}").text


@pytest.mark.parametrize("is_upgraded", [False, True], ids=["new", "from before an upgrade"])
def test_a_servers_turns_are_joined_and_their_time_is_split(staff, writer, is_upgraded):
    first, second, alone = (
        uuid.UUID(runs.create("local", "", {"a.py": b""}, RunOptions())) for _ in range(3)
    )
    Run.objects.filter(id=second).update(conversation=first)
    Run.objects.filter(id=alone).delete()
    for run_id, conversation in ((first, None), (second, first), (alone, None)):
        RunWatch(writer, run_id, "local", "server").finish("passed", conversation)
    writer.flush()
    if is_upgraded:
        RunRecord.objects.update(conversation=None)
        migration = import_module(
            "playground.telemetry.migrations.0003_clients_tools_conversations"
        )
        migration.find_conversations(apps, None)
    RunRecord.objects.update(elapsed_ms=1000, prefill_ms=100, decode_ms=200, tests_ms=300)
    assert RunRecord.objects.get(run_id=alone).conversation == alone
    assert RunRecord.objects.filter(conversation=first).count() == 2

    shown = staff.get(f"/admin/conversations/{first}/").context
    wanted = {"Queue": 0, "Reading": 200, "Writing": 400, "Testing": 600, "Other": 800}
    assert {piece.title: piece.ms for piece in shown["parts"]} == wanted
    assert [row["turn"] for row in shown["runs"]] == [(1, 2), (2, 2)]
    assert staff.get("/admin/requests/", {"id": second.hex}).url == f"/admin/runs/{second}/"
