"""Grouped products: their operands, and the result that any offsets must give."""

import itertools

import torch

from .operands import small_integers, widen

#: The axis that the offsets cut.
CUTS = ("m", "n", "k")


def offsets_of(sizes):
    return list(itertools.accumulate(sizes))


def spans(offsets, extent):
    """Each group's slice. It ends at the largest offset so far, kept within the axis."""
    ends = [min(end, extent) for end in itertools.accumulate(offsets, max, initial=0)]
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def operand_sizes(cut, groups, extent, others):
    """Of A, B and the bias. `others` are the two of M, N and K that are not cut, in that order."""
    first, second = others
    return {
        "m": ((extent, second), (groups, second, first), (groups, first)),
        "n": ((groups, first, second), (second, extent), (groups, first)),
        "k": ((first, extent), (extent, second), (groups, second)),
    }[cut]


def grouped_operands(cut, groups, extent, others, dtype, device, values=small_integers):
    return [values(size, dtype, device) for size in operand_sizes(cut, groups, extent, others)]


def cut_axes(cut, a, b):
    """Views of the operands that are cut, with that axis first."""
    return {"m": [a], "n": [b.mT], "k": [a.mT, b]}[cut]


def exact_grouped(a, b, offsets, bias=None, dtype=None):
    """The float64 product, rounded once. `offsets` is a list."""
    if a.dim() == 3:
        return exact_grouped(b.T, a.mT, offsets, bias, dtype).T.contiguous()
    dtype, a, b = dtype or a.dtype, widen(a), widen(b)
    bias = a.new_zeros(len(offsets), b.shape[-1]) if bias is None else widen(bias)
    if b.dim() == 3:
        result = a.new_zeros(len(a), b.shape[-1])
        for group, rows in enumerate(spans(offsets, len(a))):
            if rows.start < rows.stop:
                torch.addmm(bias[group], a[rows], b[group], out=result[rows])
    else:
        result = bias[:, None].repeat(1, len(a), 1)
        for group, terms in enumerate(spans(offsets, len(b))):
            if terms.start < terms.stop:
                result[group].addmm_(a[:, terms], b[terms])
    return result.to(dtype)


def on_device(offsets, device):
    return torch.tensor(offsets, dtype=torch.int32, device=device)
