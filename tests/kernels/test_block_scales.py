"""scaled_mm with block scales, and scaled_grouped_mm, in every plan."""

import itertools
import math

import pytest
import torch

import torch_gemm

from .checker import Checker, mismatch, same_values
from .groups import CUTS, cut_axes, offsets_of, operand_sizes, spans
from .operands import ORDERS, arrange, lay_out, random_values, small_integers, strided
from .plans import (
    BLOCK_VARIANTS,
    SCALED_GROUPED_VARIANTS,
    each_kind,
    each_variant_and_kind,
    replayable,
)
from .scaled_products import BLOCK_RECIPES, FP8_PAIRS, LINE_RECIPES, ScaledProduct

RESULT_DTYPES = (torch.bfloat16, torch.float32, torch.float16)
GROUP_RECIPES = (*BLOCK_RECIPES, *LINE_RECIPES)
#: Of an axis of 600: on blocks and off them, empty, short of the end, and then bad.
OFFSETS = (
    [128, 128, 512, 600],
    [0, 1, 130, 131],
    [77, 333, 335, 599],
    [-9, 300, 20, 2**31 - 1],
    [0, 0, 0, 0],
)


def on_gpu(kernel):
    return pytest.param("cuda", kernel, id=kernel or "chosen", marks=pytest.mark.gpu)


CPU = pytest.param("cpu", None, id="cpu")
each_dense_target = pytest.mark.parametrize(
    ("device", "kernel"), [CPU, on_gpu("wgmma"), on_gpu("naive")]
)
#: Where the GPU has no kernel, the operands are dequantised.
each_grouped_target = pytest.mark.parametrize(("device", "kernel"), [CPU, on_gpu(None)])


def dense(recipe, shape, device, **options):
    m, n, k = shape
    return ScaledProduct.random(recipe, ((m, k), (k, n)), device, **options)


def grouped(recipe, cut, offsets, extent, others, device, **options):
    sizes = operand_sizes(cut, len(offsets), extent, others)[:2]
    return ScaledProduct.random(recipe, sizes, device, offsets, **options)


def cut_from_nan(product, orders="nt", pitch="aligned", scale_orders="tn"):
    a, b = arrange(product.a, product.b, orders, pitch)
    scale_a, scale_b = (
        lay_out(scales, order, "odd", offset=1)
        for scales, order in zip(product.tensors[2:], scale_orders, strict=True)
    )
    return product.replace(a=a, b=b, scale_a=scale_a, scale_b=scale_b)


def normal_values(size, dtype, device):
    return random_values(size, torch.float32, device).to(dtype)


def variants_run(checker):
    return {name.partition("+")[0] for name in checker.ran if name and name.startswith("wgmma")}


@each_dense_target
@pytest.mark.parametrize("recipe", BLOCK_RECIPES, ids="-".join)
def test_every_edge_dtype_and_step(device, kernel, recipe):
    shapes = ((264, 392, 520), (135, 263, 333), (24, 136, 2056), (136, 24, 2057), (1, 264, 129))
    shapes += ((263, 1, 520), (256, 512, 256), (200, 300, 100), (7, 5, 3), (9, 200, 0))
    turns = zip(*map(itertools.cycle, (FP8_PAIRS, RESULT_DTYPES, ORDERS)), strict=True)
    with Checker(kernel) as checker:
        for index, (shape, (dtypes, out_dtype, scale_orders)) in enumerate(
            zip(shapes, turns, strict=False)
        ):
            bias = small_integers(shape[1:2], out_dtype, device) if index % 2 else None
            product = dense(recipe, shape, device, dtypes=dtypes, out_dtype=out_dtype, bias=bias)
            cut_from_nan(product, scale_orders=scale_orders).check(checker, each_kind)
            copied = cut_from_nan(product, ORDERS[index % 4], "odd", scale_orders[::-1])
            copied.check(checker, each_variant_and_kind)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", BLOCK_RECIPES, ids="-".join)
