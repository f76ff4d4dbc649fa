"""What docs/accuracy.md promises of float32 and complex64 products on Tensor Cores."""

import itertools
import math

import pytest
import torch

import torch_gemm

from .checker import Checker, same_values
from .operands import ORDERS, arrange, exact_product, pair, random_values, widen
from .plans import (
    capture,
    each_variant_and_kind,
    every_plan,
    multiply,
    stem,
    step_kinds,
    variant,
)

pytestmark = pytest.mark.gpu

LARGEST = torch.finfo(torch.float32).max
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
each_exact_range = pytest.mark.parametrize("precision", ["fp32", "fp16x3"])


def splits_float32(family):
    return bool(every_plan(*pair((8, 8, 8), torch.float32, "cuda"), family))


@pytest.fixture(params=["wgmma", "mma"])
def family(request):
    if not splits_float32(request.param):
        pytest.skip(f"this GPU or build cannot run split float32 on {request.param}")
    return request.param


def plans_of(a, b, precision, family="wgmma"):
    """Each variant and kind of step of the scheme that is made for `precision`."""
    scheme = "bf16x6" if precision == "fp32" else precision
    plans = every_plan(a, b, family, precision=precision)
    return each_variant_and_kind([plan for plan in plans if stem(variant(plan)).endswith(scheme)])


def any_bits(size, least_exponent, most_exponent):
    """Random signs and mantissas, with exponent fields from a range; a field of 0 is subnormal."""
    fields = torch.randint(least_exponent, most_exponent + 1, size, device="cuda")
    bits = (fields << 23 | torch.randint(2**23, size, device="cuda")).int()
    return bits.view(torch.float32) * (torch.randint(2, size, device="cuda") * 2 - 1)


def powers_of_two(size, spread):
    return torch.randint(-spread, spread + 1, size, device="cuda").float().exp2()


def error_of(result, a, b):
    """The root mean square, with each element's error taken against its own terms' magnitudes."""
    a, b = widen(a), widen(b)
    return float(((result - a @ b).abs() / (a.abs() @ b.abs())).square().mean().sqrt())


@pytest.mark.parametrize(
    "exponents", [(120, 134), (0, 24), (0, 170), (165, 175), (0, 254), (254, 254)], ids=str
)
def test_one_hot_matrices_return_every_bit(family, exponents):
    values = any_bits((264, 328), *exponents)
    # Terms that round up to the next power of two, and the ends of the range.
    values[:8].view(torch.int32).bitwise_or_(0x7FFFF0)
    values[8, :3] = values.new_tensor([2.0**-149, -(2.0**-126), LARGEST])
    columns, rows = (torch.randint(extent, (400,), device="cuda") for extent in (328, 264))
    with Checker(family) as checker:
        for orders in ("nt", "tn"):
            identity = torch.eye(328, device="cuda")
            checker.check(*arrange(values, identity, orders), values)
            checker.check(*arrange(values, identity[:, columns], orders), values[:, columns])
            checker.check(*arrange(identity[rows, :264], values, orders), values[rows])


def test_complex_units_return_every_bit(family):
    values = torch.view_as_complex(any_bits((136, 200, 2), 0, 170))
    identity = torch.eye(200, dtype=torch.complex64, device="cuda")
    turned = torch.complex(-values.imag, values.real)
    with Checker(family) as checker:
        checker.check(values, identity, values)
        checker.check(values, 1j * identity, turned)
        checker.check(1j * identity, values.mT, turned.mT)


DATA = {
    "normal": lambda a, b: (a, b),
    "positive": lambda a, b: (torch.rand_like(a), torch.rand_like(b)),
    "scaled rows and columns": lambda a, b: (
        a * powers_of_two((len(a), 1), 36),
        b * powers_of_two((1, b.shape[1]), 36),
    ),
    "scaled along K": lambda a, b: (a * powers_of_two((len(b),), 20), b),
    "scaled against each other": lambda a, b: (
        a * (scales := powers_of_two((len(b),), 36)),
        b / scales[:, None],
    ),
    "tiny": lambda a, b: (a * 2.0**-120, b * 2.0**20),
}


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        *((torch.float32, (1024, 1024, k)) for k in (256, 1000, 4096, 16384)),
        (torch.float32, (512, 512, 100_000)),
        (torch.float32, (128, 128, 1_000_000)),
        (torch.complex64, (1024, 1024, 256)),
        (torch.complex64, (512, 512, 16384)),
    ],
    ids=str,
)
def test_fp32_errs_no_more_than_pytorch(family, dtype, shape):
    normal = pair(shape, dtype, "cuda", random_values)
    for name, reshape in DATA.items():
        a, b = reshape(*normal)
        ours, theirs = multiply(a, b, family)[:64], torch.mm(a, b)[:64]
        assert error_of(ours, a[:64], b) <= error_of(theirs, a[:64], b), name


