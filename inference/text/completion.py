"""Completion prompts: fill-in-the-middle where the tokenizer has it, and else the prefix alone."""

from dataclasses import dataclass

from inference.request import Completion, SourceFile
from inference.text.tokenizer import Tokenizer

PREFIX, SUFFIX, MIDDLE = "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"
REPOSITORY, FILE = "<|repo_name|>", "<|file_sep|>"
MARKERS = (PREFIX, SUFFIX, MIDDLE, REPOSITORY, FILE, "<|fim_pad|>")
END_OF_TEXT = "<|endoftext|>"

SUFFIX_SHARE = 0.25  # of the room, when neither side of the cursor fits
CUT_STEPS = 8  # the prefix loses an eighth of the room at a time, so typing rarely moves the cut
CHARACTERS_PER_TOKEN = 32  # far above any real text's average, so what lies past it can't fit


@dataclass(frozen=True)
class CompletionPrompt:
    tokens: list[int]
    notice: str  # what was left out to make it fit
    withheld: str  # the prefix's last character, if the model is left to write it again


class CompletionFormat:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._controls = tokenizer.controls
        self.fill_in_middle = {PREFIX, SUFFIX, MIDDLE} <= self._controls.keys()
        self._marks_files = self.fill_in_middle and {REPOSITORY, FILE} <= self._controls.keys()

    def encode(self, completion: Completion, room: int) -> CompletionPrompt:
        """At most `room` tokens. Other files go first, then the text farthest from the cursor."""
        opening = list(self._tokenizer.opening)
        room -= len(opening) + (len((PREFIX, SUFFIX, MIDDLE)) if self.fill_in_middle else 0)
        reach = room * CHARACTERS_PER_TOKEN
        withheld = "" if self.fill_in_middle else _start_of_next_token(completion.prefix)
        before = completion.prefix.replace("\r\n", "\n").removesuffix(withheld)
        after = completion.suffix if self.fill_in_middle else ""
        whole_prefix, whole_suffix = self._encode(before[-reach:]), self._encode(after[:reach])
        prefix, suffix = _cut(whole_prefix, whole_suffix, room)
        lost_start = len(before) > reach or len(prefix) < len(whole_prefix)
        lost_end = len(after) > reach or len(suffix) < len(whole_suffix)

        spare = 0 if lost_start or lost_end else room - len(prefix) - len(suffix)
        files, kept = self._other_files(completion, spare)
        if self.fill_in_middle:
            marks = self._controls
            body = [marks[PREFIX], *prefix, marks[SUFFIX], *suffix, marks[MIDDLE]]
        else:
            body = prefix
        tokens = [*opening, *files, *body] or self.blank_page()
        notice = _notice(lost_start, lost_end, len(completion.context) - kept)
        return CompletionPrompt(tokens, notice, withheld)

    def _other_files(self, completion: Completion, room: int) -> tuple[list[int], int]:
        """Those that fit whole, then the current file's heading. Also returns how many fit."""
        start = (
            [self._controls[REPOSITORY], *self._encode("project\n")] if self._marks_files else []
        )
        heading = self._file(SourceFile(completion.path, ""))
        room -= len(start) + len(heading)
        files, kept = [], 0
        reach = room * CHARACTERS_PER_TOKEN  # bounds the text that is tokenised only to be dropped
        for file in completion.context:
            if (size := len(file.path) + len(file.text)) <= reach:
                reach -= size
                tokens = self._file(SourceFile(file.path, file.text + "\n"))
                if len(tokens) <= room:
                    files += tokens
                    room -= len(tokens)
                    kept += 1
        return [*start, *files, *heading] if kept else [], kept

    def _file(self, file: SourceFile) -> list[int]:
        if self._marks_files:
            return [self._controls[FILE], *self._encode(f"{file.path}\n{file.text}")]
        return self._encode(f"# {file.path}\n{file.text}")

    def blank_page(self) -> list[int]:
        """A model needs one token to start from, and in training a text follows another's end."""
        if END_OF_TEXT in self._controls:
            return [self._controls[END_OF_TEXT]]
        return self._encode("\n")

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text.replace("\r\n", "\n"))


def _start_of_next_token(prefix: str) -> str:
    """A space joins the word after it in one token, and a line break joins the indentation.

    A prompt that ended in either would tell the model that no word, or no indented line, follows.
    """
    if prefix.endswith(" ") and prefix != " ":
        return " "
    return "\n" if prefix.endswith((":\n", "{\n", ":\r\n", "{\r\n")) else ""


def _cut(prefix: list[int], suffix: list[int], room: int) -> tuple[list[int], list[int]]:
    suffix = suffix[: max(room - len(prefix), int(room * SUFFIX_SHARE))]
    excess = max(len(prefix) + len(suffix) - room, 0)
    step = max(room // CUT_STEPS, 1)
    return prefix[excess + -excess % step :], suffix


def _notice(lost_start: bool, lost_end: bool, lost_files: int) -> str:
    losses = {
        "the start of the file": lost_start,
        "the end of the file": lost_end,
        f"{lost_files} of the other files": lost_files,
    }
    lost = " and ".join(name for name, happened in losses.items() if happened)
    return f"The prompt was too long for the model, so it didn't see {lost}." if lost else ""
