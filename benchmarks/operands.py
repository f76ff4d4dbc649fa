"""Random operands, in enough copies that no call finds its own in the cache."""

import math

import torch

from benchmarks.formats import FORMATS
from benchmarks.shapes import Shape
from benchmarks.timing import COLD_BYTES
from torch_gemm._timing import copy_spacing

Pair = tuple[torch.Tensor, torch.Tensor]


def make_operands(shape: Shape, device: torch.device, max_sets: int) -> list[Pair]:
    """Sets of (A, B) that together fill `COLD_BYTES`, or `max_sets` of them if that is fewer."""
    sets = min(max_sets, math.ceil(COLD_BYTES / shape.input_bytes))
    a = _matrices(shape, shape.m, shape.k, shape.layout[0], sets, device)
    b = _matrices(shape, shape.k, shape.n, shape.layout[1], sets, device)
    return list(zip(a, b, strict=True))


def _matrices(
    shape: Shape, rows: int, columns: int, order: str, sets: int, device: torch.device
) -> tuple[torch.Tensor, ...]:
    dtype = FORMATS[shape.dtype].dtype
    elements = shape.batch * rows * columns
    size = (sets, copy_spacing(elements, dtype))
    # Never zeros or small integers: they draw less power, and the clock rises.
    if FORMATS[shape.dtype].is_integer:
        limits = torch.iinfo(dtype)
        memory = torch.randint(limits.min, limits.max, size, dtype=dtype, device=device)
    elif FORMATS[shape.dtype].is_scaled:
        memory = torch.randn(size, dtype=torch.float16, device=device).to(dtype)
    else:
        memory = torch.randn(size, dtype=dtype, device=device)
    batch = (shape.batch,) if shape.batch > 1 else ()
    if order == "t":
        return memory[:, :elements].view(sets, *batch, columns, rows).mT.unbind()
    return memory[:, :elements].view(sets, *batch, rows, columns).unbind()
