"""Inputs of the kinds that have broken other GEMM libraries, in each family that they can reach.

Where a case names one shape, it is repeated with few rows and as a batch of tiny matrices, so that
the families for those meet it too.
"""

import itertools
import math

import pytest
import torch

from .checker import Checker
from .operands import (
    BF16,
    FORMATS,
    FP16,
    FP32,
    ORDERS,
    Format,
    arrange,
    lay_out,
    ones,
    pair,
    random_values,
    strided,
)
from .plans import chosen, each_step_kind, each_target, each_variant_and_kind, multiply

each_common_format = pytest.mark.parametrize("number_format", [BF16, FP16, FP32], ids=str)


@pytest.mark.parametrize("number_format", FORMATS, ids=str)
def test_empty_sizes(device, number_format):
    dtype, options = number_format.dtype, number_format.options
    shapes = ((33, 136, 0), (2, 136, 0), (300, 4, 4, 0), (0, 8, 8), (8, 0, 8), (0, 8, 8, 8))
    with Checker(None) as checker:
        for shape in shapes:
            a, b = pair(shape, dtype, device, ones)
            checker.check(a, b, 0, **options)
            checker.check(a, b, 3, c=ones(shape[-2:-1], dtype, device), beta=3, **options)


@each_target
def test_narrower_than_a_tile(device, family):
    a, b = pair((17, 17, 2048), torch.bfloat16, device, ones)
    with Checker(family) as checker:
        for m, n in itertools.product(range(1, 18), repeat=2):
            operands = arrange(a[:m], b[:, :n], ORDERS[(m + n // 4) % 4], "dense")
            checker.check(*operands, 2048, select=each_variant_and_kind if m == n else chosen)


@each_target
def test_odd_pitch_times_identity(device, family):
    with Checker(family) as checker:
        for rows, size in ((64, 64), (4, 64), (32, 32)):
            a = strided(random_values((rows, size), torch.float16, device), (size + 1, 1))
            checker.check(a, torch.eye(size, dtype=a.dtype, device=device), a)


@each_common_format
@each_target
def test_meaningless_stride_on_a_size_of_one(device, family, number_format):
    row = torch.tensor([[1, 2]], dtype=number_format.dtype, device=device)
    with Checker(family) as checker:
        for stride in (0, 1, 7, 2**40 + 1):
            a = row.as_strided((1, 2), (stride, 1))
            b = ones((2, 3), row.dtype, device)
            checker.check(a, b, 3)
            checker.check(b.mT, a.mT, 3)
            checker.check(a.mT, a, row.mT * row)
            checker.check(row.as_strided((1, 1, 2), (stride, stride, 1)), b[None], 3)


@each_common_format
@each_target
def test_beta_of_zero_does_not_read_c(device, family, number_format):
    with Checker(family) as checker:
        for shape in ((33, 33, 8), (136, 264, 1024), (2, 264, 1024), (300, 8, 8, 8)):
            a, b = pair(shape, number_format.dtype, device, ones)
            checker.check(a, b, shape[-1], c=a.new_full(shape[:-1], math.nan), beta=0)


@each_common_format
@each_target
def test_nan_stays_in_its_row(device, family, number_format):
    """A load past the end of K reads the next row. Multiplying that by zero is not enough."""
    with Checker(family) as checker:
        shapes = ((32, 64, 33), (32, 64, 40), (4, 64, 33), (4, 64, 1032), (40, 5, 5, 5))
        for shape, orders in itertools.product(shapes, ORDERS):
            a, b = pair(shape, number_format.dtype, device, ones)
            a[..., 1:, :] = math.nan
            a, b = arrange(a, b, orders, "dense")
            for plan in checker.plans(a, b, each_variant_and_kind):
                result = multiply(a, b, plan.name)
                right = (result[..., 0, :] == shape[-1]).all() and result[..., 1:, :].isnan().all()
                checker.note(f"{shape} {orders}", plan.name, None if right else "NaN is misplaced")


@each_common_format
@each_target
def test_infinity_stays_in_its_row(device, family, number_format):
    with Checker(family) as checker:
        for shape in ((136, 264, 200), (4, 264, 200), (40, 8, 8, 7)):
            a, b = pair(shape, number_format.dtype, device, ones)
            expected = a.new_full(shape[:-1], shape[-1])
            a[..., 1, -1] = expected[..., 1, :] = math.inf
            checker.check(a, b, expected, select=each_variant_and_kind)


@each_target
def test_fp32_is_not_silently_tf32(device, family):
    integers = torch.arange(8192, dtype=torch.float32, device=device)
    with Checker(family) as checker:
        for size in ((128, 64), (4, 2048), (32, 16, 16)):
            b = integers.view(size)
            identity = torch.eye(size[-2], device=device).expand(*size[:-1], -1)
            checker.check(identity, b, b)
            checker.check(b.mT, identity, b.mT)


@pytest.mark.parametrize("rows", [16, 2])
@each_target
def test_partial_sums_keep_fp32(device, family, rows):
    halves = ones((16384, 16), torch.bfloat16, device)
    halves[8192:] = -1
    with Checker(family) as checker:
        # A partial sum of 8193 is not a bf16.
        b = halves.clone()
        b[0] = 2
        checker.check(ones((rows, 16384), torch.bfloat16, device), b, 1, select=list)
        # And one of 2**21 overflows fp16.
        a = torch.full((rows, 16384), 16, dtype=torch.float16, device=device)
        checker.check(a, 16 * halves.half(), 0, select=list)


@each_target
def test_bias_is_added_before_rounding(device, family):
    with Checker(family) as checker:
        for shape in ((16, 16, 257), (2, 16, 257), (16, 16, 2049), (40, 8, 8, 2)):
            *_, m, n, k = shape
            a, b = pair(shape, torch.bfloat16, device, ones)
            total = max(k - 1, 256)  # The product is this and 1, which bf16 cannot hold.
            a[..., 0] = total + 2 - k
            for size in ((n,), (m, 1), (m, n)):
                checker.check(lay_out(a), b, 1, c=a.new_full(size, -total))


@each_target
def test_int8_with_odd_m(device, family):
    number_format = Format(torch.int8, torch.int32)
    with Checker(family) as checker:
        for m in (17, 1):
            a, b = pair((m, 16, 16), torch.int8, "cpu", random_values)
            expected = (a.int() @ b.int()).to(device)
            checker.check(a.to(device), b.to(device), expected, **number_format.options)


@each_target
def test_a_cluster_does_not_span_two_entries(device, family):
    """With an odd count of tiles, the last of one entry is next to the first of the next."""
    tiles = ((8, 8),) if device == "cpu" else ((128, 256), (128, 128), (64, 64))
    with Checker(family) as checker:
        for rows, columns in tiles:
            a, b = pair((2, 11 * rows, 11 * columns, 136), torch.bfloat16, device)
            checker.check(a, b)
        checker.check(*pair((2, 3, 11 * 64, 2056), torch.bfloat16, device), select=each_step_kind)
