"""One conversation in an editor. Its turns run one after another, each in a thread."""

import asyncio
import threading

from playground.commands.acp.buffers import Buffers
from playground.commands.acp.editor import Editor
from playground.commands.acp.updates import Updates
from playground.commands.chat.conversation import Conversation
from playground.commands.fix.local_agent import LocalAgent


class Session:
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
