"""Which of our activations a module of a transformers model has."""

import torch.nn.functional as F
from torch import nn
from transformers import activations

from torch_gemm._operators import Activation
from torch_gemm._optimize_common import has_hooks

UNKNOWN_ACTIVATION = "has an activation that is unknown or has hooks"

_ACTIVATIONS: dict[type, Activation] = {
    activations.SiLUActivation: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
    nn.SiLU: "silu",
    nn.ReLU: "relu",
}


def activation_of(module: nn.Module, name: str) -> Activation | None:
    activation = module._modules.get(name)
    if activation is None:
        return "silu" if getattr(module, name, None) is F.silu else None
    return None if has_hooks(activation) else _ACTIVATIONS.get(type(activation))
