"""`hotloop lsp`, through pygls's client."""

import socket

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcRequestCancelled

from playground.api.lsp.positions import offset_of
from tests.playground.api.editor import ROOT_URI, inline, menu, open_editor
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
