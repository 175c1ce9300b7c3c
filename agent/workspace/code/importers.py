"""Rewrites a file's imports and mentions of something that has moved."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from tree_sitter import Node

from agent.workspace.code.definitions import definitions
from agent.workspace.code.modules import Import, imports, resolve, spell, whole_module
from agent.workspace.code.scopes import Role, names
from agent.workspace.code.statements import NewImport, Style, replacing_imports
from agent.workspace.code.trees import (
    Edit,
    apply,
    contains,
    encode,
    field_text,
    is_javascript,
    is_python,
    language_of,
    parse,
    replacing,
    text_of,
    walk,
)
from agent.workspace.version import Version

MOCKS = re.compile(r"(jest|vi)\.\w*([mM]ock|Actual)|require\.resolve|URL")


def follow_file(before: Version, after: Version, path: str, text: str, old: str, new: str) -> str:
    """Returns the text of the file that was at `path`, with its imports right after the move."""
    stem = PurePosixPath(old.removesuffix("/__init__.py")).stem
    if path != old and stem != "index" and stem not in text:
        return text
    return relink(before, after, text, (path, new if path == old else path), {old: new})


def relink(
    before: Version, after: Version, text: str, places: tuple[str, str], moves: dict[str, str]
) -> str:
    """Returns code moved between the two paths in `places`, still importing the same files."""
    path, place = places
    edits: list[Edit] = []
    changes: dict[Import, list[NewImport]] = {}
    for source in _sources(path, text):
        module = text_of(source).strip("'\"")
        target = resolve(before, path, module) or guess(path, module)
        goal = moves.get(target or "", target if path != place else None)
        now = resolve(after, place, module) or guess(place, module)
        if goal and (now != goal or (target in moves and is_python(path))):
            spelled = spell(after, place, goal, module)
            edits.append(replacing(source, text_of(source).replace(module, spelled)))
    for found in imports(path, text) if is_python(path) else ():
        target = whole_module(before, path, found)
        if target and (target in moves or (path != place and found.module.startswith("."))):
            is_kept = found.local != (found.name or found.module) or path.endswith("__init__.py")
            wanted = _module_import(after, place, text, moves.get(target, target), found, is_kept)
            if wanted != NewImport.like(found, found.module):
                changes[found] = [wanted]
                edits += [replacing(node, wanted.local) for node in uses(path, text, found)]
        elif target and (reads := _through(before, path, text, found, moves)):
            wanted = _module_import(after, place, text, min(moves.values()), found)
            changes[found] = [NewImport.like(found, found.module), wanted]
            edits += [replacing(node, wanted.local) for node in reads]
    whole = list(replacing_imports(path, text, changes, Style(True)))
    edits = [e for e in edits if not any(start <= e[0] < end for start, end, _ in whole)]
    return apply(text, whole + edits)


def _through(
    version: Version, path: str, text: str, found: Import, files: Iterable[str]
) -> list[Node]:
    """Returns each `package.module` that reaches one of the files after `import package`."""
    if found.name or not is_python(path):
        return []
    modules = {spell(version, path, old, "") for old in files}
    modules -= {each.local for each in imports(path, text)}
    inside = (module for module in modules if module.startswith(f"{found.local}."))
    return [node for module in inside for node in uses(path, text, replace(found, local=module))]


def _sources(path: str, text: str) -> set[Node]:
    """Returns the nodes that name a module, but for those of Python's `import module`."""
    found = {each.source for each in imports(path, text) if each.name or not is_python(path)}
    for node in walk(parse(path, text)) if is_javascript(path) else ():
        call = node.parent.parent if node.type == "string" and node.parent else None
        if MOCKS.fullmatch(field_text(call, "function") or field_text(call, "constructor")):
            found.add(node)
    return found


def guess(path: str, module: str) -> str | None:
    """Returns where a relative import points when no file of the project is there."""
    if not module.startswith("."):
        return None
    if is_python(path):
        name = module.lstrip(".")
        module = "../" * (len(module) - len(name) - 1) + f"./{name.replace('.', '/')}/__init__.py"
    target = posixpath.normpath(posixpath.join(posixpath.dirname(path), module))
    return None if target.startswith("..") else target


