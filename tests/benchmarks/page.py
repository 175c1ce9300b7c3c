"""Whether the playground keeps up with a fast GPU, and with a large workspace.

    python -m tests.benchmarks.page

The page and its files come from the real server. The model's replies are replayed text, from
page_feed.py, and someone types in a 5,000-line file all the while. Exits with 1 if text is lost or
a task blocks the page for over 50 ms.
"""

import argparse
import re
import statistics
import sys
import tempfile
import threading
import time
from itertools import cycle, islice
from pathlib import Path

from playwright.sync_api import expect, sync_playwright
from websockets.sync.server import serve

from tests.benchmarks.page_feed import Feed, source_lines
from tests.playground.page.driver import Person, launch_chromium
from tests.playground.stack import running_stack

LINES, FILES = 5000, 500
KEY_INTERVAL_MS = 100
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


def measured(tab):
    """What was seen since the last call."""
    tab.page.wait_for_timeout(300)
    return tab.page.evaluate("[seen.tasks.splice(0), seen.delays.splice(0)]")


def report(name, tasks, delays, note):
    keys = f"median {statistics.median(delays):.0f} ms, worst {max(delays):.0f} ms"
    long = f"{len(tasks)} tasks over 50 ms" + (f" (worst {max(tasks):.0f} ms)" if tasks else "")
    print(f"{name:<22}{long}; input to screen: {keys}; {note}", flush=True)


def measure_size(person, workspace):
    tab = open_big_file(person, workspace)
    began = time.monotonic()
    tab.reload()
    print(f"Loading {FILES} files, with {LINES:,} lines in front: {time.monotonic() - began:.2f} s")
    measured(tab)
    for path in ("pkg3/", "pkg3/module_3.py", "script_7.py", "big.py"):
        tab.at(f"#tree [title='{path}']").click()
        tab.page.wait_for_timeout(200)
    tab.press("ControlOrMeta+P")
    tab.type("mod24\n", delay=KEY_INTERVAL_MS)
    browsing = measured(tab)
    report("tree, tabs and finder", *browsing, f"{FILES} files")
    tab.open_file("big.py")
    all_keys = type_for(tab, 5)
    typing = measured(tab)
    report("typing, with no stream", *typing, f"{LINES:,} lines")
    tab.page.close()
    return all_keys and not browsing[0] and not typing[0]


def measure_stream(person, workspace, feed, kind, seconds):
    start, is_whole = STREAMS[kind]
    tab = open_big_file(person, workspace)
    measured(tab)
    ended = start(tab)
    all_keys = type_for(tab, seconds - 0.5)
    tab.at(ended).wait_for(state="attached")
    tasks, delays = measured(tab)
    tokens = feed.tokens[kind]
    whole = all_keys and is_whole(tab, "".join(tokens))
    rate = f"{len(tokens):,} tokens at {len(tokens) / feed.seconds:,.0f} tokens/s"
    report(kind, tasks, delays, f"{rate}; {'nothing lost' if whole else 'TEXT WAS LOST'}")
    tab.page.evaluate(
        "for (const key in localStorage) key.endsWith('.chat') && delete localStorage[key]"
    )
    tab.page.close()
    return whole and not tasks


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rate", type=int, default=10_000, choices=[2000, 10_000, 20_000])
    parser.add_argument("--seconds", type=int, default=10)
    options = parser.parse_args()
    feed = Feed(options.rate, options.seconds)
    with (
        tempfile.TemporaryDirectory() as folder,
        running_stack(Path(folder), "--only=web") as stack,
        serve(feed.serve, "127.0.0.1", 0, compression=None) as server,
        sync_playwright() as playwright,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = launch_chromium(playwright)
        print(f"Chromium {browser.version}")
        # The policy would keep the page from the feed, which has a port of its own.
        context = browser.new_context(viewport={"width": 1440, "height": 860}, bypass_csp=True)
        context.add_init_script(f"({PROBE})({server.socket.getsockname()[1]})")
        person = Person(stack, context)
        workspace = person.workspace(project())
        good = [measure_size(person, workspace)]
        good += [measure_stream(person, workspace, feed, kind, options.seconds) for kind in STREAMS]
        browser.close()
    for complaint in person.complaints:
        print(complaint)
    sys.exit(0 if all(good) and not person.complaints else 1)


if __name__ == "__main__":
    main()
