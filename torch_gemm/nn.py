"""Layers that run this project's kernels whether or not routing is on."""

from typing import TypeVar, get_args

import torch
from torch import Tensor

from torch_gemm._operators import Activation, Precision, linear

__all__ = ["Linear", "convert"]

_Model = TypeVar("_Model", bound=torch.nn.Module)


class Linear(torch.nn.Linear):
    """:class:`torch.nn.Linear`, with its parameters and ``state_dict``, on :func:`linear`.

    ``activation`` and ``precision`` are that function's options.
    """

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
        return linear(
            input, self.weight, self.bias, activation=self.activation, precision=self.precision
        )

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


def _intercepts_functions(weight: Tensor) -> bool:
    kind = type(weight)
    return kind is not Tensor and kind.__torch_function__ != torch.nn.Parameter.__torch_function__


def _check_choice(name: str, value: str | None, choices: object) -> None:
    if value is not None and value not in get_args(choices):
        raise ValueError(f"{name} must be None or one of {get_args(choices)}, not {value!r}")
