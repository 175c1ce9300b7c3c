"""Tells which names in a Python or JavaScript file mean the thing that is being renamed."""

import builtins
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from tree_sitter import Node

from agent.workspace.code import trees
from agent.workspace.code.modules import Import, dotted, imports, resolve, whole_module
from agent.workspace.code.scopes import Name, Role, names
from agent.workspace.code.trees import Edit, enclosing, field_text, is_python, text_of
from agent.workspace.version import Version

# A call of one of these may well be on a list or a string, so its receiver must be recognised.
COMMON_METHODS = {
    *(name for kind in (str, list, dict, set) for name in dir(kind)),
    *("close", "delete", "filter", "has", "length", "map", "push", "read", "set", "size", "write"),
}
CLASSES = ("class_definition", "class_declaration", "abstract_class_declaration", "class")


@dataclass(frozen=True)
class Target:
    """The function, class or variable that is being renamed."""

    name: str
    homes: frozenset[str]  # the files that define it; none for a variable or an attribute
    owners: frozenset[str]  # the classes that it is a member of
    rivals: frozenset[str]  # the other classes and files that define something of the same name

    @property
    def is_unmistakable(self) -> bool:
        return not self.rivals and bool(re.search(r"_|[a-z][A-Z]|[A-Z]{2}[a-z]", self.name))


def class_of(node: Node) -> str:
    return field_text(enclosing(node, *CLASSES), "name")


