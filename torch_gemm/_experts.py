"""The typed and documented twin of ``torch.ops.mygemm.experts``."""

from typing import Literal

import torch
from torch import Tensor

from torch_gemm._operators import Activation
from torch_gemm._quantized_weight import QuantizedWeight, arguments

GateActivation = Activation | Literal["clamped_silu"]


def experts(
    x: Tensor,
    gate_up: Tensor | QuantizedWeight,
    down: Tensor | QuantizedWeight,
    index: Tensor,
    weights: Tensor,
    *,
    activation: GateActivation = "silu",
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    interleaved: bool = False,
    limit: float | None = None,
    alpha: float | None = None,
) -> Tensor:
    """Runs a mixture-of-experts layer: the weighted sum of each token's chosen gated MLPs.

    Token ``t`` gets the sum over ``k``, in that order, of ``weights[t, k] * (down[e] @ hidden +
    down_bias[e])``. There ``e`` is ``index[t, k]``, ``hidden`` is ``activation(gate) * up``, and
    ``gate`` and ``up`` are the halves of ``gate_up[e] @ x[t] + gate_up_bias[e]``. The call never
    synchronises, so a CUDA graph can hold it. It has first derivatives, in reverse mode only.

    Args:
        x: (T, H), in float16, bfloat16, float32 or float64. The result has its shape and dtype.
        gate_up: (E, 2I, H), with the gate's rows first. It has the dtype of ``x``, as do ``down``
            and the biases. Every tensor may have any strides.
        down: (E, H, I). Both may instead be a :class:`QuantizedWeight`, which gets no gradient.
        index: (T, top_k), in int32 or int64. A value outside 0..E-1 stands for an expert on
            another rank: it adds nothing, whatever its weight, and that weight's gradient is 0.
        weights: (T, top_k), in any of the four dtypes. Autocast leaves it as it is.
        activation: One of :func:`linear`'s, or ``"clamped_silu"``, the gate of gpt-oss:
            ``(u + 1) * g * sigmoid(alpha * g)``, where ``g = min(gate, limit)`` and
            ``u = clamp(up, -limit, limit)``.
        gate_up_bias: (E, 2I).
        down_bias: (E, H).
        interleaved: Whether the gate's rows are the even ones instead.
        limit: For ``"clamped_silu"`` alone, which needs it.
        alpha: For ``"clamped_silu"`` alone. The default is 1.702.

    Raises:
        RuntimeError: The tensors' shapes, dtypes, devices or layouts do not fit.
        ValueError: An option is not valid.
    """
    result: Tensor
    if isinstance(gate_up, QuantizedWeight) and isinstance(down, QuantizedWeight):
        tensors = (x, *arguments(gate_up), *arguments(down), index, weights)
        result = torch.ops.mygemm._quantized_experts.default(
            *tensors, gate_up_bias, down_bias, activation, interleaved, limit, alpha
        )
        return result
    if isinstance(gate_up, QuantizedWeight) or isinstance(down, QuantizedWeight):
        raise TypeError("gate_up and down must both be quantised, or neither")
    # Under dynamic=True, Dynamo would make a symbol of a default, and fail to share it between two
    # checkpointed layers.
    given = {} if alpha is None else {"alpha": alpha}
    result = torch.ops.mygemm.experts.default(
        x,
        gate_up,
        down,
        index,
        weights,
        activation=activation,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        interleaved=interleaved,
        limit=limit,
        **given,
    )
    return result
