"""Quantised weights, and the typed twin of ``torch.ops.mygemm.quantized_linear``."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_gemm import _rounding, _weight_formats
from torch_gemm._weight_formats import Format, Scheme, Unpacked


@dataclass(frozen=True, eq=False, repr=False)
class QuantizedWeight:
    """A weight (N, K), or a stack of experts (E, N, K), in the layout of our kernels.

    That layout is private, and may change in any release: make a weight with one of the ``from_``
    methods. They take a stack as tensors with E in front, work on their tensors' device, and raise
    a ValueError for tensors or options that do not fit. Their ``dtype`` is the activations', and
    by default the scales'. Their ``group_size`` is -1 for a whole row. It may be left out where
    the shapes imply it.
    """

    _data: Tensor
    _scales: Tensor
    _order: Tensor | None
    _scheme: Scheme
    shape: torch.Size
    dtype: torch.dtype
    """That of the activations: bfloat16, float16 or float32."""

    @classmethod
    def from_float(
        cls,
        weight: Tensor,
        format: Format,
        group_size: int | None = 128,
        *,
        symmetric: bool = False,
    ) -> "QuantizedWeight":
        """Rounds to nearest. The activations will have the weight's dtype.

        Args:
            weight: Finite values, in bfloat16, float16 or float32.
            format: ``"int4"``, ``"int8"``, ``"fp8"`` or ``"mxfp4"``.
            group_size: The columns that share a scale: a multiple of 32 for int4 and of 128 for
                int8, or -1 for a row. For fp8, 128 means blocks of 128×128. mxfp4 always has 32.
            symmetric: Whether int4 goes without zero points, as the other formats do.
        """
        scheme = _rounding.scheme_of(format, group_size, symmetric)
        _rounding.check_roundable(weight)
        if weight.dim() == 2:
            return pack(_rounding.rounded(weight, scheme), weight.dtype)
        return stack(pack(_rounding.rounded(matrix, scheme), weight.dtype) for matrix in weight)

    @classmethod
    def from_gptq(
        cls,
        qweight: Tensor,
        qzeros: Tensor,
        scales: Tensor,
        g_idx: Tensor | None = None,
        *,
        bits: int = 4,
        version: int = 1,
        group_size: int | None = None,
        dtype: torch.dtype | None = None,
    ) -> "QuantizedWeight":
        """Reads a GPTQ layer of 4 bits, or a symmetric one of 8. Version 1 stores zero - 1."""
        unpacked = _weight_formats.read_gptq(
            qweight, qzeros, scales, g_idx, bits=bits, version=version, group_size=group_size
        )
        return pack(unpacked, dtype)

    @classmethod
    def from_awq(
        cls,
        qweight: Tensor,
        qzeros: Tensor,
        scales: Tensor,
        *,
        group_size: int | None = None,
        dtype: torch.dtype | None = None,
    ) -> "QuantizedWeight":
        """Reads an AWQ layer of 4 bits, in its GEMM layout."""
        return pack(_weight_formats.read_awq(qweight, qzeros, scales, group_size=group_size), dtype)

    @classmethod
    def from_compressed_tensors(
        cls,
        weight_packed: Tensor,
        weight_scale: Tensor,
        weight_zero_point: Tensor | None = None,
        weight_g_idx: Tensor | None = None,
        weight_shape: Tensor | Sequence[int] | None = None,
        *,
        bits: int = 4,
        group_size: int | None = None,
        dtype: torch.dtype | None = None,
    ) -> "QuantizedWeight":
        """Reads a layer of compressed-tensors.

        ``weight_packed`` is int32 with fields of ``bits``, or uint8 for mxfp4. It may also be the
        layer's ``weight``, in int8 or float8_e4m3fn. The scales are by tensor, row, group or block
        of 128×128.
        """
        tensors = (weight_packed, weight_scale, weight_zero_point, weight_g_idx, weight_shape)
        unpacked = _weight_formats.read_compressed_tensors(
            *tensors, bits=bits, group_size=group_size
        )
        return pack(unpacked, dtype)

    @classmethod
    def from_mxfp4(
        cls, blocks: Tensor, scales: Tensor, *, dtype: torch.dtype = torch.bfloat16
    ) -> "QuantizedWeight":
        """Reads uint8 ``blocks``, (N, K/2) or (N, K/32, 16), and their exponents (N, K/32)."""
        return pack(_weight_formats.read_mxfp4(blocks, scales), dtype)

    @property
    def format(self) -> Format:
        return self._scheme.format

    @property
    def group_size(self) -> int:
        """-1 for a whole row."""
        return self._scheme.group_size or -1

    @property
    def device(self) -> torch.device:
        return self._data.device

    @property
    def nbytes(self) -> int:
        return sum(t.nbytes for t in (self._data, self._scales, self._order) if t is not None)

    @property
    def data(self) -> NoReturn:
        """Raises, for the sake of code that would write there, as a merge of LoRA does."""
        raise TypeError(
            "a quantised weight cannot be read or changed as a tensor, so nothing can be merged "
            "into it; use dequantize(), or merge into the original model and quantise that"
        )

    def dequantize(self) -> Tensor:
        """Returns the values that a product uses, with this weight's shape and dtype."""
        result: Tensor = torch.ops.mygemm._dequantize.default(*arguments(self))
        return result

    def to(self, *args: Any, **kwargs: Any) -> "QuantizedWeight":
        """Takes a device or a dtype, as :meth:`torch.Tensor.to`. int4's scales are rounded anew."""
        target = self._data.new_empty(0, dtype=self.dtype).to(*args, **kwargs)
        scales = self._scales
        if target.dtype != self.dtype:
            scales = torch.ops.mygemm._convert_scales.default(*arguments(self), target.dtype)
        return replace(
            self,
            _data=self._data.to(target.device),
            _scales=scales.to(target.device),
            _order=None if self._order is None else self._order.to(target.device),
            dtype=target.dtype,
        )

    def __repr__(self) -> str:
        return (
            f"QuantizedWeight({self.format}, shape={list(self.shape)}, "
            f"group_size={self.group_size}, dtype={self.dtype}, device={self.device})"
        )

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For code that takes a layer's weight to ``F.linear`` itself.

        It also keeps PyTorch's transformer layers off the fast path that reads their weights.
        """
        return _linear(*args, **(kwargs or {})) if function is F.linear else NotImplemented


def quantized_linear(
    x: Tensor, weight: QuantizedWeight, bias: Tensor | None = None, *, kernel: str | None = None
) -> Tensor:
    """Returns ``F.linear(x, weight.dequantize(), bias)``, summed in float32 and rounded once.

    It has first derivatives for ``x`` and ``bias``, in reverse mode only.

    Args:
        x: (..., K), in the weight's dtype, with any strides.
        weight: (N, K).
        bias: (N), in that dtype too.
        kernel: A plan's or a family's name, to overrule the planner.

    Raises:
        RuntimeError: The tensors' shapes, dtypes, devices or layouts do not fit.
        ValueError: The forced kernel cannot run this product.
    """
    if not isinstance(weight, QuantizedWeight):
        raise TypeError(f"weight must be a QuantizedWeight, not {type(weight).__name__}")
    result: Tensor = torch.ops.mygemm.quantized_linear.default(
        x, *arguments(weight), bias, kernel=kernel
    )
    return result


def _linear(input: Tensor, weight: QuantizedWeight, bias: Tensor | None = None) -> Tensor:
    return quantized_linear(input, weight, bias)


def arguments(weight: QuantizedWeight) -> tuple[Any, ...]:
    """The weight as the operators take it."""
    scheme, shape = weight._scheme, weight.shape
    tensors = (weight._data, weight._scales, weight._order)
    return (*tensors, scheme.format, scheme.group_size, shape[-2], shape[-1], weight.dtype)


def pack(weight: Unpacked, dtype: torch.dtype | None) -> QuantizedWeight:
    scheme, codes, scales, zeros, order = weight
    scales = scales.detach()
    if dtype is None:
        dtype = scales.dtype if scales.is_floating_point() else torch.bfloat16
    data, words = torch.ops.mygemm._pack_quantized.default(
        codes, scales, zeros, scheme.format, scheme.group_size, dtype
    )
    if scheme.format == "int4" and not scales.to(dtype).isfinite().all():
        raise ValueError(f"the scales are too large for {dtype}")
    return QuantizedWeight(data, words, order, scheme, codes.shape, dtype)


def unpack(weight: QuantizedWeight) -> Unpacked:
    codes, scales, zeros = torch.ops.mygemm._unpack_quantized.default(*arguments(weight))
    return Unpacked(weight._scheme, codes, scales, zeros, weight._order)


def stack(weights: Iterable[QuantizedWeight]) -> QuantizedWeight:
    experts = list(weights)
    first = experts[0]
    if any((each._scheme, each.shape) != (first._scheme, first.shape) for each in experts):
        raise ValueError("the experts differ in their shapes or in how they are quantised")
    order = None
    if any(each._order is not None for each in experts):
        plain = torch.arange(first.shape[1], dtype=torch.int32, device=first.device)
        order = torch.stack([plain if each._order is None else each._order for each in experts])
    return replace(
        first,
        _data=torch.stack([each._data for each in experts]),
        _scales=torch.stack([each._scales for each in experts]),
        _order=order,
        shape=torch.Size((len(experts), *first.shape)),
    )


def select(weights: QuantizedWeight, expert: int) -> QuantizedWeight:
    return replace(
        weights,
        _data=weights._data[expert],
        _scales=weights._scales[expert],
        _order=None if weights._order is None else weights._order[expert],
        shape=weights.shape[1:],
    )
