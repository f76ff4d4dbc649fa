"""As test_each_variant.py, and so also for sanitize.py: block scales and scaled groups."""

import itertools

import pytest
import torch

from .checker import Checker
from .groups import CUTS, operand_sizes
from .operands import small_integers
from .plans import BLOCK_VARIANTS, SCALED_GROUPED_VARIANTS, step_kinds, variant
from .scaled_products import BLOCK_RECIPES, ScaledProduct
from .test_each_grouped_variant import OFFSETS

SHAPES = ((264, 392, 528), (135, 263, 333), (24, 136, 2064), (1, 264, 144), (1544, 3080, 528))
CPU = pytest.param("cpu", None, id="cpu")
WGMMA, NAIVE = (pytest.param("cuda", x, id=x, marks=pytest.mark.gpu) for x in ("wgmma", "naive"))


def check_what_is_new(checker, product, device, seen, features):
    """Runs the plans of which `features(plan)` holds something that has not been seen."""

    def is_new(plan):
        unseen = (features(plan) if plan.name else {str(product)}) - seen
        seen.update(unseen)
        return bool(unseen)

    moved = product.to(device)
    if plans := list(filter(is_new, moved.plans(checker.kernel))):
        moved.check(checker, lambda _: plans, product.exact())


def assert_reached(checker, variants):
    if checker.kernel == "wgmma" and checker.ran:
        assert {name.partition("+")[0] for name in checker.ran} == variants


@pytest.mark.parametrize(("device", "family"), [CPU, WGMMA, NAIVE])
def test_each_variant_runs_with_block_scales(device, family):
    seen = set()
    with Checker(family) as checker:
        for recipe, (index, (m, n, k)) in itertools.product(
            BLOCK_RECIPES, enumerate(SHAPES[: 5 if family == "wgmma" else 4])
        ):

            def features(plan, recipe=recipe, index=index):
                own = {(variant(plan), x) for x in (recipe, index, *step_kinds(plan))}
                return own | {step_kinds(plan)}

            out_dtype = (torch.bfloat16, torch.float32)[index // 2 % 2]
            bias = small_integers((n,), out_dtype, "cpu") if index % 2 else None
            product = ScaledProduct.random(
                recipe, ((m, k), (k, n)), "cpu", bias=bias, out_dtype=out_dtype
            )
            check_what_is_new(checker, product, device, seen, features)
        assert_reached(checker, BLOCK_VARIANTS)


@pytest.mark.parametrize(("device", "family"), [CPU, WGMMA])
def test_each_variant_runs_on_scaled_groups(device, family):
    recipes = (("squares", "squares"), ("lines", "lines"), ("vector", "vector"))
    seen = set()
    with Checker(family) as checker:
        for recipe, cut, (offsets, others) in itertools.product(
            recipes, CUTS, zip(OFFSETS, ((264, 272), (67, 144), (136, 400)), strict=True)
        ):
            sizes = operand_sizes(cut, len(offsets), 336, others)[:2]
            product = ScaledProduct.random(recipe, sizes, "cpu", offsets)
            check_what_is_new(
                checker, product, device, seen, lambda plan, case=(cut, others): {(plan.name, case)}
            )
        assert_reached(checker, SCALED_GROUPED_VARIANTS)
