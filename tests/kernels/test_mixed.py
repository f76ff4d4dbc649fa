"""Products of a bfloat16 and a float32 operand, in either order."""

import itertools
import math

import pytest
import torch

import torch_gemm

from .checker import Checker
from .operands import ORDERS, arrange, exact_product, pair, random_values, small_integers, widen
from .plans import each_target, each_variant_and_kind, every_plan, multiply

WIDE = {"out_dtype": torch.float32}
SHAPES = (
    (264, 392, 200),
    (129, 257, 65),
    (3, 136, 1032),
    (137, 4, 520),
    (3, 72, 41, 2056),
    (131, 4, 3, 4),
    (5, 7, 0),
)
each_side = pytest.mark.parametrize("narrow", ["a", "b"])


def narrowed(a, b, narrow):
    return (a.bfloat16(), b) if narrow == "a" else (a, b.bfloat16())


@each_side
@each_target
def test_every_order_and_edge(device, family, narrow):
    pitches = itertools.cycle(("aligned", "odd", "dense"))
    with Checker(family) as checker:
        for shape, orders in itertools.product(SHAPES, ORDERS):
            a, b = pair(shape, torch.float32, device)
            # 12 bits, which neither bfloat16 nor tf32 would keep.
            (b if narrow == "a" else a).mul_(2049)
            a, b = arrange(*narrowed(a, b, narrow), orders, next(pitches))
            exact, addend = widen(a) @ widen(b), {}
            if orders[0] == "t":
                c = small_integers(exact.shape[-1:], torch.float32, device)
                exact, addend = 2 * exact + 3 * c, {"c": c, "alpha": 2, "beta": 3}
            checker.check(a, b, exact.float(), select=each_variant_and_kind, **addend, **WIDE)


@each_side
@each_target
def test_an_identity_returns_every_bit(device, family, narrow):
    values = random_values((136, 264), torch.float32, device)
    identity = torch.eye(264, dtype=torch.bfloat16, device=device)
    with Checker(family) as checker:
        if narrow == "b":
            checker.check(values, identity, values, **WIDE)
        else:
            checker.check(identity, values.mT, values.mT, **WIDE)


@pytest.mark.gpu
@each_side
def test_outliers_give_what_cuda_cores_give(narrow):
    a, b = pair((2, 200, 328, 520), torch.float32, "cuda")
    a[0, 3, 5], a[1, 150, 519], b[0, 7, 300], b[1, 0, 0] = math.inf, math.nan, -math.inf, math.inf
    expected = multiply(a, b, "naive")
    a, b = narrowed(a, b, narrow)
    for plan in each_variant_and_kind(every_plan(a, b, None, **WIDE)):
        result = multiply(a, b, plan.name, **WIDE)
        assert torch.allclose(result, expected, rtol=0, atol=0, equal_nan=True), plan


@pytest.mark.gpu
@each_side
def test_a_large_product_is_as_accurate_as_float32_without_widening(narrow):
    a, b = narrowed(*pair((2048, 2048, 2048), torch.float32, "cuda", random_values), narrow)
    explanation = torch_gemm.explain(a, b, **WIDE)
    if explanation.family != "wgmma":
        pytest.skip("without wgmma the bfloat16 operand is widened")
    assert explanation.candidates[0].scratch_bytes < (2 + 6 + 1) * a.numel()
    exact = widen(a) @ widen(b)
    ours, theirs = torch_gemm.mm(a, b, **WIDE), a.float() @ b.float()
    assert torch.dist(ours, exact) <= torch.dist(theirs, exact)


@pytest.mark.gpu
@each_side
def test_ieee_and_batch_invariance_hold(narrow):
    a, b = narrowed(*pair((1500, 1024, 1024), torch.float32, "cuda", random_values), narrow)
    assert torch_gemm.explain(a, b, precision="ieee", **WIDE).family == "tiled"
    with torch_gemm.batch_invariant(), Checker(None) as checker:
        checker.check(a[:3], b, torch_gemm.mm(a, b, **WIDE)[:3], **WIDE)


@pytest.mark.gpu
@each_side
def test_the_reference_kernel_needs_no_scratch(narrow):
    a, b = narrowed(*pair((40, 24, 72), torch.float32, "cuda"), narrow)
    (plan,) = every_plan(a, b, "naive", **WIDE)
    assert plan.scratch_bytes == 0
    assert torch.equal(multiply(a, b, plan.name, **WIDE), exact_product(a, b, torch.float32))
