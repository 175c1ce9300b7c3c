"""`apply` changes all of a result's files or none, whatever is killed and when."""

import itertools
import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from agent import AgentError, Project, Result, apply
from agent.workspace.writing import JOURNAL, recover

SCRIPT = "# coding: latin-1\r\nprint('café')\r\n".encode("latin-1")
BEFORE = {
    "a.py": (b"a = 1\n", 0o600),
    "old": None,
    "old/run.py": (SCRIPT, 0o755),
    "old/unused.py": (b"", 0o644),
    "tool": (b"text\n", 0o644),
}
AFTER = {
    "a.py": (b"a = 2\n", 0o600),
    "tool": None,
    "tool/bin": None,
    "tool/bin/run.py": (SCRIPT, 0o755),
}


def laid_out(root):
    for path, file in BEFORE.items():
        if file:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(file[0])
            (root / path).chmod(file[1])
    return root


def prepared(root):
    project = Project.from_folder(laid_out(root))
    version = project.version.with_text("a.py", "a = 2\n").without("old/unused.py").without("tool")
    version = version.with_move("old/run.py", "tool/bin/run.py")
    changes, deleted = version.changed_texts(), tuple(sorted(version.deleted))
    return project, Result("passed", "", changes=changes, deleted=deleted, moved={**version.moved})


def state(root):
    return {
        str(path.relative_to(root)): (path.read_bytes(), path.stat().st_mode & 0o777)
        if path.is_file()
        else None
        for path in root.rglob("*")
    }


def interrupt(patch, step, action):
    """Calls `action` before that step of the writing, if there are so many."""
    steps = itertools.count()

    def counted(real):
        def call(*arguments, **options):
            if next(steps) == step:
                action()
            return real(*arguments, **options)

        return call

    patch.setattr(os, "fsync", counted(lambda _: None))
    for name in ("rename", "unlink"):
        patch.setattr(Path, name, counted(getattr(Path, name)))


def apply_and_kill(project, result, step, victims):
    """Returns the exit status of a process that calls `apply`, once its writer has ended too."""
    reading, writing = os.pipe()
    if not (caller := os.fork()):
        status = 2
        try:
            os.setsid()
            group = os.getpid()

            def kill():
                if "caller" in victims:
                    os.killpg(group, signal.SIGKILL)
                if "writer" in victims and os.getpid() != group:
                    os.kill(os.getpid(), signal.SIGKILL)

            interrupt(pytest.MonkeyPatch(), step, kill)
            apply(project, result)
            status = 0
        except AgentError:
            status = 1
        finally:
            os._exit(status)
    os.close(writing)
    os.read(reading, 1)
    os.close(reading)
    return os.waitstatus_to_exitcode(os.waitpid(caller, 0)[1])


def test_a_moved_file_keeps_its_bytes_and_its_mode(tmp_path):
    paths = apply(*prepared(tmp_path))
    assert paths == ["a.py", "old/run.py", "old/unused.py", "tool", "tool/bin/run.py"]
    assert state(tmp_path) == AFTER


@pytest.mark.parametrize("victims", ["caller", "writer", "caller and writer"])
def test_a_kill_at_any_step_leaves_all_or_none(tmp_path, victims):
    (project, result), seen = prepared(tmp_path / "read"), []
    for step in range(17):
        root = laid_out(tmp_path / str(step))
        status = apply_and_kill(replace(project, root=root), result, step, victims)
        if victims == "caller and writer":  # as in a power cut: the next run must clear up
            recover(root)
        seen.append(state(root))
        assert seen[-1] in {0: [AFTER], 1: [BEFORE], -signal.SIGKILL: [BEFORE, AFTER]}[status]
    assert status == 0, "Some steps were not tried"
    assert seen[0] == (AFTER if victims == "caller" else BEFORE)


@pytest.mark.parametrize("step", [1, 6, 9])
def test_a_write_that_fails_is_undone(tmp_path, monkeypatch, step):
    def fail():
        raise OSError(28, "")

    project, result = prepared(tmp_path)
    interrupt(monkeypatch, step, fail)
    with pytest.raises(AgentError, match="No space left"):
        apply(project, result)
    assert state(tmp_path) == BEFORE


def test_a_file_that_changed_meanwhile_is_not_deleted(tmp_path):
    project, result = prepared(tmp_path)
    (tmp_path / "old/unused.py").write_text("mine\n")
    with pytest.raises(AgentError, match=r"unused\.py changed while"):
        apply(project, result)
    assert state(tmp_path) == BEFORE | {"old/unused.py": (b"mine\n", 0o644)}


def test_a_journal_that_leads_out_of_the_project_is_refused(tmp_path):
    (root := tmp_path / "project").mkdir()
    (root / "x.old").write_text("planted")
    entry = {"path": "../outside", "spare": "x", "digest": "", "is_new": False}
    (root / JOURNAL).write_text(json.dumps([entry]))
    with pytest.raises(AgentError, match="not a journal that Hotloop wrote"):
        recover(root)
    assert not (tmp_path / "outside").exists()