class References:
    """Tells which names in one Python or JavaScript file mean the target."""

    def __init__(self, version: Version, path: str, target: Target) -> None:
        self.version, self.path, self.target = version, path, target
        self.text = version.text(path)
        self.imports = imports(path, self.text)
        self.names = [name for name in names(path, self.text) if name.text == target.name]

    def is_module_path(self, byte: int) -> bool:
        return any(each.source.start_byte <= byte < each.source.end_byte for each in self.imports)

    def edits(self, new: str) -> Iterator[Edit]:
        for name in self.names:
            if self.is_module_path(name.node.start_byte):
                continue
            is_variable = self._is_meant(name)
            if not name.node.type.startswith("shorthand"):
                yield from [trees.replacing(name.node, new)] if is_variable else []
                continue
            # In `{ total }`, one word is both a key and a variable.
            is_key = self._is_meant_key(name.node, is_variable)
            key, value = new if is_key else name.text, new if is_variable else name.text
            if is_key or is_variable:
                yield trees.replacing(name.node, new if key == value else f"{key}: {value}")

    def _is_meant(self, name: Name) -> bool:
        target, node = self.target, name.node
        for each in self.imports:
            if trees.contains(each.item, node) and each.local:
                is_alias = node.start_byte != each.item.start_byte and each.local != each.name
                return self._takes_target(each) and not is_alias if target.homes else True
        if name.role is Role.MEMBER:
            return self._is_meant_member(node)
        if not target.homes or self._is_fixture():
            return True
        if name.role is Role.OTHER:
            callee = field_text(enclosing(node, "call"), "function").rpartition(".")[2]
            return target.is_unmistakable or (callee in target.owners and self._is_field())
        return self._is_meant_variable(name)

    def _is_meant_variable(self, name: Name) -> bool:
        target, scope = self.target, name.scope
        for each in self.imports:
            if each.local == name.text and any(
                other.scope is scope and trees.contains(each.item, other.node)
                for other in self.names
                if other.role is Role.BINDS
            ):
                return each.name in (each.local, "default", "") and self._takes_target(each)
        if target.is_unmistakable:
            return True
        if target.owners:
            if scope is None or scope.node.type != "class_definition":
                return False
            return field_text(scope.node, "name") in target.owners
        if scope is None:
            has_star = any(each.name == "*" and self._is_ours(each) for each in self.imports)
            return has_star or not (is_python(self.path) or hasattr(builtins, name.text))
        return name.is_global and self.path in target.homes

    def _is_ours(self, found: Import) -> bool:
        """Returns whether an import is from a module that may have the target."""
        source = resolve(self.version, self.path, found.module)
        if source is None:  # It may be the project's own under an alias, such as `@/cart`.
            last = re.split(r"[./]", found.module)[-1]
            is_alike = any(PurePosixPath(home).stem == last for home in self.target.homes)
            return is_alike and last != found.module
        return source not in self.target.rivals

    def _takes_target(self, found: Import) -> bool:
        module = whole_module(self.version, self.path, found)
        if self.target.owners:
            return False
        if is_python(self.path) and module:
            # A package may hide its module behind a function of the same name.
            package = resolve(self.version, self.path, found.module) or self.path
            hiding = imports(package, self.version.text(package)) if found.name else ()
            return any(each.local == found.name and each.module.strip(".") for each in hiding)
        if module:
            default = (
                rf"(export default|module\.exports =)( async| function| class)* {found.local}\b"
            )
            return module in self.target.homes and bool(
                re.search(default, self.version.text(module))
            )
        return self._is_ours(found)

    def _is_meant_key(self, node: Node, is_variable: bool) -> bool:
        if self.target.is_unmistakable or not self.target.homes:
            return True
        if any(trees.contains(each.item, node) for each in self.imports):
            return is_variable
        holder = node.parent.parent if node.parent else None
        if holder and (value := holder.child_by_field_name("value")) and value != node.parent:
            return self._has_target(text_of(value), node)
        is_exported = field_text(holder, "left") == "module.exports"
        return is_exported and is_variable

    def _is_meant_member(self, node: Node) -> bool:
        parent = node.parent
        receiver = field_text(parent, "object") or field_text(parent, "module")
        if receiver:
            return self._has_target(receiver, node)
        if parent and parent.type.endswith(("_definition", "_signature")) and class_of(node):
            return self.target.is_unmistakable or class_of(node) in self.target.owners
        return self._is_meant_key(parent or node, self.path in self.target.homes)

    def _has_target(self, receiver: str, node: Node) -> bool:
        """Returns whether `receiver.name` means the target."""
        target = self.target
        for each in self.imports:
            if each.local == receiver or receiver == f"require({text_of(each.source)})":
                if module := whole_module(self.version, self.path, each):
                    if not target.owners or is_python(self.path):
                        return not target.owners and module not in target.rivals
                elif not resolve(self.version, self.path, each.module):
                    return self._is_ours(each)
        if target.is_unmistakable or not target.homes:
            return True
        if not target.owners:
            is_export = receiver in ("exports", "module.exports") and self.path in target.homes
            return is_export or any(f".{dotted(h)}".endswith(f".{receiver}") for h in target.homes)
        return self._is_instance(receiver, node)

    def _is_instance(self, receiver: str, node: Node) -> bool:
        """Guesses whether the receiver is of a class that has the target, from how it is made."""
        target = self.target
        classes = "|".join(map(re.escape, target.owners | target.rivals))
        if receiver in ("self", "cls", "this", "super", "super()"):
            return class_of(node) not in target.rivals
        above = trees.decode(trees.encode(self.text)[: node.start_byte])
        made = rf"(?<![\w.]){re.escape(receiver)}\s*[=:]\s*(?:new |['\"])?(?:\w+\.)?({classes})\b"
        clues = re.findall(made, above) or re.findall(f"(?i)({classes})(?![a-z])[^.]*$", receiver)
        if clues:
            return clues[-1].lower() in map(str.lower, target.owners)
        mentioned = set(re.findall(rf"\b(?:{classes})\b", self.text))
        is_rivals = bool(mentioned) and mentioned <= target.rivals
        is_in_rival = class_of(node) in target.rivals and receiver == "other"
        return not (is_rivals or is_in_rival or target.name in COMMON_METHODS)

    def _homes_match(self, pattern: str) -> bool:
        return any(re.search(pattern, self.version.text(home)) for home in self.target.homes)

    def _is_fixture(self) -> bool:
        """Returns whether the target is a pytest fixture, which parameters ask for by its name."""
        return self._homes_match(rf"@.*fixture.*\n\s*(async )?def {re.escape(self.target.name)}\(")

    def _is_field(self) -> bool:
        """Returns whether the target is a field, which a dataclass takes as a keyword."""
        return self._homes_match(rf"\n[ \t]+{re.escape(self.target.name)}: .*[^,]\n")
