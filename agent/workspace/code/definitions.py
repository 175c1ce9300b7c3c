"""Lists the functions, classes and constants that a file defines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from tree_sitter import Node

from agent.workspace.code.trees import field_text, language_of, last_row, parse, text_of

Kind = Literal["function", "class", "constant"]

SIGNATURE_LENGTH = 100
MAX_DEPTH = 20
# The node types of every grammar are listed together, as they seldom disagree.
FUNCTIONS = re.compile(
    r"(generator_)?function(_definition|_declaration|_item|_signature|_signature_item|_expression)?"
    r"|(singleton_)?method(_definition|_declaration)?|constructor_declaration|arrow_function"
    r"|abstract_method_signature|macro_definition|preproc_function_def"
)
CLASSES = re.compile(
    r"(abstract_)?(class|struct|union|enum|interface|record|trait|type|type_alias|module)"
    r"(_definition|_declaration|_specifier|_item|_spec)?"
)
VARIABLES = re.compile(
    r"(variable_)?assignment(_expression)?|(variable|init)_declarator|(public_)?field_definition"
    r"|(const|static)_item|(const|var)_spec|preproc_def|pair"
)
# A wrapper's lines belong to the definition inside it.
WRAPPERS = re.compile(
    r"decorated_definition|(export|expression)_statement|declaration(_command)?"
    r"|(lexical|variable|template|ambient|const|var|type)_declaration"
)
# What a container holds counts as being defined beside it.
CONTAINERS = re.compile(
    r"namespace_definition|internal_module|mod_item|linkage_specification|singleton_class"
    r"|(declaration|var_spec)_list|preproc_(if|ifdef|else|elif)|enum_body_declarations"
    r"|(if|try)_statement|(elif|else|except)_clause|(statement_)?block|body_statement|ERROR"
)
PREAMBLES = ("comment", "line_comment", "block_comment", "decorator", "attribute_item")


@dataclass(frozen=True)
class Definition:
    name: str  # qualified, such as `Cart.total`
    kind: Kind
    lines: range  # from 1, with decorators, `export`, and the comment directly above
    signature: str  # such as `total(self, tax=0)`


@lru_cache(maxsize=1024)
def definitions(path: str, text: str) -> tuple[Definition, ...]:
    """Returns the top-level definitions and the methods in order, or none for another language."""
    if not language_of(path):
        return ()
    root = parse(path, text)
    return tuple(found for node in root.named_children for found in _find(node, node, "", 0))


def _find(node: Node, outer: Node, owner: str, depth: int) -> Iterator[Definition]:
    """Yields what `node` defines. `outer` is the node with its wrappers, and `owner` its class."""
    if depth > MAX_DEPTH or "__name__" in field_text(node, "condition"):
        return
    is_wrapper = WRAPPERS.fullmatch(node.type)
    if is_wrapper or CONTAINERS.fullmatch(node.type):
        is_group = not is_wrapper or any(child.type == "(" for child in node.children)
        for child in node.named_children:
            yield from _find(child, child if is_group else outer, owner, depth + 1)
        return
    value = node.child_by_field_name("value") or node.child_by_field_name("right") or node
    kind, name = _kind(node, value), _name(node, value)
    if kind and name and not (owner and kind == "constant"):
        signature = _signature(name.rpartition(".")[2], kind, value)
        yield Definition(owner + name, kind, lines_of(outer), signature)
    body = value if value.type == "object" else value.child_by_field_name("body")
    if body and (kind == "class" or node.type == "impl_item" or value.type == "object"):
        for child in body.named_children:
            yield from _find(child, child, owner + (f"{name}." if name else ""), depth + 1)


def _kind(node: Node, value: Node) -> Kind | None:
    if VARIABLES.fullmatch(node.type):
        if FUNCTIONS.fullmatch(value.type):
            return "function"
        if node.type == "pair" or re.match(r"(await )?(require|import)\(", text_of(value)):
            return None
        return "class" if value.type == "class" else "constant"
    if node.type.endswith("_specifier") and not node.child_by_field_name("body"):
        return None
    if FUNCTIONS.fullmatch(node.type):
        return "function"
    return "class" if CLASSES.fullmatch(node.type) else None


def _name(node: Node, value: Node) -> str:
    fields = ("name", "left", "declarator", "property", "key", "type")
    named = next(filter(None, map(node.child_by_field_name, fields)), None)
    while named and named.type.endswith("_declarator") and named.named_children:
        named = named.child_by_field_name("declarator") or named.named_children[0]
    name = re.sub(r"<.*>", "", text_of(named)).replace("::", ".")
    if name == "module.exports":
        return field_text(value, "name")
    if receiver := re.search(r"(\w+)(\[.*\])?\)", field_text(node, "receiver")):
        return f"{receiver[1]}.{name}"
    name = re.sub(r"^(module\.)?exports\.|prototype\.", "", name)
    if "." in name and value != node and not FUNCTIONS.fullmatch(value.type):
        return ""  # an assignment to an attribute
    return name if re.fullmatch(r"[\w$#.~]+[?!=]?", name) else ""


def _signature(name: str, kind: Kind, node: Node) -> str:
    if kind != "function":
        return name + field_text(node, "superclasses")
    while not node.child_by_field_name("parameters") and (
        inner := node.child_by_field_name("declarator")
    ):
        node = inner
    parameters = field_text(node, "parameters") or f"({field_text(node, 'parameter')})"
    parameters = re.sub(r"(^|\s)(#|//) .*", "", parameters)
    signature = name + re.sub(r"(?<=\() |,? (?=\)$)", "", " ".join(parameters.split()))
    if len(signature) > SIGNATURE_LENGTH:
        return signature[: SIGNATURE_LENGTH - 4] + "...)"
    return signature


def lines_of(node: Node) -> range:
    """Returns the lines of a node and of the comments and decorators directly above it."""
    first = node
    while (above := _previous(first)) and above.type in PREAMBLES:
        before = above.prev_sibling
        is_trailing = before and before.end_point[0] == above.start_point[0] and before.end_point[1]
        is_header = above.start_point[0] < 2 and re.match(r"#!|#.*coding[:=]", text_of(above))
        if is_trailing or is_header or last_row(above) < first.start_point[0] - 1:
            break
        first = above
    return range(first.start_point[0] + 1, last_row(node) + 2)


def _previous(node: Node) -> Node | None:
    """Returns the node before. The comment above a body's first statement is outside the body."""
    return node.prev_sibling or (node.parent.prev_sibling if node.parent else None)
