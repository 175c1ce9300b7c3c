"""Builds completion prompts: fill-in-the-middle if the model knows it, else the prefix alone.

A prompt is laid out once for a place in a file. While the user types there, the layout holds still
and only the prompt's end changes, so the KV cache keeps all the rest.
"""

import re
import threading
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from inference import limits
from inference.request import Completion, SourceFile
from inference.text.token_cache import TokenCache
from inference.text.tokenizer import Tokenizer

ENDS_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>")

SUFFIX_SHARE = 0.25  # of the room, when neither side of the cursor fits
FILES_SHARE = 0.25  # of the room, for other files, when the current one could fill it
SHORTEST_EXCERPT = 64  # tokens of another file that are worth showing without the rest
CUT_STEPS = 8  # the prefix loses an eighth of the room at a time, which leaves space to type in
USUAL_CHARACTERS_PER_TOKEN = 6  # above nearly all code's

SLASH_COMMENTS = (
    *(".c", ".cc", ".cpp", ".cs", ".cu", ".dart", ".go", ".h", ".hpp", ".java", ".js", ".jsx"),
    *(".kt", ".mjs", ".php", ".rs", ".scala", ".swift", ".ts", ".tsx", ".zig"),
)

# What an editor puts after the cursor when a bracket or a quote is typed.
_AUTO_CLOSED = re.compile(r"""[)\]}"'`:;, \t]*(?=\n|\Z)""")

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class FimTokens:
    """Names the control tokens of fill-in-the-middle prompts, as one kind of tokenizer has them."""

    prefix: str
    suffix: str
    middle: str
    pad: str
    repository: str
    file: str
    files_in_prefix: bool  # whether the other files follow the prefix marker, or come before it

    @property
    def names(self) -> tuple[str, ...]:
        return self.prefix, self.suffix, self.middle, self.pad, self.repository, self.file


QWEN = FimTokens(
    *("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>"),
    *("<|repo_name|>", "<|file_sep|>"),
    files_in_prefix=False,
)
STARCODER = FimTokens(  # which Granite 3 has too
    *("<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<fim_pad>", "<reponame>", "<filename>"),
    files_in_prefix=True,
)
FIM_SPELLINGS = (QWEN, STARCODER)
FIM_TOKEN_NAMES = tuple(name for markers in FIM_SPELLINGS for name in markers.names)


def find_fim_tokens(controls: Collection[str]) -> FimTokens | None:
    """Returns the spelling whose three main markers are among a tokenizer's control tokens."""
    return next((m for m in FIM_SPELLINGS if {m.prefix, m.suffix, m.middle} <= {*controls}), None)


@dataclass(frozen=True)
class _Place:
    """Holds all of a request but its prefix, which is the only part that typing changes."""

    owner: str
    path: str
    suffix: str  # what the model may see of it
    context: tuple[SourceFile, ...]


@dataclass(frozen=True)
class _Layout:
    place: _Place
    settled: str  # it holds while the prefix starts with this
    head: Tokens  # the prompt up to the part that typing changes
    start: int  # where that part starts in the prefix
    dropped: int  # how many of that part's first tokens are cut
    notice: str


