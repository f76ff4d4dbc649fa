"""Layers that run this project's kernels whether or not routing is on."""

import warnings
from typing import Any, TypeVar, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_gemm import _fused_guard
from torch_gemm._eligibility import is_dense, suits_operator
from torch_gemm._operators import Activation, Precision

__all__ = ["Linear", "convert"]

_Model = TypeVar("_Model", bound=torch.nn.Module)


class Linear(torch.nn.Linear):
    """:class:`torch.nn.Linear`, with its parameters and ``state_dict``, on ``torch_gemm.linear``.

    ``activation`` and ``precision`` are that function's options. What the operator does not take,
    such as a nested input, a quantised weight or an export to ONNX, goes through ``F.linear`` and
    then the activation.

    .. warning::
        With an ``activation`` the layer is no longer ``x @ weight.T + bias``, though it is still a
        ``torch.nn.Linear``. Code that folds something into its weight, or reads the weight in
        place of calling the layer, changes the output. Merging a peft (LoRA) adapter is refused,
        but ``fuse_linear_bn_eval`` and the like cannot be detected. Give them a layer without one.
    """

    # TorchScript has no type for a Literal, but takes its value as a constant.
    __constants__ = [*torch.nn.Linear.__constants__, "activation", "precision"]  # noqa: RUF012

    activation: Activation | None = None
    precision: Precision | None = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        activation: Activation | None = None,
        precision: Precision | None = None,
    ) -> None:
        _check_choice("activation", activation, Activation)
        _check_choice("precision", precision, Precision)
        super().__init__(in_features, out_features, bias, device, dtype)
        self.activation = activation
        self.precision = precision

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias  # Once, since a parametrization computes them.
        if not torch.jit.is_scripting():
            if suits_operator(input, weight, bias):
                # Leaving out the typed twin saves much of the time that the check takes.
                return torch.ops.mygemm.linear.default(
                    input, weight, bias, activation=self.activation, precision=self.precision
                )
        # A script cannot see subclasses or an export, so it takes the operator only if it must.
        elif self.precision is not None and is_dense(input) and is_dense(weight):
            return torch.ops.mygemm.linear(
                input, weight, bias, activation=self.activation, precision=self.precision
            )
        result = F.linear(input, weight, bias)
        return result if self.activation is None else _activate(result, self.activation)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "activation" and value is not None:
            _fused_guard.watch(Linear)
        elif name == "qconfig":
            _meet_quantiser(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.activation is not None:
            _fused_guard.watch(Linear)

    def extra_repr(self) -> str:
        options = {"activation": self.activation, "precision": self.precision}
        given = (f"{name}={value!r}" for name, value in options.items() if value)
        return ", ".join([super().extra_repr(), *given])


def convert(model: _Model, *, precision: Precision | None = None) -> _Model:
    """Makes each :class:`torch.nn.Linear` in ``model`` a :class:`Linear`, and returns ``model``.

    Only a layer's class changes. It stays the same object, so its parameters, their ties, its hooks
    and any optimizer carry on. Subclasses of ``torch.nn.Linear`` are left alone, since they may
    compute anything, and so are layers whose weight handles ``F.linear`` itself, as quantised
    tensors do.
    """
    _check_choice("precision", precision, Precision)
    for module in model.modules():
        if type(module) is torch.nn.Linear and not _intercepts_functions(module.weight):
            module.__class__ = Linear
            module.precision = precision  # type: ignore[assignment]
    return model


def _activate(x: Tensor, activation: str) -> Tensor:
    if activation == "relu":
        return F.relu(x)
    if activation == "gelu":
        return F.gelu(x)
    if activation == "gelu_tanh":
        return F.gelu(x, approximate="tanh")
    if activation == "silu":
        return F.silu(x)
    raise ValueError(f"activation must be None, relu, gelu, gelu_tanh or silu, not {activation}")


def _meet_quantiser(layer: torch.nn.Module) -> None:
    """torch.ao gives each module a ``qconfig``, and then swaps those whose exact class it knows."""
    if type(layer) is not Linear:
        return
    if layer.qconfig is None:
        warnings.warn(
            "torch.ao leaves a torch_gemm.nn.Linear in floating point where only torch.nn.Linear "
            "is named. To quantise it, name both classes, or quantise before converting.",
            stacklevel=3,
        )
    elif layer.activation is not None:
        warnings.warn(
            f"torch.ao leaves a torch_gemm.nn.Linear with activation={layer.activation!r} in "
            "floating point, since its quantised layers lack the activation.",
            stacklevel=3,
        )
    else:
        layer.__class__ = torch.nn.Linear  # type: ignore[assignment]


def _intercepts_functions(weight: Tensor) -> bool:
    kind = type(weight)
    return kind is not Tensor and kind.__torch_function__ != torch.nn.Parameter.__torch_function__


def _check_choice(name: str, value: str | None, choices: object) -> None:
    if value is not None and value not in get_args(choices):
        raise ValueError(f"{name} must be None or one of {get_args(choices)}, not {value!r}")
