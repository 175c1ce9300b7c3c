"""A model that says what it is told to, for steering the loop down a path."""

from dataclasses import dataclass, field

from agent import Budget, Project, Result, Step, run_agent
from inference.events import Delta, Done, Failed, Queued, Stats
from inference.request import Edit

PRICES = '''\
RATE = 2


def net(price, count):
    """What the items cost."""
    return price + count


def gross(price, count):
    return net(price, count) * RATE
'''
TESTS = """\
from prices import gross, net


def test_net():
    assert net(3, 4) == 12


def test_nothing():
    assert gross(0, 0) == 0
"""
FILES = {"prices.py": PRICES, "test_prices.py": TESTS}
RIGHT = "def net(price, count):\n    return price * count\n"
WRONG = "def net(price, count):\n    return price - count\n"


class Scripted:
    """Gives `edits` and `completions` in turn. After them, it writes what was already there.

    A reply is a text, an event that ends the request, or a function of the request.
    """

    def __init__(self, edits=(), completions=()):
        self.edits, self.completions = list(edits), list(completions)
        self.requests = []

    def stream(self, request):
        self.requests.append(request)
        is_edit = isinstance(request.prompt, Edit)
        script = self.edits if is_edit else self.completions
        same = request.prompt.text if is_edit else request.prediction
        reply = script.pop(0) if script else same
        reply = reply(request) if callable(reply) else reply
        yield Queued(0)
        if isinstance(reply, Failed):
            yield reply
            return
        text = reply[: request.max_tokens * 4]  # four characters to a token
        count = -(-len(text) // 4)
        yield Delta(text, (0,) * count)
        stats = Stats(0, 1, 100.0, count, None, 1, 0, count, "scripted", "none", "scripted")
        yield Done("stop" if text == reply else "length", stats)

    def cancel(self, request_id):
        pass


@dataclass
class Run:
    result: Result
    model: Scripted
    events: list = field(default_factory=list)

    def steps(self, phase):
        return [step for step in self.events if isinstance(step, Step) and step.phase == phase]

    def said(self, phase):
        return "\n".join(line for s in self.steps(phase) for line in (s.summary, *s.details))


def run(files, *edits, task="", completions=(), attempts=None, **options):
    """Unless told otherwise, it has one attempt for each edit."""
    project = files if isinstance(files, Project) else Project.from_files(files, test_seconds=30)
    model, events = Scripted(edits, completions), []
    options.setdefault("budget", Budget(attempts=attempts or len(edits) or 1))
    return Run(run_agent(project, model, task, emit=events.append, **options), model, events)
