"""aten's scaled products under routing."""

import sys

import pytest
import torch
import torch.nn.functional as F

import torch_gemm

from ..kernels.groups import CUTS, operand_sizes
from ..kernels.plans import skip_without
from ..kernels.scaled_products import E5M2, ScaledProduct
from .operator_cases import assert_equal, routed_calls

WHOLE, BY_LINE, BY_BLOCK = ("whole", "whole"), ("vector", "vector"), ("lines", "squares")
each_recipe = pytest.mark.parametrize(
    "recipe", [WHOLE, BY_LINE, BY_BLOCK, ("squares", "lines"), ("lines", "lines")], ids="-".join
)
on_hopper = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
SCALING_TYPES = {
    "whole": F.ScalingType.TensorWise,
    "vector": F.ScalingType.RowWise,
    "lines": F.ScalingType.BlockWise1x128,
    "squares": F.ScalingType.BlockWise128x128,
}


@pytest.fixture
def hopper(routed):
    """The CPU counts as one."""
    if routed == "cuda":
        skip_without("wgmma")
        if tuple(map(int, torch.version.cuda.split("."))) < (12, 9):
            pytest.skip("PyTorch has all of these forms from CUDA 12.9")
    return routed


def dense(recipe, device, m=136, n=272, k=512, **options):
    """With the scales laid out as _scaled_mm wants them."""
    product = ScaledProduct.random(recipe, ((m, k), (k, n)), device, **options)
    scale_a, scale_b = product.tensors[2:]
    return product.replace(
        scale_a=scale_a.T.contiguous().T if recipe[0] == "lines" else scale_a,
        scale_b=scale_b.contiguous() if recipe[1] == "lines" else scale_b,
    )


def first_form(product, **options):
    options = {"bias": product.bias, "out_dtype": product.out_dtype} | options
    return torch._scaled_mm(*product.tensors, **options)


def second_form(product, **options):
    arguments = []
    for kind, by_line in zip(product.recipe, (product.scale_a, product.scale_b.T), strict=True):
        scales = by_line.T if kind == "vector" and arguments else by_line
        if kind == "squares":
            scales = F.pad(by_line, (0, -by_line.shape[1] % 4), value=torch.nan).T
        arguments += [[scales], [SCALING_TYPES[kind].value], []]
    return torch._scaled_mm_v2(
        product.a, product.b, *arguments, product.bias, product.out_dtype, **options
    )


each_dense_form = pytest.mark.parametrize("form", [first_form, second_form])


def groups(cut, device, offsets=(32, 32, 176, 320), others=(144, 272), **options):
    if cut is None:
        return ScaledProduct.random(BY_LINE, ((3, 40, 144), (3, 144, 272)), device, **options)
    sizes = operand_sizes(cut, len(offsets), 320, others)[:2]
    return ScaledProduct.random(BY_LINE, sizes, device, list(offsets), **options)


def line_scales(product):
    pairs = ((product.a, product.scale_a), (product.b, product.scale_b))
    return [scales.flatten(operand.dim() - 2) for operand, scales in pairs]


def first_grouped_form(product, **options):
    options = {"out_dtype": product.out_dtype} | options
    return torch._scaled_grouped_mm(
        *product.tensors[:2], *line_scales(product), product.offs, **options
    )


def second_grouped_form(product, **options):
    (scale_a, scale_b), by_line = line_scales(product), F.ScalingType.RowWise
    options = {"offs": product.offs, "output_dtype": product.out_dtype} | options
    return F.scaled_grouped_mm(product.a, product.b, scale_a, by_line, scale_b, by_line, **options)


each_grouped_form = pytest.mark.parametrize("form", [first_grouped_form, second_grouped_form])


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except (RuntimeError, ValueError, IndexError):
        return None


def assert_is_left(form, product, **options):
    """It raises if aten does."""
    with torch_gemm.enabled(force=True):
        result = outcome(form, product, **options)
    # On the CPU, aten's own kernel calls mm.
    assert all(record.operator == "mm" for record in torch_gemm.routing_report(reset=True).routed)
    assert (result is None) == (outcome(form, product, **options) is None)


