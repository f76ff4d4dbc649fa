"""Scaled products of 8-bit floats and of int8, in every family."""

import itertools

import pytest
import torch

import torch_gemm

from . import progress
from .checker import Checker, describe_case, mismatch, same_values
from .memory import no_room_for, soil
from .operands import ORDERS, arrange, lay_out, pair, random_values, strided, widen
from .plans import (
    FAMILIES,
    VARIANTS,
    each_step_kind,
    each_variant_and_kind,
    every_plan,
    stem,
    variant,
)

pytestmark = pytest.mark.gpu

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
OPERAND_DTYPES = (*itertools.product((E4M3, E5M2), repeat=2), (torch.int8, torch.int8))
RESULT_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
each_family = pytest.mark.parametrize("family", FAMILIES)
each_kind_of_operand = pytest.mark.parametrize("dtype", [E4M3, torch.int8], ids=str)


def small_operands(shape, dtypes):
    """Integers, whose sums are exact even in the few bits that fp8 Tensor Cores keep."""
    values = pair(shape, torch.float16, "cuda")
    return [x.to(dtype) for x, dtype in zip(values, dtypes, strict=True)]


def random_operands(shape, dtype):
    if dtype == torch.int8:
        return pair(shape, dtype, "cuda", random_values)
    return [x.to(dtype) for x in pair(shape, torch.float16, "cuda", random_values)]


def eighths(*size, dtype=torch.float32):
    """Few bits, so that scaling by them is exact; at an address that is no multiple of 8."""
    values = (torch.randint(1, 8, size, device="cuda") / 8).to(dtype)
    return strided(values, values.stride(), offset=1)


def reference(a, b, scale_a, scale_b, bias=None):
    return widen(a) @ widen(b) * scale_a * scale_b + (0 if bias is None else widen(bias))


def plans_of(a, b, kernel, out_dtype):
    scale = torch.empty((), device="cuda")
    return every_plan(a, b, kernel, scale_a=scale, scale_b=scale, out_dtype=out_dtype)


def check(checker, operands, out_dtype, expected=None, select=each_variant_and_kind, bound=None):
    """`operands` are those of scaled_mm."""
    a, b = operands[:2]
    plans = select(plans_of(a, b, checker.kernel, out_dtype))
    if plans and expected is None:
        expected = reference(*operands).to(out_dtype)
    case = describe_case(a, b, *operands[4:], by=b.dtype, out_dtype=out_dtype)
    for plan in plans:
        progress.announce(f"{plan.name} on {case}")
        soil("cuda", expected.nbytes, plan.scratch_bytes)
        result = torch_gemm.scaled_mm(*operands, out_dtype=out_dtype, kernel=plan.name)
        checker.note(case, plan.name, mismatch(result, expected, out_dtype, bound))


@each_family
def test_every_order_edge_and_dtype(family):
    shapes = ((1, 1, 1), (256, 512, 256), (200, 328, 136), (129, 257, 65), (1, 264, 1032))
    shapes += ((17, 1031, 2057), (263, 1, 520), (7, 5, 3), (9, 24, 0))
    formats = zip(itertools.cycle(OPERAND_DTYPES), itertools.cycle(RESULT_DTYPES))
    with Checker(family) as checker:
        for (m, n, k), orders in itertools.product(shapes, ORDERS):
            dtypes, out_dtype = next(formats)
            pitch = "odd" if orders in ("nn", "tt") and k % 2 else "aligned"
            a, b = arrange(*small_operands((m, n, k), dtypes), orders, pitch)
            bias = eighths(n, dtype=out_dtype)
            check(checker, (a, b, eighths(m, 1), eighths(1, n), bias), out_dtype)


@pytest.mark.parametrize("out_dtype", RESULT_DTYPES, ids=str)
@each_kind_of_operand
def test_every_kind_of_scale_and_bias(dtype, out_dtype):
    with Checker(None) as checker:
        for m, n, k in ((136, 584, 264), (77, 333, 136)):
            a, b = arrange(*small_operands((m, n, k), (dtype, dtype)), "nt")
            scales = itertools.product((eighths(1), eighths(m, 1)), (eighths(1), eighths(1, n)))
            biases = (None, eighths(n), None, eighths(n, dtype=out_dtype))
            for (scale_a, scale_b), bias in zip(scales, biases, strict=True):
                check(checker, (a, b, scale_a, scale_b, bias), out_dtype)
            check(checker, (a, b, eighths(1), eighths(1), eighths(n, dtype=out_dtype)), out_dtype)


@pytest.mark.parametrize("out_dtype", [torch.bfloat16, torch.float32], ids=str)
@each_kind_of_operand
def test_more_tiles_than_the_gpu_holds(dtype, out_dtype):
    with Checker("wgmma") as checker:
        for m, n, k in ((3208, 3336, 648), (2945, 3001, 72), (24, 40008, 1160)):
            a, b = arrange(*small_operands((m, n, k), (dtype, dtype)), "nt")
            check(checker, (a, b, eighths(m, 1), eighths(1, n), eighths(n)), out_dtype)
        suffix = "_int8" if dtype == torch.int8 else "_fp8"
        ran = {name.partition("+")[0] for name in checker.ran}
        assert not ran or ran == {name for name in VARIANTS if stem(name).endswith(suffix)}


