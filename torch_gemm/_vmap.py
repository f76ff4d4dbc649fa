"""The rule for ``torch.vmap``: the mapped dimension is folded into one that a product has.

If one operand is shared, the other grows by rows or columns, so that the call stays one large
product. If both are mapped, the batch grows.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

# The dimensions of a result, counted from the end so that they fit every operand too.
_BATCH, _ROWS, _COLUMNS = -3, -2, -1


def register() -> None:
    """Gives each operator its rule."""
    for name, rank in (("mm", 2), ("addmm", 2), ("bmm", 3), ("baddbmm", 3)):
        torch.library.register_vmap(f"mygemm::{name}", partial(_rule, name, rank))
    torch.library.register_vmap("mygemm::symmetric_mm", _symmetric_rule)


def _rule(
    name: str, rank: int, info: Any, dims: tuple[int | None, ...], *tensors: Tensor, **options: Any
) -> tuple[Tensor, int]:
    count = info.batch_size
    a_mapped, b_mapped = (dim is not None for dim in dims[-2:])
    *c, a, b = map(_mapped_first, tensors, dims)
    _check_ranks(name, rank, c, a, b)

    if a_mapped and b_mapped:
        into = _BATCH
        if rank == 2:
            a, b = a.unsqueeze(1), b.unsqueeze(1)
    else:
        into = _COLUMNS if b_mapped else _ROWS
    size = (b if into == _COLUMNS else a).shape[into]
    product_rank = a.dim() - 1
    a = a.squeeze(0) if into == _COLUMNS else _fold(a, into, count, size)
    b = b.squeeze(0) if into == _ROWS else _fold(b, into, count, b.shape[into])

    if c:
        operator = torch.ops.mygemm.baddbmm if product_rank == 3 else torch.ops.mygemm.addmm
        result = operator(_fold_c(c[0], product_rank, into, count, size), a, b, **options)
    else:
        operator = torch.ops.mygemm.bmm if product_rank == 3 else torch.ops.mygemm.mm
        result = operator(a, b, **options)

    if product_rank > rank:
        return result, 0
    return result.unflatten(into, (count, size)), rank + into


def _symmetric_rule(
    info: Any, dims: tuple[int | None, ...], *tensors: Tensor | None, **options: Any
) -> tuple[Tensor, int]:
    """More rows or columns would not leave the result square, so the batch always grows."""
    a, b, *c = (
        _mapped_first(t, dim) for t, dim in zip(tensors, dims, strict=True) if t is not None
    )
    rank = 3 if a.dim() > 3 else 2
    _check_ranks("symmetric_mm", rank, c, a, b)
    if rank == 2:
        a, b = a.unsqueeze(1), b.unsqueeze(1)
    count, size = info.batch_size, a.shape[_BATCH]
    operands = [_fold(tensor, _BATCH, count, tensor.shape[_BATCH]) for tensor in (a, b)]
    addend = _fold_c(c[0], 3, _BATCH, count, size) if c else None
    result = torch.ops.mygemm.symmetric_mm(*operands, addend, **options)
    return result if rank == 2 else result.unflatten(0, (count, size)), 0


def _mapped_first(tensor: Tensor, dim: int | None) -> Tensor:
    """With the mapped dimension first, of size 1 if the tensor is shared."""
    return tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0)


def _check_ranks(name: str, rank: int, c: list[Tensor], a: Tensor, b: Tensor) -> None:
    if a.dim() != rank + 1 or b.dim() != rank + 1 or any(t.dim() > rank + 1 for t in c):
        shapes = ", ".join(str(list(tensor.shape[1:])) for tensor in (*c, a, b))
        raise RuntimeError(f"mygemm::{name}: the product must be {rank}-D, but got {shapes}")


def _fold(tensor: Tensor, into: int, count: int, size: int) -> Tensor:
    """Merges the leading dimension, broadcast to `count`, with `into`, broadcast to `size`."""
    tensor = tensor.movedim(0, into - 1)
    sizes = list(tensor.shape)
    sizes[into - 1], sizes[into] = count, size
    return tensor.expand(sizes).flatten(into - 1, into)


def _fold_c(c: Tensor, rank: int, into: int, count: int, size: int) -> Tensor:
    while c.dim() < rank + 1:
        c = c.unsqueeze(1)
    if c.shape[0] == 1 and c.shape[into] == 1:
        return c.squeeze(0)  # It broadcasts as it is, like a layer's bias.
    return _fold(c, into, count, size)
