"""What a conversation writes, what it tells a follow-up, and how it goes back."""

import os
import threading
from contextlib import nullcontext
from dataclasses import fields, replace

import pytest

from agent import AgentError
from agent.workspace.source import Source
from inference.client import Client, WorkerInfo
from inference.request import Edit, Request
from playground.commands.arguments import build_parser
from playground.commands.chat.change import Change, Folder
from playground.commands.chat.conversation import Conversation
from playground.commands.fix import local_agent
from playground.commands.fix.local_agent import LocalAgent
from playground.commands.fix.model_host import LoadingCancelledError, ModelHost
from playground.commands.fix.options import AgentOptions
from playground.config import Config
from tests.playground.projects import write

RATES = "LOW = 1\n\n\nHIGH = 2\n"


class User:
    """Says yes unless told otherwise, and keeps all that is said."""

    def __init__(self, agent, folder):
        self.conversation = Conversation(agent, Folder(folder), self)
        self.note = lambda _, sentence: self.heard.append(sentence)
        self.heard = []
        self.wrote = self.say = self.complain = self.heard.append
        self.working = self.loading = nullcontext
        self.show = self.report = lambda _: None

    def says(self, words, answer=lambda: True):
        self.heard.clear()
        self._answer = answer
        self.conversation.respond(words, threading.Event())
        return " ".join(self.heard)

    def approves(self, question, change):
        self.heard.append(question)
        return self._answer()


def options(*flags):
    parsed = build_parser().parse_args(["chat", *flags])
    return AgentOptions(**{f.name: getattr(parsed, f.name) for f in fields(AgentOptions)})


@pytest.fixture(scope="module")
def agent(served_model, tmp_path_factory):
    config = Config.from_environment(str(tmp_path_factory.mktemp("data")))
    with (
        pytest.MonkeyPatch.context() as patch,
        LocalAgent(config, options(*served_model.flags)) as agent,
    ):
        patch.setattr(local_agent, "self_test", lambda: None)  # the commands' own tests run it
        yield agent


@pytest.fixture
def user(agent, tmp_path):
    return User(agent, write(tmp_path, {"rates.py": RATES, "frozen.py": "A = 1\n"}))


@pytest.fixture
def rates(user, tmp_path):
    return tmp_path / "rates.py"


def test_a_declined_change_is_told_of_as_absent_and_can_still_be_had(user, model, rates):
    model.replaces("rates.py", "LOW = 1", "LOW = 5")
    assert "Nothing was written" in user.says("Raise LOW", lambda: False)
    assert rates.read_text() == RATES

    model.kind = "question"
    user.says("Why?")
    assert "Raise LOW\nThat ended as declined: The user declined this change" in model.opening
    assert "+LOW = 5" in model.opening

    assert user.says("/apply") == "Change rates.py? Wrote rates.py."
    assert rates.read_text() == RATES.replace("1", "5")
    assert user.says("/apply") == "No change is waiting to be written."


def test_a_follow_up_sees_the_users_edits_and_no_stale_diff(user, model, rates):
    model.replaces("rates.py", "LOW = 1", "LOW = 5")
    user.says("Raise LOW")
    rates.write_text("LOW = 7\n")
    model.kind = "question"
    assert user.says("What is in rates.py?") == "Changed since the last turn: rates.py"
    assert "After that, the user changed rates.py." in model.opening
    assert ("LOW = 7" in model.opening, "LOW = 5" in model.opening) == (True, False)

    user.says("/undo")
    assert "rates.py has been edited in the same place" in user.says("/undo")
    assert rates.read_text() == "LOW = 7\n"
    user.says("/new")
    assert user.says("/undo") == "There is no turn to go back from."


def test_edits_made_meanwhile_survive_the_change_and_going_back(user, model, rates):
    def edit_and_accept():
        return rates.write_text(RATES.replace("HIGH = 2", "HIGH = 9"))

    model.replaces("rates.py", "LOW = 1", "LOW = 5")
    assert "Your edits to rates.py were kept" in user.says("Raise LOW", edit_and_accept)
    assert rates.read_text() == "LOW = 5\n\n\nHIGH = 9\n"
    assert "the turn stays" in user.says("/undo", lambda: False)
    assert user.says("/undo").endswith("Went back to before: Raise LOW")
    assert rates.read_text() == "LOW = 1\n\n\nHIGH = 9\n"
    assert user.says("/undo") == "There is no turn to go back from."


def test_a_collision_writes_no_file_of_the_change(user, model, rates):
    model.replaces("rates.py", "LOW = 1", "LOW = 5")
    model.replaces("new.py", "", "B = 1\n")
    assert "Nothing was written" in user.says("Raise LOW", lambda: rates.write_text("LOW = 7\n"))
    assert (rates.read_text(), rates.with_name("new.py").exists()) == ("LOW = 7\n", False)
    rates.write_text(RATES)
    assert user.says("/apply").endswith("Wrote new.py, rates.py.")


