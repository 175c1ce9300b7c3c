"""The one request type. Every front translates to it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sampling:
    """How a token is chosen from the logits. The defaults are greedy."""

    temperature: float = 0.0
    top_k: int = 0  # 0 keeps every token
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    seed: int = 0


@dataclass(frozen=True)
class SourceFile:
    path: str
    text: str


@dataclass(frozen=True)
class Completion:
    """Write what belongs between `prefix` and `suffix`."""

    prefix: str
    suffix: str = ""
    path: str = ""
    context: tuple[SourceFile, ...] = ()
    open_ended: bool = False  # it may go on past the cursor's line or block, up to the suffix
    # Unless it is open-ended:
    n_indent: int = 0  # it ends before a line with fewer leading spaces and tabs than this
    t_max_predict_ms: float = 0  # it ends at the first line break this long after its first token


@dataclass(frozen=True)
class Raw:
    """Continue a prompt that the client has templated. Nothing is healed, cut or trimmed."""

    content: str | tuple[int, ...]  # a text whose control tokens count as such, or token ids


@dataclass(frozen=True)
class Message:
    role: str
    content: str


@dataclass(frozen=True)
class Chat:
    """Write the assistant's next message."""

    messages: tuple[Message, ...]


@dataclass(frozen=True)
class Edit:
    """Write `text` again, changed as `instruction` says. The reply is the new text alone."""

    text: str
    instruction: str
    path: str = ""


Prompt = Completion | Raw | Chat | Edit


@dataclass(frozen=True)
class Request:
    """One generation. A setting left at None takes the model's or the prompt kind's default."""

    id: str  # unique across the installation, so never the id that a websocket client picked
    owner: str  # KV caches are reused only among one owner's requests
    prompt: Prompt
    seed: int
    max_tokens: int | None = None  # 0 only reads the prompt into the cache
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    prediction: str = ""  # a text to draft from; for an edit, the original unless one is given
    front: str = ""  # where it came in: websocket, openai, infill, lsp, agent or benchmark
    model: str = ""  # only a worker with this model may take it. Empty means any
    drafts: bool = True
    worker: str = ""  # only this worker may take it, when it has nothing else to do

    @property
    def urgent(self) -> bool:
        """Whether a typist waits for it. Then it goes before other work, and interrupts that."""
        return isinstance(self.prompt, Completion | Raw) and self.front != "agent"
