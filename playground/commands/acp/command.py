"""`hotloop acp`, which an editor starts, and talks to on standard input and output."""

import asyncio
import os
import signal
import stat
import sys
from contextlib import suppress
from typing import cast

from acp import Agent, run_agent, stdio_streams
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from agent import AgentError
from playground.commands.acp.server import Server
from playground.commands.fix.local_agent import LocalAgent
from playground.commands.fix.options import AgentOptions
from playground.config import Config
from playground.errors import SetupError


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