@each_dtype
def test_fp16x3_keeps_22_bits_at_any_scale_of_rows_and_columns(family, dtype):
    normal = pair((2, 136, 264, 1000), dtype, "cuda", random_values)
    with Checker(family) as checker:
        for orders, (scale_a, scale_b) in zip(
            ORDERS, [(1, 1), (2.0**-70, 2.0**5), (1, 2.0**-40), (2.0**50, 1)], strict=True
        ):
            a = normal[0] * scale_a * powers_of_two((2, 136, 1), 24)
            b = normal[1] * scale_b * powers_of_two((2, 1, 264), 24)
            bound = 2.0**-21 * (widen(a).abs() @ widen(b).abs())
            exact = widen(a) @ widen(b)
            checker.check(*arrange(a, b, orders), exact, bound=bound, precision="fp16x3")


def test_fp16x3_keeps_39_bits_below_the_peak_of_a_row(family):
    values = any_bits((136, 264), 90, 130)
    peaks = values.abs().amax(1, keepdim=True)
    bound = torch.maximum(2.0**-22 * values.abs(), 2.0**-39 * peaks)
    with Checker(family) as checker:
        checker.check(
            values, torch.eye(264, device="cuda"), values, bound=bound, precision="fp16x3"
        )


@pytest.mark.parametrize("orders", ORDERS)
@pytest.mark.usefixtures("needs_wgmma")
def test_tf32_rounds_to_nearest(orders):
    above, below = (torch.full((136, 136), 1 + x * 2.0**-12, device="cuda") for x in (3, 1))
    with Checker("wgmma") as checker:
        for a, b in (arrange(above, below, orders), arrange(below, above, orders)):
            for plan in plans_of(a, b, "tf32"):
                result = multiply(a, b, plan.name, precision="tf32")
                right = bool((result == 136 * (1 + 2.0**-10)).all())
                checker.note(orders, plan.name, None if right else f"gives {result[0, 0]}")


@each_dtype
@each_exact_range
@pytest.mark.parametrize("count", [1, 9, 3000])
def test_outliers_give_what_cuda_cores_give(family, dtype, precision, count):
    """Small integers elsewhere, so that any order of summation gives one answer."""
    specials = torch.tensor([math.inf, -math.inf, math.nan], device="cuda")
    c = pair((3, 200, 1, 328), dtype, "cuda")[0]
    for orders, sides in zip(ORDERS, ("a", "b", "ab", "ab"), strict=True):
        operands = dict(zip("ab", pair((3, 200, 328, 520), dtype, "cuda"), strict=True))
        for side in sides:
            floats = operands[side].view(torch.float32).view(-1)
            places = torch.randint(len(floats), (count,), device="cuda")
            floats[places] = specials[torch.arange(count, device="cuda") % 3]
        a, b = arrange(operands["a"], operands["b"], orders)
        if orders == "tt":
            b = b[:1].expand_as(b)
        expected = multiply(a, b, "naive", c, alpha=2, beta=3)
        assert not expected.isfinite().all()
        for plan in plans_of(a, b, precision, family):
            result = multiply(a, b, plan.name, c, alpha=2, beta=3, precision=precision)
            assert same_values(result.view(torch.float32), expected.view(torch.float32)), plan


@each_exact_range
def test_the_largest_values_overflow_as_on_cuda_cores(family, precision):
    a, b = pair((136, 264, 200), torch.float32, "cuda", random_values)
    a[3, 5], a[70, :2], a[100], b[:, 9] = LARGEST, -LARGEST, a[100] * 1e25, b[:, 9] * 1e20
    expected = multiply(a, b, "naive")
    assert expected[3].isinf().any() and expected[3].isfinite().any()
    for plan in plans_of(a, b, precision, family):
        # These tiles' warps share out K, as the slices of a split do.
        by_teams = variant(plan).startswith(("mma_16x64", "mma_16x32", "mma_32x64", "mma_direct"))
        if {"split", "cluster"}.isdisjoint(step_kinds(plan)) and not by_teams:
            result = multiply(a, b, plan.name, precision=precision)
            assert same_values(result[[3, 70, 100]], expected[[3, 70, 100]]), plan
            assert same_values(result[:, 9], expected[:, 9]), plan


@each_dtype
@pytest.mark.parametrize("value", [-LARGEST, -math.inf, math.nan])
@pytest.mark.parametrize("shape", [(2, 264, 136, 200), (1544, 1800, 136)], ids=str)
def test_masks_give_what_cuda_cores_give(family, dtype, value, shape):
    a, b = pair(shape, dtype, "cuda")
    masked_a, masked_b, some_rows = a.clone(), b.clone(), a.clone()
    masked_a[..., -1] = masked_b[..., 70, :] = some_rows[..., ::9, 0] = value
    for x, y in ((masked_a, b), (a, masked_b), (some_rows, b)):
        expected = multiply(x, y, "naive").view(torch.float32)
        for plan in plans_of(x, y, "fp32", family):
            result = multiply(x, y, plan.name).view(torch.float32)
            # The sum of the small terms depends on whether a huge one has absorbed them first.
            assert torch.allclose(result, expected, rtol=1e-6, atol=0, equal_nan=True), plan