@each_dense_form
@each_recipe
@pytest.mark.parametrize("k", [512, 656, 64])
def test_each_recipe_is_routed(hopper, form, recipe, k):
    for out_dtype, has_bias in (
        (torch.bfloat16, True),
        (torch.half, False),
        (torch.float32, False),
    ):
        bias = torch.arange(272, dtype=out_dtype, device=hopper) if has_bias else None
        product = dense(recipe, hopper, k=k, bias=bias, out_dtype=out_dtype)
        with torch_gemm.enabled(force=True):
            result = form(product)
        assert_equal(result, product.exact())
        assert routed_calls() == 1


@on_hopper
@each_dense_form
@each_recipe
def test_aten_takes_and_means_what_is_routed(hopper, form, recipe):
    for options in (
        {"bias": torch.arange(272, dtype=torch.bfloat16, device=hopper)},
        {"out_dtype": torch.float32, "dtypes": (E5M2, torch.float8_e4m3fn)},
        {"out_dtype": torch.half, "dtypes": (torch.float8_e4m3fn, E5M2), "m": 4},
    ):
        if form is second_form and "lines" in recipe and options.pop("dtypes", None):
            mixed = dense(recipe, hopper, dtypes=(E5M2, torch.float8_e4m3fn))
            assert_is_left(form, mixed)
        product = dense(recipe, hopper, **options)
        theirs = form(product)
        with torch_gemm.enabled():
            ours = form(product)
        assert routed_calls() == 1 and ours.stride() == theirs.stride()
        assert (ours - theirs).float().norm() <= 2**-7 * theirs.float().norm()


@each_dense_form
@pytest.mark.parametrize("size", [(0,), (136, 272)], ids=str)
def test_out(hopper, form, size):
    product, out = dense(BY_BLOCK, hopper), torch.empty(size, dtype=torch.bfloat16, device=hopper)
    with torch_gemm.enabled(force=True):
        assert form(product, out=out) is out
    assert_equal(out, product.exact())
    assert routed_calls() == 1
    assert_is_left(form, product, out=out.float())


@each_dense_form
@pytest.mark.parametrize(
    "make",
    [
        lambda device: dense(WHOLE, device, k=40),
        lambda device: dense(WHOLE, device, n=40),
        lambda device: dense(WHOLE, device, m=0),
        lambda device: dense(WHOLE, device, dtypes=(E5M2, E5M2)),
        lambda device: dense(WHOLE, device, dtypes=(torch.int8, torch.int8)),
        lambda device: dense(WHOLE, device, out_dtype=torch.float8_e4m3fn),
        lambda device: dense(WHOLE, device, bias=torch.ones(272, device=device)),
        lambda device: dense(WHOLE, device, bias=torch.ones(1, device=device).bfloat16()),
        lambda device: (x := dense(WHOLE, device)).replace(b=x.b.contiguous()),
        lambda device: (x := dense(WHOLE, device)).replace(a=x.a[None]),
        lambda device: dense(("vector", "whole"), device),
        lambda device: dense(("squares", "squares"), device),
        lambda device: dense(BY_BLOCK, device, m=135),
        lambda device: (x := dense(BY_BLOCK, device)).replace(scale_a=x.scale_a.contiguous()),
        lambda device: (x := dense(BY_LINE, device)).replace(scale_a=x.scale_a.double()),
    ],
)
def test_what_aten_refuses_or_we_cannot_do_is_left(hopper, form, make):
    assert_is_left(form, make(hopper))


def test_options_that_are_left(hopper):
    product = dense(WHOLE, hopper)
    assert_is_left(first_form, product, scale_result=product.scale_a)
    assert_is_left(first_form, product, out_dtype=None)
    assert_is_left(second_form, product, contraction_dim=[0, 1])
    assert_is_left(first_form, dense(BY_BLOCK, hopper), use_fast_accum=True)


@on_hopper
def test_a_large_product_with_fast_accumulation_is_left_unless_forced(hopper):
    large, small = dense(BY_LINE, hopper, 2048, 2048, 2048), dense(BY_LINE, hopper)
    with torch_gemm.enabled():
        first_form(large, use_fast_accum=True)
        (declined,) = torch_gemm.routing_report(reset=True).declined
        assert "use_fast_accum" in declined.reason
        first_form(large)
        first_form(small, use_fast_accum=True)
        with torch_gemm.batch_invariant():
            first_form(large, use_fast_accum=True)
    with torch_gemm.enabled(force=True):
        first_form(large, use_fast_accum=True)
    assert routed_calls() == 4


