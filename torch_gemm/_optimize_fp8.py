"""Runs linear layers and experts in block-scaled fp8.

``optimize(model, fp8=True)`` first marks the modules that it considers. Only those are of this
kind, so a model that never asked for fp8 has none in its report. A gated MLP follows its layers.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from torch_gemm import _optimize_common as common

OPERATOR = "fp8"
BLOCK = 128

# Quantising takes a share of a product's time that grows as 1/M + 1/N + 1/K. It costs less than fp8
# gains from this harmonic mean of the three on. See python -m benchmarks.fp8 --layers.
_LEAST_MEAN = 2160
_MOST_ROWS = 16384  # A layer that needs more to gain is too small.

_MARK = "_torch_gemm_fp8"
_HEAD, _ASKED, _CHANGED = "head", "asked", "changed"
_HEAD_NAMES = ("lm_head", "head", "output", "classifier")
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def mark(model: nn.Module) -> None:
    """Raises, with nothing changed, if a GPU that holds a parameter cannot run fp8."""
    for device in {common.shard(parameter).device for parameter in model.parameters()}:
        torch.ops.mygemm._check_has_fp8(device)
    for head in _heads(model):
        for module in head.modules():
            if isinstance(module, nn.Linear):
                vars(module).setdefault(_MARK, _HEAD)
    for module in model.modules():
        if isinstance(module, nn.Linear) or common.is_experts(module):
            vars(module).setdefault(_MARK, _ASKED)


def matches(module: nn.Module) -> bool:
    return _MARK in vars(module)


def obstacle(module: Any) -> str | None:
    if vars(module)[_MARK] == _HEAD:
        return "is the output head, which stays out of fp8"
    if not common.is_experts(module):
        return common.forward_obstacle(module) or _linear_obstacle(module, in_call=False)
    from torch_gemm import _optimize_experts as experts

    if experts.obstacle(module) or not experts.is_changed(module):
        return f"takes fp8 only through {experts.OPERATOR}"
    return _experts_obstacle(module)


def change(module: nn.Module) -> None:
    vars(module)[_MARK] = _CHANGED
    if isinstance(module, nn.Linear):
        common.replace_forward(module, _forward)


def is_changed(module: nn.Module) -> bool:
    return module.__dict__.get(_MARK) == _CHANGED


def runs_linear(layer: nn.Module, x: Tensor) -> bool:
    if not is_changed(layer) or not _suits_fp8(x) or _linear_obstacle(layer, in_call=True):
        return False
    return _gains(math.prod(x.shape[:-1]), layer._parameters["weight"])


def runs_experts(module: nn.Module, x: Tensor, index: Tensor) -> bool:
    if not is_changed(module) or not _suits_fp8(x) or _experts_obstacle(module):
        return False
    return _gains(index.numel(), module._parameters["down_proj"])


def _suits_fp8(x: Any) -> bool:
    if torch.jit.is_tracing():  # Sizes are tensors there, and the trace could not choose by them.
        return False
    return isinstance(x, Tensor) and not x.is_nested and x.dtype in _DTYPES and x.dim() > 0


def _rows_to_gain(weight: Tensor) -> float:
    """For each of its matrices. It is a power of two, so that a compiled model needs few graphs."""
    n, k = weight.shape[-2:]
    spare = 3 - _LEAST_MEAN * (1 / max(n, 1) + 1 / max(k, 1))
    return 2 ** math.ceil(math.log2(max(_LEAST_MEAN / spare, 1))) if spare > 0 else math.inf


def _gains(rows: int, weight: Any) -> bool:
    """A compiled model gets a graph for each answer. A size that depends on data is large."""
    least = _rows_to_gain(weight) * math.prod(weight.shape[:-2])
    if _is_exporting():  # Its one graph must serve every size that was declared.
        return not statically_known_true(rows < least)
    return not guard_or_false(rows < least) or _is_batch_invariant()


def _is_exporting() -> bool:
    """Dynamo takes PyTorch's function to be true under torch.compile too."""
    return torch.compiler.is_exporting()


def _is_batch_invariant() -> bool:
    """A row's precision may then not depend on the number of rows."""
    return bool(torch.ops.mygemm._is_batch_invariant())


# Dynamo then calls them, and does not trace them. See _eligibility.py.
_is_exporting._dynamo_marked_constant = True  # type: ignore[attr-defined]
_is_batch_invariant._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _forward(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Looks at the layer anew in each call, since anything may have been done to it."""
    if len(args) == 1 and not kwargs and runs_linear(layer, args[0]):
        weight, bias = layer._parameters["weight"], layer._parameters["bias"]
        if common.suits_input(args[0], weight):
            return torch.ops.mygemm._fp8_linear.default(args[0], weight, bias)
    return type(layer).forward(layer, *args, **kwargs)


def _linear_obstacle(layer: Any, in_call: bool) -> str | None:
    if not common.is_plain_linear(layer):
        return "is no plain Linear"
    if common.has_hooks(layer):
        return "has hooks"
    if reason := common.parameters_obstacle(layer, in_call):
        return reason
    return _weight_obstacle(layer._parameters["weight"])


def _experts_obstacle(module: Any) -> str | None:
    if module.has_bias:
        return "has biases, which grouped products in fp8 lack"
    return _weight_obstacle(module._parameters["down_proj"])


def _weight_obstacle(weight: Tensor) -> str | None:
    if _rows_to_gain(weight) > _MOST_ROWS:
        return "is too small to gain from fp8"
    return None if weight.dtype in _DTYPES else f"has weights of {weight.dtype}, too wide for fp8"


def _heads(model: nn.Module) -> Iterator[nn.Module]:
    tied = {id(each.weight) for each in model.modules() if isinstance(each, nn.Embedding)}
    for name, module in model.named_modules():
        get_head = getattr(module, "get_output_embeddings", None)
        if get_head is not None and (head := get_head()) is not None:
            yield head
        if isinstance(module, nn.Linear) and (
            name.removesuffix(".base_layer").rpartition(".")[2] in _HEAD_NAMES
            or id(module._parameters.get("weight")) in tied
        ):
            yield module