@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
@each_family
def test_every_value_is_read_as_it_is(family, dtype):
    values = torch.arange(256, dtype=torch.uint8, device="cuda").view(dtype)[:, None]
    one, scale = torch.ones(1, 8, device="cuda").to(dtype), torch.ones((), device="cuda")
    for a, b in ((values, one), (one.mT, values.mT)):
        for plan in each_variant_and_kind(plans_of(a, b, family, torch.float32)):
            result = torch_gemm.scaled_mm(a, b, scale, scale, None, torch.float32, kernel=plan.name)
            expected = a.float() * b.float()
            assert same_values(result, expected), plan


@each_family
def test_fp8_sums_move_to_float32(family):
    """Left in the Tensor Cores, every 1 after the first term would be cut off."""
    a = torch.ones(24, 16384, device="cuda")
    a[:, 0] = 256
    a, scale = a.to(E4M3), torch.ones((), device="cuda")
    expected = torch.full((24, 24), 81919 - 64.0, device="cuda")
    with Checker(family) as checker:
        check(checker, (a, a.mT, scale, scale), torch.float32, expected, bound=64)


@pytest.mark.parametrize("k", [256, 4096, 32768])
def test_fp8_errs_no_more_than_pytorch(k):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("torch._scaled_mm needs a GPU with fp8")
    scale = torch.ones((), device="cuda")
    for values in (torch.randn, torch.rand):
        a, b = (values(1024, k, device="cuda").to(E4M3) for _ in range(2))
        operands = (a, b.mT, scale, scale)
        theirs = torch._scaled_mm(*operands, out_dtype=torch.float32, use_fast_accum=False)
        ours = torch_gemm.scaled_mm(*operands, out_dtype=torch.float32)
        exact = reference(*operands)
        assert (ours - exact).norm() <= 1.02 * (theirs - exact).norm()


@pytest.mark.parametrize("k", [130_944, 131_072, 400_000])
@each_family
def test_int8_sums_do_not_overflow(family, k):
    a, scale = torch.full((9, k), -128, dtype=torch.int8, device="cuda"), eighths(1)
    with Checker(family) as checker:
        check(checker, (a, a.mT, scale, scale), torch.float32, select=each_step_kind)


@pytest.mark.parametrize(("n", "k"), [(256, 7168), (4096, 1024), (263, 333), (4, 4)])
@each_kind_of_operand
def test_a_row_keeps_its_bits(dtype, n, k):
    rows, b = random_operands((160, n, k), dtype)
    scale_a, scale_b, bias = (torch.randn(size, device="cuda") for size in ((160, 1), (1, n), n))
    with torch_gemm.batch_invariant(), Checker(None) as checker:
        products = torch_gemm.scaled_mm(rows, b, scale_a, scale_b, bias, torch.float32)
        exact = reference(rows, b, scale_a, scale_b, bias)
        assert (products - exact).abs().max() < 0.001 * exact.abs().max()
        for m, orders in zip((1, 2, 5, 33, 129, 700), itertools.cycle(ORDERS)):
            picks = torch.randint(160, (m,), device="cuda")
            a = lay_out(rows.view(torch.uint8)[picks].view(dtype), orders[0], offset=m % 2)
            operands = (a, lay_out(b, orders[1]), scale_a[picks], scale_b, bias)
            check(checker, operands, torch.float32, products[picks])


@pytest.mark.parametrize("family", ["mma", "wgmma"])
def test_scales_follow_their_panels(family):
    """The 32-bit sums of so many outputs pass a gibibyte, wherever they go to scratch memory."""
    m, n, k = 17000, 17000, 256
    a, b = small_operands((m, n, k), (E4M3, E4M3))
    scale_a, scale_b, bias = eighths(m, 1), eighths(1, n), eighths(n)
    plans = plans_of(a, b, family, torch.bfloat16)
    if not plans:
        pytest.skip(f"this GPU or build lacks {family}")
    kernel = f"{variant(plans[0])}{'+pack_b' if family == 'wgmma' else ''}+split2"
    result = torch_gemm.scaled_mm(a, b, scale_a, scale_b, bias, torch.bfloat16, kernel=kernel)
    expected = reference(a[::61], b, scale_a[::61], scale_b, bias)
    assert mismatch(result[::61].contiguous(), expected.bfloat16(), torch.bfloat16) is None


@each_kind_of_operand
def test_without_scratch_the_answer_is_still_right(dtype):
    a, b = small_operands((40, 8192, 8191), (dtype, dtype))
    operands = (a, b, eighths(40, 1), eighths(1, 8192), eighths(8192))
    expected = reference(*operands).float()
    plans = plans_of(a, b, None, torch.float32)
    if plans[0].scratch_bytes < b.nbytes:
        pytest.skip("on this GPU the chosen plan does not copy its operand")
    with no_room_for(plans[0].scratch_bytes):
        result = torch_gemm.scaled_mm(*operands, out_dtype=torch.float32)
    assert torch.equal(result, expected)
