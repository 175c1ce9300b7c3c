"""Finds the names that a file uses but never defines, and imports the unambiguous ones."""

import builtins
import posixpath
import re
import sys
from collections import Counter

from agent.workspace.code.definitions import definitions
from agent.workspace.code.modules import imports, reaches, resolve, spell, usual_module
from agent.workspace.code.scopes import Name, Role, names
from agent.workspace.code.statements import NewImport, Style, add_imports, exports
from agent.workspace.code.trees import field_text, is_javascript, is_python, parse, text_of
from agent.workspace.version import Version, is_test

PYTHON_GLOBALS = {*dir(builtins), "WindowsError", "PythonFinalizationError", "exit", "quit", "help"}
# The globals of the language, of Node and of browsers.
SCRIPT_GLOBALS = re.compile(
    r"""arguments|await|undefined|NaN|Infinity|global(This)?|eval|is(NaN|Finite)|parse(Int|Float)
    |(un)?escape|DataView|Atomics|JSON
    |(en|de)codeURI(Component)?|Object|Function|Boolean|Symbol|Number|BigInt|Math|Date|String|RegExp
    |\w*Array|(Shared)?ArrayBuffer|(Weak)?(Map|Set)|WeakRef|FinalizationRegistry
    |Promise|Reflect|Proxy|Intl|(Async)?Iterator|WebAssembly|Temporal|DOM\w+|(HTML|SVG|CSS|IDB|RTC)\w*
    |(Aggregate|Eval|Range|Reference|Syntax|Type|URI|Suppressed)?Error|\w*(Event|Observer|Stream)
    |require|module|exports|define|process|Buffer|__dirname|__filename|console|Deno|Bun|fetch|crypto
    |(set|clear)(Timeout|Interval|Immediate)|queueMicrotask|structuredClone|atob|btoa|performance
    |URL(SearchParams)?|Text(En|De)coder|Abort(Controller|Signal)|EventTarget|EventSource|Blob|File
    |FileReader|FormData|Headers|Request|Response|WebSocket|(Shared)?Worker|XMLHttpRequest|Image
    |Message(Channel|Port)|BroadcastChannel|Node(List|Filter)?|Element|Document|Audio|Notification
    |window|self|document|navigator|location|history|screen|(local|session)Storage|indexedDB|caches
    |alert|confirm|prompt|(request|cancel)(AnimationFrame|IdleCallback)|get(ComputedStyle|Selection)
    |matchMedia|customElements|(add|remove)EventListener|postMessage|importScripts|reportError
    |inner(Width|Height)|devicePixelRatio|scroll(X|Y|To|By)""",
    re.VERBOSE,
)
# Jest and Mocha provide these. Other runners have tests import them.
RUNNER_GLOBALS = re.compile(r"describe|it|test|expect|jest|(before|after)(Each|All)?")
USUAL_NAMES = {
    "abc": "ABC abstractmethod",
    "collections": "Counter OrderedDict defaultdict deque namedtuple",
    "collections.abc": "Callable Generator Iterable Iterator Mapping Sequence",
    "contextlib": "contextmanager redirect_stdout suppress",
    "copy": "deepcopy",
    "dataclasses": "asdict dataclass field",
    "datetime": "date datetime timedelta timezone",
    "decimal": "Decimal InvalidOperation ROUND_HALF_EVEN ROUND_HALF_UP",
    "enum": "Enum IntEnum",
    "fractions": "Fraction",
    "functools": "cached_property lru_cache partial reduce wraps",
    "io": "BytesIO StringIO",
    "operator": "attrgetter itemgetter",
    "pathlib": "Path",
    "typing": "Any Dict List Literal NamedTuple Optional Protocol Set Tuple TypedDict Union",
    "unittest": "TestCase mock",
    "unittest.mock": "MagicMock Mock patch",
}
USUAL_HOMES = {name: module for module, found in USUAL_NAMES.items() for name in found.split()}
# These modules' names are far more often those of a variable that a model forgot to set.
UNLIKELY_MODULES = {
    "array",
    "chunk",
    "cmd",
    "code",
    "numbers",
    "parser",
    "profile",
    "this",
    "token",
}


def undefined_names(path: str, text: str) -> set[str]:
    """Returns the names that a Python or JavaScript file reads, and that nothing in it binds."""
    found = {name.text for name in _unbound(path, text)}
    return found if is_python(path) else {n for n in found if not RUNNER_GLOBALS.fullmatch(n)}


