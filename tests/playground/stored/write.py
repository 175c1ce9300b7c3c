"""Writes a small data folder with this version, for all later ones to open.

    python -m tests.playground.stored.write NAME

Add a folder when what is stored changes, and never change or remove one that a release wrote.
"""

import io
import json
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from playwright.sync_api import expect

from playground.data_folder import DataFolder
from tests.playground.accounts.people import PASSWORD
from tests.playground.browsing import Guest
from tests.playground.chromium import chromium
from tests.playground.page.driver import Person
from tests.playground.projects import BROKEN
from tests.playground.stack import hotloop, running_stack

GUEST = "0123456789abcdef" * 4
QUESTION = "What is x?"
FILES = {
    **{path: text.encode() for path, text in BROKEN.items()},
    "docs/windows.txt": "\ufeffnaïve 漢 🚀\r\nsecond\r\n".encode(),
    "latin.py": "# coding: latin-1\nNAME = 'café'\n".encode("latin-1"),
    "logo.bin": bytes(range(256)),
}


def use(stack):
    """What a later version must still answer."""
    guest, packed = Guest(GUEST), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in FILES.items():
            archive.writestr(path, content)
    imported = guest.send(stack, "POST", "/workspaces/import", packed.getvalue(), "application/zip")
    name = imported.json()["workspace"]["id"]
    route = f"/workspaces/{name}"
    files = guest.ask(stack, "POST", f"{route}/files", path="new.py", text="x = 1\n").json()[
        "files"
    ]
    with guest.client(stack) as client:
        client.ask({"type": "complete", "prefix": "import", "max_tokens": 4})
        frames = client.ask({"type": "run", "workspace": name})
        follow_up = client.ask({"type": "run", "workspace": name, "continues": frames[0]["run"]})
    run = f"{route}/runs/{frames[0]['run']}"
    assert guest.ask(stack, "PATCH", run, path="calc.py", decision="accepted").status == 200
    back = f"{route}/runs/{follow_up[0]['run']}/back"
    assert guest.ask(stack, "POST", back, discard_edits=False).status == 200
    routes = ["/workspaces/", f"{route}/", f"{route}/runs", run, f"{run}?path=calc.py"]
    routes += [f"{route}/files/{file['id']}" for file in files]
    asked = {"input": QUESTION, "max_output_tokens": 4}
    routes.append(
        f"/v1/responses/{guest.ask(stack, 'POST', '/v1/responses', **asked).json()['id']}"
    )
    answers = {route: guest.ask(stack, "GET", route).json() for route in routes}
    return {"workspace": route, "answers": answers, "frames": frames}


def browse(stack):
    """What the page leaves in a browser: settings, a chat, and typing that wasn't saved."""
    with chromium() as browser:
        tab = Person(stack, browser.new_context(), GUEST).open()
        tab.open_file("new.py")
        tab.set_sampling(max_tokens=3)
        tab.ask(QUESTION)
        expect(tab.at(".answer .note")).to_contain_text("token")
        tab.page.route("**/workspaces/**", lambda route: route.abort())
        tab.go_to(1)
        tab.type("0")
        expect(tab.at("#saving")).to_have_text("Kept in this browser")
        answer = tab.at(".markdown").text_content()
        return {"answer": answer, "storage": tab.page.evaluate("({ ...localStorage })")}


def main(name):
    target = DataFolder(Path(__file__).with_name(name))
    target.path.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        with running_stack(Path(folder)) as stack:
            expected = use(stack) | {"browser": browse(stack)}
        user = f"User.objects.create_user('ada', password={PASSWORD!r}, is_staff=True)"
        hotloop("shell", "-c", user, HOTLOOP_DATA_DIR=str(stack.data)).check_returncode()
        key = hotloop("key", "create", "laptop", "--user=ada", "--data-dir", stack.data)
        expected["key"] = key.stdout.strip()
        with closing(sqlite3.connect(DataFolder(stack.data).database)) as database:
            database.execute("VACUUM INTO ?", [str(target.database)])
        target.keep_secret_key(DataFolder(stack.data).secret_key())
    (target.path / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
