"""Small integers sum exactly, so every plan must equal the fp64 product, rounded once."""

import itertools

import pytest
import torch

from .checker import Checker
from .operands import (
    BF16,
    FORMATS,
    FP16,
    FP32,
    INTEGER_FORMATS,
    ORDERS,
    Format,
    arrange,
    exact_product,
    lay_out,
    pair,
    random_values,
    round_once,
    small_integers,
    strided,
    widen,
)
from .plans import (
    each_gpu_family,
    each_kind,
    each_step_kind,
    each_target,
    each_variant_and_kind,
    every_plan,
    steps,
)

each_format = pytest.mark.parametrize("number_format", FORMATS, ids=str)

# (m, n, k) or (batch, m, n, k). Each family takes those that suit it.
WHOLE_TILES = ((128, 256, 64), (256, 512, 256), (1, 256, 1024), (4, 64, 512), (64, 32, 32, 32))
RAGGED = (
    (1, 1, 1),
    (200, 328, 136),
    (129, 257, 65),
    (393, 70, 999),
    (20, 136, 2056),
    (3, 263, 1031),
    (2, 523, 263, 15),
    (2, 523, 264, 4),
    (263, 2, 4104),
    (3, 130, 72, 200),
    (5, 2, 70, 136),
    (301, 3, 3, 3),
    (130, 7, 5, 8),
    (67, 17, 31, 13),
)
# One for each regime: tiles, few rows, few columns, a batch of tiles, and tiny matrices.
REGIMES = ((136, 264, 520), (3, 136, 1032), (137, 4, 520), (3, 72, 41, 264), (131, 4, 3, 4))


def selection(number_format):
    """Plans differ by dtype only in their loads and stores, so one dtype takes the full set."""
    return each_kind if number_format == BF16 else each_variant_and_kind


@each_format
@each_target
def test_every_order_and_edge(device, family, number_format):
    with Checker(family) as checker:
        for shape in WHOLE_TILES + RAGGED:
            values = pair(shape, number_format.dtype, device)
            for orders in ORDERS:
                a, b = arrange(*values, orders)
                checker.check(a, b, select=selection(number_format), **number_format.options)


@pytest.mark.parametrize("orders", ORDERS)
@each_target
def test_every_candidate(device, family, orders):
    with Checker(family) as checker:
        for shape in ((264, 520, 1096), (13, 200, 8200), (2, 4, 72, 4104), (99, 8, 8, 8)):
            checker.check(*arrange(*pair(shape, torch.bfloat16, device), orders), select=list)


@each_format
@each_target
def test_odd_pitches_and_addresses(device, family, number_format):
    aligned, dense, odd, shifted = ("aligned", 0), ("dense", 0), ("odd", 0), ("aligned", 1)
    manners = ((dense, dense), (odd, aligned), (aligned, odd), (shifted, aligned))
    manners += ((aligned, shifted), (("odd", 3), ("odd", 5)))
    with Checker(family) as checker:
        for index, shape in enumerate((*REGIMES, (67, 131, 77))):
            values = pair(shape, number_format.dtype, device)
            for turn, (manner_a, manner_b) in enumerate(manners):
                orders = ORDERS[(index + turn) % 4]
                a = lay_out(values[0], orders[0], *manner_a)
                b = lay_out(values[1], orders[1], *manner_b)
                checker.check(a, b, select=each_variant_and_kind, **number_format.options)


