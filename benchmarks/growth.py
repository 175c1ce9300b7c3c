"""How time and the web process's memory grow, from the usual prompt and workspace to 100 times.

python -m benchmarks growth
"""

import io
import threading
import time
import zipfile
from contextlib import contextmanager

from benchmarks.load import SOURCE, tiny_stack
from tests.playground.browsing import Guest
from tests.playground.projects import PASSING

USUAL_PROMPT = 30_000  # characters: a file of about 800 lines
USUAL_FILES, FILE_CHARACTERS = 50, 5000
SCALES = (1, 1, 10, 100)  # the first only warms up


@contextmanager
def measured(web, results, name):
    before, peaks, over = web.memory_info().rss, [], threading.Event()

    def watch():
        while not over.wait(0.002):
            peaks.append(web.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    try:
        yield
    finally:
        over.set()
    seconds = time.perf_counter() - began
    watcher.join()
    growth = max([before, *peaks]) - before
    results.setdefault(name, []).append(f"{seconds * 1e3:8.0f} ms {growth / 1e6:+5.0f} MB")


def archive(count):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as files:
        for number in range(count):
            text = SOURCE[number * 37 :][:FILE_CHARACTERS]
            files.writestr(f"package{number // 20}/module{number}.py", text)
        for path, text in PASSING.items():
            files.writestr(path, text)
    return buffer.getvalue()


def measure(stack, scale, step):
    guest, size = Guest(), USUAL_PROMPT * scale
    prefix, packed = (SOURCE * (1 + size // len(SOURCE)))[:size], archive(USUAL_FILES * scale)
    with guest.client(stack) as client:
        for name, text in (("A completion", prefix), ("One more key", prefix + "x")):
            with step(name):
                last = client.ask({"type": "complete", "prefix": text, "max_tokens": 1})[-1]
            assert last["type"] == "done", last
        with step("Importing a zip"):
            imported = guest.send(stack, "POST", "/workspaces/import", packed, "application/zip")
        workspace = imported.json()["workspace"]
        route, file = f"/workspaces/{workspace['id']}", workspace["files"][0]
        for name, method, path, body in (
            ("Opening it", "GET", "/", {}),
            ("Saving a file", "PUT", f"/files/{file['id']}", {"text": "x = 1\n", "version": 1}),
            ("Exporting a zip", "GET", "/zip", {}),
            ("Exporting a patch", "GET", "/patch", {}),
        ):
            with step(name):
                assert guest.ask(stack, method, route + path, **body).status == 200
        with step("An agent's run"):
            last = client.ask({"type": "run", "workspace": workspace["id"]})[-1]
        assert last["status"] == "already_passing", last


def main():
    results = {}
    with tiny_stack() as stack:
        web = stack.child("playground.commands.web")
        for scale in SCALES:
            measure(stack, scale, lambda name: measured(web, results, name))
    print(f"{'':20}", *(f"{scale:>14} times" for scale in SCALES[1:]))
    for name, figures in results.items():
        print(f"{name:20}", *figures[1:])


if __name__ == "__main__":
    main()
