"""Renders a checkpoint's own chat template as `transformers` does."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from inference.errors import InferenceError
from inference.models.loading.settings import Settings, damaged, read_text
from inference.request import TEMPLATE_OPTIONS

Turn = dict[str, Any]  # a message as a template takes it, with all that a user wrote shielded


class ChatTemplate:
    def __init__(self, folder: Path) -> None:
        config = Settings.read(folder / "tokenizer_config.json", optional=True)
        older = Settings.read(folder / "special_tokens_map.json", optional=True)
        self.named_tokens = _named_tokens(older) | _named_tokens(config)  # such as eos_token
        path = folder / "chat_template.jinja"
        self.source = source = read_text(path) if path.exists() else _default_template(config)
        try:
            self._template = _environment().from_string(source) if source else None
        except TemplateSyntaxError as error:
            problem = f"has a chat template with an error at line {error.lineno}: {error.message}"
            raise damaged(path if path.exists() else config.path, problem) from None

    def render(
        self,
        turns: Sequence[Turn],
        tools: Sequence[Any] = (),
        *,
        reasoning: bool = False,
        ask: bool = True,
    ) -> str:
        """Returns a conversation's markup. With `ask`, it ends where a new reply's text begins."""
        if self._template is None:
            raise InferenceError(
                "no_chat_template",
                "This model has no chat template. Ask for a completion, or use an instruct model.",
            )
        try:
            return self._template.render(
                messages=list(turns),
                tools=list(tools) or None,
                documents=None,
                add_generation_prompt=ask,
                **dict.fromkeys(TEMPLATE_OPTIONS, reasoning),
                **self.named_tokens,
            )
        except Exception as error:  # a template is a program, and may fail in any way
            problem = str(error).encode(errors="replace").decode()
            raise InferenceError(
                "invalid_request", f"The model's chat template refused these messages: {problem}"
            ) from None


def _named_tokens(settings: Settings) -> dict[str, str]:
    spellings = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in settings.values.items()
        if name.endswith("_token")
    }
    return {name: text for name, text in spellings.items() if isinstance(text, str)}


def _default_template(config: Settings) -> str:
    named = config.get("chat_template")
    if not isinstance(named, list):
        return config.text("chat_template", "")
    entries = (Settings(config.path, entry) for entry in named if isinstance(entry, dict))
    return next((entry.text("template") for entry in entries if entry.get("name") == "default"), "")


class _GenerationTag(Extension):
    """Accepts `{% generation %}`, which marks replies for training and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (as the base class declares it)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment() -> ImmutableSandboxedEnvironment:
    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    def tojson(value: Any, **options: Any) -> str:
        """Dumps JSON without Jinja's HTML escapes, or ASCII ones, which would undo the shield."""
        return json.dumps(value, **{**options, "ensure_ascii": False})

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.now().astimezone().strftime(form)
    return environment
