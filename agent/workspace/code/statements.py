"""Writes and removes the import and export statements of Python and JavaScript files."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from tree_sitter import Node

from agent.workspace.code.modules import Import, imports, resolve
from agent.workspace.code.scopes import Role, names
from agent.workspace.code.trees import (
    Edit,
    apply,
    contains,
    encode,
    field_text,
    is_python,
    parse,
    replacing,
    text_of,
)
from agent.workspace.version import Version


@dataclass(frozen=True)
class NewImport:
    """An import that is to be written. Its fields mean the same as those of `Import`."""

    module: str
    name: str
    local: str
    keyword: str = "import"  # or TypeScript's `import type`, or `export` for a re-export

    @classmethod
    def like(cls, found: Import, module: str) -> Self:
        keyword = "export" if found.statement.type == "export_statement" else "import"
        is_type = found.source.type == "string" and bool(
            re.match(r"\w+ type [^,]", text_of(found.statement))
            or re.match(r"type (?!as )", text_of(found.item))
        )
        return cls(module, found.name, found.local, f"{keyword} type" if is_type else keyword)


@dataclass(frozen=True)
class Style:
    """How a file writes its imports."""

    is_python: bool
    uses_require: bool = False
    quote: str = "'"
    end: str = ""

    @classmethod
    def of(cls, path: str, *texts: str) -> Self:
        """Takes the style from the first of the texts that imports or exports something."""
        if is_python(path):
            return cls(True)
        modern, common = r"(?m)^(import|export)[ {*]", r"\brequire\(|\bexports\b"
        text = next((t for t in texts if re.search(f"{modern}|{common}", t)), "".join(texts))
        uses_require = not re.search(modern, text) and bool(re.search(common, text))
        return cls(
            False,
            path.endswith(".cjs") or (uses_require and not path.endswith(".mjs")),
            '"' if text.count('"') > text.count("'") else "'",
            ";" if ";\n" in text else "",
        )

    def item(self, wanted: NewImport) -> str:
        if wanted.name == wanted.local:
            return wanted.name
        return f"{wanted.name}{': ' if self.uses_require else ' as '}{wanted.local}"

    def statement(self, group: list[NewImport]) -> str:
        """Returns one statement for named imports from one module, or for one other import."""
        first, items = group[0], ", ".join(map(self.item, group))
        if self.is_python:
            if first.name:
                return f"from {first.module} import {items}"
            return f"import {first.module}" + f" as {first.local}" * (first.local != first.module)
        source = f"{self.quote}{first.module}{self.quote}"
        target = f"{{ {items} }}" if first.name not in ("", "default") else first.local
        if self.uses_require:
            return f"const {target} = require({source}){self.end}"
        return f"{first.keyword} {'' if first.name else '* as '}{target} from {source}{self.end}"


def add_imports(version: Version, path: str, wanted: Iterable[NewImport], style: Style) -> Version:
    """Returns the version with the imports at the top of the file, joined to ones that it has."""
    for each in wanted:
        text = version.text(path)
        present = _leading_imports(path, text)
        if any(NewImport.like(found, found.module) == each for found in present):
            continue
        fellows = [found for found in present if _can_join(found, each)]
        if fellows:
            edit = _joining(
                [f.item for f in fellows if f.statement == fellows[0].statement], style.item(each)
            )
        else:
            edit = _new_statement(version, path, present, each, style)
        version = version.with_text(path, apply(text, [edit]))
    return version


def _leading_imports(path: str, text: str) -> list[Import]:
    """Returns the top-level imports above the first function or class."""
    code = r"\w+_definition|(function|class)_declaration"
    root = parse(path, text)
    end = next((n.start_byte for n in root.children if re.fullmatch(code, n.type)), root.end_byte)
    found = imports(path, text)
    return [each for each in found if each.is_top_level and each.statement.end_byte <= end]


def _can_join(found: Import, wanted: NewImport) -> bool:
    is_named = {found.name, wanted.name}.isdisjoint(("", "*", "default")) and _is_listed(found)
    is_alike = NewImport.like(found, "").keyword == wanted.keyword != "import type"
    return is_named and is_alike and found.module == wanted.module


def _is_listed(found: Import) -> bool:
    """Returns whether the import is an item of a list, unlike `const f = require('m').f`."""
    return found.item.parent is not None and found.item.parent.type != "variable_declarator"


def _joining(items: list[Node], item: str) -> Edit:
    """Returns the edit that adds an item to a list, on a line of its own if the others are."""
    later = next((node for node in items if text_of(node) > item), None)
    is_sorted = sorted(map(text_of, items)) == list(map(text_of, items))
    anchor = later if later and is_sorted else items[-1]
    before = anchor.prev_sibling
    is_alone = before and before.end_point[0] < anchor.start_point[0]
    gap = "\n" + _indent_of(anchor) if is_alone else " "
    if later and is_sorted:
        return anchor.start_byte, anchor.start_byte, f"{item},{gap}"
    return anchor.end_byte, anchor.end_byte, f",{gap}{item}"


def _indent_of(node: Node) -> str:
    root = node
    while root.parent:
        root = root.parent
    line = (root.text or b"")[: node.start_byte - root.start_byte].rpartition(b"\n")[2]
    return line[: len(line) - len(line.lstrip())].decode()


def _new_statement(
    version: Version, path: str, present: list[Import], wanted: NewImport, style: Style
) -> Edit:
    """Returns the edit that puts a statement where isort would, as far as the others are sorted."""

    def order(module: str, name: str) -> tuple[int, bool, bool, str]:
        if not style.is_python:
            return 0, module.startswith("."), False, ""
        if module.partition(".")[0] in sys.stdlib_module_names:
            return 0, False, bool(name), module
        is_relative = module.startswith(".")
        is_own = is_relative or resolve(version, path, module)
        return 2 if is_own else 1, is_relative, bool(name), module

    data, line = encode(version.text(path)), style.statement([wanted])
    key = order(wanted.module, wanted.name)
    if earlier := [found for found in present if order(found.module, found.name) <= key]:
        later = [found for found in present if found.item.start_byte > earlier[-1].item.start_byte]
        is_apart = order(earlier[-1].module, "")[0] != key[0]
        if not (is_apart and later and order(later[0].module, "")[0] == key[0]):
            end = line_span(data, earlier[-1].statement)[1]
            return end, end, "\n" * (is_apart + (data[end - 1 : end] != b"\n")) + f"{line}\n"
        present = later
    if present:
        start = line_span(data, present[0].statement)[0]
        return start, start, f"{line}\n" + "\n" * (order(present[0].module, "")[0] != key[0])
    start = header_end(path, version.text(path))
    rest = data[start:].lstrip(b"\n")
    gap = 2 if style.is_python and re.match(rb"(#.*\n)*(def|class|async|@)", rest) else bool(rest)
    return start, len(data) - len(rest), "\n" * bool(start) + f"{line}\n" + "\n" * gap


def header_end(path: str, text: str) -> int:
    """Returns the byte after a file's shebang, licence, docstring and directives."""
    data, end = encode(text), 0
    for node in parse(path, text).children:
        after = line_span(data, node)[1]
        is_string = node.type == "expression_statement" and node.children[0].type == "string"
        if is_string or node.type in ("future_import_statement", "hash_bang_line"):
            end = after
        elif node.type != "comment":
            break
        elif data[after : after + 1] == b"\n" or re.match(r"#!|#.*coding[:=]", text_of(node)):
            end = after
    return end


