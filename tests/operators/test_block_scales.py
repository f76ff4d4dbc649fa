"""scaled_mm's blocks, batches and numbers, and scaled_grouped_mm, as operators."""

import numpy
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import torch_gemm

from ..kernels.groups import CUTS, operand_sizes
from ..kernels.scaled_products import BLOCK_RECIPES, LINE_RECIPES, ScaledProduct
from .operator_cases import assert_equal, freed

BY_BLOCK, BY_LINE = ("lines", "squares"), ("vector", "vector")
each_recipe = pytest.mark.parametrize("recipe", [*BLOCK_RECIPES, *LINE_RECIPES], ids="-".join)
each_form = pytest.mark.parametrize("form", ["dense", "batched", *CUTS, "stacks"])


def product_in(form, recipe, device, m=140, n=270, k=400, groups=3):
    if form in CUTS:
        extent, *others = {"m": (m, n, k), "n": (n, m, k), "k": (k, m, n)}[form]
        offsets = [(extent - 5) * (group + 1) // groups for group in range(groups)]
        sizes = operand_sizes(form, groups, extent, others)[:2]
        return ScaledProduct.random(recipe, sizes, device, offsets)
    of_a = {"dense": (), "batched": (2, groups), "stacks": (groups,)}[form]
    of_b = (groups,) if form == "stacks" else ()
    return ScaledProduct.random(recipe, ((*of_a, m, k), (*of_b, k, n)), device)


def operator_and_arguments(product):
    if product.is_grouped:
        return torch_gemm.scaled_grouped_mm, (*product.tensors, product.offs)
    return torch_gemm.scaled_mm, product.tensors


@each_form
@each_recipe
@pytest.mark.parametrize("k", [400, 128, 0])
def test_every_form(device, form, recipe, k):
    product = product_in(form, recipe, device, k=k)
    result = product.run()
    assert_equal(result, product.exact())
    assert result.is_contiguous()
    meta = product.to("meta").run()
    assert (meta.shape, meta.stride(), meta.dtype) == (result.shape, result.stride(), result.dtype)


@each_form
def test_scales_by_line_may_lack_k_or_broadcast(device, form):
    product = product_in(form, BY_LINE, device)
    scale_a, scale_b = product.scale_a.squeeze(-1), product.scale_b.squeeze(-2)
    assert_equal(product.replace(scale_a=scale_a, scale_b=scale_b).run(), product.exact())
    if form == "k":
        flat = product.replace(scale_a=scale_a.flatten(), scale_b=scale_b.flatten())
        assert_equal(flat.run(), product.exact())
    for each in (
        product.replace(scale_a=product.scale_a[..., :1, :], scale_b=product.scale_b[..., :1]),
        product.replace(scale_a=product.scale_a[:1], scale_b=product.scale_b[:1]),
    ):
        assert_equal(each.run(), each.exact())


@pytest.mark.parametrize(
    ("of_a", "m", "k"), [("lines", 3, 300), ("lines", 3, 100), ("squares", 300, 128)]
)
def test_where_k_is_cut_shapes_that_fit_both_readings_are_blocks(device, of_a, m, k):
    product = product_in("k", (of_a, "lines"), device, m=m, k=k, groups=3)
    assert_equal(product.run(), product.exact())


def test_a_batch_that_cannot_be_viewed_as_rows(device):
    for recipe in (BY_BLOCK, BY_LINE):
        product = product_in("batched", recipe, device)
        a, scale_a = product.a.transpose(0, 1), product.scale_a.transpose(0, 1)
        turned = product.replace(a=a, scale_a=scale_a, bias=torch.ones(270, device=device))
        assert_equal(turned.run(), turned.exact())


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e5m2], ids=str)
def test_numbers_as_scales(device, dtype):
    a, b, scale_a, scale_b = product_in("batched", BY_LINE, device).tensors
    a, b = a.float().to(dtype), b.float().to(dtype)
    exact = a.double() @ b.double()
    assert_equal(torch_gemm.scaled_mm(a, b, 0.25, 2), (exact / 2).bfloat16())
    assert_equal(torch.ops.mygemm.scaled_mm(a, b, 0.25, 2, None, torch.float32), exact.float() / 2)
    assert_equal(torch_gemm.scaled_mm(a, b, scale_a, 2.0), (exact * scale_a * 2).bfloat16())
    assert_equal(torch_gemm.scaled_mm(a, b, 2.0, scale_b), (exact * scale_b * 2).bfloat16())
    torch.compiler.reset()
    for function in (torch_gemm.scaled_mm, lambda *given: torch.ops.mygemm.scaled_mm(*given)):
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
        for scale in (0.25, 0.5):
            assert_equal(compiled(a, b, scale, 2.0), (exact * scale * 2).bfloat16())


def test_numbers_of_other_classes_as_scales(device):
    class Mean(torch.nn.Module):
        def forward(self, a):
            return torch_gemm.scaled_mm(a, b, 1 / a.shape[0], a.shape[0])

    a, b, *_ = product_in("dense", BY_LINE, device, m=128).tensors
    exact = (a.double() @ b.double()).bfloat16()
    assert_equal(torch_gemm.scaled_mm(a, b, numpy.float32(0.5), numpy.int64(2)), exact)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(Mean(), (a[:9],), dynamic_shapes=shapes, strict=False)
    assert_equal(program.module()(a), exact)


