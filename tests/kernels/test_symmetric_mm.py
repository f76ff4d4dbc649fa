"""Every plan of symmetric_mm, and of a matrix times its own transpose."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import torch_gemm

from . import progress
from .checker import Checker, describe_case, mismatch, same_values
from .operands import (
    BF16,
    FLOAT_FORMATS,
    Format,
    exact_product,
    lay_out,
    mirrored,
    pair,
    random_values,
    small_integers,
    widen,
)
from .plans import (
    TRIANGLE_VARIANTS,
    each_kind,
    each_variant_and_kind,
    every_plan,
    multiply,
    stem,
    steps,
    variant,
)
from .test_accuracy import error_bound, uniform

FORMATS = [number_format for number_format in FLOAT_FORMATS if number_format.out_dtype is None]
REAL_32_BIT = [number_format for number_format in FORMATS if number_format.dtype == torch.float32]
COMPLEX = Format(torch.complex64)

#: A's size, and its layout: order, pitch and offset.
CASES = (
    ((1, 1), ("n", "dense", 0)),
    ((3, 1032), ("n", "aligned", 0)),
    ((128, 64), ("n", "dense", 0)),
    ((129, 77), ("t", "odd", 0)),
    ((257, 8), ("n", "aligned", 0)),
    ((392, 1032), ("n", "aligned", 0)),
    ((520, 136), ("t", "aligned", 0)),
    ((263, 200), ("n", "aligned", 1)),
    ((3, 264, 72), ("n", "aligned", 0)),
    ((2, 135, 45), ("t", "dense", 0)),
    ((301, 7, 5), ("n", "dense", 0)),
)


def symmetric_values(size, dtype, device):
    return mirrored(small_integers((*size[:-1], size[-2]), dtype, device))


def partner(a):
    """Not A's transpose, yet A times it is symmetric."""
    return small_integers((a.shape[-1], 1), a.dtype, a.device) * a.mT


def check(checker, a, b, c=None, *, select=list, precision=None):
    exact = widen(a) @ widen(b)
    exact = 2 * exact if c is None else 2 * exact - 3 * widen(c)
    options = {"symmetric": True, "c": c, "alpha": 2, "beta": -3, "precision": precision}
    checker.check(a, b, mirrored(exact).to(a.dtype), select=select, **options)


def triangles(plans):
    return [plan for plan in plans if variant(plan) in TRIANGLE_VARIANTS]