def _module_import(
    version: Version, path: str, text: str, target: str, like: Import, keeps_name: bool = False
) -> NewImport:
    """Returns an import of the whole of `target`, in the manner of `like`, under a free name."""
    module = spell(version, path, target, like.module)
    stem = re.sub(r"\W(\w?)", lambda m: m[1].upper(), PurePosixPath(target).stem)
    wanted = NewImport(module, "", stem, NewImport.like(like, "").keyword)
    if is_python(path):
        package, dot, stem = module.rpartition(".")
        package += dot if not package.strip(".") else ""
        wanted = (
            NewImport(package, stem, stem)
            if like.name and package
            else NewImport(module, "", module)
        )
    harmless = [
        found.item
        for found in imports(path, text)
        if found.item.byte_range == like.item.byte_range
        or whole_module(version, path, found) == target
        or "." in found.local
    ]
    is_taken = any(
        name.text == wanted.local.split(".")[0]
        and (name.role is Role.BINDS or (name.is_global and not name.scope))
        and not any(contains(item, name.node) for item in harmless)
        for name in names(path, text)
    )
    if keeps_name:
        return replace(wanted, local=like.local)
    if is_taken or not stem.isidentifier():
        return replace(wanted, local=f"{stem}_module" if is_python(path) else f"_{stem}")
    return wanted


def uses(path: str, text: str, found: Import) -> Iterator[Node]:
    """Yields each expression that reads what an import binds, such as `os.path`."""
    first, *rest = found.local.split(".")
    alike = [name for name in names(path, text) if name.text == first]
    scopes = [n.scope for n in alike if n.role is Role.BINDS and contains(found.item, n.node)]
    for name in alike:
        if name.role is Role.READS and name.scope in scopes:
            node = name.node
            for _ in rest:
                node = node.parent or node
            if text_of(node) == found.local:
                yield node


def member_of(node: Node) -> str:
    """Returns the `f` of `module.f`, or of a call such as `setattr(module, "f", ...)`."""
    after = node.next_named_sibling
    if after and node.next_sibling and node.next_sibling.type in (".", "optional_chain"):
        return text_of(node.parent.named_children[-1] if node.parent else None)
    is_argument = node.parent and node.parent.type.startswith("argument")
    return text_of(after).strip("'\"") if is_argument and after and after.type == "string" else ""


def taken_from(version: Version, path: str, old: str) -> set[str]:
    """Returns the names that a file takes from `old`, with "" if it passes the module itself on."""
    text, taken = version.text(path), set()
    for found in imports(path, text):
        if whole_module(version, path, found) == old and found.name != "default":
            is_variable = found.local.replace(".", "_").isidentifier()
            taken |= set(map(member_of, uses(path, text, found))) if is_variable else {""}
            taken |= {""} if found.item.type == "namespace_export" else set()
        elif reads := _through(version, path, text, found, [old]):
            taken.update(map(member_of, reads))
        elif resolve(version, path, found.module) == old:
            is_followed = found.local or found.name == "*"
            taken.add(found.name if is_followed else "")
            if found.name == "default":
                taken.update(map(member_of, uses(path, text, found)))
            elif found.name == "*" and is_python(path):
                taken.update(n.text for n in names(path, text) if n.is_global and not n.scope)
    return taken


