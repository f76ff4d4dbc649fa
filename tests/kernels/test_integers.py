"""Integer products on Tensor Cores, where sums of bytes have only 32 bits."""

import pytest
import torch

import torch_gemm

from .checker import Checker
from .memory import no_room_for
from .operands import INTEGER_FORMATS, ORDERS, arrange, pair, random_values
from .plans import each_step_kind, each_variant_and_kind, every_plan, multiply

pytestmark = pytest.mark.gpu

each_family = pytest.mark.parametrize("family", ["mma", "wgmma"])
each_format = pytest.mark.parametrize("number_format", INTEGER_FORMATS, ids=str)


def on_cuda_cores(a, b, c=None, **options):
    """test_exact.py holds this family to the CPU's results, which take too long at these sizes."""
    return multiply(a, b, "tiled", c, **options)


@each_format
@each_family
def test_more_tiles_than_the_gpu_holds(family, number_format):
    shapes = ((2312, 2440, 392), (2049, 2307, 77), (24, 20008, 1160), (150, 136, 264, 200))
    with Checker(family) as checker:
        for shape, orders in zip(shapes, ORDERS, strict=True):
            a, b = arrange(*pair(shape, number_format.dtype, "cuda", random_values), orders)
            options = number_format.options
            expected = on_cuda_cores(a, b, **options)
            checker.check(a, b, expected, select=each_variant_and_kind, **options)


@pytest.mark.parametrize("k", [16384, 16385, 70_001, 300_000])
@each_format
@each_family
def test_the_largest_bytes_over_a_long_k(family, number_format, k):
    """Every byte of -1 is 255, so these are the largest sums that each position can have."""
    a, b = pair((9, 24, k), number_format.dtype, "cpu", random_values)
    largest = -128 if a.dtype == torch.int8 else -1
    a[:3], b[:, :3] = (torch.tensor(largest).to(a.dtype) for _ in range(2))
    c = random_values((24,), number_format.result_dtype, "cpu")
    expected = (-3 * (a.long() @ b.long()) + 5 * c.long()).to(c.dtype)
    a, b = arrange(a.cuda(), b.cuda(), "nt")
    with Checker(family) as checker:
        options = {"c": c.cuda(), "alpha": -3, "beta": 5, **number_format.options}
        checker.check(a, b, expected.cuda(), select=each_step_kind, **options)


@pytest.mark.parametrize("shape", [(6000, 6000, 264), (136, 72, 700_001)], ids=str)
@each_family
def test_int64_in_panels(family, shape):
    """Either the sums of the eight positions or the planes would pass a gibibyte."""
    m, n, k = shape
    assert max(8 * 4 * m * n, 8 * (m + n) * k) > 2**30
    a, b = pair(shape, torch.int64, "cuda", random_values)
    plans = every_plan(a, b, family)
    if not plans:
        pytest.skip(f"this GPU or build lacks {family}")
    assert max(plan.scratch_bytes for plan in plans) <= 2**30
    assert torch.equal(multiply(a, b, family), on_cuda_cores(a, b))


def test_without_scratch_cuda_cores_take_over():
    a, b = pair((2048, 2048, 2048), torch.int32, "cuda", random_values)
    explanation = torch_gemm.explain(a, b)
    assert explanation.family in ("mma", "wgmma")
    expected = multiply(a, b, None)
    with no_room_for(explanation.candidates[0].scratch_bytes):
        result = multiply(a, b, None)
    assert torch.equal(result, expected)