@pytest.mark.parametrize("number_format", FORMATS, ids=str)
def test_every_plan(device, number_format):
    dtype, precision = number_format.dtype, number_format.precision
    with Checker(None) as checker:
        for turn, (size, layout) in enumerate(CASES):
            a = lay_out(small_integers(size, dtype, device), *layout)
            b = lay_out(partner(a), "nt"[turn % 2], *layout[1:])
            whole = symmetric_values(size, dtype, device)
            shared = whole if len(size) == 2 else whole[0]
            c = (whole, lay_out(shared, "t", "odd"), whole[..., :1, :1])[turn % 3]
            check(checker, a, a.mT, precision=precision)
            check(checker, a, b, precision=precision)
            check(checker, a, (b, a.mT)[turn // 2 % 2], c, precision=precision)


@pytest.mark.parametrize("number_format", [BF16, *REAL_32_BIT, COMPLEX], ids=str)
def test_the_lower_triangle_serves_both_halves(device, number_format):
    """Neither the product nor C is symmetric here."""
    dtype, options = number_format.dtype, {"precision": number_format.precision}
    with Checker(None) as checker:
        for *batch, n, k in ((392, 520), (2, 135, 72), (3, 1032)):
            a, b = map(lay_out, pair((*batch, n, n, k), dtype, device))
            c = small_integers((*batch, n, n), dtype, device)
            check(checker, a, b, select=each_kind, **options)
            check(checker, a, a.mT, c, select=each_kind, **options)


@pytest.mark.parametrize("invariant", [False, True], ids=["", "batch-invariant"])
@pytest.mark.parametrize("number_format", FORMATS, ids=str)
def test_random_data_is_accurate_and_exactly_symmetric(device, number_format, invariant):
    """With a rounded factor between A and its transpose, the product is only nearly symmetric."""
    dtype, precision = number_format.dtype, number_format.precision
    a = random_values((264, 520), dtype, device)
    between = mirrored(random_values((520, 520), dtype, device)) / 16
    with Checker(None) as checker, torch_gemm.batch_invariant(invariant):
        for b in (a.mT, exact_product(a, between).mT):
            exact, case = widen(a) @ widen(b), describe_case(a, b)
            # The terms of the diagonal do not cancel.
            bound = mirrored(error_bound(a, b, exact, number_format, uniform))
            exact, options = mirrored(exact), {"symmetric": True, "precision": precision}
            for plan in checker.plans(a, b, each_variant_and_kind, **options):
                progress.announce(f"{plan.name} on {case}")
                result = multiply(a, b, plan.name, **options)
                fault = mismatch(result, exact, dtype, bound)
                if not torch.equal(result, result.mT):
                    fault = fault or "is not symmetric"
                checker.note(case, plan.name, fault)


@pytest.mark.parametrize("precision", ["fp32", "fp16x3"])
def test_outliers_inf_and_nan(device, precision):
    """A huge term absorbs the small ones in any order, so there is one right answer."""
    a, b = pair((2, 264, 264, 520), torch.float32, device)
    a[0, 3] *= 2.0**50
    a[0, 70, 5], a[0, 200, 9], a[1, 130, 0], a[1, -1, -1] = 2.0**44, math.inf, math.nan, -math.inf
    b[1, :, 140] *= 2.0**45
    b[0, 7, 10], b[1, 500, 255] = math.nan, math.inf
    c = small_integers((264, 264), a.dtype, device)
    c[[3, 140]] = c[:, [3, 140]] = 0  # There huge terms may cancel, having absorbed C or not.
    with Checker(None) as checker:
        for right, addend in itertools.product((a.mT, b), (None, c)):
            exact = widen(a) @ widen(right) + (0 if addend is None else addend)
            expected, case = mirrored(exact).float(), describe_case(a, right, addend)
            options = {"symmetric": True, "c": addend, "precision": precision}
            for plan in checker.plans(a, right, each_variant_and_kind, **options):
                progress.announce(f"{plan.name} on {case}")
                result, fault = multiply(a, right, plan.name, **options), None
                if not same_values(result, expected):
                    fault = mismatch(*(x.nan_to_num(0.5) for x in (result, expected)), a.dtype)
                checker.note(case, plan.name, fault)


@pytest.mark.gpu
@pytest.mark.usefixtures("needs_wgmma")
def test_more_tiles_than_the_gpu_holds():
    def select(plans):
        return each_kind(triangles(plans)) or plans[:1]

    sizes = (((4360, 520), "n"), ((2945, 136), "t"), ((41, 392, 72), "n"))
    with Checker(None) as checker:
        for number_format, (size, order) in itertools.product((BF16, *REAL_32_BIT), sizes):
            options = {"select": select, "precision": number_format.precision}
            a = lay_out(small_integers(size, number_format.dtype, "cuda"), order)
            check(checker, a, a.mT, **options)
            check(
                checker,
                a,
                lay_out(partner(a), "t"),
                symmetric_values(size, a.dtype, "cuda"),
                **options,
            )
    assert {name.partition("+")[0] for name in checker.ran} >= TRIANGLE_VARIANTS


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_gram_matrix_takes_every_epilogue(dtype):
    """Unlike symmetric_mm's, these calls may have any C, result and activation."""
    with Checker(None) as checker:
        for size in ((392, 136), (2, 135, 72)):
            a = lay_out(small_integers(size, dtype, "cuda"))
            for out_dtype in dict.fromkeys((dtype, torch.float32)):
                checker.check(a, a.mT, select=each_kind, out_dtype=out_dtype)

    a = small_integers((3080, 1032), dtype, "cuda")
    c = small_integers((3080, 3080), dtype, "cuda")
    exact = widen(a) @ widen(a).T
    assert torch.equal(torch_gemm.addmm(c, a, a.T), (exact + c).to(dtype))
    assert torch.equal(torch_gemm.addmm(c, a, a.T, beta=0, alpha=3), (3 * exact).to(dtype))
    assert torch.equal(torch_gemm.linear(a, a, c[0]), (exact + c[0]).to(dtype))
    assert torch.equal(torch_gemm.linear(a, a, activation="relu"), exact.relu().to(dtype))
    for layout in (("t", "aligned", 0), ("n", "odd", 0), ("n", "aligned", 1)):
        out = torch_gemm.matmul(a, a.T, out=lay_out(c, *layout))
        assert torch.equal(out, exact.to(dtype)), layout


FORMS = {
    "rows": lambda x, y: x @ y.T,
    "columns": lambda x, y: x.T @ y,
    "linear": F.linear,
    "einsum": lambda x, y: torch.einsum("ik,jk->ij", x, y),
    "batched": lambda x, y: x.view(2, 4096, -1) @ y.view(2, 4096, -1).mT,
}


@pytest.mark.gpu
@pytest.mark.usefixtures("needs_wgmma")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_routing_picks_a_triangle_that_has_the_dense_bits(dtype):
    x = random_values((4096, 4096), dtype, "cuda")
    kernels = {}
    for name, form in FORMS.items():
        torch_gemm.routing_report(reset=True)
        with torch_gemm.enabled():
            result = form(x, x)
        kernels[name] = [record.kernel for record in torch_gemm.routing_report().routed]
        assert torch.equal(result, result.mT), name
    assert all(len(names) == 1 and "_triangle+" in names[0] for names in kernels.values()), kernels

    plan = torch_gemm.explain(x, x.T).candidates[0]
    assert [plan.name] == kernels["rows"]
    slices = [step for step in steps(plan) if step.startswith(("split", "cluster"))]
    dense = "+".join([stem(variant(plan)), *(slices or ["plain"])])
    with torch_gemm.enabled():
        assert torch.equal(x @ x.T, torch_gemm.mm(x, x.clone().T, kernel=dense))


@pytest.mark.gpu
@pytest.mark.usefixtures("needs_wgmma")
def test_only_a_true_transpose_has_triangles():
    def has_triangles(a, b):
        return bool(triangles(every_plan(a, b, None)))

    x = torch.empty(2, 1024, 1024, dtype=torch.bfloat16, device="cuda")
    a = x[0, :512]
    assert has_triangles(a, a.T) and has_triangles(a.T, a) and has_triangles(x, x.mT)
    for other in (torch.empty_like(a), x[0, 8:520], x[0, ::2], x[0], torch._neg_view(a)):
        assert not has_triangles(a, other.T)
    assert not has_triangles(x[0], x[0])
    assert not has_triangles(x, x[:1].expand_as(x).mT)
    assert not has_triangles(x[:0], torch.empty_like(x)[:0].mT)

    without_memory = torch.empty_like(a), torch.empty_like(a).T
    for tensor in without_memory:
        tensor.untyped_storage().resize_(0)
    assert not has_triangles(*without_memory)
