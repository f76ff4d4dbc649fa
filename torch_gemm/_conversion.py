"""Which modules can take quantised weights, and how one becomes a quantised layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from torch_gemm._eligibility import is_plain
from torch_gemm._optimize_common import is_experts
from torch_gemm._quantized_layers import Part, QuantizedExperts, QuantizedLinear, assemble
from torch_gemm._weight_formats import Unpacked
from torch_gemm.nn import Linear

PROJECTIONS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))
"""What checkpoints call an expert's three matrices."""


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from None


def obstacle(module: Any) -> str | None:
    """Why the module cannot take quantised weights, or None."""
    kind = type(module)
    if kind is nn.Linear or (kind is Linear and module.activation is None) or _is_conv1d(module):
        is_parameter = "weight" in module._parameters and is_plain(module.weight)
        return None if is_parameter else "has a weight that is no plain parameter"
    if is_experts(module):
        from torch_gemm import _optimize_experts

        return _optimize_experts.obstacle(module)
    return f"is a {kind.__name__}, not a linear layer or a layer of experts"


def float_weights(module: Any) -> dict[str, Tensor]:
    """By name, as views (N, K) or (E, N, K)."""
    names = ("gate_up_proj", "down_proj") if is_experts(module) else ("weight",)
    is_transposed = module.is_transposed if is_experts(module) else _is_conv1d(module)
    weights = {name: getattr(module, name).detach() for name in names}
    return {name: weight.mT if is_transposed else weight for name, weight in weights.items()}


def parts_of(module: Any, model: nn.Module) -> list[Part]:
    weights = float_weights(module)
    if not is_experts(module):
        n, k = weights["weight"].shape
        return [Part("", (n, k))]
    count, hidden, width = weights["down_proj"].shape
    gates, ups = slice(width), slice(width, None)
    if not module.is_concatenated:
        gates, ups = slice(0, None, 2), slice(1, None, 2)
    gate, up, down = _projections(model)
    return [
        part
        for expert in range(count)
        for part in (
            Part(f"{expert}.{gate}.", (width, hidden), "gate_up_proj", expert, gates),
            Part(f"{expert}.{up}.", (width, hidden), "gate_up_proj", expert, ups),
            Part(f"{expert}.{down}.", (hidden, width), "down_proj", expert),
        )
    ]


def convert(module: Any, parts: Sequence[Part], read: Callable[[Part], Unpacked]) -> None:
    """The module changes only once its new weights are made, which may fail."""
    weights = assemble(parts, read, getattr(module, parts[0].weight).dtype)
    if is_experts(module):
        from torch_gemm import _optimize_experts

        module.options = _optimize_experts.gate_options(module)
        QuantizedExperts.adopt(module, parts, weights)
    else:
        module.out_features, module.in_features = parts[0].shape
        QuantizedLinear.adopt(module, parts, weights)


def _is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer."""
    kind = type(module)
    return (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")


def _projections(model: Any) -> tuple[str, str, str]:
    """Those of the model's own checkpoints."""
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    model_type = getattr(getattr(model, "config", None), "model_type", "")
    conversions = get_checkpoint_conversion_mapping(model_type) or ()
    return PROJECTIONS[any(".w1." in name for each in conversions for name in each.source_patterns)]