class CompletionFormat:
    def __init__(
        self, tokenizer: Tokenizer, markers: FimTokens | None, context: int, longest: int
    ) -> None:
        """`markers` is None for a model that wasn't trained to fill in the middle."""
        self._tokenizer = tokenizer
        self._controls = tokenizer.controls
        self._markers = markers
        self.fill_in_middle = markers is not None
        file_marks = (markers.repository, markers.file) if markers else ("", "")
        self._repository_mark, self._file_mark = map(self._controls.get, file_marks)
        self._token_cache = TokenCache(tokenizer)
        self._recent: deque[tuple[str, _Layout]] = deque(maxlen=limits.CACHED_CURSORS)
        self._lock = threading.Lock()  # of the recent layouts

        for_reply = min(limits.COMPLETION_TOKENS, context // 4)
        context = min(context, longest + for_reply)
        self._longest = context - for_reply // 2  # typing may take half of the reply's room
        marks = 3 if markers else 0  # of the prefix, the suffix and the middle
        self._room = context - for_reply - len(tokenizer.opening) - marks

    def encode(self, owner: str, completion: Completion) -> tuple[Tokens, str]:
        """Returns the prompt for a completion with LF line endings, and a notice of any cuts."""
        place = _Place(owner, completion.path, self._shown(completion.suffix), completion.context)
        prefix = completion.prefix
        with self._lock:
            layout = self._recall(place, prefix)
        prompt = layout and self._typed_into(layout, prefix)
        if not layout or not prompt:
            layout = self._lay_out(place, prefix)
            prompt = layout.head + self._end(layout, prefix)
        with self._lock:
            self._recent.appendleft((prefix, layout))
        return prompt, layout.notice

    def blank_page(self) -> Tokens:
        """Returns the one token that an empty prompt needs: an end of text, as in training."""
        ends = [self._controls[name] for name in ENDS_OF_TEXT if name in self._controls]
        return tuple(ends[:1] or self._tokenizer.encode("\n"))

    def headings(self, completion: Completion) -> list[str]:
        """Returns the lines of plain text that set the prompt's files apart, if it has any."""
        if self._file_mark is not None or not completion.context:
            return []
        paths = {completion.path, *(file.path for file in completion.context)}
        return [f"\n{_heading(path)}" for path in paths if path]

    def _shown(self, suffix: str) -> str:
        """Returns the suffix without leading closers, which typing changes, so the model writes."""
        if not self.fill_in_middle:
            return ""
        closers = _AUTO_CLOSED.match(suffix)
        return suffix[closers.end() :] if closers else suffix

    def _recall(self, place: _Place, prefix: str) -> _Layout | None:
        """Takes out the layout of an earlier request that typing has turned into this one."""
        for index, (earlier, layout) in enumerate(self._recent):
            settled = layout.place == place and prefix.startswith(layout.settled)
            if settled and _typed_on(earlier, prefix):
                del self._recent[index]
                return layout
        return None

    def _typed_into(self, layout: _Layout, prefix: str) -> Tokens | None:
        """Returns the prompt in an earlier layout, or None if it no longer fits."""
        if len(prefix) - len(layout.settled) > self._room * USUAL_CHARACTERS_PER_TOKEN:
            return None
        end = self._end(layout, prefix)
        return layout.head + end if end and len(layout.head) + len(end) <= self._longest else None

    def _end(self, layout: _Layout, prefix: str) -> Tokens:
        text, place = prefix[layout.start :], layout.place
        name = "middle" if self.fill_in_middle else "prefix"
        return self._token_cache.encode(text, place.owner, name, place.path)[layout.dropped :]

    def _lay_out(self, place: _Place, prefix: str) -> _Layout:
        """Cuts what doesn't fit: other files down to their share, then far from the cursor."""
        room, split = self._room, len(prefix)
        if self.fill_in_middle:
            split = _start_of_middle(prefix, longest=room // 8)
            room -= len(self._token_cache.encode(prefix[split:], place.owner, "middle", place.path))
        start, whole_prefix = self._before(place, prefix[:split])
        suffix_read, whole_suffix = self._from_start(
            place.suffix, room, place.owner, "suffix", place.path
        )
        spare = room - len(whole_prefix) - len(whole_suffix)
        least, step = int(self._room * FILES_SHARE), max(self._room // CUT_STEPS, 1)
        files, lost_files = self._other_files(place, max(spare, least))
        if lost_files:  # in steps, so that they are cut alike for a cursor nearby
            files, lost_files = self._other_files(place, max(spare - spare % step, least))
        room -= len(files)

        suffix = whole_suffix[: max(room - len(whole_prefix), int(room * SUFFIX_SHARE))]
        excess = max(len(whole_prefix) + len(suffix) - room, 0)
        dropped = excess + -excess % step
        lost_end = not suffix_read or len(suffix) < len(whole_suffix)
        notice = _notice(bool(start or dropped), lost_end, lost_files)
        opening, markers = self._tokenizer.opening, self._markers
        if not markers:  # the cut holds until half of what is left has been deleted
            settled = prefix[: -(len(whole_prefix) - dropped) // 2 or None]
            return _Layout(place, settled, opening + files, start, dropped, notice)
        mark = self._controls[markers.prefix]
        head = opening + ((mark, *files) if markers.files_in_prefix else (*files, mark))
        head += (*whole_prefix[dropped:], self._controls[markers.suffix])
        head += (*suffix, self._controls[markers.middle])
        return _Layout(place, prefix[:split], head, split, 0, notice)

    def _before(self, place: _Place, text: str) -> tuple[int, Tokens]:
        """Returns where enough of the text's end starts to fill the room, and that end's ids."""
        for density in (USUAL_CHARACTERS_PER_TOKEN, limits.CHARACTERS_PER_TOKEN):
            # In steps, so that the tokens from an edit nearby can be used again.
            start = max(len(text) // self._room - density, 0) * self._room
            tokens = self._token_cache.encode(text[start:], place.owner, "prefix", place.path)
            if not start or len(tokens) > self._room:
                break
        return start, tokens

    def _from_start(self, text: str, room: int, *key: str) -> tuple[bool, Tokens]:
        """Returns whether the whole text was read, and enough of its first ids to fill the room."""
        for density in (USUAL_CHARACTERS_PER_TOKEN, limits.CHARACTERS_PER_TOKEN):
            reach = max(room, 0) * density
            tokens = self._token_cache.encode(text[:reach], *key)
            if len(text) <= reach or len(tokens) > room:
                break
        return len(text) <= reach, tokens

    def _other_files(self, place: _Place, room: int) -> tuple[Tokens, int]:
        """Returns the other files and then the current one's heading, and how many were cut.

        The small ones go in whole. The others share what is left, and lose their ends.
        """
        others = place.context
        start: Tokens = ()
        if self._file_mark is not None and self._repository_mark is not None:
            start = (self._repository_mark, *self._tokenizer.encode("project\n"))
        heading = self._file(place.owner, SourceFile(place.path, ""), room)[1] if others else ()
        room -= len(start) + len(heading)
        shown: dict[int, Tokens] = {}
        lost = len(others)
        smallest_first = sorted(enumerate(others), key=lambda item: len(item[1].text))
        for done, (index, file) in enumerate(smallest_first):
            share = min(max(room // (len(others) - done), SHORTEST_EXCERPT), room)
            text = file.text.replace("\r\n", "\n") + "\n"
            read, tokens = self._file(place.owner, SourceFile(file.path, text), share)
            if read and len(tokens) <= share:
                lost -= 1
            else:
                tokens = self._whole_lines(tokens[: share - 1]) if share >= SHORTEST_EXCERPT else ()
            shown[index] = tokens
            room -= len(tokens)
        files = tuple(token for index in sorted(shown) for token in shown[index])
        return start + files + heading if files else (), lost

    def _file(self, owner: str, file: SourceFile, room: int) -> tuple[bool, Tokens]:
        mark = self._file_mark
        text = (_heading(file.path) if mark is None else f"{file.path}\n") + file.text
        read, tokens = self._from_start(text, room, owner, "file", file.path)
        return read, tokens if mark is None else (mark, *tokens)

    def _whole_lines(self, tokens: Tokens) -> Tokens:
        """Cuts the tokens so that they end with a line break, which adds at most one token."""
        spell = self._tokenizer.token_bytes
        last = next((at for at in reversed(range(len(tokens))) if b"\n" in spell(tokens[at])), 0)
        if not last or spell(tokens[last]).endswith(b"\n"):
            return tokens[: last and last + 1]
        return (*tokens[:last], self._tokenizer.encode("\n")[-1])


def _heading(path: str) -> str:
    return f"{'//' if path.lower().endswith(SLASH_COMMENTS) else '#'} {path}\n"


def _typed_on(earlier: str, prefix: str) -> bool:
    """Returns whether the prefix is the earlier one with its end deleted or last line changed."""
    stem = earlier[: earlier.rfind("\n") + 1 or len(earlier) // 2]
    return (stem != "" and prefix.startswith(stem)) or earlier.startswith(prefix)


def _start_of_middle(prefix: str, longest: int) -> int:
    """Returns the start of the line of code above the cursor's, so backspace can join the two."""
    earlier_lines = prefix[: prefix.rfind("\n") + 1].rstrip()
    starts = (earlier_lines.rfind("\n") + 1, prefix.rfind("\n") + 1, len(prefix) - longest // 2)
    return next(start for start in starts if len(prefix) - start <= longest)


def _notice(lost_start: bool, lost_end: bool, lost_files: int) -> str:
    losses = {
        "the start of the file": lost_start,
        "the end of the file": lost_end,
        f"{lost_files} of the other files in full": lost_files,
    }
    lost = " and ".join(name for name, happened in losses.items() if happened)
    return f"The prompt was too long, so the model didn't see {lost}." if lost else ""
