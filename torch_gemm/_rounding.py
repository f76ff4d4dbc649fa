"""Rounds a weight to the nearest values of a format, with scales that span each group's range."""

from typing import get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_gemm._settings import check_bool
from torch_gemm._weight_formats import BLOCK, MX_GROUP, Format, Scheme, Unpacked

DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def scheme_of(format: Format, group_size: int | None, symmetric: bool) -> Scheme:
    """Raises a ValueError for options that are not valid."""
    check_bool("symmetric", symmetric)
    if format not in get_args(Format):
        raise ValueError(f"format must be one of {get_args(Format)}, not {format!r}")
    if format == "mxfp4":
        if group_size not in (MX_GROUP, BLOCK):  # The latter is only the default.
            raise ValueError(f"mxfp4 has groups of {MX_GROUP}, not {group_size!r}")
        return Scheme(format, MX_GROUP)
    size = 0 if group_size in (None, -1) else group_size
    unit = 32 if format == "int4" else BLOCK
    if not isinstance(size, int) or size < 0 or size % unit or (format == "fp8" and size > BLOCK):
        choices = f"{BLOCK}" if format == "fp8" else f"a multiple of {unit}"
        raise ValueError(
            f"group_size of {format} must be {choices}, or -1 for a row, not {group_size!r}"
        )
    return Scheme(format, size, symmetric or format != "int4", format == "fp8" and size > 0)


def check_roundable(weight: Tensor) -> None:
    if weight.dim() not in (2, 3) or weight.numel() == 0 or weight.dtype not in DTYPES:
        raise ValueError(
            "the weight must be (N, K) or (E, N, K), not empty, and in bfloat16, float16 or "
            f"float32, but is {weight.dtype} of shape {list(weight.shape)}"
        )
    if weight.is_meta or weight.layout != torch.strided:
        raise ValueError("the weight is sparse, offloaded or on the meta device")
    lowest, highest = weight.detach().aminmax()
    largest = torch.maximum(-lowest, highest)
    if not largest.isfinite():
        raise ValueError("the weight holds NaN or Inf")
    if largest > torch.finfo(weight.dtype).max / 2:
        raise ValueError(f"the weight holds {largest.item():g}, which could round to Inf")


def rounded(weight: Tensor, scheme: Scheme) -> Unpacked:
    """Of one matrix that has passed the check."""
    k = weight.shape[1]
    size = min(scheme.group_size or k, k)
    groups = F.pad(weight.detach(), (0, -k % size)).float().unflatten(1, (-1, size))
    zeros = None
    if scheme.format == "int4":
        codes, scales, zeros = _int4(groups, weight.dtype, scheme.symmetric)
    elif scheme.format == "int8":
        scales = _scales(groups.abs().amax(2) / 127, weight.dtype)
        codes = (groups / scales[..., None]).round_().clamp_(-127, 127).to(torch.int8)
    elif scheme.format == "fp8":
        codes, scales = _fp8(groups, weight.dtype, scheme.blocked)
    else:
        codes, scales = _mxfp4(groups)
    return Unpacked(scheme, codes.flatten(1)[:, :k], scales, zeros)


def _scales(exact: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounded up to 16 bits, so that nothing is clipped and a model's dtype holds them. Never 0."""
    exact = exact.clamp_min(torch.finfo(torch.float32).tiny)
    nearest = exact.to(torch.bfloat16 if dtype == torch.float32 else dtype)
    return (nearest.view(torch.int16) + (nearest < exact)).view(nearest.dtype).float()


def _int4(groups: Tensor, dtype: torch.dtype, symmetric: bool) -> tuple[Tensor, Tensor, Tensor]:
    lowest, highest = groups.amin(2).clamp_max(0), groups.amax(2).clamp_min(0)
    if symmetric:
        scales = _scales(torch.maximum(-lowest, highest) / 7, dtype)
        zeros = torch.full_like(scales, 8)
    else:
        scales = _scales((highest - lowest) / 15, dtype)
        zeros = (lowest.abs() / scales).round()
    codes = (groups / scales[..., None]).round_().add_(zeros[..., None]).clamp_(0, 15)
    return codes.to(torch.uint8), scales, zeros


def _fp8(groups: Tensor, dtype: torch.dtype, blocked: bool) -> tuple[Tensor, Tensor]:
    largest = groups.abs().amax(2)
    if blocked:
        n = len(largest)
        blocks = F.pad(largest, (0, 0, 0, -n % BLOCK)).unflatten(0, (-1, BLOCK))
        largest = blocks.amax(1).repeat_interleave(BLOCK, 0)[:n]
    scales = _scales(largest / 448, dtype)
    return (groups / scales[..., None]).to(torch.float8_e4m3fn).view(torch.int8), scales


def _mxfp4(groups: Tensor) -> tuple[Tensor, Tensor]:
    """As the OCP's MX specification: a group's largest comes to [4, 8), and saturates at 6."""
    exponents = ((groups.abs().amax(2).view(torch.int32) >> 23) - 2).clamp_min(1)
    sizes = groups.abs() / (exponents << 23).view(torch.float32)[..., None]
    # The codes count in halves up to 2, in ones up to 4, and then in twos.
    steps = torch.minimum(torch.minimum(sizes * 2, sizes + 2), sizes / 2 + 4)
    codes = steps.round_().clamp_max_(7).add_(groups < 0, alpha=8)
    return codes.to(torch.uint8), exponents.to(torch.uint8)
