"""Launches each variant and each kind of step a few times, on small operands.

This is also the selection to run under compute-sanitizer. Without the caching allocator, every
operand is an allocation of its own exact size:

    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck --error-exitcode 1 \
        --kernel-name kns=mygemm python -m pytest tests/kernels/test_each_variant.py -k wgmma
"""

import itertools
import re

import pytest
import torch

import torch_gemm

from . import progress
from .checker import Checker, describe_case, mismatch
from .operands import BF16, FORMATS, ORDERS, exact_product, pair
from .plans import FAMILIES, VARIANTS, every_plan, multiply, step_kinds, variant

pytestmark = pytest.mark.gpu

SHAPES = (
    (264, 392, 200),
    (135, 263, 77),
    (24, 136, 2056),
    (136, 24, 2056),
    (2, 72, 40, 136),
    *((m, 264, 1032) for m in (1, 2, 3, 4)),
    (263, 3, 1031),
    *((300, size, size, size) for size in (2, 3, 4, 7, 8, 15, 16, 31, 32)),
    # Enough tiles for the steps that only pay when the grid is large.
    (1544, 3080, 136),
)
STEP_KINDS = {"pack_a", "pack_b", "transpose", "split", "cluster", "multicast_a", "multicast_b"}
# test_mixed.py and test_scaled.py run these.
RUN_ELSEWHERE = {name for name in VARIANTS if name.endswith(("_bf16_a", "_bf16_b", "_fp8"))}
REFUSED_FOR_THE_GPU = re.compile(r"GPU|capability|sm_\d|built|compiled|shared memory")


def in_order(tensor, order):
    return tensor.mT.contiguous().mT if order == "t" else tensor


def problems(formats=FORMATS):
    """Unfilled operands, which are enough for the planner."""
    memory = torch.empty(2**24, dtype=torch.uint8, device="cuda")

    def view(size, dtype, order):
        *batch, rows, columns = size
        if order == "t":
            return view((*batch, columns, rows), dtype, "n").mT
        return memory.view(dtype)[: torch.Size(size).numel()].view(size)

    for number_format in formats:
        for (index, shape), turn in itertools.product(enumerate(SHAPES), range(4)):
            *batch, m, n, k = shape
            orders = ORDERS[(index + turn) % 4]
            a = view((*batch, m, k), number_format.dtype, orders[0])
            b = view((*batch, k, n), number_format.dtype, orders[1])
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
            # All else happens on the CPU, where a sanitizer does not slow it.
            a, b = pair(shape, dtype, "cpu")
            expected = exact_product(a, b, number_format.result_dtype)
            a, b = in_order(a, orders[0]).to("cuda"), in_order(b, orders[1]).to("cuda")
            case = describe_case(a, b, **options)
            for plan in plans:
                progress.announce(f"{plan.name} on {case}")
                result = multiply(a, b, plan.name, **options).cpu()
                checker.note(case, plan.name, mismatch(result, expected, expected.dtype))

        reached = {name.partition("+")[0] for name in checker.ran}
        for name in set(VARIANTS) - RUN_ELSEWHERE:
            if name.startswith(f"{family}_") and name not in reached:
                assert_refused_for_the_gpu(name)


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
