"""As test_each_variant.py, and so also for sanitize.py: grouped products and the expert layer."""

import itertools

import pytest
import torch

from . import progress
from .checker import Checker, describe_case, mismatch
from .expert_layers import exact_layer, with_bad_indices
from .groups import CUTS, exact_grouped, grouped_operands, on_device
from .operands import ORDERS
from .plans import each_target, every_plan, multiply, step_kinds, variant

#: Of an axis of 328. The first end with it; the others are decreasing, negative and too large.
OFFSETS = ([70, 70, 71, 328], [-9, 140, 20, 2**31 - 1], [0, 3, 200, 201])


@each_target
def test_each_variant_runs_on_grouped_products(device, family):
    seen = set()
    with Checker(family) as checker:
        for dtype, cut, orders, others in itertools.product(
            (torch.bfloat16, torch.float32, torch.float64), CUTS, ORDERS, ((136, 72), (67, 35))
        ):
            a, b, bias = grouped_operands(cut, 4, 328, others, dtype, "cpu")
            a, b = (
                x.mT.contiguous().mT if order == "t" else x
                for x, order in zip((a, b), orders, strict=True)
            )
            operands = a.to(device), b.to(device)
            for offsets, addend in zip(OFFSETS, (None, bias, None), strict=True):
                offs, expected = on_device(offsets, device), None
                for plan in every_plan(*operands, family, offs=offs):
                    kernel = (plan.name and (variant(plan), step_kinds(plan)), dtype, cut)
                    features = {(kernel, feature) for feature in (orders, others, offsets[0])}
                    if features <= seen:
                        continue
                    seen |= features
                    if expected is None:
                        expected = exact_grouped(a, b, offsets, addend)
                    case = f"{describe_case(a, b, addend)}; offsets {offsets}"
                    progress.announce(f"{plan.name} on {case}")
                    c = None if addend is None else addend.to(device)
                    result = multiply(*operands, plan.name, c, offs=offs).cpu()
                    checker.note(case, plan.name, mismatch(result, expected, dtype))


@pytest.mark.parametrize(
    ("device", "dtype", "hidden", "width"),
    [
        pytest.param("cpu", torch.bfloat16, 67, 35, id="cpu"),
        # Under the name of the family that multiplies them, by which sanitize.py selects.
        pytest.param("cuda", torch.bfloat16, 136, 72, id="wgmma", marks=pytest.mark.gpu),
        pytest.param("cuda", torch.bfloat16, 67, 35, id="mma", marks=pytest.mark.gpu),
        pytest.param("cuda", torch.float32, 67, 35, id="tiled", marks=pytest.mark.gpu),
    ],
)
def test_the_expert_layer_runs(device, dtype, hidden, width):
    for tokens, is_gpt_oss in itertools.product((1, 300), (False, True)):
        sizes = (tokens, hidden, width, 5, 3)
        layer = exact_layer(sizes, dtype, "cpu", is_gpt_oss, interleaved=is_gpt_oss)
        if is_gpt_oss:
            layer = layer.map(lambda weight: weight.mT.contiguous().mT, ("gate_up", "down"))
        layer = with_bad_indices(layer) if tokens > 1 else layer
        expected = layer.rounded_once()
        layer = layer.map(lambda tensor: tensor.to(device))
        progress.announce(f"experts on {layer}")
        for name, result in [*layer.results().items(), ("result", layer.forward())]:
            assert mismatch(result.cpu().contiguous(), expected[name], dtype) is None, name
