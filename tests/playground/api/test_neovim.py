"""A real Neovim, set up by the lines in docs/editors/vim.md, against a real model.

These need `nvim` 0.12 or newer on PATH, and $LLAMA_VIM to name a checkout of ggml-org/llama.vim.
"""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.playground.stack import HOTLOOP, PATIENCE, ROOT, wait_for

START = "numbers = [1, 2, 3]\n\n\ndef add(a, b):\n"
GHOST_TEXT = "string(nvim_buf_get_extmarks(0, -1, 0, -1, {'details': v:true}))"


def has_neovim():
    check = ["nvim", "--clean", "--headless", "+exe has('nvim-0.12') ? 'quit' : 'cquit'"]
    return shutil.which("nvim") and subprocess.run(check, check=False).returncode == 0


pytestmark = pytest.mark.skipif(not has_neovim(), reason="needs Neovim 0.12")
needs_llama_vim = pytest.mark.skipif("LLAMA_VIM" not in os.environ, reason="needs $LLAMA_VIM")


@contextmanager
def neovim(stack, folder, language, *flags):
    """A function that types keys, and one that evaluates an expression."""
    page = (ROOT / "docs" / "editors" / "vim.md").read_text()
    lines = re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]
    (folder / f"init.{language}").write_text(lines.replace("127.0.0.1:8000", stack.address))
    (folder / "a.py").write_text(START)
    (folder / "hotloop").write_text(f'#!/bin/sh\nexec {shlex.join(HOTLOOP)} "$@"\n')
    (folder / "hotloop").chmod(0o755)
    homes = {f"XDG_{kind}_HOME": str(folder) for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    environment = os.environ | homes | {"PATH": f"{folder}:{os.environ['PATH']}"}

    def remote(*words):
        command = ["nvim", "--clean", "--headless", "--server", "./socket", *words]
        return subprocess.check_output(command, cwd=folder, text=True, timeout=PATIENCE)

    command = ["nvim", "--headless", "--listen", "./socket", "-u", f"init.{language}", *flags]
    with subprocess.Popen([*command, "a.py"], cwd=folder, env=environment) as process:
        try:
            wait_for((folder / "socket").exists, "Neovim")
            yield (
                lambda keys: remote("--remote-send", keys),
                lambda expression: remote("--remote-expr", expression),
            )
        finally:
            process.terminate()


def take_a_suggestion(press, evaluate):
    press("Goreturn a")
    wait_for(lambda: "+ b" in evaluate(GHOST_TEXT), "the ghost text")
    press("<Tab>")
    wait_for(lambda: evaluate("getline(5)") != "    return a", "it to be taken")
    assert evaluate("getline(5)") == "    return a + b"


def test_the_language_server(stack, tmp_path):
    with neovim(stack, tmp_path, "lua") as (press, evaluate):
        wait_for(lambda: evaluate("luaeval('#vim.lsp.get_clients()')") == "1", "the server")
        take_a_suggestion(press, evaluate)


def test_the_language_server_in_an_ordinary_menu(stack, tmp_path):
    with neovim(stack, tmp_path, "lua") as (press, evaluate):
        wait_for(lambda: evaluate("luaeval('#vim.lsp.get_clients()')") == "1", "the server")
        press(":lua vim.lsp.inline_completion.enable(false)<CR>Goreturn a<C-X><C-O>")
        wait_for(lambda: evaluate("getline(5)") == "    return a + b", "the only item")


@needs_llama_vim
def test_llama_vim_completes_and_follows_an_instruction(stack, tmp_path):
    plugin = ("--cmd", f"set runtimepath+={os.environ['LLAMA_VIM']}")
    with neovim(stack, tmp_path, "vim", *plugin) as (press, evaluate):
        take_a_suggestion(press, evaluate)
        press("<Esc>:1LlamaInstruct<CR>Add the number 4 to the list.<CR>")
        wait_for(lambda: "llama_hl_inst_virt_ready" in evaluate(GHOST_TEXT), "the new text")
        before = evaluate("getline(1, '$')")
        press("<Tab>")
        wait_for(lambda: evaluate("getline(1, '$')") != before, "it to be taken")
        assert "4" in evaluate("getline(1, '$')")
