"""Typed and documented twins of the operators in ``torch.ops.mygemm``."""

from typing import Literal

import torch
from torch import Tensor

Precision = Literal["fp32", "ieee", "fp16x3", "tf32"]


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
