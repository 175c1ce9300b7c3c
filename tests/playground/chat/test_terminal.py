"""`hotloop chat`, typed into a terminal."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import contextmanager

import pytest

from playground.commands.cli import main
from tests.playground.projects import BROKEN, write
from tests.playground.stack import HOTLOOP, PATIENCE, wait_for

RATES = "LOW = 1  # \x1b]0;title\x07\n"
UP, CTRL_D = "\x1b[A", "\x04"
CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
PROMPT = "\x1b[?2004h"  # bracketed paste, which is on while a line is being read


class Screen:
    def __init__(self, process, terminal):
        self.process, self._terminal, self._unread, self.all = process, terminal, b"", b""

    def until(self, words):
        """Returns what is shown up to those words, without its colours."""
        while words.encode() not in self._unread:
            assert select.select([self._terminal], [], [], PATIENCE)[0], self._unread
            self._unread += (piece := os.read(self._terminal, 4096))
            self.all += piece
        shown, _, self._unread = self._unread.partition(words.encode())
        return CONTROLS.sub("", shown.decode())

    def press(self, keys):
        os.write(self._terminal, keys.encode())

    def answer(self, keys):
        """Types at the next prompt, and returns what came before it."""
        shown = self.until(PROMPT)
        self.press(keys)
        return shown


@contextmanager
def chat(*words):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (40, 200))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with subprocess.Popen([*HOTLOOP, "chat", *words], env=environment, **streams) as process:
        os.close(theirs)
        try:
            yield Screen(process, ours)
        finally:
            process.kill()
            os.close(ours)


def test_stopping_declining_accepting_and_going_back(model, tmp_path):
    rates = write(tmp_path / "project", {"rates.py": RATES}) / "rates.py"
    (data := tmp_path / "data").mkdir()
    (data / "chat-history").write_text("\n# yesterday\n+Raise LOW\n")
    with chat(rates.parent, *model.flags, "--data-dir", data) as screen:
        model.hangs()
        screen.answer("\r")
        assert "Ctrl+D leaves" in screen.answer(UP)
        screen.until("Raise LOW")
        screen.press("\r")
        wait_for(lambda: not model.calls, "the model to be asked")
        screen.process.send_signal(signal.SIGINT)

        def type_ahead(body):
            screen.press("y")
            return model(body)

        model.replaces("rates.py", "1 ", "5 ")
        model.calls.append(type_ahead)
        assert "The run was cancelled." in screen.answer("Only in @ate")
        screen.until("rates.py")
        screen.press("\t\r")
        shown = screen.answer("\r")
        assert model.opening.endswith("Only in @rates.py")
        assert "-LOW = 1" in shown
        assert "Only reviewed: no test shows" in shown
        assert re.search(r"\[draft\] Wrote rates.py. \(\d+ tokens", shown)
        screen.answer("n\r")
        screen.until("Nothing was written")
        assert rates.read_text() == RATES

        screen.until(PROMPT)
        screen.until("> y")  # it was no answer, and is not lost
        screen.press("\b/apply\r")
        screen.answer("y\r")
        assert "Wrote rates.py." in screen.answer("/undo\r")
        assert "-LOW = 5" in screen.until(PROMPT)
        assert rates.read_text() == RATES.replace("1 ", "5 ")
        screen.press("yes\r")
        assert "Went back to before: Only in @rates.py" in screen.answer(CTRL_D)
        assert screen.process.wait(PATIENCE) == 0

    assert rates.read_text() == RATES
    assert b"\x1b]" not in screen.all
    assert (data / "chat-history").read_text().endswith("+/undo\n")


def test_a_running_servers_model_fixes_a_test(stack, tmp_path):
    with chat(write(tmp_path, BROKEN), "--data-dir", stack.data) as screen:
        screen.answer("/fix\r")
        shown = screen.answer("y\r")
        assert "tokens/s" in shown
        assert "Tested: a test of yours failed before" in shown
        screen.answer("/fix\r")
        assert "The tests already pass" in screen.answer("help\r")
        assert "Alt+Enter" in screen.answer("exit\r")
        assert screen.process.wait(PATIENCE) == 0


def test_a_bad_folder_ends_it_at_once(tmp_path, monkeypatch, capsys):
    for stream in ("stdin", "stdout"):
        monkeypatch.setattr(f"sys.{stream}.isatty", lambda: True)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert main(["chat", str(tmp_path / "absent")]) == 1
    assert capsys.readouterr().err.endswith("absent doesn't exist.\n")


def test_it_needs_a_terminal_and_checks_the_flags_of_fix(capsys):
    assert main(["chat"]) == 1
    assert "needs a terminal" in capsys.readouterr().err
    for command in ("chat", "acp"):
        with pytest.raises(SystemExit, match="2"):
            main([command, "--model-url=http://127.0.0.1:1/v1"])
        assert "needs --model" in capsys.readouterr().err
