"""The playground in a real browser, as tests and the benchmark drive it."""

import json
import re

from playwright.sync_api import expect

from tests.playground.stack import PATIENCE
from tests.playground.workspaces.visitor import COOKIE, Visitor

RATE = re.compile(r"^[\d,.]+ tokens/s$")
# Chromium logs each refusal and each lost connection, and tests cause both on purpose.
NETWORK = re.compile(r"Failed to load resource: (.* (400|404|409|503) |net::)|WebSocket connection")
IMPORT_MODULE = """window.importModule = (path) =>
    import(new URL(path, document.querySelector("script[src$='/main.js']").src))"""


class Person(Visitor):
    """A visitor with a browser, which notes script errors, policy violations and other hosts."""

    def __init__(self, stack, context, token=None):
        super().__init__(stack, token)
        self.context = context
        self.complaints = []
        context.set_default_timeout(PATIENCE * 1000)
        context.add_cookies([{"name": COOKIE, "value": self.token, "url": stack.url}])
        self._idle_pages = context.pages[:1]
        self._sockets = {}
        self._listeners = {
            "weberror": lambda error: self.complaints.append(error.error),
            "console": self._logged,
            "request": self._requested,
        }
        for event, listener in self._listeners.items():
            context.on(event, listener)

    def route_web_socket(self, url, handler):
        """Routes the sockets of tabs that are opened from now on. A context's route can't end."""
        self._sockets[url] = handler

    def leave(self):
        """Leaves nothing in the context but its caches, and one idle page that keeps them warm."""
        context = self.context
        for event, listener in self._listeners.items():
            context.remove_listener(event, listener)
        pages = context.pages or [context.new_page()]
        for routed in (context, *pages):
            routed.unroute_all(behavior="ignoreErrors")
        for page in pages:  # a page stores things as it ends, and closing wouldn't wait for that
            page.goto(f"{self.stack.url}/health")
        for page in pages:
            page.evaluate("localStorage.clear(), sessionStorage.clear()")
        for page in pages[1:]:
            page.close()
        context.clear_cookies()
        context.clear_permissions()

    def _logged(self, line):
        if line.type == "error" and not NETWORK.match(line.text):
            self.complaints.append(line.text)

    def _requested(self, request):
        if not request.url.removeprefix("blob:").startswith(self.stack.url):
            self.complaints.append(request.url)

    def _new_page(self):
        """The first tab shares an idle page's process, if one was left. The rest get their own."""
        if not self._idle_pages:
            return self.context.new_page()
        with self.context.expect_page() as opened:
            self._idle_pages.pop().evaluate("void window.open()")
        return opened.value

    def open(self, files=None, *, workspace=None, suggestions=False):
        """A new tab: on these files, on that workspace, or wherever the page goes by itself."""
        workspace = self.workspace(files) if files else workspace
        tab = Tab(self, self._new_page())
        tab.page.add_init_script(IMPORT_MODULE)
        for url, handler in self._sockets.items():
            tab.page.route_web_socket(url, handler)
        tab.page.goto(f"{self.stack.url}/?workspace={workspace}" if workspace else self.stack.url)
        tab.wait_until_open()
        tab.page.evaluate("(on) => { suggest.checked = on; }", suggestions)
        return tab


class Tab:
    def __init__(self, person, page):
        self.person = person
        self.page = page
        self.at = page.locator
        self.press = page.keyboard.press
        self.type = page.keyboard.type
        self.sent = []
        page.on("websocket", lambda socket: socket.on("framesent", self._note))

    def _note(self, text):
        if text.startswith("{"):
            self.sent.append(json.loads(text))

    def frames(self, kind):
        self.page.evaluate("0")  # which lets Playwright catch up on its events
        return [frame for frame in self.sent if frame.get("type") == kind]

    @property
    def workspace(self):
        return self.page.url.partition("=")[2]

    @property
    def text(self):
        return self.page.evaluate("ace.edit('editor').getValue()")

    def wait_until_open(self):
        expect(self.at("#opening")).to_have_count(0)
        expect(self.at("#status")).not_to_have_text("Connecting")

    def reload(self):
        self.page.reload()
        self.wait_until_open()

    def button(self, name, within="body"):
        return self.at(within).get_by_role("button", name=name, exact=True)

    def open_file(self, path):
        self.page.get_by_role("tree").get_by_title(path, exact=True).click()
        expect(self.at("#tabs [aria-selected=true]")).to_have_attribute("title", path)

    def go_to(self, line, *, down_to=None):
        """Puts the cursor at the end of a line, or selects whole lines."""
        self.page.evaluate(
            """([line, last]) => {
                const editor = ace.edit("editor");
                editor.focus();
                editor.gotoLine(line, Infinity);
                if (last) editor.selection.setRange(new ace.Range(line - 1, 0, last, 0));
            }""",
            [line, down_to],
        )

    def expect_text(self, text):
        self.at("#editor").evaluate(
            """(node, [text, seconds]) => new Promise((resolve) => {
                const look = () => ace.edit(node).getValue() === text && resolve();
                for (const name of ["input", "changeSession"]) ace.edit(node).on(name, look);
                setTimeout(resolve, 1000 * seconds);
                look();
            })""",
            [text, PATIENCE],
        )
        assert self.text == text

    def expect_saved(self):
        expect(self.at("#saving")).to_have_text("Saved")

    def stored(self, path):
        self.expect_saved()
        return self.person.read(self.workspace, path)

    def set_sampling(self, **fields):
        self.at("#sampling-button").click()
        for name, value in fields.items():
            self.at(f"#sampling [name={name}]").fill(str(value))
        self.press("Escape")

    def ask(self, question):
        self.press("ControlOrMeta+L")
        self.page.get_by_label("Message").fill(question)
        self.press("Enter")


class Wire:
    """Stands between a person's pages and /ws/v1/, to hold replies back or put words in them."""

    def __init__(self, person):
        self.is_holding = False
        self.held = []
        self.says = None
        self.thinks = ""
        person.route_web_socket("**/ws/v1/", self._connect)

    def _connect(self, page_side):
        self.page_side = page_side
        page_side.connect_to_server().on_message(self._reply)

    def _reply(self, text):
        frame = json.loads(text)
        if self.says is not None and frame["type"] == "done":
            pieces = [{"text": "", "reasoning": character} for character in self.thinks]
            for piece in (*pieces, *({"text": character} for character in self.says)):
                self.page_side.send(json.dumps(frame | {"type": "delta", "tokens": 1} | piece))
            frame["finish_reason"] = "stop"
        if self.says is None or frame["type"] != "delta":
            self.held.append(frame)
        if not self.is_holding:
            self.release()

    def wait_for(self, tab, kind):
        for _ in range(PATIENCE * 20):
            if any(frame["type"] == kind for frame in self.held):
                return
            tab.page.wait_for_timeout(50)
        raise AssertionError(f"No {kind} frame came")

    def release(self):
        frames, self.held = self.held, []
        for frame in frames:
            self.page_side.send(json.dumps(frame))
