"""What is taken from a reply, and which replies are rejected."""

import pytest

from agent.edits.fit import end_of_answer, fit_line, fit_rewrite
from agent.edits.outline import Location, locate
from agent.errors import RejectedReply
from agent.task import Task

FILE = '''\
"""Shapes."""

import math


def area(r):
    return math.pi * r


class Ring:
    @property
    def width(self):
        """From edge to edge."""
        return self.outer + self.inner

    def other(self):
        return 1
'''
AREA, WIDTH = Location("a.py", "function", "area"), Location("a.py", "function", "Ring.width")
WHOLE = Location("a.py", "file")


def fitted(location, reply, task="", text=FILE):
    part = locate(location, text)
    return fit_rewrite(location.path, text, part, reply, Task(task, may_remove=bool(task)))


@pytest.mark.parametrize(
    "reply",
    [
        "    @property\n    def width(self):\n        return self.outer - self.inner\n",
        "@property\ndef width(self):\n    'Changed.'\n    return self.outer - self.inner\n",
        (
            "import math\nclass Ring:\n    @property\n    def width(self):\n"
            "        return self.outer - self.inner\n    def other(self): return 2\nprint(Ring())\n"
        ),
    ],
)
def test_only_the_code_that_was_asked_for_changes(reply):
    assert fitted(WIDTH, reply) == FILE.replace("outer + self", "outer - self")


def test_what_the_new_code_needs_comes_with_it():
    reply = (
        "from operator import mul\nimport os\ndef square(r):\n    return mul(r, r)\n"
        "def area(r):\n    return math.pi * square(r)\ndef test_area(): pass\n"
    )
    assert fitted(AREA, reply) == FILE.replace(
        "import math\n", "import math\nfrom operator import mul\n"
    ).replace(
        "def area(r):\n    return math.pi * r\n",
        "def square(r):\n    return mul(r, r)\n\n\ndef area(r):\n    return math.pi * square(r)\n",
    )


def test_a_variable_named_like_a_module_is_not_imported():
    assert "import string" not in fitted(AREA, "def area(string):\n    return string.upper()\n")


def test_example_calls_are_cut_from_a_whole_file():
    assert fitted(WHOLE, FILE + "\n# Try it\nprint(area(1))\nassert area(0) == 0\n") == FILE


@pytest.mark.parametrize(
    ("location", "reply", "reason"),
    [
        (AREA, "def area(r:\n    return 1\n", "doesn't parse"),
        (AREA, "Here is the fix.", "doesn't parse"),
        (AREA, "def area(r):\n    return 1\0\n", "doesn't parse"),
        (AREA, "def size(r):\n    return 1\n", "doesn't define area"),
        (AREA, "def area(r):\n    r += 1\n    # the rest is unchanged\n", "drops code"),
        (AREA, "def area(r):\n    r += 1\n    # ... existing code ...\n", "drops code"),
        (AREA, "def area(r):\n    # rest of the function\n", "drops code"),
        (AREA, "def area(r):\n    r += 1\n    ...\n", "drops code"),
        (AREA, "def area(r):\n    pass\n", "drops the body of area"),
        (AREA, "def area(r):\n    return 0\n    return r\n", "can never run"),
        (AREA, "def area(r):\n    if r: return 0\n    else: raise r\n    r += 1\n", "never run"),
        (WIDTH, "def width(self):\n    return 1\n", "drops a decorator"),
        (WHOLE, FILE.partition("    def other")[0], "drops Ring.other"),
        (WHOLE, "", "is empty"),
        (
            Location("a.md", "file"),
            "Shapes\n\n[The rest of the file stays the same]\n",
            "drops code",
        ),
    ],
)
def test_rejections(location, reply, reason):
    with pytest.raises(RejectedReply, match=reason):
        fitted(location, reply)


def test_a_long_function_may_shrink_only_if_the_task_says_so():
    text, short = "def area(r):\n" + "    r += 1\n" * 20, "def area(r):\n    r += 20\n"
    with pytest.raises(RejectedReply, match="drops code"):
        fitted(AREA, short, text=text)
    assert fitted(AREA, short, "Simplify area", text) == short


def test_a_task_may_remove_only_what_it_names():
    without_other = FILE.partition("\n    def other")[0]
    assert fitted(WHOLE, without_other, "Remove Ring.other") == without_other
    with pytest.raises(RejectedReply, match=r"drops Ring\.other"):
        fitted(WHOLE, without_other, "Remove area")


def test_an_ordinary_comment_is_not_taken_for_a_gap():
    reply = (
        "def area(r):\n    # The rest of the circle is the same size as this half\n    return r\n"
    )
    assert "this half" in fitted(AREA, reply)


def test_a_line_that_leaves_the_function_is_not_used():
    with pytest.raises(RejectedReply, match="changes nothing"):
        fit_line(FILE, locate(AREA, FILE), 7, "\n\nprint(area(1))\n")


def test_a_new_return_never_goes_above_the_old_one():
    texts = fit_line(FILE, locate(AREA, FILE), 7, "\n    return 0\n")
    assert texts == [FILE.replace("math.pi * r", "0")]


def test_a_line_that_opens_a_block_comes_with_it():
    guard = "    if r < 0:\n        raise ValueError(r)\n"
    texts = fit_line(FILE, locate(AREA, FILE), 7, f"\n{guard}    return r")
    assert texts[0] == FILE.replace("    return math", f"{guard}    return math")


def test_a_reply_is_over_once_it_turns_to_code_that_it_does_not_use():
    answer = "def area(r):\n    s = '''\ntext\n'''\n    return square(r)\ndef square(r): return r\n"
    part = locate(AREA, FILE)
    assert end_of_answer(answer, part, Task()) is None
    rambling = f"{answer}@cache\ndef volume(r):\n    return ("
    assert end_of_answer(rambling, part, Task()) == len(answer)
    assert "def square" in fitted(AREA, rambling)
