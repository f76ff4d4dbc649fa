"""The number formats that a shape can name: a dtype and the options that go with it."""

import dataclasses
from typing import Any

import torch


@dataclasses.dataclass(frozen=True)
class Format:
    dtype: torch.dtype
    #: Keyword arguments for our operators.
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: The relative error of one term that comes from narrowing its factors, or a short sum of them.
    term_error: float = 0.0

    @property
    def is_integer(self) -> bool:
        return not (self.dtype.is_floating_point or self.dtype.is_complex)

    @property
    def is_scaled(self) -> bool:
        """Whether the product is `scaled_mm`, which is given a scale of 1 for each operand."""
        return self.dtype.is_floating_point and self.dtype.itemsize == 1

    @property
    def wide_dtype(self) -> torch.dtype:
        """Holds its values, and sums of them, with an error too small to matter."""
        return torch.complex128 if self.dtype.is_complex else torch.float64


FORMATS = {
    "bf16": Format(torch.bfloat16),
    "fp16": Format(torch.float16),
    "fp32": Format(torch.float32),
    "ieee": Format(torch.float32, {"precision": "ieee"}),
    "fp16x3": Format(torch.float32, {"precision": "fp16x3"}, term_error=2**-20),
    "tf32": Format(torch.float32, {"precision": "tf32"}, term_error=2**-10),
    "fp64": Format(torch.float64),
    "complex64": Format(torch.complex64),
    "complex128": Format(torch.complex128),
    "int8": Format(torch.int8, {"out_dtype": torch.int32}),
    "uint8": Format(torch.uint8),
    "int16": Format(torch.int16),
    "int32": Format(torch.int32),
    "int64": Format(torch.int64),
    "fp8": Format(torch.float8_e4m3fn, {"out_dtype": torch.bfloat16}, term_error=2**-11),
}
