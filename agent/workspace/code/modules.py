"""Reads the imports of Python and JavaScript files, and finds the project files that they name."""

import posixpath
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tree_sitter import Node

from agent.workspace.code.trees import (
    enclosing,
    field_text,
    is_javascript,
    is_python,
    parse,
    text_of,
    walk,
)
from agent.workspace.version import Version

SCRIPT_SUFFIXES = (".js", ".ts", ".tsx", ".jsx", ".mjs", ".cjs", ".mts", ".cts", ".json", ".d.ts")


@dataclass(frozen=True)
class Import:
    """One thing that a statement imports, or exports from another file."""

    statement: Node
    source: Node  # the module's name, or the string that holds its path
    item: Node  # the part of the statement that is about this import alone
    name: str  # what is taken from the module: a name, "*" or "default", or "" for all of it
    local: str  # what the importing file calls it, such as `np` or `os.path`; it may be ""

    @property
    def module(self) -> str:
        return text_of(self.source).strip("'\"")

    @property
    def is_top_level(self) -> bool:
        return self.statement.parent is not None and self.statement.parent.parent is None


@lru_cache(maxsize=64)
def imports(path: str, text: str) -> tuple[Import, ...]:
    """Returns a file's imports at every depth, or none for a file in another language."""
    if not (is_python(path) or is_javascript(path)):
        return ()
    read = _python_imports if is_python(path) else _script_imports
    return tuple(found for node in walk(parse(path, text)) for found in read(node))


def resolve(version: Version, importer: str, module: str) -> str | None:
    """Returns the project file that `importer` means by `module`, if there is one."""
    folder = posixpath.dirname(importer)
    if is_python(importer):
        return _resolve_python(version, folder, module)
    if not module.startswith("."):
        return None
    base = posixpath.normpath(posixpath.join(folder, module))
    compiled = re.sub(r"\.([cm]?)js(x?)$", r".\1ts\2", base)
    stems = [base, posixpath.normpath(f"{base}/index")][module.endswith(("/", ".")) :]
    options = [base, compiled, *(stem + suffix for stem in stems for suffix in SCRIPT_SUFFIXES)]
    return next((path for path in options if _exists(version, path)), None)


def whole_module(version: Version, importer: str, found: Import) -> str | None:
    """Returns the project file that the import's local name stands for, if it is a module."""
    if not found.name or (found.name == "default" and is_javascript(importer)):
        return resolve(version, importer, found.module)
    if is_python(importer):
        return resolve(version, importer, submodule(found.module, found.name))
    return None


def submodule(package: str, name: str) -> str:
    return package + name if package.endswith(".") else f"{package}.{name}"


def dotted(path: str) -> str:
    """Returns a Python file's whole path as a module's name."""
    return posixpath.splitext(path)[0].removesuffix("/__init__").replace("/", ".")


def _exists(version: Version, path: str) -> bool:
    return path in version or (path in version.paths and path not in version.deleted)


def _resolve_python(version: Version, folder: str, module: str) -> str | None:
    name = module.lstrip(".")
    if level := len(module) - len(name):
        roots = [posixpath.join(folder, *[".."] * (level - 1))]
    else:
        # A folder that is no package may be on the search path, as a script's or a test's is.
        parts = folder.split("/")
        folders = ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]
        roots = [root for root in folders if f"{root}/__init__.py" not in version]
        roots += [""] if name.partition(".")[0] in sys.stdlib_module_names else ["", "src", "lib"]
    for root in roots:
        base = posixpath.join(root, name.replace(".", "/"))
        for path in (posixpath.join(base, "__init__.py"), f"{base}.py"):
            if _exists(version, path := posixpath.normpath(path)):
                return path
    return None


def _python_imports(node: Node) -> Iterator[Import]:
    if node.type not in ("import_statement", "import_from_statement"):
        return
    source = node.child_by_field_name("module_name")
    stars = [child for child in node.children if child.type == "wildcard_import"]
    for item in node.children_by_field_name("name") + stars:
        name = item.child_by_field_name("name") or item
        local = field_text(item, "alias") or text_of(name)
        yield Import(node, source or name, item, text_of(name) if source else "", local)


def _script_imports(node: Node) -> Iterator[Import]:
    if node.type in ("import_statement", "export_statement"):
        if source := node.child_by_field_name("source"):
            yield from list(_clauses(node, source)) or [
                Import(node, source, node, "*" if node.type == "export_statement" else "", "")
            ]
    elif node.type == "call_expression" and field_text(node, "function") in ("require", "import"):
        arguments = node.child_by_field_name("arguments")
        if arguments and (source := arguments.named_child(0) if arguments.named_children else None):
            yield from _required(node, source) if source.type == "string" else ()


def _clauses(statement: Node, source: Node) -> Iterator[Import]:
    for item in walk(statement):
        if item.type in ("import_specifier", "export_specifier"):
            name = field_text(item, "name")
            yield Import(statement, source, item, name, field_text(item, "alias") or name)
        elif item.type in ("namespace_import", "namespace_export"):
            yield Import(statement, source, item, "", text_of(item.children[-1]))
        elif item.type == "identifier" and item.parent and item.parent.type == "import_clause":
            yield Import(statement, source, item, "default", text_of(item))


def _required(call: Node, source: Node) -> Iterator[Import]:
    """Yields what a call of `require` or `import` brings in."""
    value, member = call, ""
    while (parent := value.parent) and not member:
        if parent.type not in ("await_expression", "parenthesized_expression", "member_expression"):
            break
        value, member = parent, field_text(parent, "property")
    holder = value.parent
    target = holder.child_by_field_name("name") if holder else None
    statement = enclosing(holder, "lexical_declaration", "variable_declaration")
    if not (target and statement):
        yield Import(value, source, value, member, "")
    elif target.type != "object_pattern" or member:
        yield Import(statement, source, target, member, text_of(target))
    else:
        for item in target.named_children:
            name = field_text(item, "key") or field_text(item, "left") or text_of(item)
            if item.type != "comment":
                yield Import(statement, source, item, name, field_text(item, "value") or name)
