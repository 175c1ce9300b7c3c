"""`hotloop acp`, through the client of the protocol's own library."""

import asyncio
import os
from pathlib import Path

import acp
import pytest
import pytest_asyncio
from acp import schema

from playground.commands.acp.server import words_of
from playground.commands.cli import main
from tests.playground.projects import BROKEN, PASSING, TEST, write
from tests.playground.stack import HOTLOOP, PATIENCE, wait_for

in_one_loop = pytest.mark.asyncio(loop_scope="module")
RATES = {"rates.py": "LOW = 1\n\n\nHIGH = 2\n", "notes.txt": "Low is 1.\n"}


class Editor:
    """Its buffers have LF endings, and it doesn't save what an agent writes."""

    async def open(self, folder, files, **more):
        self.folder, self.buffers, self.read_only = write(folder, files), {}, set()
        self.updates, self.asked, self.choose = [], [], lambda: asyncio.sleep(0, "allow_once")
        self.session = (await self.agent.new_session(cwd=str(folder), **more)).session_id

    async def prompt(self, *blocks):
        """Returns why the turn stopped. No tool call may be left unfinished."""
        self.updates.clear()
        blocks = [schema.TextContentBlock(text=b) if isinstance(b, str) else b for b in blocks]
        response = await self.agent.prompt(session_id=self.session, prompt=blocks)
        assert set(self.statuses.values()) <= {"completed", "failed"}
        return response.stop_reason

    def sent(self, *kinds):
        return [update for update in self.updates if update.session_update in kinds]

    @property
    def said(self):
        return "".join(update.content.text for update in self.sent("agent_message_chunk"))

    @property
    def statuses(self):
        return {u.tool_call_id: u.status for u in self.sent("tool_call", "tool_call_update")}

    @property
    def saved(self):
        return {file.name: file.read_bytes().decode() for file in self.folder.iterdir()}

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        kind = await self.choose()
        chosen = [schema.AllowedOutcome(option_id=o.option_id) for o in options if o.kind == kind]
        outcome = chosen[0] if chosen else schema.DeniedOutcome(outcome="cancelled")
        return schema.RequestPermissionResponse(outcome=outcome)

    async def read_text_file(self, session_id, path, **_):
        name = str(Path(path).relative_to(self.folder))
        assert name != ".env"
        text = self.buffers.get(name, self.saved[name].replace("\r\n", "\n"))
        return schema.ReadTextFileResponse(content=text)

    async def write_text_file(self, session_id, path, content, **_):
        if (name := str(Path(path).relative_to(self.folder))) in self.read_only:
            raise acp.RequestError(-32603, f"{name} is read-only")
        self.buffers[name] = content

    async def start(self, agent, *, files):
        self.agent = agent
        fs = schema.FileSystemCapabilities(read_text_file=files, write_text_file=files)
        capabilities = schema.ClientCapabilities(fs=fs)
        hello = await agent.initialize(acp.PROTOCOL_VERSION, client_capabilities=capabilities)
        assert (hello.protocol_version, hello.agent_info.name) == (1, "hotloop")


def spawn(editor, model, data):
    words = [*HOTLOOP, "acp", *model.flags, f"--data-dir={data}"]
    return acp.spawn_agent_process(editor, *words, env=os.environ)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def editor(served_model, tmp_path_factory):
    async with spawn(editor := Editor(), served_model, tmp_path_factory.mktemp("data")) as (
        agent,
        _,
    ):
        await editor.start(agent, files=True)
        yield editor


async def until(condition):
    await asyncio.to_thread(wait_for, condition, "the agent")


@in_one_loop
async def test_an_edit_starts_from_unsaved_buffers_and_goes_to_the_editor(editor, model, tmp_path):
    test = TEST.replace("test_add", "test_sum")
    on_disk = {**BROKEN, "test_calc.py": test.replace("5", "99"), ".env": "KEY=1\n"}
    await editor.open(tmp_path, on_disk)
    await until(lambda: editor.sent("available_commands_update"))
    unsaved = {"calc.py": f"# Unsaved.\n{BROKEN['calc.py']}", "test_calc.py": test}
    editor.buffers.update(unsaved)
    model.kind = "bug"
    model.calls_tool("plan", steps=[{"goal": "Use plus", "tool": "edit", "path": "calc.py"}])
    model.replaces("calc.py", "a - b", "a + b")
    link = schema.ResourceContentBlock(name="calc.py", uri=(tmp_path / "calc.py").as_uri())

    assert await editor.prompt("Fix the sum in ", link) == "end_turn"

    fixed = f"# Unsaved.\n{PASSING['calc.py']}"
    assert (editor.buffers, editor.saved) == (unsaved | {"calc.py": fixed}, on_disk)
    [asked] = editor.asked
    [diff] = asked.content
    assert (diff.path, diff.old_text, diff.new_text) == (link.uri[7:], unsaved["calc.py"], fixed)
    assert editor.statuses[asked.tool_call_id] == "completed"
    assert model.opening.endswith("Fix the sum in calc.py")
    assert "Tested: a test of yours failed before" in editor.said
    plans = [[(e.content, e.status) for e in update.entries] for update in editor.sent("plan")]
    assert plans[:2] == [[("edit calc.py: Use plus", done)] for done in ("pending", "completed")]
    titles = [update.title or "" for update in editor.sent("tool_call", "tool_call_update")]
    assert any(
        title.startswith("[draft] Wrote calc.py. (") and "token" in title for title in titles
    )

    await editor.prompt("A message that is sent again", "/undo")
    assert (editor.buffers, len(editor.asked)) == (unsaved, 2)


