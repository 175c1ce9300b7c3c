"""`hotloop acp`, which an editor starts, and talks to on standard input and output.

`Server` has the methods that the editor calls. Each of its sessions is one conversation.
"""

import asyncio
import os
import re
import signal
import stat
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote, urlparse

from acp import PROTOCOL_VERSION, Agent, Client, RequestError, run_agent, schema, stdio_streams
from acp.connection import StreamDirection, StreamEvent
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from agent import AgentError
from hotloop import __version__
from playground.commands.acp.buffers import Buffers
from playground.commands.acp.editor import Editor
from playground.commands.acp.updates import Updates
from playground.commands.chat.conversation import COMMANDS, Conversation
from playground.commands.fix.local_agent import LocalAgent
from playground.commands.fix.options import AgentOptions
from playground.config import Config
from playground.errors import SetupError

INVALID_PARAMS, NOT_FOUND = -32602, -32002
Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
_LINES = re.compile(r"L(\d+)(?:[:-]L?(\d+))?")


class Session:
    """One conversation in an editor. Its turns run one after another, each in a thread."""

    def __init__(self, agent: LocalAgent, editor: Editor, mcp_servers: list[str]) -> None:
        """Starts a conversation. `mcp_servers` names the servers that the editor offered."""
        self.folder = editor.folder
        self._editor = editor
        self._mcp_servers = mcp_servers
        self._updates = Updates(editor)
        self._conversation = Conversation(agent, Buffers(editor), self._updates)
        self._cancels: set[threading.Event] = set()  # of the prompts that have no answer yet
        self._busy = threading.Lock()  # a turn winds up after its prompt's task is cancelled

    async def respond(self, words: str) -> bool:
        """Runs a turn once the last has ended, and returns False if it was cancelled."""
        self._cancels.add(cancel := threading.Event())
        try:
            await asyncio.to_thread(self._respond, words, cancel)
            return not cancel.is_set()
        finally:
            cancel.set()  # as when the editor has left
            self._cancels.discard(cancel)

    def cancel(self) -> None:
        for cancel in self._cancels:
            cancel.set()

    def _respond(self, words: str, cancel: threading.Event) -> None:
        with self._busy:
            if cancel.is_set():
                return
            self._editor.cancel = cancel
            if names := ", ".join(self._mcp_servers):
                self._updates.note("tools", f"Hotloop doesn't use MCP servers: {names}.")
                self._mcp_servers = []
            with self._updates.turn():
                self._conversation.respond(words, cancel)


class Server:
    _client: Client

    def __init__(self, agent: LocalAgent) -> None:
        self._agent = agent
        self._files = schema.FileSystemCapabilities()
        self._sessions: dict[str, Session] = {}

    def on_connect(self, conn: Client) -> None:
        self._client = conn

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        """States the capabilities: no embedded files, as the policy comes from users' words."""
        if client_capabilities and client_capabilities.fs:
            self._files = client_capabilities.fs
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="hotloop", title="Hotloop", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=False,
                prompt_capabilities=schema.PromptCapabilities(
                    image=False, audio=False, embedded_context=False
                ),
                session_capabilities=schema.SessionCapabilities(
                    close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        session_id = uuid.uuid4().hex
        editor = Editor(self._client, session_id, _folder(cwd), self._files)
        unused = [server.name for server in mcp_servers or ()]
        self._sessions[session_id] = Session(self._agent, editor, unused)
        return schema.NewSessionResponse(session_id=session_id)

    async def observe(self, event: StreamEvent) -> None:
        """Lists the commands once the editor has been told a new session's id, and not before."""
        result = event.message.get("result") if event.direction is StreamDirection.OUTGOING else {}
        if session_id := (result or {}).get("sessionId"):
            commands = [schema.AvailableCommand(name=n, description=d) for n, d in COMMANDS.items()]
            update = schema.AvailableCommandsUpdate(available_commands=commands)
            await self._client.session_update(session_id=session_id, update=update)

    async def prompt(self, session_id: str, prompt: list[Block], **_: Any) -> schema.PromptResponse:
        session = self._session(session_id)
        try:
            words = words_of(prompt, session.folder)
        except ValueError as error:
            raise RequestError(INVALID_PARAMS, str(error)) from None
        finished = await session.respond(words)
        return schema.PromptResponse(stop_reason="end_turn" if finished else "cancelled")

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        self._session(session_id).cancel()
        del self._sessions[session_id]
        return schema.CloseSessionResponse()

    def _session(self, session_id: str) -> Session:
        if session_id not in self._sessions:
            raise RequestError(NOT_FOUND, "There is no such session. Start a new one.")
        return self._sessions[session_id]


def _folder(cwd: str) -> Path:
    if not (Path(cwd).is_absolute() and os.path.isdir(cwd)):  # noqa: PTH112 (Path's can raise)
        raise RequestError(INVALID_PARAMS, f"cwd must be a folder's absolute path, not {cwd!r}.")
    return Path(cwd)


def words_of(blocks: list[Block], folder: Path) -> str:
    """Returns a prompt's text, or raises `ValueError` for media.

    A file becomes its path, since the agent reads it for itself.
    """
    texts = [block.text.strip() for block in blocks if isinstance(block, schema.TextContentBlock)]
    if texts and texts[-1] in (f"/{name}" for name in COMMANDS):
        return texts[-1]  # an editor may send a cancelled message again, in front of the next
    words, after_text = "", False
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            piece = block.text
        elif isinstance(block, schema.ResourceContentBlock):
            piece = _name(block.uri, folder)
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            piece = _name(block.resource.uri, folder)
        else:
            raise ValueError(f"Hotloop takes text and files, and no {block.type}.")
        is_text = isinstance(block, schema.TextContentBlock)
        if words[-1:].strip() and piece[:1].strip():
            words += "\n" if is_text and after_text else " "
        words, after_text = words + piece, is_text
    return words


def _name(uri: str, folder: Path) -> str:
    parts = urlparse(uri)
    if parts.scheme not in ("file", ""):
        return uri
    path = Path(unquote(parts.path))
    root = next(filter(path.is_relative_to, (folder, folder.resolve())), None)
    name = (path.relative_to(root) if root else path).as_posix()
    if lines := _LINES.fullmatch(parts.fragment):
        return (
            f"{name} (lines {lines[1]} to {lines[2]})" if lines[2] else f"{name} (line {lines[1]})"
        )
    return name


def acp(config: Config, options: AgentOptions) -> int:
    """Serves one editor until it leaves, and returns the exit status."""
    modes = [os.fstat(stream.fileno()).st_mode for stream in (sys.stdin, sys.stdout)]
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        raise SetupError("hotloop acp is for an editor to start. In a terminal, use hotloop chat.")
    try:
        agent = LocalAgent(config, options, "acp")
    except AgentError as error:
        raise SetupError(str(error)) from None
    with agent:
        asyncio.run(_serve(Server(agent)))  # which waits for the threads of cancelled turns
    return 0


async def _serve(server: Server) -> None:
    reader, writer = await stdio_streams(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print would break the protocol
    # The library answers "method not found" for the optional methods that the server lacks.
    agent = cast(Agent, server)
    serving = asyncio.create_task(run_agent(agent, writer, reader, observers=[server.observe]))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with suppress(asyncio.CancelledError, ConnectionError):
        await serving