def test_explain_takes_numbers_as_scales(device):
    product = product_in("dense", ("whole", "whole"), device)
    with_numbers = torch_gemm.explain(product.a, product.b, scale_a=0.5, scale_b=2)
    assert with_numbers == torch_gemm.explain(product.a, product.b, **product.options)


def test_numbers_as_scales_of_groups(device):
    product = product_in("m", ("whole", "whole"), device)
    scales = product.scale_a.item(), product.scale_b.item()
    result = torch_gemm.scaled_grouped_mm(product.a, product.b, *scales, product.offs)
    assert_equal(result, product.exact())


@pytest.mark.parametrize("form", ["dense", "m"])
def test_neither_tf32_nor_autocast_rounds_the_operands(device, form, switch):
    switch("allow_tf32", True)
    product = product_in(form, BY_BLOCK, device).replace(out_dtype=torch.float32)
    product.scale_a.mul_(1 + 2**-14)
    with torch.autocast(device, torch.float16):
        result = product.run()
    assert (result - product.exact()).norm() < 2**-20 * result.norm()


@each_form
@pytest.mark.parametrize("recipe", [BY_BLOCK, BY_LINE], ids="-".join)
def test_one_graph_serves_every_size(device, form, recipe):
    torch.compiler.reset()
    backend = "inductor" if form in ("dense", "m") else "aot_eager"
    with torch._dynamo.config.patch(error_on_recompile=True):
        for sizes in ((140, 270, 400, 5), (300, 700, 1000, 7)):
            product = product_in(form, recipe, device, *sizes)
            operator, arguments = operator_and_arguments(product)
            compiled = torch.compile(operator, fullgraph=True, dynamic=True, backend=backend)
            assert_equal(compiled(*arguments), product.exact())


@each_form
def test_flops(form):
    product = product_in(form, BY_BLOCK, "meta")
    with FlopCounterMode(display=False) as counter:
        product.run()
    assert counter.get_total_flops() == 2 * 140 * 270 * 400 * {"batched": 6, "stacks": 3}.get(
        form, 1
    )


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("form", ["dense", "m"])
def test_vmap(device, form):
    product = product_in(form, BY_BLOCK, device)
    scales = torch.stack((product.scale_a, 2 * product.scale_a))
    results = torch.vmap(lambda scale_a: product.replace(scale_a=scale_a).run())(scales)
    assert_equal(results, torch.stack((product.exact(), 2 * product.exact())))


@each_form
@pytest.mark.parametrize("recipe", [BY_BLOCK, BY_LINE], ids="-".join)
def test_explain(device, form, recipe):
    product = product_in(form, recipe, device, k=401)
    explanation = torch_gemm.explain(product.a, product.b, **product.options)
    assert not explanation.routed
    kernel = explanation.kernel if explanation.candidates else None
    assert_equal(product.run(kernel), product.exact())


def test_asking_groups_for_a_derivative(device):
    product = product_in("m", BY_BLOCK, device)
    product.scale_a.requires_grad_()
    with pytest.raises(RuntimeError, match="scaled_grouped_mm has no derivative"):
        product.run().sum().backward()


BLOCK_FORMS = r"scale_a of shape \[140, 4\] or \[2, 4\] and scale_b of shape \[4, 270\] or \[4, 3\]"


@pytest.mark.parametrize(
    ("form", "name", "change", "message"),
    [
        ("dense", "scale_a", lambda s: s[:, 1:], rf"not \[140, 3\]; .*{BLOCK_FORMS}"),
        ("dense", "scale_b", lambda s: s.T, rf"scale_b has shape \[3, 4\]; .*{BLOCK_FORMS}"),
        ("dense", "scale_a", lambda s: s[:, 0], rf"scale_b must .* not \[4, 3\]; .*{BLOCK_FORMS}"),
        ("dense", "scale_b", lambda s: s[0, 0], BLOCK_FORMS),
        ("dense", "a", lambda a: a[0], "at least 2-D"),
        ("batched", "scale_a", lambda s: s[0], r"scale_a of shape \[2, 3, 140, 4\]"),
        ("batched", "a", lambda a: a[:1, :1].expand(2**16, 2**15, -1, -1), "rows in all"),
        ("m", "scale_b", lambda s: s[0], r"scale_b of shape \[3, 4, 270\] or \[3, 4, 3\]"),
        ("m", "scale_b", lambda s: s.double(), r"must be torch\.float32"),
        ("m", "scale_b", freed, "scale_b .* freed"),
        ("m", "scale_a", lambda s: s.to("meta"), "on one device"),
        ("m", "b", lambda b: b.view(torch.int8), r"each be torch\.float8_e4m3fn"),
        ("m", "offs", lambda offs: None, "offs is needed"),
        ("m", "offs", lambda offs: offs[1:], "an entry for each of the 3 groups"),
        ("k", "offs", lambda offs: offs.long(), r"offs must be torch\.int32"),
        ("stacks", "b", lambda b: b[1:], "same batch size"),
    ],
)
def test_tensors_that_do_not_fit(device, form, name, change, message):
    product = product_in(form, BY_BLOCK, device)
    with pytest.raises(RuntimeError, match=message):
        product.replace(**{name: change(getattr(product, name))}).run()
    assert_equal(product.run(), product.exact())


def test_int8_has_no_block_scales(device):
    a, b, *scales = product_in("dense", BY_BLOCK, device).tensors
    with pytest.raises(RuntimeError, match="block scales need 8-bit floats"):
        torch_gemm.scaled_mm(a.view(torch.int8), b.view(torch.int8), *scales)