@pytest.mark.parametrize("number_format", [BF16, FP32, Format(torch.int8)], ids=str)
@each_target
def test_unusual_strides(device, family, number_format):
    with Checker(family) as checker:
        for shape in ((3, 72, 136, 200), (3, 2, 136, 200), (131, 4, 4, 4)):
            a, b = pair(shape, number_format.dtype, device)
            batch, m, n, k = shape
            cases = (
                (strided(a, (6 * m * k, 4 * k, 2)), strided(b, (6 * k * n, 3, 3 * k))),
                # The batch in the middle, as attention's heads are, and innermost.
                (strided(a, (k, batch * k, 1)), strided(b, (k, 1, batch * k))),
                (strided(a, (1, batch * k, batch)), strided(b, (1, batch * n, batch))),
                # A shared matrix, a repeated row and a repeated column.
                (a, b[:1].expand_as(b)),
                (lay_out(a), b[:1].expand_as(b)),
                (a[:1].expand_as(a), b),
                (a[:, :1].expand_as(a), b[:, :, :1].expand_as(b)),
                (a[:, :, :1].expand_as(a), b[:, :1].expand_as(b)),
                # Rows that overlap, as Tensor.unfold makes them.
                (a.as_strided(a.shape, (m * k, k // 25 or 1, 1)), b),
            )
            for operands in cases:
                checker.check(*operands, select=each_variant_and_kind)


def with_largest_idle_strides(tensor):
    """No index multiplies the stride of a size of 1, so PyTorch lets it be anything."""
    sizes_and_strides = zip(tensor.shape, tensor.stride(), strict=True)
    strides = [2**63 - 1 if size == 1 else stride for size, stride in sizes_and_strides]
    return tensor.as_strided(tensor.shape, strides)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex128], ids=str)
@each_target
def test_huge_strides_on_sizes_of_one(device, family, dtype):
    with Checker(family) as checker:
        for shape in ((1, 72, 136, 200), (3, 1, 136, 200), (3, 72, 1, 200), (1, 24, 16, 1)):
            values = pair(shape, dtype, device)
            operands = map(with_largest_idle_strides, values)
            checker.check(*operands, exact_product(*values), select=each_step_kind)


@each_format
@each_target
def test_alpha_beta_and_every_shape_of_c(device, family, number_format):
    dtype, result_dtype = number_format.dtype, number_format.result_dtype
    alpha, beta = (2, 3) if number_format.is_integer else (0.5, -3)
    if dtype.is_complex:
        alpha, beta = 0.5 + 1j, -3 + 2j
    with Checker(family) as checker:
        for shape in REGIMES:
            a, b = arrange(*pair(shape, dtype, device), "nt")
            if not checker.plans(a, b, **number_format.options):
                continue
            *batch, m, n, _ = shape
            product = widen(a) @ widen(b)
            full = small_integers((*batch, m, n), result_dtype, device)
            addends = [small_integers(size, dtype, device) for size in ((), (n,), (m, 1), (m, n))]
            addends += [full, lay_out(full, "t"), lay_out(full, "n", "odd", offset=1)]
            addends.append(strided(addends[1], (1,), offset=1))
            options = {"select": each_variant_and_kind, **number_format.options}
            for c in addends:
                expected = round_once(alpha * product + beta * widen(c), result_dtype)
                checker.check(a, b, expected, c=c, alpha=alpha, beta=beta, **options)
            expected = round_once(alpha * product, result_dtype)
            checker.check(a, b, expected, c=full, alpha=alpha, beta=0, **options)


@pytest.mark.parametrize("number_format", INTEGER_FORMATS, ids=str)
@each_target
def test_integers_wrap(device, family, number_format):
    with Checker(family) as checker:
        for shape, orders in zip(REGIMES, itertools.cycle(ORDERS)):
            a, b = pair(shape, number_format.dtype, "cpu", random_values)
            expected = (a.long() @ b.long()).to(number_format.result_dtype).to(device)
            a, b = arrange(a.to(device), b.to(device), orders)
            checker.check(a, b, expected, **number_format.options)


@pytest.mark.parametrize(
    ("number_format", "orders"),
    [
        *((BF16, orders) for orders in ORDERS),
        (FP16, "nt"),
        (Format(torch.bfloat16, torch.float32), "nn"),
        (FP32, "tn"),
    ],
    ids=str,
)
@each_gpu_family
def test_more_tiles_than_the_gpu_holds(device, family, number_format, orders):
    """A persistent block takes several tiles, and its pipeline wraps within and between them."""
    shapes = ((3208, 3336, 328), (2945, 3001, 72), (24, 40008, 584), (4, 70001, 264))
    with Checker(family) as checker:
        for shape in (
            *shapes,
            (3209, 3336, 16),
            (310, 136, 72, 200),
            (100003, 4, 4, 4),
            (9001, 32, 32, 32),
        ):
            a, b = arrange(*pair(shape, number_format.dtype, device), orders)
            checker.check(a, b, select=selection(number_format), **number_format.options)


@pytest.mark.gpu
@pytest.mark.parametrize("orders", ORDERS)
def test_a_tail_in_smaller_tiles(orders):
    """The tail lies on the right of D or on the left, and takes its own part of C."""

    def tails(plans):
        return each_variant_and_kind([plan for plan in plans if "tail" in steps(plan)])

    with Checker("wgmma") as checker:
        for m, n, k in ((1544, 3080, 520), (4000, 2403, 584), (4104, 4104, 512)):
            a, b = arrange(*pair((m, n, k), torch.bfloat16, "cuda"), orders)
            product = widen(a) @ widen(b)
            checker.check(a, b, select=tails)
            for size in ((n,), (m, 1), (m, n)):
                c = small_integers(size, a.dtype, "cuda")
                checker.check(a, b, round_once(product + widen(c), a.dtype), c=c, select=tails)


@pytest.mark.gpu
def test_a_product_so_long_that_wgmma_takes_several_launches():
    with Checker("wgmma") as checker:
        checker.check(*pair((4100, 8200, 40000), torch.bfloat16, "cuda"), select=each_step_kind)


@pytest.mark.gpu
@each_format
def test_the_general_families_take_every_dtype(number_format):
    """Elsewhere a refusal is a skip, so this is what notices a family that refuses too much."""
    for family, shape in (("naive", RAGGED[2]), ("tiled", RAGGED[2]), ("tiny", (9001, 4, 4, 4))):
        a, b = pair(shape, number_format.dtype, "cuda")
        assert every_plan(a, b, family, **number_format.options), family