def follow_definitions(
    version: Version, path: str, old: str, new: str, moved: Collection[str], left: Collection[str]
) -> str:
    """Returns a file's text, importing `moved` from `new`. Names in `left` are in `old` too."""
    text = version.text(path)
    edits: list[Edit] = []
    changes: dict[Import, list[NewImport]] = {}
    for found in imports(path, text):
        same = NewImport.like(found, found.module)
        indirect = _through(version, path, text, found, [old])
        if indirect or (whole_module(version, path, found) == old and found.name != "default"):
            reads = indirect or list(uses(path, text, found))
            # A patch by name must stay where the old file's own code looks the name up.
            going = [
                node
                for node in reads
                if member_of(node) in moved
                and not (member_of(node) in left and text_of(node.next_sibling) == ",")
            ]
            wanted = _module_import(version, path, text, new, found)
            if going and path == new:
                edits += [replacing(node.parent or node, member_of(node)) for node in going]
            elif going:
                edits += [replacing(node, wanted.local) for node in going]
            if going:
                is_there = any(
                    each.is_top_level and NewImport.like(each, each.module) == wanted
                    for each in imports(path, text)
                )
                is_used = bool(indirect) or len(going) < len(reads) or path.endswith("__init__.py")
                changes[found] = [same] * is_used + [wanted] * (path != new and not is_there)
        elif resolve(version, path, found.module) == old and found.local + found.name:
            there = replace(same, module=spell(version, path, new, found.module))
            if found.name == "*" and path != new:
                read = {
                    name.text for name in names(path, text) if name.is_global and not name.scope
                }
                is_facade = path.endswith("__init__.py") or is_javascript(path)
                extra = [
                    replace(there, name=name, local=name)
                    for name in sorted({*moved} - {*left})
                    if name in read or (is_facade and not name.startswith("_"))
                ]
                style, gap = Style.of(path, text), "\n" + " " * found.statement.start_point[1]
                end = found.statement.end_byte
                edits += [(end, end, gap + style.statement(extra))] if extra else []
            elif found.name in moved and found.local:
                if path == new and found.local != found.name:
                    edits += [replacing(node, found.name) for node in uses(path, text, found)]
                changes[found] = [there] * (path != new)
    return apply(text, [*_in_place(path, text, changes), *edits])


def _in_place(path: str, text: str, changes: dict[Import, list[NewImport]]) -> Iterator[Edit]:
    """Yields the edits for the changes. A statement that moves whole keeps its layout."""
    rest = dict(changes)
    for found, wanted in changes.items():
        fellows = [each for each in imports(path, text) if each.statement == found.statement]
        if found.name and all(
            [(w.name, w.local) for w in changes.get(each, [])] == [(each.name, each.local)]
            and changes[each][0].module != each.module
            for each in fellows
        ):
            spelled = text_of(found.source).replace(found.module, wanted[0].module)
            yield replacing(found.source, spelled)
            del rest[found]
    yield from replacing_imports(path, text, rest, Style.of(path, text))


def follow_mentions(
    before: Version, after: Version, path: str, text: str, old: str, new: str
) -> str:
    """Returns the text with the new path or module name in its docs, comments and strings."""
    folder = posixpath.dirname(path)
    if PurePosixPath(old).stem not in text:
        return text
    if folder and not language_of(path):
        near, far = (posixpath.relpath(f"/{each}", f"/{folder}") for each in (old, new))
        link = r"(?:(?<=\]\()|(?<=src=.)|(?<=href=.))(\./)?"
        text = substitute(path, text, rf"{link}{re.escape(near)}(?![\w/-])", far)
    if not any(other.endswith(f"/{old}") for other in before.files):
        start = r"(?:(?<![\w./-])|(?<=(?<![\w./])\./))"
        text = substitute(path, text, rf"{start}{re.escape(old)}(?![\w/-]|\.\w)", new)
    if not (is_python(old) and is_python(new)):
        return text
    name = re.escape(spell(before, path, old, ""))
    pattern = rf"(?<![\w./-]){name}(?![\w/-]|\.py\b)"
    if "." not in name:  # One word is taken for the module only where nothing else could stand.
        members = "|".join(each.name for each in definitions(old, before.text(old))) or "(?!)"
        imported = rf"(?<=from )(?={name} import)|(?<=import )(?={name}$)"
        pattern = rf"(?:{imported}|(?<=-m )|(?={name}[.:](?:{members})\b)){pattern}"
    return substitute(path, text, pattern, spell(after, path, new, ""))


def substitute(path: str, text: str, pattern: str, new: str) -> str:
    """Replaces a pattern in a document, or in the comments, strings and shell words of code."""
    edits = []
    for match in re.finditer(pattern, text, re.MULTILINE):
        start = len(encode(text[: match.start()]))
        end = start + len(encode(match[0]))
        if language_of(path):
            node = parse(path, text).descendant_for_byte_range(start, end)
            is_text = node and re.search("comment|string|word", node.type)
            if not is_text or any(contains(f.source, node) for f in imports(path, text) if node):
                continue
        edits.append((start, end, new))
    return apply(text, edits)
