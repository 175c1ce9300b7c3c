"""Whether the playground keeps up with a fast GPU, and with a large workspace.

    python -m benchmarks page

The page and its files come from the real server. The model's replies are replayed text, from
page_feed.py, and someone types in a 5,000-line file all the while. Exits with 1 if text is lost or
a task blocks the page for over 50 ms, or if a conversation of 200 turns takes a second to open.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import threading
import time
from itertools import cycle, islice
from pathlib import Path

from playwright.sync_api import expect
from websockets.sync.server import serve

from benchmarks.page_feed import Feed, conversation, source_lines
from tests.playground.chromium import chromium
from tests.playground.page.driver import Person
from tests.playground.page.scripted_agent import scripted_agent
from tests.playground.stack import running_stack

LINES, FILES = 5000, 500
TURNS, OPENINGS = 200, 5
KEY_INTERVAL_MS = 100
TRACED = ["disabled-by-default-devtools.timeline"]
TYPED = "the quick brown fox "

# The browser reports each task of over 50 ms. A key's delay runs until its frame has been drawn.
PROBE = """(port) => {
    window.WebSocket = new Proxy(WebSocket, {
        construct: (Real, [url]) => new Real(url.endsWith("/v1/") ? `ws://127.0.0.1:${port}` : url),
    });
    window.seen = { tasks: [], delays: [] };
    new PerformanceObserver((list) => seen.tasks.push(...list.getEntries().map((e) => e.duration)))
        .observe({ type: "longtask" });
    for (const name of ["keydown", "click"]) {
        addEventListener(name, ({ timeStamp }) => requestAnimationFrame(() => {
            const { port1, port2 } = new MessageChannel();
            port1.onmessage = () => seen.delays.push(performance.now() - timeStamp);
            port2.postMessage(0);
        }), true);
    }
}"""
# The time from the navigation's start to the frame after the last turn's change is on the page.
OPENED = """(turns) => {
    window.opened = new Promise((resolve) => requestAnimationFrame(function look() {
        const last = `#panes:not([inert]) .turn:nth-child(${turns}) .hunk`;
        const isOpen = document.querySelector(last);
        requestAnimationFrame(isOpen ? () => resolve(performance.now()) : look);
    }));
}"""
ASKED = "performance.getEntries().find(({ name }) => name.endsWith('/runs')).startTime"
LINES_OF = """(nodes, rows) => nodes.map(
    (node) => [...node.querySelectorAll(rows)].map((row) => row.textContent).join("\\n"))"""


def project():
    lines = source_lines()
    files = {f"pkg{n % 10}/module_{n}.py": "\n".join(lines[n : n + 80]) for n in range(FILES // 2)}
    files |= {f"script_{n}.py": "\n".join(lines[n : n + 80]) for n in range(FILES // 2 - 1)}
    return files | {"big.py": "\n".join(["", *islice(cycle(lines), LINES - 1)])}


def start_chat(tab):
    tab.ask("Go on.")
    return ".answer[aria-busy=false]"


def chat_is_whole(tab, text):
    shown = tab.at(".markdown").evaluate_all(LINES_OF, "p, .code .rows > div")
    return shown == [re.sub(r"(?m)^```.*\n?", "", text).removesuffix("\n")]


def start_run(tab):
    tab.button("Run agent").click()
    return ".result"


def run_is_whole(tab, text):
    tab.at(".entry").evaluate_all("(entries) => entries.forEach((one) => { one.open = true; })")
    expect(tab.at(".entry .note")).to_have_count(tab.at(".entry").count())
    tab.page.wait_for_timeout(3000)
    shown = tab.at(".entry").evaluate_all(LINES_OF, ".reply:not([hidden]) .rows > div, ins")
    return "".join(shown).replace("\n", "") == text.replace("\n", "")


def start_edit(tab):
    tab.go_to(3, down_to=LINES)
    tab.press("ControlOrMeta+K")
    tab.type("Go on.\n")
    return ".edit-card[data-state=ready]"


def edit_is_whole(tab, text):
    tab.press("ControlOrMeta+Enter")
    return tab.text.split("\n", 2)[2] == text


STREAMS = {
    "chat": (start_chat, chat_is_whole),
    "run": (start_run, run_is_whole),
    "edit": (start_edit, edit_is_whole),
}


def open_big_file(person, workspace):
    tab = person.open(workspace=workspace)
    tab.open_file("big.py")
    tab.page.wait_for_timeout(1500)
    return tab


def type_for(tab, seconds):
    """Returns whether every key arrived."""
    tab.go_to(1)
    before, typed, end = tab.text.partition("\n")[0], "", time.monotonic() + seconds
    for key in cycle(TYPED):
        if time.monotonic() > end:
            break
        tab.type(key)
        typed += key
        time.sleep(KEY_INTERVAL_MS / 1000)
    return tab.text.partition("\n")[0] == before + typed


class Measurement:
    """Traces a page's long tasks and key delays, from its creation until `end`."""

    def __init__(self, tab):
        self.page = tab.page
        self.page.evaluate("seen = { tasks: [], delays: [] }")
        self.page.context.browser.start_tracing(page=self.page, categories=TRACED)
        self.began = time.monotonic()

    def end(self):
        self.page.wait_for_timeout(300)
        self.long_tasks, self.delays = self.page.evaluate("[seen.tasks, seen.delays]")
        self.seconds = time.monotonic() - self.began
        self.events = json.loads(self.page.context.browser.stop_tracing())["traceEvents"]

    def report(self, title):
        """Returns whether the page was never blocked. Processor time leaves other programs out."""
        mains = {
            (event["pid"], event["tid"])
            for event in self.events
            if event["name"] == "thread_name" and event["args"]["name"] == "CrRendererMain"
        }
        tasks = [
            event.get("tdur", 0) / 1000
            for event in self.events
            if event["name"] == "RunTask" and (event["pid"], event["tid"]) in mains
        ]
        delay = f"median {statistics.median(self.delays):.0f} ms, worst {max(self.delays):.0f} ms"
        worst = f", the longest {max(self.long_tasks):.0f} ms" if self.long_tasks else ""
        print(title)
        print(f"  tasks over 50 ms: {len(self.long_tasks)}{worst}")
        print(f"  input to screen: {delay}")
        print(f"  processor time: {max(tasks):.0f} ms in the longest task,", end=" ")
        print(f"{sum(tasks) / 1000:.1f} s of {self.seconds:.1f} s in all", flush=True)
        return not self.long_tasks


