"""Offsets past 32 bits, grids past CUDA's limits, and the bounds on scratch memory.

The families take turns within a test, so that few workers hold gigabytes at once.
"""

import pytest
import torch

import torch_gemm

from .checker import Checker, mismatch
from .memory import no_room_for
from .operands import exact_product, ones, pair, small_integers
from .plans import FAMILIES, chosen, each_step_kind, every_plan, multiply

pytestmark = pytest.mark.gpu

GIB = 2**30


def require_memory(gib):
    if torch.cuda.mem_get_info()[0] < gib * GIB:
        pytest.skip(f"needs {gib} GiB of free GPU memory")


def check_each_family(checker, a, b, expected=None, select=chosen):
    for family in FAMILIES:
        checker.kernel = family
        checker.check(a, b, expected, select=select)


@pytest.mark.parametrize(
    "shape", [(32769, 65536, 16), (32769, 65537, 16), (2**21 + 1, 32, 32, 2)], ids=str
)
def test_result_past_two_to_the_31(shape):
    require_memory(8)
    with Checker(None) as checker:
        check_each_family(checker, *pair(shape, torch.bfloat16, "cuda", ones), shape[-1])


@pytest.mark.parametrize("odd", [0, 1])
def test_operands_past_two_to_the_31(odd):
    require_memory(6)
    memory = torch.full((2**31 + 2**26,), torch.nan, dtype=torch.bfloat16, device="cuda")
    pitch = 2**24 + 8 + odd
    views = (
        ((130, 72), (pitch, 1)),
        ((72, 130), (1, pitch)),
        ((130, 8, 8), (pitch, 8, 1)),
        ((2, 72, 72), (2**31 + 8 + odd, 72, 1)),
    )
    with Checker(None) as checker:
        for size, strides in views:
            far = memory.as_strided(size, strides)
            far.copy_(small_integers(size, far.dtype, "cuda"))
            for width in (3, 24):
                near = small_integers((*size[:-2], size[-1], width), far.dtype, "cuda")
                check_each_family(checker, far, near, select=each_step_kind)
                check_each_family(checker, near.mT, far.mT, select=each_step_kind)
            far.fill_(torch.nan)


@pytest.mark.parametrize(
    "shape",
    [(65536, 8, 8, 64), (70001, 2, 40, 8), (2**24 + 1, 2, 2), (2, 2**24 + 1, 2), (65537, 64, 7168)],
    ids=str,
)
def test_grid_limits(shape):
    require_memory(3)
    with Checker(None) as checker:
        a, b = pair(shape, torch.bfloat16, "cuda", ones)
        check_each_family(checker, a, b, shape[-1], select=each_step_kind)


def product_in_parts(a, b):
    """Spares an fp64 copy of all of A."""
    return torch.cat([exact_product(rows, b) for rows in a.split(1024)])


@pytest.mark.parametrize("huge", ["a", "b"])
def test_scratch_stays_within_a_gibibyte(huge):
    require_memory(4)
    a, b = pair((17001, 520, 32771), torch.bfloat16, "cuda")
    assert a.nbytes > GIB
    expected = product_in_parts(a, b)
    if huge == "b":
        a, b, expected = b.mT, a.mT, expected.mT
    plans = every_plan(a, b, None)
    assert max(plan.scratch_bytes for plan in plans) <= GIB

    with Checker(None) as checker:
        for plan in checker.plans(a, b, each_step_kind):
            torch.cuda.reset_peak_memory_stats()
            result = multiply(a, b, plan.name)
            statistics = torch.cuda.memory_stats()
            peak, now = (statistics[f"requested_bytes.all.{key}"] for key in ("peak", "current"))
            fault = mismatch(result, expected, a.dtype)
            if peak - now > -(-plan.scratch_bytes // 2**28) * 2**28:  # Blocks come in few sizes.
                fault = f"takes {peak - now} bytes of scratch, not {plan.scratch_bytes}"
            checker.note(f"{huge} over 1 GiB", plan.name, fault)
            result.fill_(torch.nan)
            del result


def test_a_product_succeeds_without_scratch():
    torch.cuda.empty_cache()
    # Both pitches are odd, since a kernel may realign one operand without a copy.
    a, b = pair((2047, 2047, 32767), torch.bfloat16, "cuda")
    expected = product_in_parts(a, b)
    scratch_bytes = torch_gemm.explain(a, b).candidates[0].scratch_bytes
    if scratch_bytes < 2**26:
        pytest.skip("on this GPU the chosen plan does not pack its operand")

    with no_room_for(scratch_bytes):
        result = multiply(a, b, None)
    assert mismatch(result, expected, a.dtype) is None
