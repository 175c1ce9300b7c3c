"""The trims that a completion goes through, in order."""

from collections.abc import Sequence

from inference.request import Completion
from inference.text.reply import Trim
from inference.text.trims.cursor import Cursor
from inference.text.trims.extent import Extent
from inference.text.trims.indentation import Indentation
from inference.text.trims.loops import LoopTrim
from inference.text.trims.stops import StopStrings
from inference.text.trims.suffix import SuffixTrim

FENCE = "```"  # with it, a chat model leaves the code and starts to talk
PROSE = (".md", ".mdx", ".markdown")


def completion_trims(
    completion: Completion, stops: Sequence[str], markers: Sequence[str]
) -> list[Trim]:
    """markers: what the prompt is built with. Spelled out, one ends a file that has none."""
    cursor = Cursor.between(completion.prefix, completion.suffix, completion.path)
    markers = markers if completion.path.lower().endswith(PROSE) else [*markers, FENCE]
    nearby = cursor.nearby
    trims: list[Trim] = [
        StopStrings([*stops, *(marker for marker in markers if marker not in nearby)]),
        Indentation(cursor),
        LoopTrim(cursor.typed),
    ]
    if not completion.open_ended:
        trims.append(Extent(cursor, completion.n_indent, completion.t_max_predict_ms / 1000))
    return [*trims, SuffixTrim(cursor)]
