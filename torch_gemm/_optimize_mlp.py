"""Runs gated MLPs on our operator.

Many modules have these submodules and compute something else. So a class's forward is run once on
symbols, and the formula that comes out must be the operator's.
"""

import functools
from dataclasses import dataclass
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from torch_gemm import _optimize_common as common
from torch_gemm import _optimize_fp8 as fp8
from torch_gemm._optimize_activations import UNKNOWN_ACTIVATION, activation_of

OPERATOR = "torch_gemm.gated_mlp"

_APART = ("gate_proj", "up_proj", "down_proj")
_JOINED = ("gate_up_proj", "down_proj")

#: The names of the linear layers, and the activation's.
_Layout = tuple[tuple[str, ...], str]


def matches(module: nn.Module) -> bool:
    return any(all(name in module._modules for name in names) for names in (_APART, _JOINED))


def obstacle(module: Any) -> str | None:
    layout = _layout(type(module).forward)
    if reason := common.forward_obstacle(module) or _obstacle(module, layout, in_call=False):
        return reason
    layers = [module._modules[name] for name in layout[0]] if layout else []
    in_fp8 = [fp8.is_changed(layer) and not fp8.obstacle(layer) for layer in layers]
    if any(in_fp8) and not (all(in_fp8) and _has_whole_blocks(module)):
        return "calls its layers: fused fp8 needs them all, and a width that is a multiple of 128"
    return None


def change(module: nn.Module) -> None:
    common.replace_forward(module, _forward)


is_changed = common.has_our_forward


def _forward(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Looks at the module anew in each call, since anything may have been done to it."""
    own_forward = type(module).forward
    layout = _layout(own_forward)
    if layout and len(args) == 1 and not kwargs and not _obstacle(module, layout, in_call=True):
        names, activation = layout
        layers = [module._modules[name] for name in names]
        weights = [layer._parameters["weight"] for layer in layers]
        x, is_joined = args[0], len(names) == len(_JOINED)
        if common.suits_input(x, weights[0]):
            function = activation_of(module, activation)
            in_fp8 = [fp8.runs_linear(layer, x) for layer in layers]
            if not any(in_fp8):
                gate, up = weights[0].chunk(2) if is_joined else weights[:2]
                return torch.ops.mygemm.gated_mlp.default(
                    x, gate, up, weights[-1], activation=function
                )
            if all(in_fp8) and _has_whole_blocks(module):
                return torch.ops.mygemm._fp8_gated_mlp.default(
                    x,
                    weights[0],
                    None if is_joined else weights[1],
                    weights[-1],
                    activation=function,
                )
    return own_forward(module, *args, **kwargs)


def _has_whole_blocks(module: Any) -> bool:
    """No block of scales may span the gate and up."""
    return module._modules["down_proj"]._parameters["weight"].shape[1] % fp8.BLOCK == 0


def _obstacle(module: Any, layout: _Layout | None, in_call: bool) -> str | None:
    if layout is None:
        return "has a forward that is not just down(activation(gate(x)) * up(x))"
    names, activation = layout
    dtype = None
    for name in names:
        if reason := common.linear_obstacle(module, name, in_call):
            return reason
        parameters = module._modules[name]._parameters
        if parameters["bias"] is not None:
            return f"has a bias in {name}"
        if dtype is not None and parameters["weight"].dtype != dtype:
            return "has weights of several dtypes"
        dtype = parameters["weight"].dtype
    return None if activation_of(module, activation) else UNKNOWN_ACTIVATION


@dataclass(frozen=True)
class _Symbol:
    """Stands for a tensor, and can do only what a gated MLP does with one."""

    operation: str
    operands: object = None

    def __mul__(self, other: object) -> "_Symbol":
        return _Symbol("*", frozenset((self, other)))

    def chunk(self, chunks: int, dim: int = 0) -> list["_Symbol"]:
        return [_Symbol("chunk", (self, index, chunks, dim)) for index in range(chunks)]


def _layout(forward: object) -> _Layout | None:
    return _trace(forward)


# Dynamo then calls it, and does not trace it. See _eligibility.py.
_layout._dynamo_marked_constant = True  # type: ignore[attr-defined]


@functools.cache
def _trace(forward: object) -> _Layout | None:
    if not isinstance(forward, FunctionType) or forward.__closure__:
        return None
    # Code that names nothing else reads no setting or global, so one trace holds for every call.
    mentioned = set(forward.__code__.co_names)
    names = _JOINED if _JOINED[0] in mentioned else _APART
    others = mentioned - {*names, "chunk"}
    if len(others) != 1 or forward.__code__.co_argcount != 2 or forward.__kwdefaults__:
        return None
    (activation,) = others
    layers = {name: functools.partial(_Symbol, name) for name in (*names, activation)}

    x = _Symbol("x")
    *projections, down = (layers[name] for name in names)
    gate, up = projections[0](x).chunk(2, -1) if names is _JOINED else (p(x) for p in projections)
    try:
        formula = forward(SimpleNamespace(**layers), x)
    except Exception:  # It did something that a symbol cannot.
        return None
    return (names, activation) if formula == down(layers[activation](gate) * up) else None
