"""Every plan of gated_linear."""

import itertools

import pytest
import torch

import torch_gemm

from .checker import Checker
from .operands import ACTIVATIONS, exact_gated, lay_out, random_values, small_integers, widen
from .plans import GATED_VARIANTS, each_kind, each_variant_and_kind, multiply, variant
from .test_activations import each_activation
from .test_limits import require_memory

each_dtype = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)

#: (m, n, k), and the layouts of x and of the transposed weights: order, pitch and offset.
TIDY_X, TIDY_WEIGHT = ("n", "aligned", 0), ("t", "aligned", 0)
CASES = (
    ((1, 1, 1), TIDY_X, TIDY_WEIGHT),
    ((9, 24, 0), TIDY_X, TIDY_WEIGHT),
    ((7, 5, 3), ("n", "dense", 0), ("t", "dense", 0)),
    ((1, 264, 1032), TIDY_X, TIDY_WEIGHT),
    ((3, 263, 520), TIDY_X, ("n", "aligned", 0)),
    ((263, 1, 520), TIDY_X, TIDY_WEIGHT),
    ((24, 136, 2056), TIDY_X, TIDY_WEIGHT),
    ((128, 128, 64), TIDY_X, TIDY_WEIGHT),
    ((264, 392, 200), TIDY_X, TIDY_WEIGHT),
    ((129, 97, 65), ("t", "aligned", 0), TIDY_WEIGHT),
    ((200, 260, 8), TIDY_X, TIDY_WEIGHT),
    ((136, 200, 72), ("t", "odd", 0), ("n", "aligned", 0)),
    ((135, 263, 77), ("n", "odd", 0), ("t", "odd", 0)),
    ((72, 136, 136), ("n", "aligned", 1), ("t", "aligned", 3)),
)


def layer(shape, dtype, device, values=small_integers):
    """x, and the weights as (k, n) and K-major. Sums of integers lie where the activations bend."""
    m, n, k = shape
    gate, up = (values((n, k), dtype, device).T for _ in range(2))
    return values((m, k), dtype, device) / 16, gate, up


def check(checker, x, gate, up, select=list):
    """relu is the one activation whose result is exact."""
    checker.check(x, gate, exact_gated(x, gate, up), select=select, up=up, activation="relu")


@each_dtype
def test_every_plan(device, dtype):
    with Checker(None) as checker:
        for shape, of_x, of_weights in CASES:
            x, gate, up = layer(shape, dtype, device)
            check(checker, lay_out(x, *of_x), lay_out(gate, *of_weights), lay_out(up, *of_weights))


def test_the_weights_may_lie_anywhere(device):
    x, gate, up = layer((136, 200, 264), torch.bfloat16, device)
    rows, columns = torch.cat([gate.T, up.T]), torch.cat([gate.T, up.T], 1)
    with Checker(None) as checker:
        for weights in (
            rows.T.chunk(2, 1),
            rows.T.chunk(2, 1)[::-1],
            (rows[::2].T, rows[1::2].T),
            columns.T.chunk(2),
            (columns.T[::2], columns.T[1::2]),
            (gate, gate),
            (lay_out(gate, "t"), lay_out(up, "t", offset=1)),
            (lay_out(gate, "t", offset=4), lay_out(up, "t")),
            (gate, up.contiguous()),
            (lay_out(gate, "t"), up),
            (gate[:, :1].expand_as(gate), up[:, :1].expand_as(up)),
        ):
            check(checker, x, *weights, select=each_kind)
        check(checker, gate.T, gate, up, select=each_kind)  # x @ gate is symmetric, but D is not.


@each_dtype
@each_activation
def test_every_activation_is_rounded_once(device, activation, dtype):
    limits = torch.finfo(dtype)
    with Checker(None) as checker:
        for shape in ((264, 392, 136), (135, 263, 72), (3, 136, 1032)):
            x, gate, up = layer(shape, dtype, device)
            before, factor = widen(x) @ widen(gate), widen(x) @ widen(up)
            exact = ACTIVATIONS[activation](before) * factor
            slack = 2e-6 * (before * factor).abs()
            bound = slack + limits.eps / 2 * (exact.abs() + slack + limits.tiny)
            options = {"up": up, "activation": activation, "select": each_variant_and_kind}
            checker.check(x, gate, exact, bound=bound, **options)


@pytest.mark.gpu
@each_dtype
def test_more_tiles_than_the_gpu_holds(dtype):
    def select(plans):
        return each_kind([plan for plan in plans if variant(plan) in GATED_VARIANTS]) or plans[:1]

    with Checker("wgmma") as checker:
        for shape in ((3208, 1672, 648), (2945, 1501, 72), (24, 20008, 1160)):
            check(checker, *layer(shape, dtype, "cuda"), select=select)
    assert {name.partition("+")[0] for name in checker.ran} >= GATED_VARIANTS


@pytest.mark.gpu
def test_weights_that_lie_more_than_four_gibibytes_apart():
    require_memory(5)
    x, gate, up = layer((136, 200, 264), torch.bfloat16, "cuda")
    memory = torch.empty(2**31 + 2**20, dtype=x.dtype, device="cuda")
    ends = memory[: gate.numel()], memory[-gate.numel() :]
    weights = [end.view(200, 264).T.copy_(w) for end, w in zip(ends, (gate, up), strict=True)]
    with Checker(None) as checker:
        for either_way in itertools.permutations(weights):
            check(checker, x, *either_way, select=each_variant_and_kind)


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "k"), [(1032, 1024), (72, 7168), (263, 333)])
def test_in_batch_invariant_mode_a_row_keeps_its_bits(n, k):
    x, gate, up = layer((700, n, k), torch.bfloat16, "cuda", random_values)
    options = {"up": up, "activation": "silu"}
    with torch_gemm.batch_invariant(), Checker(None) as checker:
        whole = multiply(x, gate, None, **options)
        for m in (1, 20, 129):
            checker.check(x[-m:], gate, whole[-m:], select=each_variant_and_kind, **options)
