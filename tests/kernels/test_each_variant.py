"""Launches each variant and each kind of step a few times, on small operands.

sanitize.py runs these tests under compute-sanitizer. So operands have no margin round them, and all
but the product happens on the CPU, where a sanitizer does not slow it.
"""

import itertools
import re
from functools import partial

import pytest
import torch

import torch_gemm

from . import progress
from .checker import Checker, describe_case, mismatch
from .operands import (
    BF16,
    FLOAT_FORMATS,
    FORMATS,
    ORDERS,
    exact_gated,
    exact_product,
    mirrored,
    pair,
    round_once,
    small_integers,
    widen,
)
from .plans import (
    BLOCK_VARIANTS,
    DECODING_VARIANTS,
    FAMILIES,
    GATED_VARIANTS,
    GROUPED_VARIANTS,
    LAYER_VARIANTS,
    SCALED_GROUPED_VARIANTS,
    TRIANGLE_VARIANTS,
    VARIANTS,
    each_variant_and_kind,
    every_plan,
    multiply,
    stem,
    step_kinds,
    variant,
)

pytestmark = pytest.mark.gpu

SHAPES = (
    (264, 392, 200),
    (135, 263, 77),
    (135, 263, 13),
    (24, 136, 2056),
    (136, 24, 2056),
    (2, 72, 40, 136),
    *((m, 264, 1032) for m in (1, 2, 3, 4)),
    (263, 3, 1031),
    *((300, size, size, size) for size in (2, 3, 4, 7, 8, 15, 16, 31, 32)),
    # Enough tiles for the steps that only pay when the grid is large.
    (1544, 3080, 136),
    (1544, 3080, 520),
)
STEP_KINDS = {
    "pack_a",
    "pack_b",
    "transpose",
    "split",
    "cluster",
    "multicast_a",
    "multicast_b",
    "tail",
}
NEED_OTHER_OPERANDS = {
    name for name in VARIANTS if stem(name).endswith(("_bf16_a", "_bf16_b", "_fp8"))
}
NEED_OTHER_OPERATORS = (
    TRIANGLE_VARIANTS | GATED_VARIANTS | GROUPED_VARIANTS | LAYER_VARIANTS | DECODING_VARIANTS
)
NEED_OTHER_OPERATORS |= BLOCK_VARIANTS | SCALED_GROUPED_VARIANTS
REFUSED_FOR_THE_GPU = re.compile(r"GPU|capability|sm_\d|built|compiled|shared memory")


def to_gpu(a, b, orders):
    return [
        (tensor.mT.contiguous().mT if order == "t" else tensor).to("cuda")
        for tensor, order in zip((a, b), orders, strict=True)
    ]


def problems(formats=FORMATS):
    """Unfilled operands, which are enough for the planner."""
    # In one block, B could be A's transpose, which has plans of its own.
    for_a, for_b = torch.empty(2, 2**25, dtype=torch.uint8, device="cuda")

    def view(memory, size, dtype, order):
        *batch, rows, columns = size
        if order == "t":
            return view(memory, (*batch, columns, rows), dtype, "n").mT
        return memory.view(dtype)[: torch.Size(size).numel()].view(size)

    for number_format in formats:
        for (index, shape), turn in itertools.product(enumerate(SHAPES), range(4)):
            *batch, m, n, k = shape
            orders = ORDERS[(index + turn) % 4]
            a = view(for_a, (*batch, m, k), number_format.dtype, orders[0])
            b = view(for_b, (*batch, k, n), number_format.dtype, orders[1])
            yield number_format, shape, orders, a, b


