"""The texts that an editor has open, and positions in them. A notebook's cells read as one file."""

import re
from dataclasses import dataclass
from itertools import islice

from lsprotocol import types
from pygls.lsp.server import LanguageServer

CELL_GAP = "\n\n"
# The server tells a language by a path's suffix. For the others, it is the language's own name.
SUFFIXES = {
    "csharp": "cs",
    "javascript": "js",
    "julia": "jl",
    "kotlin": "kt",
    "markdown": "md",
    "python": "py",
    "ruby": "rb",
    "rust": "rs",
    "shellscript": "sh",
    "typescript": "ts",
}
LINE_BREAK = re.compile(r"\r\n?|\n")
CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


@dataclass
class Document:
    """A file, or one cell of a notebook."""

    uri: str
    language: str
    text: str
    notebook: str = ""  # a cell's has this URI

    @property
    def file_uri(self) -> str:
        return self.notebook or self.uri

    @property
    def suffix(self) -> str:
        """The extension that a cell's path needs after its notebook's, to name its language."""
        return f".{SUFFIXES.get(self.language, self.language)}" if self.notebook else ""


class Documents:
    """Keeps the open texts itself, as pygls would read a closed file and misplace a change."""

    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self._open: dict[str, Document] = {}  # by URI, the last to be edited last

    @property
    def encoding(self) -> str:
        return self._server.workspace.position_encoding or "utf-16"

    def get(self, uri: str) -> Document | None:
        return self._open.get(uri)

    def around(self, document: Document) -> tuple[str, str]:
        """Returns the cells of the same language that come before a cell, and those after it."""
        workspace = self._server.workspace
        notebook = workspace.get_notebook_document(notebook_uri=document.notebook)
        uris = [cell.document for cell in notebook.cells] if notebook else []
        if document.uri not in uris:
            return "", ""

        def texts(uris: list[str]) -> list[str]:
            cells = (cell for uri in uris if (cell := self.get(uri)) and cell.text.strip())
            return [cell.text.strip("\r\n") for cell in cells if cell.language == document.language]

        at = uris.index(document.uri)
        return CELL_GAP.join([*texts(uris[:at]), ""]), CELL_GAP.join(["", *texts(uris[at + 1 :])])

    def others(self, document: Document) -> list[Document]:
        """Returns the other files, the last to be edited first. A cell stands for its notebook."""
        latest: dict[str, Document] = {}
        for other in reversed(self._open.values()):
            if not (other.notebook and other.language == "markdown"):
                latest.setdefault(other.file_uri, other)
        return [other for uri, other in latest.items() if uri != document.file_uri]

    def open(self, params: types.DidOpenTextDocumentParams) -> None:
        self._add(params.text_document)

    def change(self, params: types.DidChangeTextDocumentParams) -> None:
        for change in params.content_changes:
            self._edit(params.text_document.uri, change)

    def close(self, params: types.DidCloseTextDocumentParams) -> None:
        self._open.pop(params.text_document.uri, None)

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        for cell in params.cell_text_documents:
            self._add(cell, params.notebook_document.uri)

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        """Applies a notebook's changes to its cells' texts. pygls keeps the cells' order."""
        if not (cells := params.change.cells):
            return
        if structure := cells.structure:
            for closed in structure.did_close or ():
                self._open.pop(closed.uri, None)
            for opened in structure.did_open or ():
                self._add(opened, params.notebook_document.uri)
        for cell in cells.text_content or ():
            for change in cell.changes:
                self._edit(cell.document.uri, change)

    def close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        closed = params.notebook_document.uri
        self._open = {uri: each for uri, each in self._open.items() if each.notebook != closed}

    def _add(self, item: types.TextDocumentItem, notebook: str = "") -> None:
        self._open.pop(item.uri, None)
        language = getattr(item.language_id, "value", item.language_id)
        self._open[item.uri] = Document(item.uri, language, item.text, notebook)

    def _edit(self, uri: str, change: types.TextDocumentContentChangeEvent) -> None:
        """Applies a change. Editors send a cell's as ranges, though files are asked for whole."""
        if not (document := self._open.pop(uri, None)):
            return
        text, start, end = document.text, 0, len(document.text)
        if isinstance(change, types.TextDocumentContentChangePartial):
            start = offset_of(text, change.range.start, self.encoding)
            end = offset_of(text, change.range.end, self.encoding)
        document.text = text[:start] + change.text + text[end:]
        self._open[uri] = document


def offset_of(text: str, position: types.Position, encoding: str) -> int:
    """Returns a position's offset, clamped to its line's end and to a character's start.

    pygls's own conversion also ends lines at form feeds and U+2028. The protocol doesn't.
    """
    start = 0
    if position.line:
        line_break = next(islice(LINE_BREAK.finditer(text), position.line - 1, None), None)
        start = line_break.end() if line_break else len(text)
    end = LINE_BREAK.search(text, start)
    offset, units = start, 0
    for character in text[start : end.start() if end else None][: position.character]:
        units += width(character, encoding)
        if units > position.character:
            break
        offset += 1
    return offset


def width(text: str, encoding: str) -> int:
    """Returns how many columns the editor counts for this text."""
    codec, unit_bytes = CODECS[encoding]
    return len(text.encode(codec, "surrogatepass")) // unit_bytes
