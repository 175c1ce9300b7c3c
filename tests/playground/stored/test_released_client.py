"""The Python client of the first release, taken from git, works unchanged with today's server."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.playground.projects import PASSING
from tests.playground.stack import PATIENCE, ROOT

RELEASE = "692c10f"
PROGRAM = """
import json, sys
sys.path.insert(0, ".")
import hotloop

def kinds(stream):
    return [type(reply).__name__ for reply in stream]

with hotloop.Client(sys.argv[1]) as client:
    completion = client.complete("import", max_tokens=2)
    seen = {"file": hotloop.__file__, "completion": kinds(completion), "text": completion.text()}
    completion.feedback(accepted=True)
    seen["chat"] = client.chat("Hello", max_tokens=2).wait().stats.output_tokens
    seen["edit"] = kinds(client.edit("x = 1\\n", "Rename x to y", max_tokens=2))[-1]
    replies = list(client.run(json.loads(sys.argv[2]), test_seconds=300))
    seen["run"] = replies[-1].status
    seen["replayed"] = list(client.follow(replies[0].run)) == replies
    try:
        client.follow("absent").wait()
    except hotloop.HotloopError as error:
        seen["error"] = error.code
print(json.dumps(seen))
"""


def test_the_released_client_completes_chats_edits_and_runs(stack, tmp_path):
    command = ["git", "archive", "--format=zip", RELEASE, "hotloop"]
    packed = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    if packed.returncode:
        pytest.skip(f"This checkout's history lacks {RELEASE}")
    zipfile.ZipFile(io.BytesIO(packed.stdout)).extractall(tmp_path)

    command = [sys.executable, "-c", PROGRAM, stack.url, json.dumps(PASSING)]
    seen = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=PATIENCE))

    assert Path(tmp_path, seen.pop("file")).is_relative_to(tmp_path)
    first, *deltas, last = seen.pop("completion")
    assert (first, set(deltas), last) == ("Queued", {"Delta"}, "Done")
    assert seen.pop("text")
    assert seen == {
        "chat": 2,
        "edit": "Done",
        "run": "already_passing",
        "replayed": True,
        "error": "no_such_run",
    }