def line_span(data: bytes, node: Node) -> tuple[int, int]:
    """Returns the bytes of the whole lines that the node is on."""
    end = data.find(b"\n", node.end_byte - 1) + 1
    return data.rfind(b"\n", 0, node.start_byte) + 1, end or len(data)


def removing(text: str, node: Node) -> Edit:
    """Returns the edit that removes a node, and its lines if nothing else is on them."""
    data = encode(text)
    start, end = line_span(data, node)
    tail = re.compile(rb"[ \t]*[,;]?[ \t]*").match(data, node.end_byte)
    after = tail.end() if tail else node.end_byte
    if not data[start : node.start_byte].strip() and re.match(rb"$|\n|#|//", data[after:end]):
        return start, end, ""
    return node.start_byte, after, ""


def removing_items(text: str, items: list[Node], gone: Collection[Node]) -> Iterator[Edit]:
    """Yields the edits that remove some items of a list with commas."""
    kept = [item for item in items if item not in gone]
    for item in items:
        if item in gone:
            is_last = kept and kept[-1].start_byte < item.start_byte
            if is_last and kept[-1].end_point[0] == item.start_point[0]:
                yield items[items.index(item) - 1].end_byte, item.end_byte, ""
            else:
                yield removing(text, item)


def replacing_imports(
    path: str, text: str, changes: dict[Import, list[NewImport]], style: Style
) -> Iterator[Edit]:
    """Yields the edits that put other imports, or none, in the place of each of those given."""
    for statement, group in groupby(imports(path, text), lambda found: found.statement):
        found = list(group)
        gone = [each for each in found if each in changes]
        wanted = [new for each in gone for new in changes[each]]
        gap = "\n" + _indent_of(statement)
        lines = [
            style.statement(list(alike))
            for _, alike in groupby(wanted, lambda w: (w.module, w.keyword, bool(w.name) or w))
        ]
        if len(gone) == len(found):
            body = statement.parent
            if not lines and body and body.type == "block" and body.named_child_count == 1:
                lines = ["pass"]
            yield replacing(statement, gap.join(lines)) if lines else removing(text, statement)
        elif gone:
            yield from _removing_some(text, found, gone)
            end = line_span(encode(text), statement)[1]
            end -= encode(text)[end - 1 : end] == b"\n"
            yield end, end, "".join(gap + line for line in lines)