def test_going_back_restores_bytes_modes_and_places(user, model, tmp_path):
    def snapshot():
        paths = tmp_path.rglob("*")
        return {p: (p.is_file() and p.read_bytes(), p.stat().st_mode) for p in paths}

    for name in ("gone.py", "moved.py", "replaced.py"):
        (tmp_path / name).write_bytes(b"# coding: latin-1\r\nNAME = 'caf\xe9'\r\n")
        (tmp_path / name).chmod(0o750)
    before = snapshot()
    model.calls_tool("delete", path="gone.py")
    model.calls_tool("move", path="moved.py", to="deep/moved.py")
    model.replaces("deep/moved.py", "NAME", "WORD")
    model.calls_tool("delete", path="replaced.py")
    model.calls_tool("move", path="rates.py", to="replaced.py")
    heard = user.says("Tidy up")
    assert "Change deep/moved.py, replaced.py and delete gone.py, moved.py, rates.py?" in heard
    assert "Deleted gone.py, moved.py, rates.py." in heard
    assert (tmp_path / "deep/moved.py").read_bytes().endswith(b"WORD = 'caf\xe9'\r\n")
    model.replaces("gone.py", "", "B = 1\n")
    assert "Wrote gone.py." in user.says("Begin afresh")
    assert not (tmp_path / "gone.py").stat().st_mode & 0o111
    user.says("/undo")
    user.says("/undo")
    assert snapshot() == before


def test_what_an_earlier_turn_forbade_holds_for_fix(user, model, tmp_path):
    (tmp_path / "test_frozen.py").write_text("import frozen\ndef test_it(): assert frozen.B\n")
    model.kind = "question"
    user.says("Never touch frozen.py. What is it for?")
    results = []
    user.report = results.append
    assert "Change" not in user.says("/fix")
    assert "no code that may be edited" in results[0].message


@pytest.mark.parametrize(
    ("words", "reply"),
    [
        ("/redo", "/redo is not a command. There are /fix, /undo"),
        ("/undo 2", "/undo takes nothing after it."),
        (" ", "Say what to do"),
        ("x" * 20_001, "Shorten it."),
    ],
    ids=["unknown", "argument", "empty", "long"],
)
def test_bad_input_is_explained_and_is_no_turn(user, words, reply):
    assert reply in user.says(words)
    assert user.says("/undo") == "There is no turn to go back from."


def test_recording_a_turn_leaves_the_shells_django_settings(user, monkeypatch):
    def recorded(config, run, client, emit):
        config.export()
        return local_agent.CANCELLED

    monkeypatch.setattr(local_agent, "recorded", recorded)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "shop.settings")
    user.says("Raise LOW")
    assert os.environ["DJANGO_SETTINGS_MODULE"] == "shop.settings"


def test_each_turn_looks_for_the_server_again(monkeypatch, redis_url, user):
    workers = [WorkerInfo("id", "loading", "wanted")]
    monkeypatch.setattr(Client, "workers", lambda _: workers)
    monkeypatch.setattr(Client, "stream", lambda _, request: (name for name in [request.model]))
    config = replace(Config.from_environment(), external_redis_url=redis_url)
    request = Request("id", "local", Edit("", ""), 0)
    with ModelHost(config, options()) as host:
        host.begin_run(user, cancel := threading.Event())
        cancel.set()
        with pytest.raises(LoadingCancelledError):
            list(host.stream(request))
        for name in ("first", "first", "second"):
            workers[:] = [WorkerInfo("id", "ready", name, device="cpu")]
            host.begin_run(user, threading.Event())
            list(host.stream(request))
    assert user.heard[1:] == [
        f"Using the running server's {n}, on cpu." for n in ("first", "second")
    ]


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ("0\na\nb\nc\nd\n", "0\na\nB\nc\nd\n"),
        ("a\r\nb\r\nc\r\nD", "a\r\nB\r\nc\r\nD"),
        ("a\nB\nc\nD\n", "a\nB\nc\nD\n"),
        ("a\nb\nC\nd\n", None),
        ("a\nx\nb\nc\nd\n", None),
        (None, None),
    ],
)
def test_a_change_moves_onto_later_edits_unless_they_meet(now, expected):
    def files(text):
        return {"f": text and Source.decode("f", text.encode())}

    change = Change(files("a\nb\nc\nd\n"), files("a\nB\nc\nd\n"))
    if expected is None:
        with pytest.raises(AgentError, match="Nothing was written"):
            change.onto(files(now))
    else:
        assert files(now) | change.onto(files(now)).after == files(expected)
