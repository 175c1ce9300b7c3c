"""Each path through the loop, with the real sandbox."""

from agent import Permissions, Project, limits
from inference.request import Completion
from tests.agent.scripted import FILES, PRICES, RIGHT, TESTS, WRONG, run


def test_the_plan_starts_with_what_only_the_failing_tests_run():
    tests = TESTS.replace("net(3, 4) == 12", "gross(3, 4) == 14").replace(
        "gross(0, 0)", "net(0, 0)"
    )
    done = run({"prices.py": PRICES.replace("* RATE", "+ RATE"), "test_prices.py": tests})
    places = [line.partition(" in ")[0] for line in done.steps("plan")[0].details]
    assert places[0] == "gross"
    assert {"net", "the top level"} < set(places)
    assert "test_prices.py" not in done.said("plan")
    edit = done.model.requests[0].prompt
    assert (edit.path, edit.text[:9]) == ("prices.py", "def gross")
    assert "assert gross(3, 4) == 14" in edit.instruction
    assert "assert 9 == 14" in edit.instruction


def test_an_unchanged_reply_costs_no_test_run_and_the_next_try_hides_the_line():
    same = "def net(price, count):\n    return (price +\n  count)  # fixed\n"
    done = run(
        FILES, same, completions=["\n    # so\n    return price * count\n  more"], attempts=2
    )
    assert "changes nothing" in done.steps("edit")[0].summary
    assert (done.result.status, len(done.steps("test"))) == ("passed", 1)
    gap = done.model.requests[1].prompt
    assert "price + count" not in gap.prefix + gap.suffix


def test_a_dropped_statement_is_put_back():
    files = {
        "a.py": "def f(xs):\n    out = list(xs)\n    return out\n",
        "test_a.py": "from a import f\ndef test_f():\n    assert f([2, 1]) == [1, 2]\n",
    }
    done = run(files, completions=["\n    out = list(xs)\n", "\n    out.sort()\n"], attempts=3)
    assert done.result.changes["a.py"].endswith("list(xs)\n    out.sort()\n    return out\n")


def test_greedy_comes_first_then_samples_and_a_repeat_is_not_tested():
    done = run(FILES, WRONG, WRONG.replace("price - count", "(price - count)"), attempts=4)
    temperatures = [request.temperature for request in done.model.requests]
    assert temperatures[:2] == [0, 0]
    assert temperatures[2] > 0
    assert len({request.seed for request in done.model.requests}) == 4
    assert "repeats an earlier try" in done.said("edit")
    assert len(done.steps("test")) == 1


def test_a_repair_starts_from_the_failed_try_and_its_failure():
    nearly = "def net(price, count):\n    return price * cuont\n"
    done = run(FILES, lambda request: request.prompt.text, nearly, RIGHT, attempts=5)
    repair = done.model.requests[-1].prompt
    assert "cuont" in repair.text
    assert "NameError" in repair.instruction
    assert done.result.status == "passed"


def test_progress_is_kept_across_files_and_a_change_that_breaks_a_test_is_not():
    files = {
        "a.py": "def a(n):\n    return 0\n",
        "b.py": "def b():\n    return 0\n",
        "test_all.py": "from a import a\nfrom b import b\n"
        "def test_a(): assert a(1) == 1\ndef test_b(): assert b() == 2\n"
        "def test_zero(): assert a(0) == 0\n",
    }
    edits = ["def b():\n    return 2\n", "def a(n):\n    return 1\n"]
    done = run(files, *edits, completions=["\n    return n\n"], attempts=3)
    assert "breaks or loses test_all.py::test_zero" in done.said("test")
    assert done.result.changes == {"a.py": "def a(n):\n    return n\n", "b.py": edits[0]}

    stuck = run(files, *edits).result
    assert (stuck.status, stuck.changes) == ("failed", {})
    assert "b/b.py" in stuck.diff
    assert "b/a.py" not in stuck.diff


def test_a_new_file_gets_each_function_that_its_test_needs():
    tests = "import geo\ndef test_all():\n    assert (geo.a(), geo.b(), geo.c()) == (1, 2, 3)\n"
    a, b, c = (f"def {name}():\n    return {n}\n" for n, name in enumerate("abc", start=1))
    done = run({"tests/test_geo.py": tests}, f"### other/geo.py\n{a}", b, c)
    assert done.result.changes == {"geo.py": f"{a}\n\n{b}\n\n{c}"}


def test_a_missing_method_goes_into_its_class():
    files = {
        "box.py": "class Box:\n    def __init__(self):\n        self.n = 4\n\n\nEMPTY = Box()\n",
        "test_box.py": "from box import Box\ndef test_root():\n    assert Box().root() == 2\n",
    }
    done = run(files, "def root(self):\n    return math.sqrt(self.n)\n")
    assert "self.n = 4" in done.model.requests[0].prompt.instruction
    assert done.result.changes["box.py"] == (
        "import math\n\n\nclass Box:\n    def __init__(self):\n        self.n = 4\n\n"
        "    def root(self):\n        return math.sqrt(self.n)\n\n\nEMPTY = Box()\n"
    )


