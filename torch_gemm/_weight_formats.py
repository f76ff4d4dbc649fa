"""Reads the tensors of each public format of quantised weights, and writes compressed-tensors'.

Every format packs its fields from the low end of a word, so on a little-endian machine a view as
bytes unpacks 8-bit ones, and one more split unpacks nibbles.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Format = Literal["int4", "int8", "fp8", "mxfp4"]

BLOCK = 128
"""The rows and columns of a block that shares one scale."""
MX_GROUP = 32

_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


class Scheme(NamedTuple):
    format: Format
    group_size: int
    """0 for a whole row."""
    symmetric: bool = True
    blocked: bool = False
    """Whether each BLOCK rows have the same scales."""


class Unpacked(NamedTuple):
    """A weight (N, K) in plain arrays, with G groups in a row. A stack's have E in front."""

    scheme: Scheme
    codes: Tensor
    """(N, K): a nibble in each uint8, or the bytes of an 8-bit format as int8."""
    scales: Tensor
    """(N, G): floats, or mxfp4's exponents."""
    zeros: Tensor | None = None
    """(N, G): int4's zero points, from 0 to 15."""
    order: Tensor | None = None
    """(K): with act-order, the column that each of ``codes`` stands for."""

    def rows(self, rows: slice) -> "Unpacked":
        zeros = None if self.zeros is None else self.zeros[rows]
        return self._replace(codes=self.codes[rows], scales=self.scales[rows], zeros=zeros)


def read_gptq(
    qweight: Tensor,
    qzeros: Tensor,
    scales: Tensor,
    g_idx: Tensor | None = None,
    *,
    bits: int,
    version: int,
    group_size: int | None,
) -> Unpacked:
    _check_bits(bits)
    if version not in (1, 2):
        raise ValueError(f"GPTQ has versions 1 and 2, not {version!r}")
    _check_matrices(qweight, "qweight", torch.int32)
    codes = _fields(qweight.mT, bits)
    *stack, n, k = codes.shape
    groups = _check_scales(scales, "scales", (*stack, None, n), -2)
    _check(qzeros, "qzeros", torch.int32, (*stack, groups, _ceil(n * bits, 32)))
    zeros = _fields(qzeros, bits)[..., :n].mT
    if version == 1:  # It stores zero - 1, so that a zero point of 0 wraps around.
        zeros = (zeros + 1) & (2**bits - 1)
    group_size = _group_size(k, groups, group_size, g_idx)
    return _sorted(_integers(codes, scales.mT, zeros, bits, group_size), g_idx)


def read_awq(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, *, group_size: int | None
) -> Unpacked:
    def columns(words: Tensor) -> Tensor:
        return _fields(words, 4).unflatten(-1, (-1, 8))[..., _AWQ_NIBBLES].flatten(-2).mT

    _check_matrices(qweight, "qweight", torch.int32)
    *stack, k, words = qweight.shape
    groups = _check_scales(scales, "scales", (*stack, None, words * 8), -2)
    _check(qzeros, "qzeros", torch.int32, (*stack, groups, words))
    group_size = _group_size(k, groups, group_size)
    return _integers(columns(qweight), scales.mT, columns(qzeros), 4, group_size)


def read_mxfp4(blocks: Tensor, scales: Tensor) -> Unpacked:
    if blocks.dtype == torch.float4_e2m1fn_x2:
        blocks = blocks.view(torch.uint8)
    if scales.dtype == torch.float8_e8m0fnu:
        scales = scales.view(torch.uint8)
    if blocks.dim() == scales.dim() + 1 > 2:
        blocks = blocks.flatten(-2)
    _check_matrices(blocks, "blocks", torch.uint8)
    codes = _fields(blocks, 4)
    _check(scales, "scales", torch.uint8, (*codes.shape[:-1], _ceil(codes.shape[-1], MX_GROUP)))
    if (scales == 255).any():
        raise ValueError("scales holds 255, which stands for NaN")
    return Unpacked(Scheme("mxfp4", MX_GROUP), codes, scales)


