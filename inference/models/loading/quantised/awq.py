"""AWQ in its GEMM packing, as AutoAWQ writes it."""

from dataclasses import dataclass

from torch import Tensor

from inference.models.loading.quantised.four_bits import (
    WORDS,
    FourBits,
    joined,
    nibbles,
    read_group,
    spread,
)
from inference.models.loading.quantised.scheme import Scheme, but_for, refused
from inference.models.loading.settings import Settings
from inference.models.loading.shards import StoredTensor, Tensors

PLACES = (0, 4, 1, 5, 2, 6, 3, 7)


def read_scheme(settings: Settings) -> Scheme:
    if (bits := settings.count("bits", 4)) != 4:
        raise refused(f"AWQ in {bits} bits")
    for field in ("version", "format", "checkpoint_format"):
        if (packing := settings.text(field, "gemm").lower()) != "gemm":
            raise refused(f"AWQ's {packing} packing")
    if settings.text("backend", "").lower() == "llm-awq":
        raise refused("AWQ's llm-awq packing")
    return but_for(Awq(read_group(settings, "AWQ")), settings, head=settings.flag("lm_head"))


@dataclass(frozen=True)
class Awq(FourBits):
    """AWQ's packing: every tensor is transposed, and a word holds eight rows of codes or zeros."""

    def parts(
        self, tensors: Tensors, module: str, rows: int, columns: int, groups: int
    ) -> dict[str, StoredTensor]:
        words = -(-rows // 8)
        return {
            "codes": tensors.take(f"{module}.qweight", (columns, words), WORDS),
            "scales": tensors.take(f"{module}.scales", (groups, rows)),
            "zeros": tensors.take(f"{module}.qzeros", (groups, words), WORDS),
        }

    def words(self, codes: Tensor, rows: slice) -> Tensor:
        stored = codes[:, rows.start // 8 : -(-rows.stop // 8)].T  # [rows / 8, columns]
        by_column = stored.unflatten(-1, (-1, 8)).movedim(-1, 0).contiguous()
        by_row = joined(spread(by_column, PLACES).transpose(0, 1))  # [8, rows / 8, columns / 8]
        return by_row.transpose(0, 1).flatten(0, 1)[: rows.stop - rows.start]

    def scales_and_zeros(self, parts: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return parts["scales"].T, nibbles(parts["zeros"], PLACES).T
