"""Typed and documented twins of the operators in ``torch.ops.mygemm``."""

import numbers
from typing import Literal, cast

import torch
from torch import Tensor

Precision = Literal["fp32", "ieee", "fp16x3", "tf32"]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]

#: What a scale may be, other than a tensor. The first covers numpy's too.
NUMBERS = (numbers.Real, torch.SymInt, torch.SymFloat)


def mm(
    a: Tensor,
    b: Tensor,
    *,
    out_dtype: torch.dtype | None = None,
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Returns ``a @ b`` as a new contiguous tensor, like :func:`torch.mm`.

    Args:
        a: An (M, K) matrix with any strides.
        b: A (K, N) matrix of the same dtype, on the same device. With
            ``out_dtype=torch.float32``, one operand may be bfloat16 and the other float32.
        out_dtype: ``torch.float32`` for 16-bit float operands, ``torch.int32`` for int8 or uint8
            ones. The default is the operands' dtype.
        precision: The least accuracy of a float32 or complex64 product; other dtypes ignore it.
            ``"fp32"`` keeps all 24 bits of each operand, ``"ieee"`` also keeps to CUDA cores,
            ``"fp16x3"`` keeps about 22 bits of values near their row's or column's largest, and
            ``"tf32"`` keeps 11. The default is ``"tf32"`` if PyTorch's settings allow TF32, and
            ``"fp32"`` otherwise.
        kernel: A name from :func:`kernels` or :func:`explain`, to overrule the planner.

    Raises:
        RuntimeError: The tensors' shapes, dtypes, devices or layouts do not fit.
        ValueError: An option is not valid, or the forced kernel cannot run this product.
    """
    result: Tensor = torch.ops.mygemm.mm.default(
        a, b, out_dtype=out_dtype, precision=precision, kernel=kernel
    )
    return result


def bmm(
    a: Tensor,
    b: Tensor,
    *,
    out_dtype: torch.dtype | None = None,
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Multiplies (B, M, K) by (B, K, N), entry by entry, like :func:`torch.bmm`.

    To share a matrix across the batch, ``expand`` it; it is not copied. The options and errors are
    those of :func:`mm`.
    """
    result: Tensor = torch.ops.mygemm.bmm.default(
        a, b, out_dtype=out_dtype, precision=precision, kernel=kernel
    )
    return result


def addmm(
    c: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    beta: complex = 1,
    alpha: complex = 1,
    out_dtype: torch.dtype | None = None,
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Returns ``beta * c + alpha * (a @ b)``, rounded once, like :func:`torch.addmm`.

    ``c`` must broadcast to (M, N) and have the dtype of the operands or of the result. A term
    whose factor is 0 is not read, so a NaN in it does not reach the result. The other options and
    the errors are those of :func:`mm`.
    """
    result: Tensor = torch.ops.mygemm.addmm.default(
        c, a, b, beta=beta, alpha=alpha, out_dtype=out_dtype, precision=precision, kernel=kernel
    )
    return result


def baddbmm(
    c: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    beta: complex = 1,
    alpha: complex = 1,
    out_dtype: torch.dtype | None = None,
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Tensor:
    """The batched :func:`addmm`, like :func:`torch.baddbmm`. ``c`` must broadcast to (B, M, N)."""
    result: Tensor = torch.ops.mygemm.baddbmm.default(
        c, a, b, beta=beta, alpha=alpha, out_dtype=out_dtype, precision=precision, kernel=kernel
    )
    return result


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Returns ``a @ b`` with the ranks and broadcasting of :func:`torch.matmul`.

    A broadcast operand is never repeated in memory. ``out`` may have any strides, and is resized
    as PyTorch resizes one; it must not overlap ``a`` or ``b``, and rules out autograd and autocast.
    The other options and the errors are those of :func:`mm`.
    """
    if out is not None:
        torch.ops.mygemm._matmul_into.default(
            a, b, out, out_dtype=out_dtype, precision=precision, kernel=kernel
        )
        return out
    result: Tensor = torch.ops.mygemm.matmul.default(
        a, b, out_dtype=out_dtype, precision=precision, kernel=kernel
    )
    return result


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: Activation | None = None,
    out_dtype: torch.dtype | None = None,
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Returns ``activation(x @ weight.T + bias)`` for (..., K) and (N, K), like ``F.linear``.

    The activation is applied in the product's kernel, before the result is rounded. When a gradient
    is recorded, the backward pass needs the product too for all but ``"relu"``, so the activation
    runs as a second kernel where no kernel can store both. The other options and the errors are
    those of :func:`mm`.
    """
    result: Tensor = torch.ops.mygemm.linear.default(
        x,
        weight,
        bias,
        activation=activation,
        out_dtype=out_dtype,
        precision=precision,
        kernel=kernel,
    )
    return result


def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | float,
    scale_b: Tensor | float,
    bias: Tensor | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
    *,
    kernel: str | None = None,
) -> Tensor:
    """Returns ``(a @ b) * scale_a * scale_b + bias`` for quantised operands, rounded once.

    8-bit floats may instead have a scale for each block of 1 x 128 or 128 x 128, where 128 runs
    along K: ``scale_a`` is (M, ⌈K/128⌉) or (⌈M/128⌉, ⌈K/128⌉), and ``scale_b`` is (⌈K/128⌉, N) or
    (⌈K/128⌉, ⌈N/128⌉), with any strides. It has no derivative, and autocast leaves it alone.

    Args:
        a: (..., M, K) in int8, float8_e4m3fn or float8_e5m2, with any strides. Unless ``scale_a``
            has one element, it has the leading dimensions too.
        b: A (K, N) matrix: int8 if ``a`` is, and otherwise either 8-bit float.
        scale_a: A number, or float32 with one element or one for each row: (M,) or (M, 1).
        scale_b: Likewise, or with one for each column: (N,) or (1, N).
        bias: bfloat16, float16 or float32, with one element or one for each column.
        out_dtype: bfloat16, float16 or float32.
        kernel: A name from :func:`kernels` or :func:`explain`, to overrule the planner.
    """
    result: Tensor = torch.ops.mygemm.scaled_mm.default(
        a, b, _as_scale(scale_a, a), _as_scale(scale_b, a), bias, out_dtype, kernel=kernel
    )
    return result


def scaled_grouped_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | float,
    scale_b: Tensor | float,
    offs: Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Returns :func:`grouped_mm` of 8-bit floats, in its four forms, with scales.

    The scales are those of :func:`scaled_mm`, with a leading G if their operand is 3-D. Blocks tile
    a whole 2-D operand, wherever its groups start. Where K is cut, each group has its own scales by
    row and column: (G, M) and (G, N), or those flattened.

    ``out_dtype`` is bfloat16, which is the default, float16 or float32. It has no derivative, and
    autocast leaves it alone.
    """
    result: Tensor = torch.ops.mygemm.scaled_grouped_mm.default(
        a, b, _as_scale(scale_a, a), _as_scale(scale_b, a), offs, out_dtype=out_dtype, kernel=kernel
    )
    return result


def _as_scale(scale: Tensor | float, a: Tensor) -> Tensor:
    """A number is filled in on the device, since a copy from the host could not be captured."""
    if isinstance(scale, NUMBERS):
        return a.new_full((), cast(float, scale), dtype=torch.float32)
    return cast(Tensor, scale)


def symmetric_mm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    beta: complex = 1,
    alpha: complex = 1,
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Returns ``beta * c + alpha * (a @ b)`` for (N, K) and (K, N), or for batches of them.

    The caller vouches that ``a @ b`` and ``c`` are symmetric. The lower triangle serves both
    halves, so the result is exactly symmetric, and a large one takes about half the work. The dtype
    is floating-point or complex. The derivatives, the other options and the errors are those of
    :func:`addmm`.
    """
    result: Tensor = torch.ops.mygemm.symmetric_mm.default(
        a, b, c, beta=beta, alpha=alpha, precision=precision, kernel=kernel
    )
    return result


def grouped_mm(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Returns one product for each of G groups, in one launch, like ``F.grouped_mm``.

    ========= ========= ============= =========
    ``a``     ``b``     ``offs`` cuts Result
    ========= ========= ============= =========
    (M, K)    (G, K, N) M             (M, N)
    (M, K)    (K, N)    K             (G, M, N)
    (G, M, K) (K, N)    N             (M, N)
    (G, M, K) (G, K, N) must be None  (G, M, N)
    ========= ========= ============= =========

    The operands are float16, bfloat16, float32 or float64, with any strides. The other options and
    the errors are those of :func:`mm`.

    Args:
        offs: (G,) int32, on the operands' device: where each group ends. The host never reads it.
            An offset counts as no less than 0 and those before it, and as no more than the axis.
            The result's rows or columns past the last group are zeros.
        bias: (G, N), added to each row of its group. Where N is cut it is (G, M), and added to
            each column.
    """
    result: Tensor = torch.ops.mygemm.grouped_mm.default(
        a, b, offs, bias=bias, out_dtype=out_dtype, precision=precision, kernel=kernel
    )
    return result


def gated_linear(
    x: Tensor,
    gate: Tensor,
    up: Tensor,
    *,
    activation: Activation = "silu",
    precision: Precision | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Returns ``activation(x @ gate.T) * (x @ up.T)`` for (..., K) and two (N, K) weights.

    In float16 and bfloat16 it is one product, summed in float32 and rounded once. In float32 and
    float64 it is two products and a multiplication. The weights need not be adjacent. Beside the
    inputs, the backward pass keeps only the two products. The other options and the errors are
    those of :func:`mm`.
    """
    result: Tensor = torch.ops.mygemm.gated_linear.default(
        x, gate, up, activation=activation, precision=precision, kernel=kernel
    )
    return result


def gated_mlp(
    x: Tensor, gate: Tensor, up: Tensor, down: Tensor, *, activation: Activation = "silu"
) -> Tensor:
    """Returns ``gated_linear(x, gate, up) @ down.T``, the MLP of Llama and its kin.

    Beside the inputs, the backward pass keeps only ``x @ gate.T`` and ``x @ up.T``, and makes the
    hidden values again from those.

    Args:
        x: (..., H), in float16, bfloat16, float32 or float64. The result is (..., N).
        gate: (I, H). The weights have the dtype of ``x``, and every tensor may have any strides.
        up: (I, H).
        down: (N, I).
        activation: One of :func:`linear`'s.

    Raises:
        RuntimeError: The tensors' shapes, dtypes, devices or layouts do not fit.
        ValueError: The activation is not known.
    """
    result: Tensor = torch.ops.mygemm.gated_mlp.default(x, gate, up, down, activation=activation)
    return result


def product_operators() -> list[torch._ops.OpOverload]:
    """Lists the operators that a selective checkpointing policy sees for our products.

    :func:`matmul`, the linear layers and :func:`gated_mlp` come down to these.
    """
    names = ["mm", "bmm", "addmm", "baddbmm", "_mm_activation", "scaled_mm"]
    names += ["symmetric_mm", "_gated_mm", "grouped_mm", "experts", "_experts_forward"]
    names += ["_mm_activation_forward", "_gated_mm_forward", "_cross_entropy_sums"]
    names += ["scaled_grouped_mm", "_fp8_gated_mm", "_fp8_experts", "_fp8_experts_forward"]
    return [getattr(torch.ops.mygemm, name).default for name in names]
