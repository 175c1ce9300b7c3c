"""How the page shows a conversation's steps, and what it claims at the end."""

import json

from playwright.sync_api import expect

from agent import Result, Step, Writing
from playground.runs import frames

EDIT = "--- a/a.py\n+++ b/a.py\n@@ -1,1 +1,1 @@\n-a = 1\n+a = 2\n"
DELETION = "--- a/b.py\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-b = 1\n"
EVENTS = [
    Writing(1, "the next step", '{"path": "a.py"}', 5),
    Step("read", "Read a.py.", attempt=1),
    Writing(2, "the next step", '{"path": "a.py"}', 5),
    Writing(3, "a.py", "a = 2\n", 5),
    Step("edit", "Edited a.py.", attempt=3, diff=EDIT),
    Writing(4, "the next step", "{}", 1),
    Step("test", "1 passed.", attempt=4),
    Step("run", "Ran ls.", ("a.py",), attempt=5),
    Step("review", "Every part is done.", attempt=6),
]


def test_only_the_users_own_test_makes_it_solved(person):
    def answer(socket, text):
        if (frame := json.loads(text))["type"] == "run":
            for seq, body in enumerate([*frames.progress(EVENTS), frames.ending(result)]):
                socket.send(json.dumps({**body, "id": frame["id"], "seq": seq}))

    health = {"status": "ok", "outside_model": {"name": "big", "host": "models.example"}}
    person.context.route("**/health", lambda route: route.fulfill(json=health))
    person.context.route_web_socket("**/ws/v1/", lambda s: s.on_message(lambda t: answer(s, t)))
    tab = person.open({"a.py": "a = 1\n", "b.py": "b = 1\n"})
    expect(tab.at("#outside-model")).to_contain_text("Code leaves this machine")
    tab.page.get_by_label("Task").fill("Do it.")

    change = {"diff": EDIT + DELETION, "changes": {"a.py": "a = 2\n"}, "deleted": ("b.py",)}
    for title, result in {  # noqa: B007 (`answer` reads it)
        "Not finished": Result("incomplete", "A part is not done.", EDIT),
        "Answered": Result("answered", "It sets `a`."),
        "The tests pass": Result("passed", "", **change),
        "Done, but no test shows it": Result("passed", "", evidence="review", **change),
        "Solved": Result("passed", "", evidence="tests", **change),
    }.items():
        tab.button("Run agent").click()
        expect(tab.at(".result h3")).to_have_text(title)
    expect(tab.at(".entry summary b")).to_have_text(["Read", "Edit", "Test", "Run", "Review"])
    expect(tab.at(".change[aria-label='b.py'] header")).to_contain_text("deleted")