@each_grouped_form
@pytest.mark.parametrize("cut", [*CUTS, None])
def test_groups_are_routed(hopper, form, cut):
    product = groups(cut, hopper)
    with torch_gemm.enabled(force=hopper == "cpu"):
        result = form(product, use_fast_accum=True)
    assert_equal(result, product.exact())
    (record,) = torch_gemm.routing_report().routed
    assert record.batch == (4 if cut else 3) and record.operator.startswith("_scaled_grouped_mm")
    if hopper == "cuda":
        assert record.kernel.startswith("wgmma") and "grouped" in record.kernel
        # aten leaves an empty group of K unwritten.
        product = groups(cut, hopper, offsets=(32, 64, 176, 320))
        theirs = form(product)
        assert theirs.stride() == result.stride()
        torch.testing.assert_close(theirs, product.exact())


def test_stacks_that_cannot_be_viewed_as_rows(hopper):
    product = groups(None, hopper)
    product = product.replace(a=product.a[:, 3:], scale_a=product.scale_a[:, 3:])
    with torch_gemm.enabled(force=True):
        result = first_grouped_form(product)
    assert_equal(result, product.exact())
    assert routed_calls() == 1


@each_grouped_form
def test_groups_that_aten_refuses_are_left(hopper, form):
    product = groups("m", hopper)
    for refused in (
        groups("m", hopper, dtypes=(E5M2, E5M2)),
        groups("m", hopper, out_dtype=torch.float32),
        groups("m", hopper, others=(136, 272)),
        product.replace(b=product.b.contiguous()),
        product.replace(scale_a=product.scale_a[:1]),
        product.replace(offs=None),
    ):
        assert_is_left(form, refused)
    assert_is_left(form, product, bias=torch.ones(4, 144, device=hopper).bfloat16())


@on_hopper
def test_explain_speaks_of_atens_form(hopper):
    stacked = groups("m", hopper)
    scale_a, scale_b = line_scales(stacked)
    for product, is_routed in (
        (dense(BY_BLOCK, hopper), True),
        (dense(BY_BLOCK, hopper, m=135), False),
        (stacked.replace(scale_a=scale_a, scale_b=scale_b), True),
    ):
        assert torch_gemm.explain(product.a, product.b, **product.options).routed == is_routed


@on_hopper
def test_inductor_calls_are_routed(hopper):
    torch.compiler.reset()
    product, stacked = dense(BY_LINE, hopper), groups("m", hopper)
    compiled = torch.compile(lambda: (first_form(product), first_grouped_form(stacked)))
    with torch_gemm.enabled():
        results = compiled()
    assert_equal(results, (product.exact(), stacked.exact()))
    assert routed_calls() == 2


@on_hopper
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "blockwise"])
def test_torchao_trains_on_routed_products(hopper, recipe, monkeypatch):
    float8 = pytest.importorskip("torchao.float8")
    model = torch.nn.Sequential(torch.nn.Linear(512, 256, bias=False)).to(hopper, torch.bfloat16)
    if recipe == "blockwise":
        blockwise = pytest.importorskip("torchao.prototype.blockwise_fp8_training.linear")
        for kernel in vars(sys.modules[f"{blockwise.__package__}.kernels"]).values():
            if isinstance(kernel, pytest.importorskip("triton.runtime").Autotuner):
                monkeypatch.setattr(kernel, "configs", kernel.configs[:1])  # All take minutes.
        model[0] = blockwise.Float8BlockwiseLinear.from_float(model[0])
    else:
        config = float8.Float8LinearConfig.from_recipe_name(recipe)
        float8.convert_to_float8_training(model, config=config)
    x = torch.randn(384, 512, dtype=torch.bfloat16, device=hopper, requires_grad=True)

    def step():
        y = model(x)
        return y, *torch.autograd.grad(y, (x, *model.parameters()), torch.ones_like(y).tril())

    theirs = step()
    with torch_gemm.enabled():
        ours = step()
    assert routed_calls() == 3
    for result, expected in zip(ours, theirs, strict=True):
        assert (result - expected).float().norm() < 0.01 * expected.float().norm()
