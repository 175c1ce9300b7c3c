"""`hotloop lsp`, through pygls's client."""

import socket
import subprocess
from contextlib import ExitStack

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcRequestCancelled

from playground.api.lsp.documents import offset_of
from playground.api.lsp.privacy import private_reason
from tests.playground.api.editor import ROOT_URI, inline, menu, open_editor
from tests.playground.projects import write
from tests.playground.stack import PATIENCE, hotloop, wait_for


@pytest.mark.parametrize(
    ("encoding", "line", "column", "before"),
    [
        ("utf-16", 0, 3, "a🚀"),
        ("utf-16", 0, 2, "a"),  # inside the rocket
        ("utf-8", 0, 5, "a🚀"),
        ("utf-32", 0, 2, "a🚀"),
        ("utf-16", 0, 99, "a🚀b"),
        ("utf-16", 1, 3, "a🚀b\r\n\f\u2028c"),  # neither of these ends a line
        ("utf-16", 2, 0, "a🚀b\r\n\f\u2028c\r"),
        ("utf-16", 9, 0, "a🚀b\r\n\f\u2028c\rd"),
    ],
)
def test_positions(encoding, line, column, before):
    text = "a🚀b\r\n\f\u2028c\rd"
    assert text[: offset_of(text, types.Position(line, column), encoding)] == before


def test_an_editor_with_inline_completions_gets_a_real_models_and_none_in_its_menu(stack):
    capabilities = types.ClientCapabilities(
        text_document=types.TextDocumentClientCapabilities(
            inline_completion=types.InlineCompletionClientCapabilities()
        ),
        general=types.GeneralClientCapabilities(position_encodings=["utf-8"]),
    )
    line = 'print("🚀", sum('
    with (
        open_editor(stack.url, capabilities) as editor,
        editor.file(f"values = [1, 2, 3]\n{line}))\n") as file,
    ):
        assert editor.offers.position_encoding == "utf-8"
        cursor = types.Position(1, len(line.encode()))
        [item] = editor.ask(*inline(file, 1, cursor.character)).items
        assert (item.insert_text.isidentifier(), item.range) == (True, types.Range(cursor, cursor))
        assert not editor.ask(*menu(file, 1, cursor.character)).items


def test_a_menu_item_replaces_the_word_before_the_cursor(editor, model):
    model.says("ius * 2", after="🚀 = rad")
    with editor.file("🚀 = rad\n") as file:
        [item] = editor.ask(*menu(file, 0, 8)).items
    assert (item.label, item.text_edit.new_text) == ("radius * 2", "radius * 2")
    assert item.text_edit.range == types.Range(types.Position(0, 5), types.Position(0, 8))


def test_an_inline_item_extends_what_the_menu_has_selected(editor, model):
    model.says(" * 2", after="x = radius")
    word = types.Range(types.Position(0, 4), types.Position(0, 7))
    with editor.file("x = rad\n") as file:
        selected = types.SelectedCompletionInfo(word, "radius")
        [item] = editor.ask(*inline(file, 0, 7, selected)).items
    assert (item.insert_text, item.range) == ("radius * 2", word)


def test_the_model_sees_the_latest_text_and_the_other_open_files(editor, model):
    model.says("")
    with editor.file("CLOSED = 1\n", f"{ROOT_URI}/closed.py"):
        pass
    with (
        editor.file("PI = 3\n", f"{ROOT_URI}/pkg/caf%C3%A9.py"),
        editor.file("old", "untitled:Untitled-1") as file,
    ):
        change = types.DidChangeTextDocumentParams(
            types.VersionedTextDocumentIdentifier(2, file.uri),
            [types.TextDocumentContentChangeWholeDocument("new = (")],
        )
        editor.notify(types.TEXT_DOCUMENT_DID_CHANGE, change)
        assert not editor.ask(*inline(file, 0, 7)).items
    seen = [text in model.read() for text in ("»pkg/café.py\nPI = 3", "new =", "old", "CLOSED")]
    assert seen == [True, True, False, False]


def test_secrets_and_ignored_files_are_never_sent(editor, model, tmp_path):
    write(tmp_path, {".gitignore": "local/\n"})
    (tmp_path / "settings.ini").symlink_to(".env.production")
    private = {
        f"{tmp_path.as_uri()}/.env": "A=HIDDEN",
        f"{tmp_path.as_uri()}/settings.ini": "A=HIDDEN",
        f"{tmp_path.as_uri()}/local/notes.py": "A = 'HIDDEN'",
        f"{tmp_path.as_uri()}/.git/config": "url = HIDDEN",
        f"{ROOT_URI}/.npmrc": "_authToken=HIDDEN",
        "git:/project/.env?%7B%22ref%22%3A%22HEAD%22%7D": "A=HIDDEN",
        "untitled:Untitled-2": f"-----BEGIN PRIVATE KEY-----\n{'HIDDEN' * 10}",
    }
    model.says(" 1")
    with ExitStack() as tabs:
        tabs.enter_context(editor.file("A=SHOWN", f"{tmp_path.as_uri()}/.env.example"))
        for uri, text in private.items():
            file = tabs.enter_context(editor.file(text, uri))
            assert not editor.ask(*inline(file, 0, 2)).items
        assert not model.jobs
        editor.ask(*inline(tabs.enter_context(editor.file("x =")), 0, 3))
    assert ("SHOWN" in model.read(), "HIDDEN" in model.read()) == (True, False)
    assert editor.log.count(".npmrc is never sent, because it may hold secrets.") == 1