@pytest.mark.parametrize("family", FAMILIES)
def test_each_variant_and_step_runs(family):
    seen = set()
    with Checker(family) as checker:
        for number_format, shape, orders, *unfilled in problems():
            dtype, options = number_format.dtype, number_format.options
            plans = []
            for plan in every_plan(*unfilled, family, **options):
                features = {(variant(plan), dtype.itemsize), step_kinds(plan), number_format}
                if number_format == BF16:
                    features |= {(variant(plan), orders), (variant(plan), shape[-2] % 2)}
                    features |= {(variant(plan), kind) for kind in step_kinds(plan)}
                if not features <= seen:
                    seen |= features
                    plans.append(plan)
            if not plans:
                continue
            a, b = pair(shape, dtype, "cpu")
            expected = exact_product(a, b, number_format.result_dtype)
            a, b = to_gpu(a, b, orders)
            case = describe_case(a, b, **options)
            for plan in plans:
                progress.announce(f"{plan.name} on {case}")
                result = multiply(a, b, plan.name, **options).cpu()
                checker.note(case, plan.name, mismatch(result, expected, expected.dtype))

        reached = {name.partition("+")[0] for name in checker.ran}
        for name in set(VARIANTS) - NEED_OTHER_OPERANDS - NEED_OTHER_OPERATORS:
            if name.startswith(f"{family}_") and name not in reached:
                assert_refused_for_the_gpu(name)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_variant_runs_each_epilogue(family):
    seen = set()
    with Checker(family) as checker:
        for number_format, shape, orders, *unfilled in problems():
            *batch, m, n, _ = shape
            dtype, options = number_format.result_dtype, number_format.options
            epilogues = {"bias": ((n,), None), "whole C": ((*batch, m, n), None)}
            if not batch and dtype.is_floating_point and dtype != torch.float64:
                epilogues["relu"] = ((n,), "relu")
            plans = each_variant_and_kind(every_plan(*unfilled, family, **options))
            for plan, (name, (size, activation)) in itertools.product(plans, epilogues.items()):
                # An odd N takes another way out, and so does a step that changes D.
                features = {(variant(plan), name, n % 2), (step_kinds(plan), name, dtype.itemsize)}
                if features <= seen:
                    continue
                a, b = pair(shape, number_format.dtype, "cpu")
                c = small_integers(size, dtype, "cpu")
                exact = widen(a) @ widen(b) + widen(c)
                expected = round_once(exact.relu() if activation else exact, dtype)
                a, b = to_gpu(a, b, orders)
                case = describe_case(a, b, c, activation=activation, **options)
                progress.announce(f"{plan.name} on {case}")
                result = multiply(a, b, plan.name, c.to("cuda"), activation, **options).cpu()
                seen |= features
                checker.note(case, plan.name, mismatch(result, expected, dtype))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_variant_runs_on_mixed_and_scaled_operands(family):
    e4m3, e5m2 = torch.float8_e4m3fn, torch.float8_e5m2
    mixed = ((torch.bfloat16, torch.float32), (torch.float32, torch.bfloat16))
    seen = set()
    with Checker(family) as checker:
        for dtypes, (index, (m, n, k)) in itertools.product(
            (*mixed, (e4m3, e5m2), (torch.int8, torch.int8)), enumerate(SHAPES[:4])
        ):
            a, b = pair((m, n, k), torch.float32, "cpu")
            exact, options = widen(a) @ widen(b), {"out_dtype": torch.float32}
            operator = torch_gemm.mm
            if dtypes not in mixed:
                scale_a, scale_b, bias = (
                    small_integers(x, a.dtype, "cpu") for x in ((m, 1), (n,), (n,))
                )
                exact = exact * scale_a * scale_b + bias
                operator = partial(torch_gemm.scaled_mm, bias=bias.to("cuda"))
                options = {"scale_a": scale_a.to("cuda"), "scale_b": scale_b.to("cuda")}
                options["out_dtype"] = (torch.bfloat16, torch.float32)[index // 2]
            a, b = to_gpu(a.to(dtypes[0]), b.to(dtypes[1]), ("nt", "tn")[index % 2])
            expected = exact.to(options["out_dtype"])
            for plan in every_plan(a, b, family, **options):
                features = {(variant(plan), dtypes, index % 2), (step_kinds(plan), dtypes)}
                if features <= seen:
                    continue
                case = describe_case(a, b, by=b.dtype)
                progress.announce(f"{plan.name} on {case}")
                result = operator(a, b, kernel=plan.name, **options).cpu()
                seen |= features
                checker.note(case, plan.name, mismatch(result, expected, expected.dtype))

        reached = {name.partition("+")[0] for name in checker.ran}
        if family == "wgmma" and reached:
            assert reached >= NEED_OTHER_OPERANDS


@pytest.mark.parametrize("family", FAMILIES)
def test_each_variant_runs_on_symmetric_products(family):
    shapes = ((264, 200), (135, 77), (136, 2056), (2, 136, 72), (3, 1032), (263, 13), (300, 7, 7))
    formats = [number_format for number_format in FLOAT_FORMATS if not number_format.out_dtype]
    seen = set()
    with Checker(family) as checker:
        for number_format, (index, (*batch, n, k)) in itertools.product(formats, enumerate(shapes)):
            dtype = number_format.dtype
            a, b = pair((*batch, n, n, k), dtype, "cpu")
            c = small_integers((*batch, n, n), dtype, "cpu")
            gram, summed = exact_product(a, a.mT), mirrored(widen(a) @ widen(b) + c).to(dtype)
            a, b = to_gpu(a, b, ("nt", "tn")[index % 2])
            for right, addend, expected in ((a.mT, None, gram), (b, c.to("cuda"), summed)):
                options = {"symmetric": True, "c": addend, "precision": number_format.precision}
                case = describe_case(a, right, **options)
                for plan in every_plan(a, right, family, **options):
                    # The dense variants differ in nothing that the mirroring step sees.
                    kernel = variant(plan) if variant(plan) in TRIANGLE_VARIANTS else family
                    features = {(kernel, step_kinds(plan)), (kernel, dtype, n % 2, addend is None)}
                    features.add((kernel, len(batch)))
                    if features <= seen:
                        continue
                    seen |= features
                    progress.announce(f"{plan.name} on {case}")
                    result = multiply(a, right, plan.name, **options).cpu()
                    checker.note(case, plan.name, mismatch(result, expected, dtype))

        reached = {name.partition("+")[0] for name in checker.ran}
        if family == "wgmma" and reached:
            assert reached >= TRIANGLE_VARIANTS


@pytest.mark.parametrize("family", FAMILIES)
def test_each_variant_runs_on_gated_products(family):
    shapes = (*SHAPES[:4], (135, 263, 72), (1, 264, 1032), (7, 5, 3), (9, 24, 0))
    seen = set()
    with Checker(family) as checker:
        for (m, n, k), (dtype, orders) in itertools.product(
            shapes, ((torch.bfloat16, "nt"), (torch.float16, "tn"))
        ):
            (a, b), up = pair((m, n, k), dtype, "cpu"), small_integers((k, n), dtype, "cpu")
            expected = exact_gated(a, b, up)
            (a, b), (_, up) = to_gpu(a, b, orders), to_gpu(a, up, orders)
            case = describe_case(a, b, up=up)
            for plan in every_plan(a, b, family, up=up):
                kernel = variant(plan) if variant(plan) in GATED_VARIANTS else family
                features = {(kernel, step_kinds(plan)), (kernel, dtype, n % 2, k == 0)}
                if features <= seen:
                    continue
                seen |= features
                progress.announce(f"{plan.name} on {case}")
                result = multiply(a, b, plan.name, activation="relu", up=up).cpu()
                checker.note(case, plan.name, mismatch(result, expected, dtype))

        reached = {name.partition("+")[0] for name in checker.ran}
        if family == "wgmma" and reached:
            assert reached >= GATED_VARIANTS


def assert_refused_for_the_gpu(name):
    reasons = set()
    for number_format, _, _, a, b in problems():
        with pytest.raises(ValueError) as refusal:
            torch_gemm.explain(a, b, kernel=name, **number_format.options)
        reasons.add(str(refusal.value))
    assert any(map(REFUSED_FOR_THE_GPU.search, reasons)), (
        f"no shape reaches {name}: {sorted(reasons)[:3]}"
    )


def test_each_kind_of_step_is_reached():
    plans = [plan for *_, a, b in problems([BF16]) for plan in every_plan(a, b, None)]
    if not any(plan.name.startswith("wgmma") for plan in plans):
        pytest.skip("some kinds of step need wgmma, which this GPU or build lacks")
    assert {kind for plan in plans for kind in step_kinds(plan)} >= STEP_KINDS