def add_missing_imports(version: Version, path: str, before: str) -> Version:
    """Returns the version with an import for each newly undefined name that has one meaning."""
    text = version.text(path)
    unbound = _unbound(path, text)
    missing = {name.text for name in unbound} - {name.text for name in _unbound(path, before)}
    if not missing:
        return version
    kind = is_python if is_python(path) else is_javascript
    others = [other for other in version.files if kind(other) and other != path]
    others.sort(key=lambda other: posixpath.dirname(other) != posixpath.dirname(path))
    style = Style.of(path, text, *map(version.text, others[:20]))
    for name in sorted(missing):
        reads = [each for each in unbound if each.text == name]
        if wanted := _find(version, path, others, reads, style):
            version = add_imports(version, path, [wanted], style)
    return version


def _unbound(path: str, text: str) -> list[Name]:
    if not (is_python(path) or is_javascript(path)) or parse(path, text).has_error:
        return []
    # Such code binds names in ways that can't be seen.
    hidden = r"import \*|\b(globals|vars|locals)\(\)[.\[]|\bexec\(|global_enum|\._convert_\("
    if is_python(path) and re.search(hidden, text):
        return []
    declared = " ".join(re.findall(r"/\*\s*globals? ([^*]*)", text))
    guarded = re.findall(r"typeof\s+([\w$]+)\s*[!=]=", text) + re.findall(r"[\w$]+", declared)
    found = [name for name in names(path, text) if name.role is Role.READS and not name.scope]
    if is_python(path):
        return [name for name in found if not _is_python_global(name)]
    return [name for name in found if name.text not in guarded and not _is_script_global(name)]


def _is_python_global(name: Name) -> bool:
    if name.text in PYTHON_GLOBALS or re.fullmatch(r"__\w+__", name.text):
        return True
    node = name.node.parent
    while node:
        if node.type == "try_statement" and re.search(r"except[^:]*NameError", text_of(node)):
            return True
        node = node.parent
    return False


def _is_script_global(name: Name) -> bool:
    """Returns whether a name is a global, an HTML tag or a type (TypeScript has thousands)."""
    parent = name.node.parent.type if name.node.parent else ""
    is_tag = parent.startswith("jsx_") and parent.endswith("element") and name.text[0].islower()
    is_type = name.node.type == "type_identifier" or parent == "nested_type_identifier"
    return is_tag or is_type or bool(SCRIPT_GLOBALS.fullmatch(name.text))


def _find(
    version: Version, path: str, others: list[str], reads: list[Name], style: Style
) -> NewImport | None:
    """Returns the import for a name, given the places that read it, if only one is likely."""
    name = reads[0].text
    members = {
        field_text(each.node.parent, "attribute") or field_text(each.node.parent, "property")
        for each in reads
    }
    others = [other for other in others if name in version.text(other) or name in other]
    homes = [other for other in others if not is_test(other) and _offers(version, other, name)]
    if homes:
        if len(homes) > 1 or reaches(version, homes[0], path):
            return None
        like = usual_module(version, path, others)
        return NewImport(spell(version, path, homes[0], like), name, name)
    if not style.is_python:
        return _script_import(version, path, others, name)
    is_module = "" not in members
    if (
        name == "datetime"
        and is_module
        and members <= {"UTC", "date", "datetime", "time", "timedelta", "timezone"}
    ):
        return NewImport(name, "", name)
    if name in USUAL_HOMES:
        return NewImport(USUAL_HOMES[name], name, name)
    if is_module and name in {*sys.stdlib_module_names, "pytest"} - UNLIKELY_MODULES:
        module = f"{name}.{min(members)}" if name in ("concurrent", "urllib") else name
        return NewImport(module, "", module)
    own = resolve(version, path, name) if is_module else None
    return (
        NewImport(name, "", name)
        if own and own != path and all(_offers(version, own, m) for m in members)
        else None
    )


def _offers(version: Version, path: str, name: str) -> bool:
    text = version.text(path)
    if is_javascript(path):
        return name in exports(path, text)
    # A script's or a module's own variables, such as `result` and `logger`, are not for others.
    return any(
        each.name == name and (each.kind != "constant" or name[0].isupper())
        for each in definitions(path, text)
    )


def _script_import(version: Version, path: str, others: list[str], name: str) -> NewImport | None:
    """Returns the import from a package that the project's other files use for the name."""
    seen = Counter(
        NewImport.like(found, found.module)
        for other in others
        if not RUNNER_GLOBALS.fullmatch(name)
        or posixpath.dirname(other) == posixpath.dirname(path)
        or is_test(other)
        for found in imports(other, version.text(other))
        if found.local == name and found.is_top_level and not found.module.startswith(".")
    )
    packages = {each.module.removeprefix("node:").removesuffix("/strict") for each in seen}
    if len(packages) == 1:
        return seen.most_common(1)[0][0]
    return NewImport(f"node:{name}", "default", name) if name == "assert" else None
