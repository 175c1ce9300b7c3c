"""Has unmodified coding agents read a file, edit it and run it, through Hotloop.

    python -m benchmarks agents [CLIENT...] --programs DIR... [--model NAME [--small]]

Each DIR holds clients' commands, such as `node_modules/.bin` or a virtual environment's `bin`, and
its parent is readable in the sandbox. The settings are those of docs/clients.md. Without `--model`,
a scripted engine stands behind SmolLM3's tokenizer and template. It needs bubblewrap and socat.
"""

import argparse
import re
import shlex
import shutil
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.walls import run_walled
from tests.inference import seeded
from tests.playground.api.steered import calling, steered_stack
from tests.playground.stack import ROOT, running_stack

CONTEXT = 32768
TOKENIZER = "HuggingFaceTB/SmolLM3-3B"
TASK = "Read greeting.py, change Helo to Hello in it, and then run it with python3."
PROGRAM = 'with open("out.txt", "w") as file:\n    file.write("Helo, world")\n'
FILE = "/scratch/project/greeting.py"
READ, EDIT, RUN = "cat greeting.py", "sed -i s/Helo/Hello/ greeting.py", "python3 greeting.py"
CHANGE = {"old_string": "Helo", "new_string": "Hello"}


@dataclass(frozen=True)
class Agent:
    heading: str  # in docs/clients.md
    command: str  # which the task follows
    replies: list  # of the scripted model
    settings_file: str = ""


AGENTS = {
    "opencode": Agent(
        "opencode",
        "opencode run",
        [
            calling("read", filePath=FILE),
            calling("edit", filePath=FILE, oldString="Helo", newString="Hello"),
            calling("bash", command=RUN),
        ],
        "project/opencode.json",
    ),
    "codex": Agent(
        "Codex",  # it is in a sandbox already
        "codex exec --skip-git-repo-check --sandbox danger-full-access",
        [calling("exec_command", cmd=command) for command in (READ, EDIT, RUN)],
        "home/.codex/config.toml",
    ),
    "claude": Agent(
        "Claude Code",
        "claude --allowedTools Read,Edit,Bash --permission-mode acceptEdits --print",
        [
            calling("Read", file_path=FILE),
            calling("Edit", file_path=FILE, **CHANGE),
            calling("Bash", command=RUN),
        ],
    ),
    "cline": Agent(
        "Cline",
        "cline --yolo",
        [
            calling("read_files", files=[{"path": FILE}]),
            calling("editor", path=FILE, old_text="Helo", new_text="Hello"),
            calling("run_commands", commands=[RUN]),
            calling("submit_and_exit", summary="It says Hello.", verified=True),
        ],
        "home/.cline/data/settings/providers.json",
    ),
    "qwen": Agent(
        "Qwen Code",
        "qwen --yolo",
        [
            calling("read_file", file_path=FILE),
            calling("edit", file_path=FILE, **CHANGE),
            calling("run_shell_command", command=RUN),
        ],
        "home/.qwen/settings.json",
    ),
    "mini": Agent(
        "mini-swe-agent",
        "mini --yolo --exit-immediately --task",
        [
            calling("bash", command=command)
            for command in (READ, EDIT, RUN, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
        ],
    ),
    "aider": Agent(
        "aider",  # it has no tools: it is given the file, and the command to run after an edit
        f"aider --no-git --yes-always --auto-test --test-cmd '{RUN}' greeting.py --message",
        [f"greeting.py\n```\n{PROGRAM.replace('Helo', 'Hello')}```"],
        "project/.aider.model.metadata.json",
    ),
}


def script_of(agent, prompts):
    """Returns a model that gives the agent's replies in turn, and notes each prompt."""

    def reply(prompt):
        prompts.append(prompt)
        step = prompt.count("The next step.")
        is_side_request = "<tools>" not in prompt and agent.heading != "aider"
        is_over = is_side_request or step >= len(agent.replies)
        text = "All done." if is_over else f"The next step.\n{agent.replies[step]}"
        has_reasoned = "</think>" in prompt.rpartition("assistant")[2]
        return text if has_reasoned else f"<think>\nI know how.\n</think>\n{text}"

    return reply


@contextmanager
def scripted_stack(folder):
    seeded.write_model(folder, vocab_size=128256, max_position_embeddings=CONTEXT)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(hf_hub_download(TOKENIZER, name), folder)
    with steered_stack(folder, CONTEXT) as stack:
        yield stack


def blocks_under(heading):
    """Returns the code blocks in one section of docs/clients.md, by their language."""
    page = (ROOT / "docs" / "clients.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))


def for_small_model(name, command):
    """Returns the command with the variables and flags that the page gives for a small model."""
    lines = blocks_under("Small models and CPUs")["sh"].replace("\\\n", "")
    found = re.search(rf"^(\w+='.*' +)?{name}\b(.*)", lines, re.MULTILINE)
    return f"{found[1] or ''}{command}{found[2]}" if found else command


def set_up(agent, scratch):
    """Writes the project and the agent's settings file, and returns its shell settings."""
    blocks = blocks_under(agent.heading)
    shell = blocks.pop("sh")
    files = {"project/greeting.py": PROGRAM} | dict(
        zip([agent.settings_file], blocks.values(), strict=False)
    )
    for name, text in files.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text)
    return shell


def try_agent(name, stack, scratch, options):
    agent, prompts = AGENTS[name], []
    if not options.model:
        stack.model.says(script_of(agent, prompts), groups=(8,))
    command = f"{agent.command} {shlex.quote(TASK)}"
    script = set_up(agent, scratch) + (for_small_model(name, command) if options.small else command)
    [earlier] = stack.query("SELECT COUNT(*) AS count FROM telemetry_requestrecord")
    began = time.monotonic()
    ended = run_walled(script, scratch, stack.address, options.programs, options.seconds)
    seconds = time.monotonic() - began
    time.sleep(2)  # for the last record

    output = scratch / "project" / "out.txt"
    results = {
        "edited": "Hello, world" in (scratch / "project" / "greeting.py").read_text(),
        "ran": output.exists() and output.read_text() == "Hello, world",
    }
    if not options.model:
        results["read"] = any("Helo, world" in prompt for prompt in prompts)
    columns = "ending, error, prompt_tokens, cached_tokens, output_tokens"
    records = stack.query(f"SELECT {columns} FROM telemetry_requestrecord ORDER BY id")
    print(f"{name}: {results}, exit status {ended.returncode}, {seconds:.0f} s")
    for record in records[earlier["count"] :]:
        print("   ", record)
    if options.model or not all(results.values()) or ended.returncode:
        print(ended.stdout[-4000:], flush=True)
    return all(results.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clients", nargs="*", default=AGENTS, help=", ".join(AGENTS))
    parser.add_argument("--programs", nargs="+", type=Path, required=True)
    parser.add_argument("--model", help="a real one, which runs in int4")
    parser.add_argument("--small", action="store_true", help="with the flags for a small model")
    parser.add_argument("--seconds", type=int, default=600, help="for each client")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        flags = (f"--model={options.model}", "--dtype=int4", f"--context={CONTEXT}")
        with running_stack(folder, *flags) if options.model else scripted_stack(folder) as stack:
            passed = [try_agent(name, stack, folder / name, options) for name in options.clients]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
