"""Runs the subcommand that the command line names, or else one of Django's commands."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields
from importlib.util import find_spec
from typing import Any

from playground.commands.arguments import build_parser, model_flags_conflict
from playground.commands.fix.options import AgentOptions, FixOptions
from playground.commands.processes.programs import exec_command, python_command, worker_command
from playground.config import Config
from playground.errors import SetupError
from playground.garbage import collect_rarely

TORCH_COMMANDS = {"bench": "inference.bench", "models": "inference.catalog"}
AGENT_COMMANDS = ("fix", "chat", "acp")
WORKER_FLAGS = ("model", "dtype", "kv_dtype", "device", "context", "ranks")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    collect_rarely()
    try:
        return _run(words)
    except SetupError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _run(words: list[str]) -> int:
    # Each command imports only what it needs, so these three run without the web packages.
    if words and words[0] in TORCH_COMMANDS:
        exec_command(python_command(TORCH_COMMANDS[words[0]], *words[1:]))
    if words[:1] == ["lsp"]:
        from playground.api.lsp.command import lsp

        return lsp(words[1:])
    if words and _is_django_command(words[0]):
        from django.core.management import execute_from_command_line

        (config := Config.from_environment()).export()
        config.folder.create()
        execute_from_command_line(["hotloop", *words])
        return 0

    parser = build_parser()
    if not words:
        parser.print_help()
        return 0
    options = parser.parse_args(words)
    if options.command in AGENT_COMMANDS and (conflict := model_flags_conflict(options)):
        parser.error(conflict)
    return _run_on_folder(options, Config.from_environment(options.data_dir))


def _run_on_folder(options: argparse.Namespace, config: Config) -> int:
    if options.command in ("key", "admin"):
        return _run_on_database(options, config)
    if options.command in AGENT_COMMANDS:
        return _run_agent(options, config)
    worker_flags = {name: getattr(options, name) for name in WORKER_FLAGS}
    worker = worker_command(config, worker_flags)
    if options.command == "up":
        from playground.commands.up import up

        return up(config, options.host, options.port, worker, options.only)
    if options.command == "worker":
        from playground.commands.up import add_worker

        return add_worker(config, worker)
    from playground.commands.doctor import doctor

    return doctor(config, options.host, options.port, worker_flags, options.only)


def _run_agent(options: argparse.Namespace, config: Config) -> int:
    def flags(kind: type[AgentOptions]) -> dict[str, Any]:
        return {field.name: getattr(options, field.name) for field in fields(kind)}

    if options.command == "fix":
        from playground.commands.fix.command import fix

        return fix(config, FixOptions(**flags(FixOptions)))
    if options.command == "chat":
        from playground.commands.chat.command import chat

        return chat(config, AgentOptions(**flags(AgentOptions)), options.folder)
    from playground.commands.acp.server import acp

    return acp(config, AgentOptions(**flags(AgentOptions)))


def _run_on_database(options: argparse.Namespace, config: Config) -> int:
    from playground.commands.database import prepare_database

    prepare_database(config)  # the imports below need the models
    if options.command == "key":
        from playground.accounts.keys import key_command

        return key_command(options.action, options.name, options.user, options.staff)
    from playground.telemetry.sign_in import link

    print(link(options.name))
    return 0


def _is_django_command(word: str) -> bool:
    return word.isidentifier() and bool(find_spec(f"django.core.management.commands.{word}"))
