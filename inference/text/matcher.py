"""Compiles grammars with llguidance, and follows a reply through one."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from inference.engines.token_set import TokenSet
from inference.errors import InferenceError
from inference.text.grammar import refusal
from inference.text.lru import LruCache
from inference.text.tokenizer import Tokenizer

CACHED_GRAMMARS = 32
COMPILING_THREADS = 2
STACK_BYTES = 128 << 20  # of each. Only what a schema needs is ever touched
_CONTROL_MARK = b"\xff"  # to llguidance, a token that begins with this byte is not text
# An object takes four items for each optional property.
_LIMITS = LLParserLimits(max_items_in_row=10_000, verbose_errors=False)


class GrammarMatcher:
    """The Constraint that holds a reply to a grammar, and forces an end token where that ends."""

    def __init__(self, inner: LLMatcher, end_token: int) -> None:
        self._inner = inner
        self._end_token = end_token
        self._forced: deque[int] = deque()
        self._find_forced()

    def advance(self, token: int) -> bool:
        if self._forced:
            if token != self._forced[0]:
                return False
            self._forced.popleft()
            self._inner.consume_token(token)
        elif not self._inner.try_consume_tokens([token]):
            self._check()
            return False
        if not self._forced:
            self._find_forced()
        return True

    def allowed(self) -> TokenSet:
        if self._forced:
            return TokenSet.of([self._forced[0]])
        mask = TokenSet(self._inner.compute_bitmask())
        self._check()
        return mask

    def forced(self) -> Sequence[int]:
        return self._forced

    def _find_forced(self) -> None:
        if self._inner.is_stopped():
            self._check()
            self._forced.append(self._end_token)
        else:
            self._forced.extend(self._inner.compute_ff_tokens())

    def _check(self) -> None:
        """Raises if the matcher has failed, since it would then allow an end token as if valid."""
        if self._inner.is_error():
            problem = self._inner.get_error()
            raise refusal("no text fits it" if problem.startswith("NoExtension") else problem)


class GrammarCompiler:
    """Compiles grammars for one model, on threads that leave the worker free to serve others.

    Nothing is shared between owners, since a quick answer would tell what another had sent.
    """

    def __init__(self, tokenizer: Tokenizer, vocab: int, end_tokens: Collection[int]) -> None:
        """Builds the vocabulary. That holds the GIL for up to a second, so do it before serving."""
        self._tokenizer: LLTokenizer | None = None
        if end_tokens:
            vocabulary = TokenizerWrapper(_Vocabulary(tokenizer, vocab, min(end_tokens)))
            self._tokenizer = LLTokenizer(vocabulary, eos_token=sorted(end_tokens))
        self._threads = ThreadPoolExecutor(COMPILING_THREADS, "grammar")
        self._compiled = LruCache[tuple[str, str], LLMatcher](CACHED_GRAMMARS)

    def compile(self, owner: str, write: Callable[[], str]) -> Future[GrammarMatcher]:
        """Starts to compile the grammar that `write` returns. It may fail with `InferenceError`."""
        usual = threading.stack_size(STACK_BYTES)  # a thread may start here
        try:
            return self._threads.submit(lambda: self._matcher(owner, write()))
        finally:
            threading.stack_size(usual)

    def _matcher(self, owner: str, grammar: str) -> GrammarMatcher:
        if not self._tokenizer:
            raise InferenceError(
                "invalid_request",
                "This model has no token that ends a reply, which tools and response_format need. "
                "Use an instruct model.",
            )
        start = self._compiled.get((owner, grammar))
        if not start:
            start = LLMatcher(self._tokenizer, grammar, log_level=0, limits=_LIMITS)
            # This finds more faults. It also finds the first forced text without Python's lock.
            start.compute_bitmask()
        matcher = GrammarMatcher(start.deep_copy(), self._tokenizer.eos_token)
        self._compiled.put((owner, grammar), start)
        return matcher


class _Vocabulary:
    """Adapts our tokenizer to llguidance, so that only a grammar can ask for a control token."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, vocab: int, end_token: int) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = end_token
        self.tokens = [
            tokenizer.token_bytes(token) or b"%b<[%d]>" % (_CONTROL_MARK, token)
            for token in range(vocab)
        ]
        self._by_byte = {text[0]: token for token, text in enumerate(self.tokens) if len(text) == 1}

    def __call__(self, utf8: bytes) -> list[int]:
        """Returns the tokens of a forced text, byte by byte if the tokenizer would change it."""
        tokens = self._tokenizer.encode_continuation(utf8.decode())
        if b"".join(self.tokens[token] for token in tokens) == utf8:
            return tokens
        return [self._by_byte[byte] for byte in utf8 if byte in self._by_byte]
