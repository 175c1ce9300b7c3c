"""Reads the imports of Python and JavaScript files, and finds the project files that they name."""

import posixpath
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath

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
from agent.workspace.version import Version, is_test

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


def imports(path: str, text: str) -> tuple[Import, ...]:
    """Returns a file's imports at every depth, or none for a file in another language."""
    if not (is_python(path) or is_javascript(path)):
        return ()
    return _imports(parse(path, text))


@lru_cache(maxsize=64)  # by the tree and not the text, as nodes of two parses are never equal
def _imports(root: Node) -> tuple[Import, ...]:
    read = _python_imports if root.type == "module" else _script_imports
    return tuple(found for node in walk(root) for found in read(node))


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


def importers_of(version: Version, path: str) -> list[str]:
    """Returns the other files that import the file, or something from it."""
    stem = posixpath.basename(path).partition(".")[0]
    return [
        other
        for other in version.files
        if other != path and stem in version.text(other)
        if any(
            path in (resolve(version, other, found.module), whole_module(version, other, found))
            for found in imports(other, version.text(other))
        )
    ]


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
    return None if level else _resolve_anywhere(version, name)


def _resolve_anywhere(version: Version, module: str) -> str | None:
    """Returns the one file that the module could be, if the search path had some other folder."""
    if module.partition(".")[0] in sys.stdlib_module_names:
        return None
    endings = tuple(f"/{module.replace('.', '/')}{end}" for end in (".py", "/__init__.py"))
    found = [
        path
        for path in version.files
        if path.endswith(endings)
        and not is_test(path)
        and f"{path[: len(dotted(path)) - len(module)]}__init__.py" not in version
    ]
    return found[0] if len(found) == 1 else None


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


def spell(version: Version, importer: str, path: str, like: str) -> str:
    """Returns what `importer` must call the file at `path`, in the manner of the module `like`."""
    folder = posixpath.dirname(importer)
    if not is_python(importer):
        module = posixpath.relpath(f"/{path}", f"/{folder}")
        if re.search(r"\.[cm]?jsx?$", like):
            module = re.sub(r"\.([cm]?)tsx?$", r".\1js", module)
        elif not like.endswith(posixpath.splitext(path)[1]):
            module = re.sub(r"(/index)?\.[jt]sx?$", "", module)
        return module if re.match(r"\.\.(/|$)", module) else f"./{module}"
    shared = posixpath.commonpath([folder, posixpath.dirname(path)])
    root = _search_root(version, importer, path, like)
    if like.startswith(".") and len(shared) > len(root):
        level = folder.count("/") - shared.count("/") + 1
        return "." * level + dotted(path)[len(shared) + 1 :]
    return dotted(path)[len(root) :].lstrip(".")


def _search_root(version: Version, importer: str, path: str, like: str) -> str:
    """Returns the folder on Python's search path from which the file is imported."""
    parts = path.split("/")[:-1]
    folders = ["/".join(parts[:count]) for count in range(len(parts) + 1)]
    # Each import that works today, and the one that named a moved file, shows such a folder.
    examples = [(version.moved.get(path), like)]
    for found in imports(importer, version.text(importer)):
        target = resolve(version, importer, found.module)
        examples.append((None if target in version.moved else target, found.module))
    for target, module in examples:
        if target and module and f".{dotted(target)}".endswith(f".{module}"):
            root = target[: len(dotted(target)) - len(module)]
            is_kin = path.startswith(f"{root}{module.partition('.')[0]}/")
            if is_kin or (root and path.startswith(root)):
                return root.rstrip("/")
    for parent, folder in pairwise(folders):
        if f"{folder}/__init__.py" in version:
            return parent
    scripts = [each for each in version.sources if is_python(each)]
    named = re.compile(rf"(?m)^\s*(from|import) {re.escape('.'.join(parts))}\b")
    if not parts or any(named.search(version.sources[each].text) for each in scripts):
        return ""
    source = folders[parts.index("src") + 1] if "src" in parts else None
    if source and any(each.startswith(f"{source}/") for each in scripts):
        return source
    return folders[-1] if importer.startswith(f"{folders[-1]}/") else ""


def usual_module(version: Version, path: str, others: list[str]) -> str:
    """Returns a module's name that shows how a file or its neighbours import the project's own."""
    folder = posixpath.dirname(path)
    near = [each for each in others if not is_python(path) or posixpath.dirname(each) == folder]
    for each in (path, *near):
        for found in imports(each, version.text(each)):
            target = resolve(version, each, found.module)
            if target and not target.endswith(".json"):
                return found.module
    # Node's own modules need their suffix.
    return "./a.js" if path.endswith("js") and "require(" not in version.text(path) else ""


def reaches(version: Version, start: str, goal: str) -> bool:
    """Returns whether loading one file loads the other, through the project's own files."""
    seen: set[str] = set()
    stack = [start]
    while stack and goal not in seen:
        loaded = set(_loaded_by(version, stack.pop())) - seen
        seen |= loaded
        stack += loaded
    return goal in seen


def _loaded_by(version: Version, path: str) -> Iterator[str]:
    for found in imports(path, version.text(path)):
        if not found.is_top_level or text_of(found.statement).startswith("import type "):
            continue
        if target := whole_module(version, path, found) or resolve(version, path, found.module):
            yield target
            # Python also loads the packages around the module, unless it is already inside them.
            for package in PurePosixPath(target).parents if is_python(path) else ():
                if not path.startswith(f"{package}/") and f"{package}/__init__.py" in version:
                    yield f"{package}/__init__.py"