def test_a_placeholder_is_also_written_from_its_docstring():
    stub = PRICES.replace("return price + count", "raise NotImplementedError")
    body = "\n    return price * count\n\n\ndef unasked():\n    pass\n"
    done = run({**FILES, "prices.py": stub}, completions=[body], attempts=3)
    assert isinstance(done.model.requests[-1].prompt, Completion)
    assert done.result.changes == {"prices.py": PRICES.replace("price + count", "price * count")}


def test_a_file_that_does_not_parse_is_fixed():
    good = PRICES.replace("price + count", "price * count")
    done = run({**FILES, "prices.py": good.replace("count):", "count)", 1)}, good)
    assert done.result.changes == {"prices.py": good}


def test_a_test_that_never_ends_is_a_failure_to_fix():
    endless = PRICES.replace("return price + count", "while price: count += 1\n    return 0")
    project = Project.from_files({**FILES, "prices.py": endless}, test_seconds=1.5)
    done = run(project, RIGHT)
    assert "timed out" in done.said("inspect")
    assert done.result.status == "passed"


def test_a_long_function_is_edited_by_the_line():
    filler = "        count += 0\n" * limits.REWRITE_LINES
    long = PRICES.replace("    return price +", f"    if not price:\n{filler}    return price +")
    done = run(
        {**FILES, "prices.py": long}, completions=["\n    return price * count\n"] * 2, attempts=2
    )
    assert done.result.changes == {"prices.py": long.replace("price + count", "price * count")}


def test_a_crash_without_a_traceback_is_followed_through_the_tests_text():
    crash = PRICES.replace("return price + count", "import os; os._exit(3)")
    files = {"prices.py": crash, "test_prices.py": TESTS.replace("test_net", "test_cost")}
    assert run(files, RIGHT).result.status == "passed"


def test_a_long_docstring_is_read_and_kept_but_not_copied():
    documented = PRICES.replace('cost."""', 'cost.\n\n    Before tax.\n    """\n')
    done = run({**FILES, "prices.py": documented}, RIGHT.replace(":\n", ":\n\n"))
    edit = done.model.requests[0].prompt
    assert "Before tax." in edit.instruction
    assert "Before tax." not in edit.text
    assert done.result.changes == {"prices.py": documented.replace("e + c", "e * c")}


AREA = {
    "a.py": "def area(w, h, gap):\n    return w * h + gap * 2  # framed\n",
    "test_a.py": "from a import area\ndef test_area():\n    assert area(3, 4, 5) == 2\n",
}
FIXED_AREA = {"a.py": AREA["a.py"].replace("+", "-")}


def test_one_right_change_is_taken_from_a_line_with_a_wrong_one_too():
    done = run(AREA, completions=["\n    return w * h - gap * 4\n"], attempts=2)
    assert done.result.changes == FIXED_AREA
    assert "+    return w * h - gap * 2  # framed" in done.steps("edit")[-1].diff


def test_a_line_is_taken_up_again_after_the_word_where_the_model_left_it():
    replies = ["\n    return max(w, h\n", " / 7\n", " h - gap * 2\n"]
    done = run(AREA, completions=replies, attempts=4)
    asked = [request.prompt.prefix.rpartition("\n")[2] for request in done.model.requests[1:]]
    assert asked == ["def area(w, h, gap):", "    return w", "    return w *"]
    assert done.model.requests[-1].prediction.startswith(" h + gap")
    assert done.result.status == "passed"


def test_a_model_that_lengthens_the_last_word_still_moves_on():
    done = run(AREA, completions=["\n    return 0\n", *["idth\n"] * 3], attempts=5)
    lengths = [len(request.prompt.prefix) for request in done.model.requests[1:]]
    assert lengths == sorted(set(lengths))


def test_a_missing_function_comes_before_a_placeholder_and_never_imports_itself():
    files = {
        "pkg/a.py": "def whole():\n    raise NotImplementedError\n",
        "pkg/b.py": "",
        "test_all.py": "from pkg import a, b\ndef test_a(): assert a.whole() == 2\n"
        "def test_b(): assert b.half() == 1\n",
    }
    half, whole = "def half():\n    return 1\n", "def whole():\n    return 2\n"
    done = run(files, f"from pkg.b import half\n\n{half}", whole)
    assert done.result.changes == {"pkg/a.py": whole, "pkg/b.py": half}


def test_a_function_that_its_test_cannot_call_is_the_place_though_none_of_it_ran():
    files = {
        "a.py": "class Tax:\n    def __init__(self):\n        self.rate = 0\n",
        "test_a.py": "from a import Tax\ndef test_rate(): assert Tax(2).rate == 2\n",
    }
    done = run(files, "def __init__(self, rate):\n    self.rate = rate\n")
    assert done.result.status == "passed"


def test_a_function_keeps_its_tabs():
    done = run({**FILES, "prices.py": PRICES.replace("    ", "\t")}, RIGHT)
    assert done.result.changes["prices.py"] == PRICES.replace("    ", "\t").replace(
        "e + c", "e * c"
    )


def test_a_protected_file_is_no_place():
    done = run(FILES, RIGHT, permissions=Permissions(protected=("prices.*",)))
    assert (done.result.status, done.result.attempts) == ("failed", 0)
