"""The typed and documented twin of ``torch.ops.mygemm.linear_cross_entropy``."""

from typing import Literal

import torch
from torch import Tensor


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Returns the cross-entropy of the logits ``x @ weight.T + linear_bias``, in float32.

    The logits are made a chunk of tokens at a time. Where gradients are recorded, ``"mean"`` and
    ``"sum"`` compute them in the forward pass, so evaluate under :func:`torch.no_grad`. The call
    never synchronises, so a CUDA graph can hold it. It has first derivatives, in reverse mode only.

    Args:
        x: (..., H), in float16, bfloat16, float32 or float64. The last gives a float64 loss.
        weight: (V, H), with the dtype of ``x``. Every tensor may have any strides.
        target: (...), each token's class in int64.
        linear_bias: (V), with the dtype of ``x``. A class whose bias is ``-inf`` is ruled out.
        reduction: ``"mean"`` is over the tokens that are not ignored, and ``"none"`` gives a loss
            of the shape of ``target``.
        ignore_index: A target whose token adds nothing to the loss or to any gradient.
        label_smoothing: The share of each target that is spread evenly over all classes.

    Raises:
        RuntimeError: The tensors' shapes, dtypes, devices or layouts do not fit.
        ValueError: An option is not valid.
        IndexError: A target on the CPU is out of range. On a GPU it is a device-side assertion.
    """
    result: Tensor = torch.ops.mygemm.linear_cross_entropy.default(
        x,
        weight,
        target,
        linear_bias=linear_bias,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
    )
    return result
