"""Runs linear layers and experts in block-scaled fp8.

``optimize(model, fp8=True)`` first marks the modules that it considers. Only those are of this
kind, so a model that never asked for fp8 has none in its report. A gated MLP follows its layers.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import guard_or_false

from torch_gemm import _optimize_common as common

OPERATOR = "fp8"
BLOCK = 128

# Below these, quantising costs more than the products gain. See python -m benchmarks.fp8 --layers.
_LEAST_TOKENS = 1024
_LEAST_SIDE = 1024
_LEAST_AREA = 2048 * 2048
_LEAST_EXPERT_WIDTH = 1024
_LEAST_EXPERT_HIDDEN = 2048

_MARK = "_torch_gemm_fp8"
_HEAD, _ASKED, _CHANGED = "head", "asked", "changed"
_HEAD_NAMES = ("lm_head", "head", "output", "classifier")
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_TOO_SMALL = "is too small to gain from fp8"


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
    return is_changed(layer) and _suits_call(x) and not _linear_obstacle(layer, in_call=True)


def runs_experts(module: nn.Module, x: Tensor) -> bool:
    return is_changed(module) and _suits_call(x) and not _experts_obstacle(module)


def _suits_call(x: Any) -> bool:
    """A compiled model gets a graph for each answer. A size that depends on data is large."""
    if not isinstance(x, Tensor) or x.is_nested or x.dtype not in _DTYPES or x.dim() == 0:
        return False
    return not guard_or_false(x.shape[:-1].numel() < _LEAST_TOKENS) or _is_batch_invariant()


def _is_batch_invariant() -> bool:
    """A row's precision may then not depend on the number of rows."""
    return not torch.compiler.is_exporting() and torch.ops.mygemm._is_batch_invariant()


# Dynamo then calls it, and does not trace it. See _eligibility.py.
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
    weight = layer._parameters["weight"]
    n, k = weight.shape
    if min(n, k) < _LEAST_SIDE or n * k < _LEAST_AREA:
        return _TOO_SMALL
    return _dtype_obstacle(weight)


def _experts_obstacle(module: Any) -> str | None:
    down = module._parameters["down_proj"]
    hidden, width = (down.shape[2], down.shape[1]) if module.is_transposed else down.shape[1:]
    if hidden < _LEAST_EXPERT_HIDDEN or width < _LEAST_EXPERT_WIDTH:
        return _TOO_SMALL
    if module.has_bias:
        return "has biases, which grouped products in fp8 lack"
    return _dtype_obstacle(down)


def _dtype_obstacle(weight: Tensor) -> str | None:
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
