"""Each data folder here was written by an earlier version, and must open whole."""

import http.client
import io
import json
import re
import shutil
import zipfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from hotloop.replies import read_reply
from playground.api.openai.responses.store import ITEMS
from tests.playground.accounts.people import PASSWORD
from tests.playground.browsing import Guest
from tests.playground.chromium import chromium
from tests.playground.databases import query, sqlite_only
from tests.playground.page.driver import Person
from tests.playground.projects import follow
from tests.playground.stack import running_stack
from tests.playground.stored.write import FILES, GUEST, QUESTION

pytestmark = sqlite_only
FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/hotloop.sqlite3"))


def row_counts(data):
    tables = query(data, "SELECT name FROM sqlite_master WHERE type = 'table'")
    sql = "SELECT count(*) AS count FROM {name}"
    return {table["name"]: query(data, sql.format(**table))[0]["count"] for table in tables}


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: folder.name)
def opened(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    data = shutil.copytree(request.param, folder / "data")
    expected = json.loads((data / "expected.json").read_text()) | {"rows": row_counts(data)}
    with running_stack(folder, "--only=web") as stack:
        yield stack, expected


def within(old, new):
    """A later version may add fields."""
    if isinstance(old, dict):
        return all(name in new and within(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def exchange(stack, method, path, body, headers):
    with closing(http.client.HTTPConnection(stack.address)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


def test_no_table_loses_a_row(opened):
    stack, expected = opened
    now = row_counts(stack.data)
    assert [name for name, count in expected["rows"].items() if now.get(name, 0) < count] == []


def test_the_workspace_and_its_run_are_as_they_were(opened):
    (stack, expected), guest = opened, Guest(GUEST)
    for route, answer in expected["answers"].items():
        assert within(answer, guest.ask(stack, "GET", route).json()), route
    _, packed = exchange(stack, "GET", f"{expected['workspace']}/zip", None, guest.headers)
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        assert FILES.items() <= {(name, archive.read(name)) for name in archive.namelist()}
    with guest.client(stack) as client:
        assert client.ask(follow(expected["frames"][0]["run"])) == expected["frames"]
    assert all(read_reply(frame, is_run=True) for frame in expected["frames"])


def test_a_response_is_looked_up_and_its_conversation_can_go_on(opened):
    (stack, expected), guest = opened, Guest(GUEST)
    assert guest.ask(stack, "GET", "/v1/responses/resp_unknown").status == 404
    rows = stack.query("SELECT conversation FROM api_storedresponse")
    assert len(rows) == sum("/v1/responses" in route for route in expected["answers"])
    for row in rows:
        question, answer = (item.message() for item in ITEMS.validate_json(row["conversation"]))
        assert (question.content, answer.role) == (QUESTION, "assistant")


def test_what_a_browser_kept_is_taken_up(opened):
    stack, expected = opened
    kept = expected["browser"]
    items = [{"name": name, "value": value} for name, value in kept["storage"].items()]
    state = {"cookies": [], "origins": [{"origin": stack.url, "localStorage": items}]}
    with chromium() as browser:
        person = Person(stack, browser.new_context(storage_state=state), GUEST)
        person.context.route(
            "**/files/*", lambda r: r.continue_() if r.request.method == "GET" else r.abort()
        )
        tab = person.open()  # and can't save, which leaves the folder as it is for other tests
        tab.expect_text("x = 10\n")
        expect(tab.at(".question p")).to_have_text(QUESTION)
        expect(tab.at(".markdown")).to_have_text(kept["answer"])
        expect(tab.at("#sampling-summary")).to_have_text("max 3")
    assert person.complaints == []


def test_the_key_and_the_password_still_work(opened):
    stack, expected = opened
    remote = {"Via": "1.1 proxy"}
    assert stack.get("/workspaces/", remote).status == 403
    with_key = remote | {"Authorization": f"Bearer {expected['key']}"}
    assert stack.get("/workspaces/", with_key).status == 200
    form = {"Cookie": f"csrftoken={'a' * 32}", "Content-Type": "application/x-www-form-urlencoded"}
    body = urlencode({"username": "ada", "password": PASSWORD, "csrfmiddlewaretoken": "a" * 32})
    assert exchange(stack, "POST", "/login", body, form)[0] == 302


def test_the_totals_go_on_from_where_they_were(opened):
    stack, _ = opened
    [stored] = stack.query("SELECT sum(output_tokens) AS tokens FROM telemetry_requestrecord")
    total = re.search(r"(?m)^hotloop_output_tokens_total (\S+)", stack.get("/metrics").text)
    assert float(total[1]) == stored["tokens"] > 0
