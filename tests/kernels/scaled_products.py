"""Scaled products of 8-bit floats, dense or grouped, and the results that they must give."""

import dataclasses
import itertools
import math

import torch

import torch_gemm

from . import progress
from .checker import describe_case, mismatch
from .groups import exact_grouped, on_device
from .memory import soil
from .operands import describe, small_integers, widen
from .plans import every_plan

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FP8_PAIRS = tuple(itertools.product((E4M3, E5M2), repeat=2))
BLOCK = 128
LINES_OF_BLOCK = {"lines": 1, "squares": BLOCK}
#: How A and B are scaled: by blocks of 1 x 128 or 128 x 128, by row and column, or as a whole.
BLOCK_RECIPES = tuple(itertools.product(("lines", "squares"), repeat=2))
LINE_RECIPES = tuple(itertools.product(("vector", "whole"), repeat=2))


def powers_of_two(size, dtype, device):
    return 2 ** torch.randint(-2, 3, size, dtype=dtype, device=device)


def scale_size(kind, size):
    """For an operand whose K comes last."""
    if kind == "whole":
        return (1,) * len(size)
    *batch, lines, k = size
    if kind == "vector":
        return (*batch, lines, 1)
    return (*batch, math.ceil(lines / LINES_OF_BLOCK[kind]), math.ceil(k / BLOCK))


def each_elements_scale(kind, scales, size):
    """For an operand whose K comes last."""
    if kind in ("whole", "vector"):
        return scales
    lines, k = (torch.arange(extent, device=scales.device) for extent in size[-2:])
    return scales[..., lines[:, None] // LINES_OF_BLOCK[kind], k // BLOCK]


@dataclasses.dataclass(frozen=True)
class ScaledProduct:
    recipe: tuple[str, str]
    a: torch.Tensor
    b: torch.Tensor
    scale_a: torch.Tensor
    scale_b: torch.Tensor
    offs: torch.Tensor | None = None
    bias: torch.Tensor | None = None
    out_dtype: torch.dtype = torch.bfloat16

    @staticmethod
    def random(recipe, sizes, device, offsets=None, dtypes=(E4M3, E4M3), values=None, **others):
        """Of K-major operands with these sizes, and a result that float32 holds exactly.

        `values(size, dtype, device)` makes both the operands and the scales, if it is given.
        """
        cuts_k = offsets is not None and len(sizes[0]) == len(sizes[1]) == 2
        tensors = []
        turned = (sizes[0], (*sizes[1][:-2], *sizes[1][:-3:-1]))
        for kind, size, dtype in zip(recipe, turned, dtypes, strict=True):
            groups = (len(offsets),) if cuts_k and kind == "vector" else ()
            scales = (values or powers_of_two)(
                scale_size(kind, groups + size), torch.float32, device
            )
            tensors.append(((values or small_integers)(size, dtype, device), scales))
        (a, scale_a), (b, scale_b) = tensors
        offs = None if offsets is None else on_device(offsets, device)
        return ScaledProduct(recipe, a, b.mT, scale_a, scale_b.mT, offs, **others)

    def __str__(self):
        scales = f"{self.recipe}, {describe(self.scale_a)} and {describe(self.scale_b)}"
        case = describe_case(self.a, self.b, self.bias, offs=self.offs, by=self.b.dtype)
        return f"{case}; to {self.out_dtype}; scales {scales}"

    def replace(self, **changes):
        return dataclasses.replace(self, **changes)

    def to(self, device):
        tensors = {name: x.to(device) for name, x in vars(self).items() if torch.is_tensor(x)}
        return self.replace(**tensors)

    @property
    def tensors(self):
        return self.a, self.b, self.scale_a, self.scale_b

    @property
    def is_grouped(self):
        return self.offs is not None or self.b.dim() == 3

    @property
    def options(self):
        """What `explain` needs."""
        return {name: getattr(self, name) for name in ("scale_a", "scale_b", "offs", "out_dtype")}

    def run(self, kernel=None):
        options = {"out_dtype": self.out_dtype, "kernel": kernel}
        if self.is_grouped:
            return torch_gemm.scaled_grouped_mm(*self.tensors, self.offs, **options)
        return torch_gemm.scaled_mm(*self.tensors, self.bias, **options)

    def exact(self):
        """The float64 product, rounded once."""
        a, b, after = widen(self.a), widen(self.b), 1
        if self.offs is not None and a.dim() == b.dim() and self.recipe in LINE_RECIPES:
            after = self.scale_a * self.scale_b
        else:
            a = a * each_elements_scale(self.recipe[0], self.scale_a, a.shape)
            b = b * each_elements_scale(self.recipe[1], self.scale_b.mT, b.mT.shape).mT
        product = a @ b if self.offs is None else exact_grouped(a, b, self.offs.tolist())
        result = product * after + (0 if self.bias is None else self.bias)
        return result.to(self.out_dtype).contiguous()

    def plans(self, kernel):
        return every_plan(self.a, self.b, kernel, **self.options)

    def check(self, checker, select, expected=None):
        """Each of the plans that `select` keeps must give the exact result."""
        plans = select(self.plans(checker.kernel))
        if plans and expected is None:
            expected = self.exact()
        case = str(self)
        for plan in plans:
            progress.announce(f"{plan.name} on {case}")
            soil(expected.device, expected.nbytes, plan.scratch_bytes)
            result = self.run(plan.name).to(expected.device)
            checker.note(case, plan.name, mismatch(result, expected, self.out_dtype))