def measure_size(person, workspace):
    tab = open_big_file(person, workspace)
    began = time.monotonic()
    tab.reload()
    print(f"Loading {FILES} files, with {LINES:,} lines in front: {time.monotonic() - began:.2f} s")
    measurement = Measurement(tab)
    for path in ("pkg3/", "pkg3/module_3.py", "script_7.py", "big.py"):
        tab.at(f"#tree [title='{path}']").click()
        tab.page.wait_for_timeout(200)
    tab.press("ControlOrMeta+P")
    tab.type("big\n", delay=KEY_INTERVAL_MS)
    all_keys = type_for(tab, 5)
    measurement.end()
    tab.page.close()
    return measurement.report("The tree, tabs, the finder and typing, with no stream") and all_keys


def measure_conversation(person):
    """Times opening a long conversation. Its turns are stored on the real server, with no feed."""
    text = "\n".join(source_lines()[:300])
    workspace = person.workspace({"a.py": text})
    with scripted_agent(person.stack) as agent:
        agent.converse(workspace, conversation(text, TURNS))
    tab = person.open(workspace=workspace)
    tab.page.add_init_script(f"({OPENED})({TURNS})")
    seconds, own = [], []
    for _ in range(OPENINGS):
        tab.page.reload()
        seconds.append(tab.page.evaluate("opened") / 1000)
        own.append(seconds[-1] - tab.page.evaluate(ASKED) / 1000)
    tab.page.close()
    print(f"A conversation of {TURNS} turns opens")
    for since, times in (("the reload", seconds), ("the page's request for it", own)):
        print(f"  from {since}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")
    return max(seconds) < 1


def measure_stream(person, workspace, feed, kind, seconds):
    start, is_whole = STREAMS[kind]
    tab = open_big_file(person, workspace)
    measurement = Measurement(tab)
    ended = start(tab)
    all_keys = type_for(tab, seconds - 0.5)
    while not tab.page.evaluate("(selector) => !!document.querySelector(selector)", ended):
        time.sleep(0.1)  # Playwright's own selectors would walk the whole page, on its thread
    measurement.end()
    tokens = feed.tokens[kind]
    whole = all_keys and is_whole(tab, "".join(tokens))
    tab.page.evaluate("localStorage.clear()")
    tab.page.close()
    rate = f"{len(tokens):,} tokens at {len(tokens) / feed.seconds:,.0f} tokens/s"
    return measurement.report(f"{kind}: {rate}, {'none' if whole else 'SOME'} lost") and whole


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rate", type=int, default=10_000, choices=[2000, 10_000, 20_000])
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--only", choices=["conversation", "streams"], help="the part to measure")
    options = parser.parse_args()
    feed = Feed(options.rate, options.seconds)
    with (
        tempfile.TemporaryDirectory() as folder,
        running_stack(Path(folder), "--only=web") as stack,
        serve(feed.serve, "127.0.0.1", 0, compression=None) as server,
        chromium() as browser,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f"Chromium {browser.version}")
        # The policy would keep the page from the feed, which has a port of its own.
        context = browser.new_context(viewport={"width": 1440, "height": 860}, bypass_csp=True)
        person = Person(stack, context)
        good = [] if options.only == "streams" else [measure_conversation(person)]
        if options.only != "conversation":
            context.add_init_script(f"({PROBE})({server.socket.getsockname()[1]})")
            workspace = person.workspace(project())
            good.append(measure_size(person, workspace))
            good += [measure_stream(person, workspace, feed, k, options.seconds) for k in STREAMS]
    for complaint in person.complaints:
        print(complaint)
    sys.exit(0 if all(good) and not person.complaints else 1)


if __name__ == "__main__":
    main()