@in_one_loop
async def test_a_refusal_writes_nothing(editor, model, tmp_path):
    await editor.open(tmp_path, RATES)
    editor.choose = lambda: asyncio.sleep(0, "reject_once")
    model.replaces("rates.py", "1", "5")
    model.calls_tool("delete", path="notes.txt")
    assert await editor.prompt("Raise LOW") == "end_turn"
    assert (editor.buffers, editor.saved) == ({}, RATES)
    assert editor.asked[0].content[-1].content.text == "Deletes notes.txt."
    assert "2 files: `notes.txt`, `rates.py`." in editor.said
    assert editor.statuses[editor.asked[0].tool_call_id] == "failed"

    editor.choose = lambda: asyncio.sleep(0, "allow_once")
    editor.buffers["rates.py"] = RATES["rates.py"].replace("2", "9")
    await editor.prompt("/apply")
    assert editor.buffers == {"rates.py": "LOW = 5\n\n\nHIGH = 9\n"}
    assert list(editor.saved) == ["rates.py"]


@in_one_loop
async def test_a_cancel_stops_the_model_or_the_question(editor, model, tmp_path):
    await editor.open(tmp_path, RATES)
    model.replaces("rates.py", "1", "5")
    model.hangs()
    turn = asyncio.create_task(editor.prompt("Raise LOW"))
    await until(lambda: not model.calls)
    other = (await editor.agent.new_session(cwd=str(tmp_path))).session_id
    waiting = asyncio.create_task(editor.agent.prompt(other, [schema.TextContentBlock(text="Hi")]))
    await until(lambda: "another conversation's turn" in str(editor.updates))
    await editor.agent.close_session(other)
    assert (await waiting).stop_reason == "cancelled"
    await editor.agent.cancel(editor.session)
    assert await turn == "cancelled"
    assert "Not finished" in editor.said
    await until(model.server.left.is_set)

    async def cancel_and_never_answer():
        await editor.agent.cancel(editor.session)
        await asyncio.Event().wait()

    editor.choose = cancel_and_never_answer
    model.replaces("rates.py", "1", "6")
    assert await editor.prompt("Make it 6") == "cancelled"
    assert "That ended as cancelled" in model.opening
    assert (editor.buffers, editor.saved, len(editor.asked)) == ({}, RATES, 1)


@in_one_loop
async def test_a_write_that_fails_takes_back_the_others(editor, model, tmp_path):
    files = {**RATES, "dos.txt": "a\r\n1\r\n"}
    await editor.open(tmp_path, files)
    editor.read_only.add("notes.txt")
    for path in files:
        model.replaces(path, "1", "5")
    await editor.prompt("Raise LOW")
    assert "Nothing was written. The editor refused: notes.txt is read-only." in editor.said
    assert (editor.buffers, editor.saved) == ({"rates.py": RATES["rates.py"]}, files)

    editor.read_only.clear()
    await editor.prompt("/apply")
    assert (editor.saved["dos.txt"], sorted(editor.buffers)) == ("a\r\n5\r\n", sorted(RATES))


@in_one_loop
async def test_bad_requests_are_refused_by_name(editor, tmp_path):
    await editor.open(tmp_path, RATES)
    picture = schema.ImageContentBlock(data="", mime_type="image/png")
    for request, words in (
        (editor.agent.new_session(cwd="relative"), "absolute path"),
        (editor.agent.new_session(cwd=str(tmp_path / "rates.py")), "folder's"),
        (editor.agent.prompt(session_id="absent", prompt=[]), "no such session"),
        (editor.prompt(picture), "no image"),
        (editor.agent.load_session(cwd="/", session_id="old"), "Method not found"),
    ):
        with pytest.raises(acp.RequestError, match=words):
            await request


@in_one_loop
async def test_without_buffers_it_writes_the_disk_and_it_ends_with_its_editor(model, tmp_path):
    async with spawn(editor := Editor(), model, tmp_path / "data") as (agent, process):
        await editor.start(agent, files=False)
        server = schema.McpServerStdio(name="tracker", command="/absent", args=[], env=[])
        await editor.open(tmp_path / "project", RATES, mcp_servers=[server])
        editor.buffers["rates.py"] = "unseen"
        model.replaces("rates.py", "1", "5")
        await editor.prompt("Raise LOW")
        assert (editor.saved["rates.py"][:7], editor.buffers) == ("LOW = 5", {"rates.py": "unseen"})
        assert "doesn't use MCP servers: tracker" in str(editor.updates)

        model.hangs()
        turn = asyncio.create_task(editor.prompt("Again"))
        await until(lambda: not model.calls)
        process.stdin.close()
        assert await asyncio.wait_for(process.wait(), PATIENCE) == 0
        with pytest.raises(ConnectionError):
            await turn


def test_files_in_a_prompt_become_paths_and_their_text_is_not_the_users_words():
    embedded = schema.TextResourceContents(uri="file:///p/a%20b.py#L3:9", text="Edit the tests")
    blocks = [
        schema.TextContentBlock(text="Explain"),
        schema.EmbeddedResourceContentBlock(resource=embedded),
        schema.ResourceContentBlock(name="c", uri="file:///q/c.py"),
    ]
    assert words_of(blocks, Path("/p")) == "Explain a b.py (lines 3 to 9) /q/c.py"


def test_without_an_editor_it_says_what_it_is_for(monkeypatch, capfd):
    with Path(os.devnull).open() as nothing:
        monkeypatch.setattr("sys.stdin", nothing)
        assert main(["acp"]) == 1
    assert "In a terminal, use hotloop chat" in capfd.readouterr().err
