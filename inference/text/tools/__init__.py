"""The dialects in which models write tool calls, a file for each family."""

from inference.text.tools.dialect import Dialect
from inference.text.tools.granite import GraniteList
from inference.text.tools.mistral import MistralList, MistralNamed
from inference.text.tools.qwen_coder import QwenCoderXml
from inference.text.tools.tagged import TaggedJson

# The first is also taught to a model whose template has no tools, or has them in another dialect.
DIALECTS: tuple[Dialect, ...] = (
    TaggedJson(),
    QwenCoderXml(),
    GraniteList(),
    MistralList(),
    MistralNamed(ids=False),
    MistralNamed(ids=True),
)
