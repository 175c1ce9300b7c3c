"""What the task's words say about where to edit, and about what an edit may do."""

import re
from dataclasses import dataclass
from functools import cached_property

from agent import limits
from agent.errors import AgentError

_TESTS = r"(?:(?:unit ?|py)?tests?\b(?! (?:fail|error))|\S{0,200}\btest_\w+)"
_FILLER = r"(?:(?:an?|the|some|more|new|its|their|all|any|two|three|missing|unit|regression) ){0,3}"
_EDITING = r"(?:add|write|create|update|change|edit|rewrite|extend|adjust|correct|rename|port)"
# "Add a test", "... with tests", "the test for total is wrong", but not "fix the tests".
_EDITS_TESTS = re.compile(
    rf"\b(?:{_EDITING} {_FILLER}{_TESTS}|(?:and|with) (?:an? |some )?tests?(?: for\b|\W*$)"
    rf"|{_TESTS}(?: (?:for|in|of) \S+)? (?:is|are) (?:wrong|outdated|out of date|incorrect))",
    re.IGNORECASE,
)
_NEGATED = re.compile(
    r"\b(?:don['\u2019]?t|not|never|without|no need to)\b[^.;,\n]*", re.IGNORECASE
)
_REMOVES = re.compile(
    r"\b(?:remov|delet|drop|renam|replac|inlin|merg|simplif|shorten|refactor|rewrit|mov|split)\w*",
    re.IGNORECASE,
)
# "Add a function slugify that", "write `slugify()`", "add a slugify function".
_NEW_NAME = re.compile(
    r"\b(?:add|write|create|implement|define)\b(?: [\w-]+){0,3}?"
    r"(?: (?:function|method|class|helper)(?: called| named)?"
    r"(?= `| \w+[_(]| [A-Z]| \w+ (?:that|to))"
    r"| (?:called|named)|(?= `?[\w.]+\()|(?= `?\w+`? (?:function|method|class)\b))"
    r" `?(?!an?\b|the\b|new\b|that\b|which\b|helper\b|python\b)([^\W\d][\w.]*\w|[^\W\d])",
    re.IGNORECASE,
)
# Where a plain word, such as `total`, is likely to be the name of a function.
_SUBJECT = re.compile(
    r"\b(?:in|to|for|of|from|function|method|fix|mend|make|implement|rename|simplify|refactor)"
    r" (?=(\w+)(?:(?:,| and) (\w+))?)"
    r"|\b(\w+) (?:function|method|should|must|gives|returns|raises|crashes|fails|doesn)\b",
    re.IGNORECASE,
)
# Names that are not places to edit: "use `net`", "a `reverse` parameter".
_REFERENCE = re.compile(
    r"\b(?:uses?|using|calls?|calling|like|with|via|same as|instead of) (?:the )?`?([\w.]+)"
    r"|\b(\w+)`? (?:parameter|argument|option|flag|field|attribute|key)\b",
    re.IGNORECASE,
)
_RENAMING = re.compile(
    r"\brename (?:the )?(?:\w+ )??`?(?:\w+\.)*(\w+)(?:\(\))?`? to `?(?:\w+\.)*(\w+)"
    r"(?:\(\))?(?:`|\W*$|[,.;]| (?:in|and|everywhere)\b)",
    re.IGNORECASE,
)
_PATH = re.compile(r"(?<![\w/.-])(?:\./)?([\w-][\w./-]*\.[A-Za-z]\w{0,4})\b")
_PLAIN = frozenset(
    "add all and are bug but can code does fail fails file fix for from function has have into its "  # noqa: SIM905
    "make not pass return returns self should test tests that the then this use when which with "
    "assert def error none true false".split()
)


