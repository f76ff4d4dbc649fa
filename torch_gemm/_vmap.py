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


def _rule(
    name: str, rank: int, info: Any, dims: tuple[int | None, ...], *tensors: Tensor, **options: Any
) -> tuple[Tensor, int]:
    count = info.batch_size
    a_mapped, b_mapped = (dim is not None for dim in dims[-2:])
    # From here on each tensor has the mapped dimension first, with size 1 if it is shared.
    *c, a, b = (
        tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip(tensors, dims, strict=True)
    )
    if a.dim() != rank + 1 or b.dim() != rank + 1 or any(t.dim() > rank + 1 for t in c):
        shapes = ", ".join(str(list(tensor.shape[1:])) for tensor in (*c, a, b))
        raise RuntimeError(f"mygemm::{name}: the product must be {rank}-D, but got {shapes}")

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
