"""Formulas for ``torch.utils.flop_counter``. As for aten's products, only the product counts."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from torch_gemm._lazy import after_import

Shape = Sequence[int]


def register() -> None:
    """Waits for the counter's module, which imports Triton."""
    after_import("torch.utils.flop_counter", _register_formulas)


def _register_formulas() -> None:
    from torch.utils.flop_counter import register_flop_formula

    # matmul and the linear layers are made of these, and so is every backward pass.
    formulas: dict[str, Any] = {
        "mm": _product,
        "bmm": _product,
        "addmm": _product_after_c,
        "baddbmm": _product_after_c,
        "scaled_mm": _product,
        "symmetric_mm": _product,
        "grouped_mm": _grouped_product,
        "scaled_grouped_mm": _grouped_product,
        "_mm_activation": _product,
        "_gated_mm": _two_products,
        "_mm_activation_forward": _product_of_operands,
        "_gated_mm_forward": _two_products_of_operands,
        "_backward_through_gate": _product_of_operands,
        "_gated_weight_gradients": _gated_weight_gradients,
        "_cross_entropy_sums": _cross_entropy_sums,
        "experts": _experts,
        "_experts_forward": _experts,
        "_experts_backward": _experts_backward,
        "_fp8_gated_mm": _fp8_gated_product,
        "_fp8_experts": _experts,
        "_fp8_experts_forward": _experts,
        "quantized_linear": _product,
        "_quantized_linear_backward": _quantized_linear_backward,
        "_quantized_experts": _quantized_experts,
        "_quantized_experts_forward": _quantized_experts,
        "_quantized_experts_backward": _quantized_experts_backward,
        "_matmul_into": _product_into,
    }
    for name, formula in formulas.items():
        register_flop_formula(getattr(torch.ops.mygemm, name))(formula)


def _product(a: Shape, *others: object, out_shape: Shape, **options: object) -> int:
    return 2 * prod(out_shape) * a[-1]


def _product_after_c(c: Shape, a: Shape, b: Shape, *, out_shape: Shape, **options: object) -> int:
    return _product(a, out_shape=out_shape)


def _two_products(a: Shape, *others: object, out_shape: Shape, **options: object) -> int:
    return 2 * _product(a, out_shape=out_shape)


def _product_of_operands(a: Shape, b: Shape, *others: object, **options: object) -> int:
    return 2 * prod(a) * b[-1]


def _two_products_of_operands(a: Shape, b: Shape, *others: object, **options: object) -> int:
    return 2 * _product_of_operands(a, b)


def _gated_weight_gradients(factors: Shape, x: Shape, *others: object, **options: object) -> int:
    return _product_of_operands(factors, x)


def _fp8_gated_product(x: Shape, _: Shape, gate_up: Shape, *others: Any, **options: object) -> int:
    return 2 * prod(x) * gate_up[0]


def _cross_entropy_sums(x: Shape, weight: Shape, *others: Any, **options: object) -> int:
    """One product for the logits, and one each for the gradients of `x` and `weight`."""
    wanted: Sequence[bool] = others[-1]
    return 2 * prod(x) * weight[0] * (1 + wanted[0] + wanted[1])


def _grouped_product(a: Shape, b: Shape, *others: object, **options: object) -> int:
    """The groups share out one axis. All of it counts, since the offsets cannot be read here."""
    batch = a[0] if len(a) == len(b) == 3 else 1
    return 2 * batch * a[-2] * a[-1] * b[-1]


def _experts(
    x: Shape, gate_up: Shape, down: Shape, index: Shape, *others: object, **options: object
) -> int:
    """Every choice counts, since the indices cannot be read here."""
    return 2 * prod(index) * (prod(gate_up[1:]) + prod(down[1:]))


def _experts_backward(grad: Shape, *others: Any, **options: object) -> int:
    """A product with `down`'s shape has half the work of one with `gate_up`'s."""
    factors: Shape = others[6]
    wanted: Sequence[bool] = others[-1]
    x, gate_up, down, weights, gate_up_bias, _ = wanted
    hidden = x or gate_up or weights or gate_up_bias
    return prod(factors) * grad[1] * (hidden + down + 2 * x + 2 * gate_up)


def _quantized_linear_backward(grad: Shape, *others: Any, **options: object) -> int:
    *_, k, _dtype, wanted = others
    return int(2 * prod(grad) * k * wanted[0])


def _quantized_experts(x: Shape, *others: Any, **options: object) -> int:
    """Each stack is eight arguments, of which the sixth and the seventh are N and K."""
    return _experts(x, (1, *others[5:7]), (1, *others[13:15]), index=others[16])


def _quantized_experts_backward(grad: Shape, *others: Any, **options: object) -> int:
    return _experts_backward(grad, None, None, None, *others[16:])


def _product_into(a: Shape, b: Shape, out: Shape, **options: object) -> int:
    return _product(a, out_shape=out)