def read_compressed_tensors(
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero_point: Tensor | None = None,
    weight_g_idx: Tensor | None = None,
    weight_shape: Tensor | Sequence[int] | None = None,
    *,
    bits: int,
    group_size: int | None,
) -> Unpacked:
    if weight.dtype == torch.uint8:
        unpacked = read_mxfp4(weight, weight_scale)
        return unpacked._replace(codes=_cropped(unpacked.codes, weight_shape, 2))
    _check_matrices(weight, "the weight", torch.int32, torch.int8, torch.float8_e4m3fn)
    if weight.dtype == torch.int32:
        _check_bits(bits)
        codes = _cropped(_fields(weight, bits), weight_shape, 32 // bits)
    else:
        bits, codes = 8, weight.view(torch.uint8)
    *stack, n, k = codes.shape

    scales, blocked = _scales_by_row(weight_scale, codes.shape, group_size)
    groups = _check_scales(scales, "weight_scale", (*stack, n, None), -1)
    if weight_g_idx is not None and (weight_g_idx == -1).all():  # The library's placeholder.
        weight_g_idx = None
    group_size = BLOCK if blocked else _group_size(k, groups, group_size, weight_g_idx)
    zeros = _zero_points(weight_zero_point, weight_scale, scales.shape, bits)

    if weight.dtype == torch.float8_e4m3fn:
        _check_symmetric(zeros)
        if (codes & 127 == 127).any():
            raise ValueError("the weight holds NaN")
        scheme = Scheme("fp8", group_size, blocked=blocked)
        unpacked = Unpacked(scheme, codes.view(torch.int8), scales)
    else:
        codes = codes ^ 128 if weight.dtype == torch.int8 else codes
        unpacked = _integers(codes, scales, zeros, bits, group_size)
    return _sorted(unpacked, weight_g_idx)


def compressed_tensors_names(scheme: Scheme, k: int, ordered: bool) -> list[str]:
    """The keys that :func:`write_compressed_tensors` gives."""
    names = ["weight"] if scheme.format == "fp8" else ["weight_packed"]
    names.append("weight_scale")
    names += ["weight_zero_point"] * (not scheme.symmetric) + ["weight_g_idx"] * ordered
    may_be_padded = scheme.format in ("int4", "int8") or (scheme.format == "mxfp4" and k % 2 == 1)
    return names + ["weight_shape"] * may_be_padded


def write_compressed_tensors(weight: Unpacked) -> dict[str, Tensor]:
    """The entries of one layer in a ``state_dict``."""
    scheme, codes, scales, zeros, order = weight
    parts = {"weight_scale": scales[::BLOCK] if scheme.blocked else scales}
    parts["weight_shape"] = torch.tensor(codes.shape, device=codes.device)
    if order is not None:
        places = order.argsort()
        codes = codes[:, places]
        parts["weight_g_idx"] = (places // scheme.group_size).int()
    if zeros is not None:
        parts["weight_zero_point"] = _words(zeros.mT.to(torch.uint8), 4, torch.int32).mT
    if scheme.format == "fp8":
        parts["weight"] = codes.view(torch.float8_e4m3fn)
    elif scheme.format == "int8":
        parts["weight_packed"] = _words(codes.view(torch.uint8) ^ 128, 8, torch.int32)
    else:
        word = torch.int32 if scheme.format == "int4" else torch.uint8
        parts["weight_packed"] = _words(codes, 4, word)
    # safetensors refuses tensors that share memory, as the parts of a stack would.
    return {
        name: parts[name].clone(memory_format=torch.contiguous_format)
        for name in compressed_tensors_names(scheme, codes.shape[1], order is not None)
    }


def _fields(words: Tensor, bits: int) -> Tensor:
    """As uint8, along the last dimension."""
    octets = words.flatten().contiguous().unsqueeze(1).view(torch.uint8)
    fields = octets if bits == 8 else torch.stack((octets & 15, octets >> 4), -1)
    return fields.view(*words.shape[:-1], -1)


def _words(fields: Tensor, bits: int, word: torch.dtype) -> Tensor:
    fields = F.pad(fields, (0, -fields.shape[-1] % (word.itemsize * 8 // bits)))
    octets = fields if bits == 8 else fields[..., ::2] | fields[..., 1::2] << 4
    return octets.flatten().view(word).view(len(fields), -1)


def _integers(
    codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, group_size: int
) -> Unpacked:
    """Of unsigned codes and zero points. Without the latter, they are the middle of the range."""
    if bits == 8:
        _check_symmetric(zeros)
        return Unpacked(Scheme("int8", group_size), (codes ^ 128).view(torch.int8), scales)
    scheme = Scheme("int4", group_size, symmetric=zeros is None)
    return Unpacked(scheme, codes, scales, torch.full_like(scales, 8) if zeros is None else zeros)


def _cropped(codes: Tensor, shape: Tensor | Sequence[int] | None, per_word: int) -> Tensor:
    """Without the padding of each row's last word."""
    if shape is None:
        return codes
    sizes = torch.as_tensor(shape).flatten().tolist()
    *_, n, k = codes.shape
    if len(sizes) < 2 or sizes[-2] != n or not k - per_word < sizes[-1] <= k:
        raise ValueError(f"weight_shape is {sizes}, but the packed weight holds {[n, k]}")
    return codes[..., : sizes[-1]]


def _scales_by_row(
    scales: Tensor, shape: Sequence[int], group_size: int | None
) -> tuple[Tensor, bool]:
    """Repeats a tensor's or a block's scale for each of its rows, and says if they were blocks."""
    *stack, n, k = shape
    if scales.shape == (*stack, _ceil(n, BLOCK), _ceil(k, BLOCK)) and group_size in (None, BLOCK):
        return scales.repeat_interleave(BLOCK, -2)[..., :n, :], True
    if scales.numel() == 1:
        return scales.reshape(()).expand(*stack, n, 1), False
    return (scales.unsqueeze(-1) if scales.shape == (*stack, n) else scales), False


def _zero_points(
    stored: Tensor | None, stored_scales: Tensor, shape: Sequence[int], bits: int
) -> Tensor | None:
    """Unsigned, (N, G). Early releases of compressed-tensors left them signed and unpacked."""
    if stored is None:
        return None
    *stack, n, groups = shape
    if stored.dtype == torch.int32:
        _check(stored, "weight_zero_point", torch.int32, (*stack, _ceil(n * bits, 32), groups))
        return _fields(stored.mT, bits)[..., :n].mT
    _check(stored, "weight_zero_point", stored.dtype, stored_scales.shape)
    zeros = stored.float() + 2 ** (bits - 1)
    if not ((zeros >= 0) & (zeros < 2**bits)).all():
        raise ValueError(f"weight_zero_point holds values beyond {bits} bits")
    return _scales_by_row(zeros, (*stack, n, groups * BLOCK), None)[0]


def _group_size(k: int, groups: int, given: int | None, g_idx: Tensor | None = None) -> int:
    """The last group may be short, so the shapes alone do not always tell."""
    if given is None and groups == 1:
        return 0
    if given is None and g_idx is not None:
        given = int((g_idx == 0).sum()) * k // max(g_idx.numel(), 1)
    if given is None:
        exact = k % groups == 0 and (k // groups).bit_count() == 1
        fitting = [size for size in range(32, k, 32) if _ceil(k, size) == groups]
        if not exact and len(fitting) != 1:
            raise ValueError(f"{groups} groups in {k} columns do not tell the group_size; pass it")
        return k // groups if exact else fitting[0]
    expected = _ceil(k, given) if given > 0 else 1
    if groups != expected:
        raise ValueError(
            f"a group_size of {given or -1} makes {expected} groups of {k} columns, but there are "
            f"scales for {groups}"
        )
    return max(given, 0)


def _sorted(weight: Unpacked, g_idx: Tensor | None) -> Unpacked:
    """With each group's columns together."""
    if g_idx is None:
        return weight
    *stack, _, k = weight.codes.shape
    _check(g_idx, "g_idx", torch.int64 if g_idx.dtype == torch.int64 else torch.int32, (*stack, k))
    size = weight.scheme.group_size or k
    groups, order = g_idx.sort(stable=True)
    if not (groups == torch.arange(k, device=g_idx.device) // size).all():
        raise ValueError(f"g_idx must put {size} columns in each group but the last")
    if torch.equal(groups, g_idx):
        return weight
    codes = weight.codes.gather(-1, order.unsqueeze(-2).expand_as(weight.codes))
    return weight._replace(codes=codes, order=order.int())


def _ceil(value: int, divisor: int) -> int:
    return -(-value // divisor)


def _check_bits(bits: int) -> None:
    if bits not in (4, 8):
        raise ValueError(f"integer weights must have 4 or 8 bits, not {bits!r}")


def _check_symmetric(zeros: Tensor | None) -> None:
    if zeros is not None and (zeros != 128).any():
        raise ValueError("8-bit weights must be symmetric, but these have zero points")


def _check_matrices(tensor: Tensor, name: str, *dtypes: torch.dtype) -> None:
    if tensor.dtype not in dtypes or tensor.dim() not in (2, 3) or tensor.numel() == 0:
        raise ValueError(
            f"{name} must be a matrix, or a stack of them, of {' or '.join(map(str, dtypes))}, "
            f"and not empty, but is {tensor.dtype} of shape {list(tensor.shape)}"
        )


def _check(tensor: Tensor, name: str, dtype: torch.dtype, shape: Sequence[int]) -> None:
    if tensor.dtype != dtype or tensor.shape != tuple(shape):
        raise ValueError(
            f"{name} must be {dtype} of shape {list(shape)}, "
            f"not {tensor.dtype} of shape {list(tensor.shape)}"
        )


def _check_scales(scales: Tensor, name: str, shape: Sequence[int | None], axis: int) -> int:
    """Returns the number of groups, which is along `axis`, where `shape` has None."""
    groups = max(scales.shape[axis], 1) if scales.dim() == len(shape) else 1
    is_float = scales.is_floating_point() and scales.element_size() > 1
    _check(scales, name, scales.dtype if is_float else torch.float16, [n or groups for n in shape])
    if not scales.isfinite().all():
        raise ValueError(f"{name} holds NaN or Inf")
    return groups
