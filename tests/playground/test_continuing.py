"""What a run takes over from those that it continues, and who gets the owner's outside model."""

from dataclasses import replace

import pytest

from agent import Result, Turn
from playground.accounts.credentials import Credential
from playground.accounts.visitors import Visitor
from playground.config import Config
from playground.errors import SetupError
from playground.outside_model import OutsideModel
from playground.runs import frames, store
from playground.runs.continuing import earlier_turns, files_after
from playground.runs.models import Run
from playground.runs.options import RunOptions

LATIN = "# coding: latin-1\nNAME = 'café'\n"


def ended(task, ending, files=None, continues=None):
    run_id = store.create("ada", task, files or {}, RunOptions(continues=continues))
    store.claim_next()
    store.append(run_id, [ending])
    return Run.objects.get(id=run_id)


@pytest.mark.django_db
def test_the_files_are_the_earlier_runs_with_its_change():
    files = {"old.py": LATIN.encode("latin-1"), "a.py": b"a = 1\n", "logo": b"\xff\0"}
    result = Result("passed", "", changes={"new.py": LATIN, "a.py": "é\n"}, deleted=("old.py",))
    after = files_after(ended("Move it", frames.ending(result), files))
    assert after == {"new.py": files["old.py"], "a.py": "é\n".encode(), "logo": b"\xff\0"}


@pytest.mark.django_db
def test_the_conversation_goes_back_as_far_as_it_is_kept():
    first = ended("One", frames.ending(Result("passed", "Done.", "a diff")))
    second = ended("Two", store.WORKER_DIED, continues=first.id.hex)
    third = ended("Three", store.WORKER_DIED, continues=second.id.hex)
    died = Turn("Two", "error", store.WORKER_DIED["message"])
    assert earlier_turns(third) == [Turn("One", "passed", "Done.", "a diff"), died]
    first.delete()
    assert earlier_turns(third) == [died]


@pytest.mark.parametrize(
    ("local", "kind", "guests", "gets_it"),
    [
        (True, "guest", False, True),
        (False, "key", False, True),
        (False, "session", False, True),
        (False, "guest", False, False),
        (False, None, False, False),
        (False, "guest", True, True),
    ],
)
def test_a_guest_spends_the_key_only_if_the_owner_says_so(settings, local, kind, guests, gets_it):
    model = OutsideModel("http://127.0.0.1:1/v1", "m")
    settings.HOTLOOP = replace(settings.HOTLOOP, outside_model=model, outside_model_guests=guests)
    visitor = Visitor(local, "", "someone", credential=kind and Credential(kind, ""))
    assert visitor.outside_model == (model if gets_it else None)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("127.0.0.1:1", "must be an address like"),
        ("http://127.0.0.1:port/v1", "must be an address like"),
        ("http://me:s3cret@127.0.0.1:1/v1", "can't have a password"),
        ("http://127.0.0.1:1/v1/chat/completions", "must end before"),
        ("http://127.0.0.1:1/v1", "needs HOTLOOP_MODEL_NAME"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, url, words):
    monkeypatch.setenv("HOTLOOP_MODEL_URL", url)
    with pytest.raises(SetupError, match=f"HOTLOOP_MODEL_URL {words}") as raised:
        Config.from_environment()
    assert "s3cret" not in str(raised.value)