def test_more_tiles_than_the_gpu_holds(recipe):
    with Checker("wgmma") as checker:
        for shape in ((3208, 3336, 648), (1544, 3080, 520), (24, 40008, 1160)):
            cut_from_nan(dense(recipe, shape, "cuda")).check(checker, each_kind)
        if checker.ran:
            suited = {x for x in BLOCK_VARIANTS if "squares" in recipe or x.endswith("_lines")}
            assert variants_run(checker) == suited
            # Of the tiles that scale each column, none is small enough for a tail.
            assert any("+tail" in name for name in checker.ran) == ("squares" in recipe)


@each_dense_target
def test_scales_that_repeat_or_skip(device, kernel):
    with Checker(kernel) as checker:
        for recipe in BLOCK_RECIPES:
            product = dense(recipe, (300, 260, 400), device)
            a, b = product.tensors[2:]
            for scale_a, scale_b in (
                (a[:1].expand_as(a), b[:1].expand_as(b)),
                (a[:, :1].expand_as(a), b[:, :1].expand_as(b)),
                (strided(a, (3, 1001)), strided(b, (1001, 2), offset=3)),
            ):
                changed = product.replace(scale_a=scale_a, scale_b=scale_b)
                changed.check(checker, each_variant_and_kind)


@pytest.mark.gpu
@pytest.mark.parametrize("steps", ["+split2", "+transpose+split2"])
@pytest.mark.parametrize("recipe", [("lines", "squares"), ("squares", "lines")], ids="-".join)
def test_block_scales_follow_their_panels(recipe, steps):
    """The float32 sums of so many outputs pass a gibibyte."""
    product = dense(recipe, (17000, 17000, 256), "cuda")
    kernel = "wgmma_128x128_fp8_lines" + steps
    if not product.plans(kernel):
        pytest.skip("this GPU or build lacks wgmma")
    rows = torch.arange(0, 17000, 61, device="cuda")
    scale_a = product.scale_a[rows // (128 if recipe[0] == "squares" else 1)]
    some = product.replace(recipe=("lines", recipe[1]), a=product.a[::61], scale_a=scale_a)
    assert mismatch(product.run(kernel)[rows], some.exact(), torch.bfloat16) is None


@each_dense_target
@pytest.mark.parametrize("spoiled", [math.nan, math.inf])
def test_a_bad_scale_reaches_its_own_outputs_alone(device, kernel, spoiled):
    product = dense(("lines", "squares"), (200, 300, 400), device, out_dtype=torch.float32)
    expected = product.exact()
    product.scale_a[130, 3] = product.scale_b[1, 1] = spoiled
    expected[130] = expected[:, 128:256] = math.nan
    with Checker(kernel) as checker:
        for plan in each_variant_and_kind(product.plans(kernel)):
            result = product.run(plan.name).nan_to_num(math.nan, math.nan, math.nan)
            checker.note(str(product), plan.name, None if same_values(result, expected) else "leak")


@pytest.mark.parametrize("recipe", BLOCK_RECIPES, ids="-".join)
def test_normal_values(device, recipe):
    product = dense(recipe, (200, 300, 4000), device, values=normal_values, out_dtype=torch.float32)
    exact = product.exact()
    assert (product.run() - exact).norm() < 2**-11 * exact.norm()


@pytest.mark.gpu
def test_a_row_keeps_its_bits():
    whole = dense(("lines", "squares"), (700, 264, 2056), "cuda", values=normal_values)
    with torch_gemm.batch_invariant(), Checker(None) as checker:
        products = whole.run()
        for m in (1, 5, 33, 129):
            part = whole.replace(a=whole.a[-m:], scale_a=whole.scale_a[-m:])
            part.check(checker, each_variant_and_kind, products[-m:])


@each_grouped_target
@pytest.mark.parametrize("cut", CUTS)
def test_groups_at_any_offsets(device, kernel, cut):
    turns = zip(*map(itertools.cycle, (FP8_PAIRS, RESULT_DTYPES, ORDERS)), strict=True)
    others = itertools.cycle(((264, 400), (135, 263), (8, 129), (392, 144)))
    with Checker(kernel) as checker:
        for recipe, offsets in itertools.product(GROUP_RECIPES, OFFSETS):
            dtypes, out_dtype, scale_orders = next(turns)
            options = {"dtypes": dtypes, "out_dtype": out_dtype}
            product = grouped(recipe, cut, offsets, 600, next(others), device, **options)
            cut_from_nan(product, scale_orders=scale_orders).check(checker, each_kind)
        assert variants_run(checker) in (set(), SCALED_GROUPED_VARIANTS)


@each_grouped_target
@pytest.mark.parametrize("cut", CUTS)
def test_groups_in_any_order_of_memory(device, kernel, cut):
    with Checker(kernel) as checker:
        for recipe, orders in zip(GROUP_RECIPES, itertools.cycle(ORDERS)):
            product = grouped(recipe, cut, OFFSETS[2], 600, (135, 263), device)
            cut_from_nan(product, orders, "odd").check(checker, each_variant_and_kind)


@pytest.mark.gpu
@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("recipe", [("lines", "squares"), ("vector", "vector")], ids="-".join)
def test_more_groups_and_tiles_than_the_gpu_holds(recipe, cut):
    offsets = offsets_of((torch.randint(400, (70,)) * (torch.rand(70) < 0.8)).tolist())
    with Checker(None) as checker:
        product = grouped(recipe, cut, offsets, offsets[-1] + 300, (520, 400), "cuda")
        cut_from_nan(product).check(checker, each_kind)


@each_grouped_target
@pytest.mark.parametrize("m", [1, 128, 200])
def test_a_stack_by_a_stack(device, kernel, m):
    with Checker(kernel) as checker:
        for recipe in GROUP_RECIPES:
            product = ScaledProduct.random(recipe, ((3, m, 300), (3, 300, 136)), device)
            cut_from_nan(product).check(checker, each_variant_and_kind)


@each_grouped_target
@pytest.mark.parametrize("cut", CUTS)
def test_nan_in_other_groups_stays_there(device, kernel, cut):
    """Also past the last group, and in the step of K that two groups share."""
    offsets = [70, 203, 210, 590]
    with Checker(kernel) as checker:
        for recipe in (("lines", "squares"), ("lines", "lines"), ("vector", "vector")):
            product = grouped(recipe, cut, offsets, 600, (136, 272), device)
            expected, (first, _, third, _) = product.exact(), spans(offsets, 600)
            for span in (first, third, slice(590, 600)):
                for operand in cut_axes(cut, product.a, product.b):
                    operand.view(torch.uint8)[span] = 0x7F
            for group, span in ((0, first), (2, third)):
                expected[{"m": span, "n": (..., span), "k": group}[cut]] = math.nan
            for plan in each_kind(product.plans(kernel)):
                is_right = same_values(product.run(plan.name), expected)
                checker.note(str(product), plan.name, None if is_right else "leak")


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("empty", ["groups", "extent", "first", "second"])
def test_groups_with_an_empty_size(device, cut, empty):
    sizes = {"groups": 2, "extent": 150, "first": 140, "second": 130} | {empty: 0}
    groups, extent, *others = sizes.values()
    for recipe in (("lines", "squares"), ("vector", "vector")):
        product = grouped(recipe, cut, [40, 90][:groups], extent, others, device)
        assert mismatch(product.run(), product.exact(), torch.bfloat16) is None


def test_a_cut_k_under_batch_invariance(device):
    """It has no kernel, and so is dequantised on every GPU."""
    for recipe in GROUP_RECIPES:
        product = grouped(recipe, "k", OFFSETS[2], 600, (135, 263), device)
        with torch_gemm.batch_invariant():
            assert product.plans(None)[0].name is None
            assert mismatch(product.run(), product.exact(), torch.bfloat16) is None


@pytest.mark.parametrize("cut", CUTS)
def test_a_graph_follows_offsets_and_scales(device, cut):
    product = grouped(("lines", "squares"), cut, OFFSETS[0], 600, (144, 272), device)
    run = replayable(product.run, device)
    for offsets in OFFSETS:
        product.offs.copy_(torch.tensor(offsets))
        product.scale_a.copy_(product.scale_a.roll(1))
        assert mismatch(run(), product.exact(), torch.bfloat16) is None


def test_a_graph_holds_numbers_as_scales(device):
    a, b = dense(("whole", "whole"), (24, 40, 64), device).tensors[:2]
    run = replayable(lambda: torch_gemm.scaled_mm(a, b, 0.5, 4), device)
    assert torch.equal(run(), (2 * a.double() @ b.double()).bfloat16())
