"""Defines the subcommands and flags of `hotloop`, and checks their values."""

import argparse
import os
import re
import sys
from collections.abc import Callable

from inference.flags import DTYPES, add_precision_flags
from inference.limits import MIN_CONTEXT
from playground.commands.listener import DEFAULT_PORT
from playground.outside_model import url_problem

PARTS = ("web", "runs", "inference")


def build_parser() -> argparse.ArgumentParser:
    from hotloop import __version__

    parser = argparse.ArgumentParser(
        prog="hotloop", description="A coding playground that you host yourself."
    )
    parser.add_argument("--version", action="version", version=f"hotloop {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, job: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=job, description=job, allow_abbrev=False)

    up = command("up", "Start the playground and everything that it needs.")
    fix = command("fix", "Make a project's tests pass, or do a task in it, and print the diff.")
    chat = command("chat", "Talk with the agent about a project. It asks before it writes.")
    acp = command("acp", "Serve the agent to an editor that speaks the Agent Client Protocol.")
    worker = command("worker", "Add one more inference worker to a running playground.")
    command("models", "Say which models fit this machine, and the ceiling on their speed.")
    command("bench", "Measure the engines on this machine.")
    key = command("key", "Create, list and revoke API keys.")
    admin = command("admin", "Print a link that signs you in to the dashboard, once.")
    command("lsp", "Serve completions to an editor, as a language server.")
    doctor = command("doctor", "Say what this machine can do, and what would stop `hotloop up`.")

    for starts_a_server in (up, doctor):
        _add_server_arguments(starts_a_server)
    _add_fix_arguments(fix)
    chat.add_argument(
        "folder", metavar="DIR", nargs="?", default=".", help="the project's folder (default: .)"
    )
    for runs_the_agent in (fix, chat, acp):
        _add_agent_arguments(runs_the_agent)
    admin.add_argument(
        "name",
        metavar="NAME",
        nargs="?",
        default="admin",
        help="the user, who is made if there is none (default: %(default)s)",
    )
    for loads_a_model in (up, worker, doctor):
        loads_a_model.add_argument(
            "--model", help="a Hugging Face name or a folder (default: one that suits the device)"
        )
        add_precision_flags(loads_a_model)
        loads_a_model.add_argument(
            "--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)"
        )
        loads_a_model.add_argument(
            "--ranks",
            type=_whole_number(1, sys.maxsize, "of 1 or more"),
            help="devices that share each request (default: $HOTLOOP_RANKS, else 1)",
        )
    for loads_a_model in (up, worker, doctor, fix, chat, acp):
        loads_a_model.add_argument(
            "--context",
            type=_whole_number(MIN_CONTEXT, sys.maxsize, f"of {MIN_CONTEXT} or more"),
            help="the most tokens in a prompt and its reply (default: what suits the memory)",
        )
    for uses_the_folder in (up, fix, chat, acp, worker, admin, doctor, *_add_key_actions(key)):
        uses_the_folder.add_argument(
            "--data-dir",
            metavar="FOLDER",
            help="where Hotloop keeps its data (default: ~/.local/share/hotloop)",
        )
    return parser


def _add_server_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--host", default="127.0.0.1", help="where to listen (default: %(default)s)"
    )
    command.add_argument(
        "--port",
        type=_whole_number(0, 65535, "from 0 to 65535"),
        default=DEFAULT_PORT,
        help="0 picks a free one (default: %(default)s)",
    )
    command.add_argument(
        "--only",
        nargs="+",
        choices=PARTS,
        default=PARTS,
        help="this machine's parts, when others share its REDIS_URL and DATABASE_URL",
    )


def _add_key_actions(key: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    key.set_defaults(name="", user=None, staff=False)
    actions = key.add_subparsers(dest="action", required=True, metavar="ACTION")
    create = actions.add_parser("create", help="print a new key, this once")
    listing = actions.add_parser("list", help="print the keys' names")
    revoke = actions.add_parser("revoke", help="end a key, and close its sockets")
    for takes_a_name in (create, revoke):
        takes_a_name.add_argument("name", metavar="NAME", help="whose key it is, or what it is for")
        takes_a_name.add_argument("--user", help="the user as whom it acts (default: none)")
    create.add_argument("--staff", action="store_true", help="let it read /metrics too")
    return [create, listing, revoke]


def _add_fix_arguments(fix: argparse.ArgumentParser) -> None:
    fix.add_argument("folder", metavar="DIR", help="the project's folder")
    fix.add_argument(
        "--task", metavar="TEXT", default="", help="what to do (default: make the tests pass)"
    )
    fix.add_argument("--apply", action="store_true", help="write the change into the folder")
    fix.add_argument("--json", action="store_true", help="print one JSON object, not the diff")


def _add_agent_arguments(command: argparse.ArgumentParser) -> None:
    from agent import limits

    command.add_argument(
        "--model",
        help="a Hugging Face name or a folder (default: the running server's, else one that suits "
        "the device); with --model-url, the model's name there",
    )
    command.add_argument(
        "--model-url",
        metavar="URL",
        type=_model_url,
        help="an OpenAI-compatible server that does the thinking, and is sent your code; its key "
        "is $HOTLOOP_MODEL_KEY",
    )
    command.add_argument("--dtype", choices=DTYPES, default="auto", help="the weights' type")
    command.add_argument(
        "--python", help="the interpreter for the tests (default: the project's own)"
    )
    command.add_argument(
        "--tests",
        metavar="ID",
        action="append",
        default=[],
        help="run only this pytest id, file or folder; may be repeated",
    )
    command.add_argument(
        "--test-command",
        metavar="CMD",
        type=_not_blank,
        help="the shell command that runs the tests (default: the one that the project suggests)",
    )
    command.add_argument(
        "--env",
        dest="variables",
        metavar="NAME[=VALUE]",
        type=_variable,
        action="append",
        default=[],
        help="give the tests this variable, by default with the shell's value; may be repeated",
    )
    command.add_argument(
        "--protect",
        metavar="GLOB",
        type=_not_blank,
        action="append",
        default=[],
        help="never change these paths, written as in .gitignore; may be repeated",
    )
    command.add_argument("--edit-tests", action="store_true", help="let it change existing tests")
    for flag, default, meaning in (
        ("--max-attempts", limits.ATTEMPTS, "the most replies to ask the model for"),
        ("--max-seconds", limits.SECONDS, "the most time for one task"),
        ("--test-seconds", limits.FOLDER_TEST_SECONDS, "the most time for one run of the tests"),
    ):
        command.add_argument(
            flag,
            metavar="N",
            type=_whole_number(1, 10**6, "from 1 to 1,000,000"),
            default=int(default),
            help=f"{meaning} (default: %(default)s)",
        )


def model_flags_conflict(options: argparse.Namespace) -> str | None:
    if options.model_url and not options.model:
        return "--model-url needs --model, the model's name on that server"
    if options.model_url and (options.dtype != "auto" or options.context):
        return "--dtype and --context are for a model that Hotloop loads, not for --model-url"
    return None


def _model_url(text: str) -> str:
    if problem := url_problem(text):
        raise argparse.ArgumentTypeError(problem)
    return text


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII):
        raise argparse.ArgumentTypeError(f"{name!r} is not the name of a variable")
    if not (has_value or name in os.environ):
        raise argparse.ArgumentTypeError(f"{name} is not set. Export it, or write {name}=VALUE")
    return name, value if has_value else os.environ[name]


def _not_blank(text: str) -> str:
    if not text.strip():  # as from a script's unset variable
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _whole_number(least: int, most: int, in_words: str) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number {in_words}")
        return int(text)

    return parse
