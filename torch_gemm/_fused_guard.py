"""Guards a fused layer against code that takes any ``torch.nn.Linear`` for ``x @ W.T + b``.

A layer cannot see who reads its weight, but most such code first makes it a submodule or puts
another in its place, and PyTorch has a hook for both.
"""

import functools
import warnings
from typing import NoReturn

import torch
from torch.nn import Module

_REMEDY = "Use a layer without `activation`, followed by an activation module."


@functools.cache
def watch(layer_class: type) -> None:
    """Starts with the first fused layer, so that a program without one has no hook."""

    def activation_of(module: Module | None) -> str | None:
        return getattr(module, "activation", None) if isinstance(module, layer_class) else None

    def on_registration(parent: Module, name: str, child: Module | None) -> None:
        if not isinstance(child, Module):
            return
        while name == "base_layer" and isinstance(inner := getattr(child, name, None), Module):
            child = inner  # peft's adapters nest.
        if activation := activation_of(child):
            _guard_parent(parent, name, activation)
        elif name in parent._modules and activation_of(parent._modules[name]):
            _check_replacement(name, parent._modules[name], child)

    torch.nn.modules.module.register_module_module_registration_hook(on_registration)


def _guard_parent(parent: Module, name: str, activation: str) -> None:
    layer = f"a torch_gemm.nn.Linear with activation={activation!r}"
    if isinstance(parent, torch.nn.TransformerEncoderLayer) and name in ("linear1", "linear2"):
        # Its fast path reads the weights and never calls the layers. This is what it sets itself
        # for an activation that the fast path lacks.
        parent.activation_relu_or_gelu = 0
    elif isinstance(parent, torch.nn.MultiheadAttention) and name == "out_proj":
        raise ValueError(
            f"out_proj cannot be {layer}: MultiheadAttention reads its weight and never calls it, "
            "so the activation would not run. Apply the activation to the attention's output."
        )
    elif name == "base_layer" and _is_adapter_around_layer(parent):
        # Unmerged, such an adapter is a sound model that programs may have trained, so it stays.
        parent.merge = functools.partial(_refuse_merge, layer)  # type: ignore[assignment]
        warnings.warn(
            f"peft takes {layer} for a plain layer. An adapter acts after the activation and "
            "cannot be merged, and a method that works on the weight, such as PiSSA or HRA, "
            f"changes the output. {_REMEDY}",
            stacklevel=1,
        )


def _is_adapter_around_layer(module: Module) -> bool:
    """By name, since peft is optional. The two exceptions act before the activation."""
    kinds = {kind.__name__ for kind in type(module).__mro__}
    return "BaseTunerLayer" in kinds and kinds.isdisjoint({"ParamWrapper", "OFTLayer"})


def _refuse_merge(layer: str, *arguments: object, **options: object) -> NoReturn:
    raise RuntimeError(
        f"An adapter cannot be merged into {layer}: that would move it before the activation, and "
        f"change the output. Leave it unmerged, or train it anew. {_REMEDY}"
    )


def _check_replacement(name: str, old: Module | None, new: Module) -> None:
    """Quantisers put a kind of Linear of their own in a layer's place.

    So may a program that has seen to the activation, and therefore this only warns.
    """
    kind = type(new)
    converted = "Linear" in kind.__name__ and kind is not torch.nn.Linear
    wraps = any(module is old for module in new.modules())
    if converted and not hasattr(new, "activation") and not wraps:
        warnings.warn(
            f"{kind.__module__}.{kind.__name__} replaces {name!r}, a torch_gemm.nn.Linear with an "
            f"activation, and does not apply that activation. {_REMEDY}",
            stacklevel=1,
        )