@each_exact_range
def test_subnormals_are_not_flushed(family, precision):
    a, b = pair((136, 264, 200), torch.float32, "cuda")
    with Checker(family) as checker:
        for power_a, power_b in ((-149, 0), (0, -140), (-75, -74), (-149, 40)):
            x, y = (a.double() * 2.0**power_a).float(), (b.double() * 2.0**power_b).float()
            expected = exact_product(x, y)
            assert expected.any()
            checker.check(x, y, expected, precision=precision)


@each_exact_range
def test_an_odd_value_changes_only_its_own_row_or_column(family, precision):
    """CUDA cores would give other bits, so this shows that the rest stayed on Tensor Cores."""
    a, b = pair((1024, 1024, 1024), torch.float32, "cuda", random_values)
    graph, result = capture(lambda: multiply(a, b, family, precision=precision))
    graph.replay()
    clean, clean_a, clean_b = result.clone(), a.clone(), b.clone()
    assert (clean != multiply(a, b, "naive")).float().mean() > 0.5

    lines = torch.arange(5, 1024, 64, device="cuda")
    a[lines, lines], b[lines, lines] = math.inf, 1e30
    untouched = torch.ones_like(result, dtype=torch.bool)
    untouched[lines], untouched[:, lines] = False, False
    expected = torch.where(untouched, clean, multiply(a, b, None, precision="ieee"))
    for _ in range(3):
        graph.replay()
        assert torch.equal(result[untouched], clean[untouched])
        assert torch.equal(result.isfinite(), expected.isfinite())

    # A replay must not remember the outliers of the one before.
    a.copy_(clean_a), b.copy_(clean_b)
    graph.replay()
    assert torch.equal(result, clean)


@each_dtype
@pytest.mark.parametrize("precision", ["fp32", "fp16x3", "tf32"])
def test_the_same_bits_every_time(family, dtype, precision):
    a, b = pair((1544, 1800, 1096), dtype, "cuda", random_values)
    a[::7, 3] = 1e15
    for plan in plans_of(a, b, precision, family):
        first, *others = (multiply(a, b, plan.name, precision=precision) for _ in range(4))
        assert torch.equal(torch.stack(others), first.expand(3, -1, -1)), plan


def test_what_stays_on_cuda_cores():
    def family(m, n, k, **options):
        a, b = torch.empty(m, k, device="cuda"), torch.empty(n, k, device="cuda").mT
        return torch_gemm.explain(a, b, **options).family

    if torch.cuda.get_device_capability() not in ((8, 0), (9, 0)) or not splits_float32("mma"):
        assert family(2048, 2048, 2048) == "tiled"
        return
    assert family(2048, 2048, 2048) == ("wgmma" if splits_float32("wgmma") else "mma")
    assert family(2048, 2048, 2048, precision="ieee") == "tiled"
    with torch_gemm.batch_invariant():
        assert family(2048, 2048, 2048) == "mma"
        assert family(2048, 2048, 2048, precision="ieee") == "tiled"
    assert family(1, 4096, 4096) == "gemv"
    assert family(16, 4096, 4096) == family(8192, 16, 4096) == "mma"


@pytest.mark.usefixtures("needs_wgmma")
def test_a_scheme_runs_only_at_a_precision_that_it_meets():
    a, b = pair((256, 256, 256), torch.float32, "cuda")
    allowed = {"fp32": {"bf16x6"}, "ieee": set()}
    allowed |= {precision: {"bf16x6", precision} for precision in ("fp16x3", "tf32")}
    for precision, schemes in allowed.items():
        plans = every_plan(a, b, "wgmma", precision=precision)
        assert {stem(variant(plan)).rpartition("_")[2] for plan in plans} == schemes


def test_no_precision_follows_pytorchs_old_and_new_setting():
    if not splits_float32("mma"):
        pytest.skip("this GPU or build has no tf32")
    a, b = pair((1024, 1024, 1024), torch.float32, "cuda", random_values)
    results = {name: torch_gemm.mm(a, b, precision=name) for name in ("fp32", "tf32")}
    assert not torch.equal(*results.values())
    matmul = torch.backends.cuda.matmul
    switches = (
        lambda on: setattr(matmul, "fp32_precision", "tf32" if on else "ieee"),
        lambda on: torch.set_float32_matmul_precision("high" if on else "highest"),
        lambda on: setattr(matmul, "allow_tf32", on),
    )
    try:
        for switch, on in itertools.product(switches, (True, False)):
            switch(on)
            assert torch.equal(torch_gemm.mm(a, b), results["tf32" if on else "fp32"])
    finally:
        torch.set_float32_matmul_precision("highest")


def test_conjugate_views_and_complex_gradients(family):
    a, b = (x.requires_grad_() for x in pair((1024, 1032, 520), torch.complex64, "cuda"))
    grad = pair((1024, 1, 1032), torch.complex64, "cuda")[0]
    ours, exact = multiply(a.conj(), b, family), exact_product(a.conj(), b)
    assert torch.equal(ours, exact)
    gradients = (torch.autograd.grad(result, (a, b), grad) for result in (ours, exact))
    assert all(torch.equal(*both) for both in zip(*gradients, strict=True))