@dataclass(frozen=True)
class Task:
    """An empty one means: make the tests pass."""

    text: str = ""

    def __post_init__(self) -> None:
        if len(self.text) > limits.MAX_TASK_CHARACTERS:
            raise AgentError(
                f"The task has {len(self.text):,} characters, and the limit is "
                f"{limits.MAX_TASK_CHARACTERS:,}. Shorten it."
            )

    @cached_property
    def only_asks_for_a_pass(self) -> bool:
        filler = {"failing", "broken", "get", "green", "passing", "please", "suite", "unit"}
        return not self.text or (
            bool(re.search("test", self.text, re.IGNORECASE)) and self.words <= filler
        )

    @cached_property
    def names(self) -> frozenset[str]:
        """Every word that could be a name in the code."""
        return frozenset(re.findall(r"[^\W\d]\w*", _PATH.sub(_unless_file, self.text)))

    @cached_property
    def code_names(self) -> frozenset[str]:
        """Those that can hardly be anything else: quoted, called, dotted, or spelled like code."""
        marked = re.findall(r"`([^`]*)`|\b(\w+)\(|\b(\w+\.\w+)", self.text)
        quoted = set(re.findall(r"\w+", " ".join(map("".join, marked))))
        return frozenset(n for n in self.names if n in quoted or re.search(r"_|[a-z][A-Z]", n))

    @cached_property
    def subjects(self) -> frozenset[str]:
        """The names that it is about, without those that it only refers to, as in "use `net`"."""
        referred = set(re.findall(r"\w+", " ".join(map("".join, _REFERENCE.findall(self.text)))))
        plain = {word for words in _SUBJECT.findall(self.text) for word in words} & self.names
        return (self.code_names | plain) - referred or self.code_names

    @cached_property
    def new_names(self) -> list[str]:
        """What it asks to have defined, such as `slugify` in "add a function slugify that ..."."""
        return [name for name in _NEW_NAME.findall(self.text) if not name.endswith(".py")]

    @cached_property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(_PATH.findall(self.text.replace("\\", "/"))))

    @cached_property
    def words(self) -> frozenset[str]:
        return words_of(self.text)

    @cached_property
    def edits_tests(self) -> bool:
        return bool(_EDITS_TESTS.search(self._wishes))

    @cached_property
    def edits_only_tests(self) -> bool:
        return bool(_EDITS_TESTS.match(re.sub(r"(?i)^\W*please ", "", self._wishes)))

    @cached_property
    def may_remove(self) -> bool:
        return bool(_REMOVES.search(self._wishes))

    @cached_property
    def renames(self) -> bool:
        return self._says(r"renam\w*")

    @cached_property
    def renamings(self) -> list[tuple[str, str]]:
        """Old and new names, where it spells out both."""
        return _RENAMING.findall(_PATH.sub(_unless_file, self._wishes))

    @cached_property
    def adds_tests(self) -> bool:
        return self.edits_tests and self._says("add|write|create|with|extend")

    @cached_property
    def sweeps(self) -> bool:
        """Whether it is about every function of a file, and not about one."""
        return self._says("all|every|each|throughout|docstrings|type hints|annotations")

    @cached_property
    def goes_on(self) -> bool:
        """Whether it asks for more than the new code that it starts with."""
        return self._says("(?:and|then) (?:use|call|make|change|update|have)")

    @cached_property
    def is_about_failures(self) -> bool:
        return not self.text or self._says(r"fix\w*|mend|bugs?|fail\w*|pass\w*|broken|implement")

    def allows_losing(self, definition: str) -> bool:
        return self.may_remove and not self.names.isdisjoint(definition.split("."))

    def _says(self, words: str) -> bool:
        return bool(re.search(rf"\b(?:{words})\b", self._wishes, re.IGNORECASE))

    @cached_property
    def _wishes(self) -> str:
        """Without what it forbids, so that "don't change the tests" allows nothing."""
        return _NEGATED.sub("", self.text)


def words_of(text: str) -> frozenset[str]:
    """The telling words of prose or of code: `parseHeaders` has `parse` and `header`."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]{2,}|[A-Z]{3,}(?![a-z])", text))
    return frozenset(w.removesuffix("s") for w in words if len(w) > 2 and w not in _PLAIN)


def _unless_file(match: re.Match[str]) -> str:
    return "" if match[0].endswith(".py") or "/" in match[0] else match[0]
