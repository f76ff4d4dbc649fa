"""Whether a step gives the same loss, gradients or output with routing as without."""

import dataclasses
import math

import torch
from torch import Tensor

# Of each tensor's norm. In bfloat16 a sum taken in another order rounds another way, and the layers
# pass that on. The float32 limit is below what TF32 products would give.
_LIMITS = {torch.bfloat16: 4e-2, torch.float16: 1e-2, torch.float32: 1e-4}
# A loss is a mean over many tokens, so rounding moves it far less.
_LOSS_SHARE = 1 / 32
#: Rounding decides a router's near ties. If a share f of its choices flips, the gradients move by
#: about the root of 2f, which is 0.2 for one choice in fifty.
FLIPPED_ROUTING_LIMIT = 0.5


@dataclasses.dataclass(frozen=True)
class Difference:
    tensor: str
    relative: float
    limit: float

    @property
    def acceptable(self) -> bool:
        return self.relative <= self.limit

    def __str__(self) -> str:
        verdict = "match" if self.acceptable else "WRONG"
        return f"{verdict}: {self.relative:.1e} in {self.tensor} (limit {self.limit:.0e})"


def worst_difference(
    ours: dict[str, Tensor],
    reference: dict[str, Tensor],
    dtype: torch.dtype,
    limit: float | None = None,
) -> Difference:
    """The tensor that is nearest to its limit, or furthest beyond it.

    `limit` replaces the dtype's own for all but the loss.
    """
    differences = [
        Difference(
            name,
            _relative(ours[name], expected) if name in ours else math.inf,
            _LIMITS[dtype] * _LOSS_SHARE if name == "loss" else limit or _LIMITS[dtype],
        )
        for name, expected in reference.items()
    ]
    return max(differences, key=lambda difference: difference.relative / difference.limit)


def _relative(value: Tensor, expected: Tensor) -> float:
    """Infinite for a NaN, and for a reference of zeros, which would prove nothing."""
    expected = expected.float()
    relative = ((value - expected).norm() / expected.norm()).item()
    return math.inf if math.isnan(relative) else relative
