"""Turns projects' real commits into edits, for `hotloop bench --replay`.

    python -m benchmarks commits MODEL OUT.jsonl REPOSITORY...

From each repository it takes the latest commits that change just one short source file. The
instruction is the commit's subject, and the reply is the file after it. No model runs.
"""

import argparse
import json
import subprocess
from itertools import islice
from pathlib import Path

from inference.models.loading.config import read_architecture
from inference.models.loading.hub import locate
from inference.request import Edit, Request
from inference.text.edit import EditFormat
from inference.text.input_processor import InputProcessor

EACH = 20  # commits from a repository
LONGEST = 8000  # characters
SUFFIXES = (".py", ".js", ".ts", ".go", ".rs", ".java", ".c")


def edits(repository):
    """Yields each edit with the text that it should give."""

    def git(*arguments):
        return subprocess.check_output(["git", "-C", repository, *arguments], encoding="utf-8")

    log = git("log", "--no-merges", "--no-renames", "--name-status", "--format=%x00%H %s")
    for entry in log.split("\0")[1:]:
        head, *changes = filter(None, entry.splitlines())
        if len(changes) == 1 and changes[0].startswith("M\t") and changes[0].endswith(SUFFIXES):
            (commit, _, subject), path = head.partition(" "), changes[0][2:]
            before, after = (git("show", f"{commit}{which}:{path}") for which in ("^", ""))
            if max(len(before), len(after)) <= LONGEST:
                yield Edit(before, subject, path), after


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("repository", nargs="+")
    given = parser.parse_args()
    folder = locate(given.model)
    processor = InputProcessor(folder, read_architecture(folder).vocab, 2 * LONGEST)
    with given.out.open("w") as out:
        for repository in given.repository:
            for edit, after in islice(edits(repository), EACH):
                job = processor.prepare(Request("", "", edit, seed=0)).job
                reply = processor.tokenizer.encode(EditFormat(edit).as_reply(after))
                print(json.dumps({"prompt_ids": job.prompt, "reply_ids": reply}), file=out)


if __name__ == "__main__":
    main()
