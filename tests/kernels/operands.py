"""Operands in every dtype and memory layout, surrounded by values that must never be read."""

import dataclasses
import math

import torch
import torch.nn.functional as F

ORDERS = ("nn", "nt", "tn", "tt")
ACTIVATIONS = {
    "relu": F.relu,
    "gelu": lambda x: x * torch.special.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "silu": F.silu,
}


@dataclasses.dataclass(frozen=True)
class Format:
    dtype: torch.dtype
    out_dtype: torch.dtype | None = None
    precision: str | None = None

    @property
    def options(self):
        return {"out_dtype": self.out_dtype, "precision": self.precision}

    @property
    def result_dtype(self):
        return self.out_dtype or self.dtype

    @property
    def is_integer(self):
        return is_integer(self.dtype)

    def __str__(self):
        parts = (self.dtype, self.out_dtype, self.precision)
        return "-".join(str(part).removeprefix("torch.") for part in parts if part)


def is_integer(dtype):
    return not (dtype.is_floating_point or dtype.is_complex)


BF16, FP16, FP32 = Format(torch.bfloat16), Format(torch.float16), Format(torch.float32)
FORMATS = (
    BF16,
    FP16,
    FP32,
    Format(torch.float64),
    Format(torch.complex64),
    Format(torch.complex128),
    Format(torch.int8),
    Format(torch.uint8),
    Format(torch.int16),
    Format(torch.int32),
    Format(torch.int64),
    Format(torch.bfloat16, torch.float32),
    Format(torch.float16, torch.float32),
    Format(torch.int8, torch.int32),
    Format(torch.uint8, torch.int32),
    Format(torch.float32, precision="tf32"),
    Format(torch.float32, precision="fp16x3"),
    Format(torch.complex64, precision="fp16x3"),
    Format(torch.complex64, precision="tf32"),
)
FLOAT_FORMATS = tuple(f for f in FORMATS if not f.is_integer)
INTEGER_FORMATS = tuple(f for f in FORMATS if f.is_integer)


def small_integers(size, dtype, device):
    """From -2 to 2, which fp32 sums exactly in any order."""
    if dtype.is_complex:
        return torch.view_as_complex(small_integers((*size, 2), dtype.to_real(), device))
    if dtype.is_floating_point and dtype.itemsize == 1:
        return small_integers(size, torch.float16, device).to(dtype)
    low = 0 if dtype == torch.uint8 else -2
    return torch.randint(low, low + 5, size, dtype=dtype, device=device)


def random_values(size, dtype, device):
    """Normal, or for integers the whole range."""
    if is_integer(dtype):
        limits = torch.iinfo(dtype)
        return torch.randint(limits.min, limits.max, size, dtype=dtype, device=device)
    return torch.randn(size, dtype=dtype, device=device)


def ones(size, dtype, device):
    return torch.ones(size, dtype=dtype, device=device)


def poison(dtype):
    return 101 if is_integer(dtype) else math.nan


def strided(values, strides, offset=0):
    """`values`, cut from a parent that is poison everywhere else."""
    margin = 256  # Elements, and so a multiple of any alignment.
    span = sum((size - 1) * stride for size, stride in zip(values.shape, strides, strict=True)) + 1
    parent = values.new_full((margin + offset + max(span, 0) + margin,), poison(values.dtype))
    return parent.as_strided(values.shape, strides, margin + offset).copy_(values)


def lay_out(values, order="n", pitch="aligned", offset=0):
    """`values` as a row-major (n) or column-major (t) view.

    `pitch` is "dense", "aligned" (padded to a multiple of 16 elements) or "odd". The entries of a
    batch are spaced in the same manner.
    """
    if order == "t":
        return lay_out(values.mT, "n", pitch, offset).mT

    def padded(length):
        return {"dense": length, "aligned": length // 16 * 16 + 16, "odd": (length + 1) | 1}[pitch]

    rows, columns = values.shape[-2:]
    strides = (padded(rows * padded(columns)), padded(columns), 1)
    return strided(values, strides[-values.dim() :], offset)


def random_view(random, size, dtype, device, repeats=True):
    """Small integers whose dimensions nest in any order, with gaps. Some may repeat one element."""
    stored = [
        min(extent, 1) if repeats and random.randrange(16) == 15 else extent for extent in size
    ]
    axes = list(reversed(range(len(size))))
    if random.randrange(2):
        axes[:2] = reversed(axes[:2])
    # Half are laid out as the fastest kernels need, which would otherwise seldom read in place.
    is_tidy = random.randrange(2) == 0
    if not is_tidy and random.randrange(2):
        random.shuffle(axes)
    stride, strides = 1 if is_tidy else random.choice((1, 1, 1, 2, 3)), [0] * len(size)
    for axis in axes:
        strides[axis] = stride
        span = stride * max(stored[axis], 1)
        stride = span + (-span % 16 if is_tidy else random.choice((0, 0, -span % 16, 1, 3)))
    offset = 0 if is_tidy else random.choice((0, 0, 1, 2, 4, 7, 8))
    return strided(small_integers(stored, dtype, device), strides, offset).expand(size)


def pair(shape, dtype, device, values=small_integers):
    """Contiguous A and B for a shape (m, n, k) or (batch, m, n, k)."""
    *batch, m, n, k = shape
    return values((*batch, m, k), dtype, device), values((*batch, k, n), dtype, device)


def arrange(a, b, orders, pitch="aligned"):
    return lay_out(a, orders[0], pitch), lay_out(b, orders[1], pitch)


def widen(tensor):
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def round_once(exact, dtype):
    """An integer dtype wraps. The values here fit fp32, so no cast rounds twice."""
    return exact.long().to(dtype) if is_integer(dtype) else exact.to(dtype)


def exact_product(a, b, dtype=None):
    return round_once(widen(a) @ widen(b), dtype or a.dtype)


def mirrored(square):
    """With the lower triangle in both halves."""
    is_lower = torch.ones(square.shape[-2:], dtype=torch.bool, device=square.device).tril()
    return torch.where(is_lower, square, square.mT).contiguous()


def exact_gated(a, b, up):
    """relu(a @ b) * (a @ up). As in a kernel, the exact sums are multiplied in float32."""
    return (exact_product(a, b, torch.float32).relu() * exact_product(a, up, torch.float32)).to(
        a.dtype
    )


def describe(tensor):
    strides = ",".join(map(str, tensor.stride()))
    misalignment = tensor.data_ptr() % 16
    suffix = f" +{misalignment}B" if misalignment else ""
    return f"{'x'.join(map(str, tensor.shape))} strides {strides}{suffix}"
