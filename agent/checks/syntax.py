"""Says whether an edit broke a file's syntax."""

import configparser
import json
import re
import tomllib
import warnings
from collections.abc import Callable
from pathlib import PurePosixPath
from xml.parsers import expat

import yaml  # type: ignore[import-untyped]

from agent import syntax
from agent.workspace.code.trees import is_python, language_of, parse, text_of

JSON_WITH_COMMENTS = re.compile(
    r"(\.jsonc|[tj]sconfig[^/]*\.json|devcontainer\.json|\.eslintrc\.json|\.vscode/[^/]*)$"
)
JSON_STRING = r'("(?:[^"\\\n]|\\.)*")'
TEMPLATE = re.compile(r"(?<!\$)\{\{|\{%|<%")


def syntax_problem(path: str, before: str, after: str) -> str | None:
    """Returns what is wrong with `after`, unless it parses or `before` did not parse either."""
    is_new = not before.strip()
    for check in _checks(path, after if is_new else before):
        if is_new or not check(before):
            return check(after)
    return None


def _checks(path: str, text: str) -> list[Callable[[str], str | None]]:
    """Returns a file's parsers, strictest first. The first to accept the old text is used."""
    if is_python(path):
        return [_compiled, _python, lambda code: _python(code) and _tree(path, code)]
    if language_of(path):
        # A header may be C or C++, and neither grammar takes all that the other does.
        other = f"{path}.c" if path.endswith(".h") else path
        return [lambda code: _tree(other, code) and _tree(path, code)]
    match PurePosixPath(path).suffix:
        case ".json" | ".jsonc" | ".ipynb":
            return [_jsonc] if JSON_WITH_COMMENTS.search(path) else [_json, _jsonc]
        case ".toml":
            return [_toml]
        case ".yaml" | ".yml":
            return [] if _is_template(text) else [_yaml]
        case ".xml" | ".svg" | ".xsd" | ".xsl" | ".csproj" | ".plist":
            return [_xml]
        case ".ini":
            return [_ini]
        case ".cfg" if re.search(r"^\[", text, re.MULTILINE):
            return [_ini]
    return []


def _is_template(text: str) -> bool:
    """Returns whether a YAML file has template tags outside quotes, as Helm's charts do."""
    return bool(TEMPLATE.search(re.sub(r"\"[^\"\n]*\"|'[^'\n]*'", "", text)))


def _python(text: str) -> str | None:
    try:
        syntax.parse(text)
    except SyntaxError as error:
        return f"line {error.lineno or 1}: {error.msg}"
    return None


def _compiled(text: str) -> str | None:
    """Returns a syntax error, even one that only compiling finds, such as a stray `return`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(syntax.parse(text), "<edit>", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"line {error.lineno or 1}: {error.msg}"
    except RecursionError:
        return None  # The text parses, and only its tree is too deep to hand to the compiler.
    return None


def _tree(path: str, text: str) -> str | None:
    node = parse(path, text if text.endswith("\n") else text + "\n")
    if not node.has_error:
        return None
    while broken := next((child for child in node.children if child.has_error), None):
        node = broken
    if node.is_missing:
        return f"line {node.start_point[0] + 1}: missing {node.type!r}"
    if node.start_point[0] != node.end_point[0] or node.child_count > 1:
        opening = text_of(node).strip().partition("\n")[0][:40]
        return f"line {node.start_point[0] + 1}: invalid syntax at or after {opening!r}"
    return f"line {node.start_point[0] + 1}: unexpected {text_of(node)[:40]!r}"


def _json(text: str) -> str | None:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        return f"line {error.lineno}: {error.msg}"
    except RecursionError:
        return "it is nested too deeply"
    return None


def _jsonc(text: str) -> str | None:
    """Checks JSON that may have comments and trailing commas."""
    for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*[\]}])"):
        text = re.sub(
            f"(?s){JSON_STRING}|{extra}",
            lambda found: found[1] or "\n" * found[0].count("\n"),
            text,
        )
    return _json(text)


def _toml(text: str) -> str | None:
    try:
        tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.fullmatch(r"(.*) \(at (line \d+), column \d+\)", str(error))
        return f"{found[2]}: {found[1]}" if found else str(error)
    return None


def _yaml(text: str) -> str | None:
    """Checks YAML without building values, so that no tag runs and no alias is expanded."""
    try:
        list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        return f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}"
    except (yaml.YAMLError, RecursionError) as error:
        return str(error).partition("\n")[0]
    return None


def _xml(text: str) -> str | None:
    parser = expat.ParserCreate()
    parser.DefaultHandler = lambda _: None  # which stops expat from expanding entities in text
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        return f"line {error.lineno}: {expat.ErrorString(error.code)}"
    except ValueError as error:
        return str(error)
    return None


def _ini(text: str) -> str | None:
    try:
        configparser.RawConfigParser().read_string(text)
    except configparser.MissingSectionHeaderError as error:
        return f"line {error.lineno}: a setting comes before the first [section]"
    except configparser.ParsingError as error:
        return f"line {error.errors[0][0]}: expected a [section] or 'name = value'"
    except configparser.Error as error:
        return re.sub(r".*\[line +(\d+)\]", r"line \1", error.message)
    return None