def test_a_file_is_ignored_as_git_says_now(tmp_path):
    def sent(*paths, root=tmp_path):
        return [private_reason(tmp_path / path, "", root) is None for path in paths]

    write(tmp_path, {"tracked.log": "", "scratch/.gitignore": "b.py\n"})
    for command in (["init", "--quiet"], ["add", "tracked.log"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    assert sent("new.log") == [True]
    write(tmp_path, {".gitignore": "*.log\n!kept.log\nscratch/\n"})
    assert sent("new.log", "scratch/a.py", "kept.log", "tracked.log") == [False, False, True, True]
    assert sent("scratch/a.py", "scratch/b.py", root=tmp_path / "scratch") == [True, False]


def test_a_notebooks_other_cells_are_context_in_their_present_order(editor, model):
    uri, code = f"{ROOT_URI}/n.ipynb", types.NotebookCellKind.Code
    texts = {"a": "import old\n", "b": "Some prose", "c": "x =", "d": "print(x)", "e": "y = 2"}
    items = {
        name: types.TextDocumentItem(f"cell:/n#{name}", "python", 1, text)
        for name, text in texts.items()
    }
    items["b"].language_id = "markdown"
    cells = {name: types.NotebookCell(code, item.uri) for name, item in items.items()}
    cell = types.TextDocumentIdentifier(items["c"].uri)
    notebook = types.NotebookDocument(uri, "jupyter-notebook", 1, [cells[n] for n in "abcd"])
    opened = types.DidOpenNotebookDocumentParams(notebook, [items[name] for name in "abcd"])
    word = types.Range(types.Position(0, 7), types.Position(0, 10))
    changes = types.NotebookDocumentCellChanges(
        structure=types.NotebookDocumentCellChangeStructure(
            types.NotebookCellArrayChange(1, 0, [cells["e"]]), did_open=[items["e"]]
        ),
        text_content=[
            types.NotebookDocumentCellContentChanges(
                types.VersionedTextDocumentIdentifier(2, items["a"].uri),
                [types.TextDocumentContentChangePartial(word, "new")],
            )
        ],
    )
    changed = types.DidChangeNotebookDocumentParams(
        types.VersionedNotebookDocumentIdentifier(2, uri),
        types.NotebookDocumentChangeEvent(cells=changes),
    )
    editor.notify(types.NOTEBOOK_DOCUMENT_DID_OPEN, opened)
    editor.notify(types.NOTEBOOK_DOCUMENT_DID_CHANGE, changed)
    model.says(" y", after="x =")
    try:
        [item] = editor.ask(*menu(cell, 0, 3)).items
        assert item.text_edit.range == types.Range(types.Position(0, 3), types.Position(0, 3))
        assert "import new\n\ny = 2\n\nx" in model.read_before_cursor()
        assert ("print(x)" in model.read(), "prose" in model.read()) == (True, False)
        model.says("")
        with editor.file("z =") as file:
            editor.ask(*inline(file, 0, 3))
        assert "n.ipynb.py import new y = 2 x = print(x)" in " ".join(model.read().split())
    finally:
        closed = types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(uri), [cell])
        editor.notify(types.NOTEBOOK_DOCUMENT_DID_CLOSE, closed)
    assert not editor.ask(*inline(cell, 0, 3)).items


def test_a_cancelled_request_is_answered_as_such(editor, model):
    model.says("", then="waits")
    with editor.file("x =") as file:
        request_id, result = editor.send(*inline(file, 0, 3))
        wait_for(lambda: model.busy, "the work to start")
        editor.cancel(request_id)
        with pytest.raises(JsonRpcRequestCancelled):
            result.result(PATIENCE)


def test_a_newer_request_ends_one_that_the_editor_did_not_cancel(editor, model):
    model.says(" 1+stale", after="x =", then="waits")
    with editor.file("x =") as file:
        _, stale = editor.send(*inline(file, 0, 3))
        wait_for(lambda: model.busy, "the work to start")
        model.says(" fresh", after="x =")
        assert [item.insert_text for item in editor.ask(*inline(file, 0, 3)).items] == [" fresh"]
    assert not stale.result(PATIENCE).items


def test_acceptance_is_recorded(editor, model, steered):
    model.says(" 1", after="x =")
    with editor.file("x =") as file:
        _, taken = (editor.ask(*inline(file, 0, 3)).items[0].command for _ in range(2))
    accept = types.ExecuteCommandParams(taken.command, arguments=taken.arguments)
    editor.ask(types.WORKSPACE_EXECUTE_COMMAND, accept)
    wait_for(lambda: steered.last_records(2) == [("lsp", False), ("lsp", True)], "the records")


def test_without_a_server_it_warns_once_and_goes_on():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with open_editor(url) as editor, editor.file("x =") as file:
            assert not any(editor.ask(*inline(file, 0, 3)).items for _ in range(2))
    [warning] = editor.warnings
    assert "Is `hotloop up` running there?" in warning


def test_a_bad_url_is_refused_at_the_start():
    done = hotloop("lsp", "--url", "localhost:8000")
    assert (done.returncode, done.stdout) == (1, "")
    assert "is not an address like" in done.stderr


def test_it_starts_without_the_servers_packages():
    done = hotloop("lsp", "--help", PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert loaded & {"pygls", "django", "pydantic", "redis", "torch", "agent"} == {"pygls"}