def _removing_some(text: str, found: list[Import], gone: list[Import]) -> Iterator[Edit]:
    """Yields the edits that remove a statement's imports, and each list that they leave empty."""
    nodes = {each.item for each in gone}
    for node in (each.item for each in gone):
        while (parent := node.parent) and parent != found[0].statement:
            if any(contains(parent, each.item) for each in found if each not in gone):
                break
            nodes = {other for other in nodes if not contains(parent, other)} | {node := parent}
    for parent in {node.parent for node in nodes if node.parent}:
        items = [n for n in parent.named_children if any(contains(n, f.item) for f in found)]
        yield from removing_items(text, items, nodes)


def exports(path: str, text: str) -> dict[str, Node]:
    """Returns the variables that a JavaScript file exports by their own names, and where."""
    found, listed = {}, _exported_object(path, text)
    for name in () if is_python(path) else names(path, text):
        node, parent = name.node, name.node.parent
        if not (name.is_global and parent and parent.parent):
            continue
        holder = parent.parent
        if name.role is Role.BINDS:
            holder = holder.parent or holder if parent.type == "variable_declarator" else holder
            if holder.type == "export_statement" and holder.children[1].type != "default":
                found[name.text] = holder
        elif parent.type == "export_specifier" and not field_text(parent, "alias"):
            found[name.text] = parent
        elif re.fullmatch(
            rf"(module\.)?exports\.{re.escape(name.text)}", field_text(parent, "left")
        ):
            found[name.text] = holder
        elif parent == listed:
            found[name.text] = node
        elif holder == listed and field_text(parent, "key") == name.text:
            found[name.text] = parent
    return found


def _exported_object(path: str, text: str) -> Node | None:
    for statement in parse(path, text).named_children:
        if statement.child_count and field_text(statement.children[0], "left") == "module.exports":
            value = statement.children[0].child_by_field_name("right")
            return value if value and value.type == "object" else None
    return None


def add_export(path: str, text: str, name: str, style: Style) -> str:
    """Returns a JavaScript file's text with one of its top-level variables exported."""
    if name in exports(path, text):
        return text
    if style.uses_require:
        if listed := _exported_object(path, text):
            items = [node for node in listed.named_children if node.type != "comment"]
            return apply(
                text, [_joining(items, name) if items else replacing(listed, f"{{ {name} }}")]
            )
        line = f"module.exports = {{ {name} }}"
        if re.search(r"\bexports\b", text):
            line = f"module.exports.{name} = {name}"
    else:
        for node in parse(path, text).named_children:
            declared = node.named_children[0] if node.named_child_count == 1 else node
            if node.type.endswith("_declaration") and field_text(declared, "name") == name:
                return apply(text, [(node.start_byte, node.start_byte, "export ")])
        line = f"export {{ {name} }}"
    return f"{text.rstrip()}\n\n{line}{style.end}\n"


def remove_exports(path: str, text: str, unwanted: Collection[str]) -> str:
    """Returns a JavaScript file's text without those names in its lists of exports."""
    for name in unwanted:
        if not (node := exports(path, text).get(name)) or not (parent := node.parent):
            continue
        items = [item for item in parent.named_children if item.type != "comment"]
        if parent.type == "export_clause" and len(items) == 1 and parent.parent:
            text = apply(text, [removing(text, parent.parent)])
        elif node.type != "export_statement":
            is_statement = node.type == "expression_statement"
            text = apply(
                text,
                [removing(text, node)] if is_statement else removing_items(text, items, [node]),
            )
    return text
