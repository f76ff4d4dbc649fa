"""In batch-invariant mode, a row of the result depends on that row of A and on B, and no more."""

import itertools

import pytest
import torch

import torch_gemm

from .checker import Checker
from .operands import FORMATS, ORDERS, arrange, lay_out, pair, random_values, widen
from .plans import chosen, each_variant_and_kind, every_plan, multiply

pytestmark = pytest.mark.gpu

# (n, k): where the planner would split K, use tiles, use dot products, and use the tiny kernel.
WEIGHTS = ((256, 7168), (4096, 1024), (263, 333), (3, 2056), (24, 32), (4, 4))
ROWS = 160


@pytest.fixture(autouse=True)
def batch_invariant():
    with torch_gemm.batch_invariant():
        yield


@pytest.mark.parametrize(("n", "k"), WEIGHTS)
@pytest.mark.parametrize("number_format", FORMATS, ids=str)
def test_a_row_keeps_its_bits(number_format, n, k):
    rows, b = pair((ROWS, n, k), number_format.dtype, "cuda", random_values)
    options = number_format.options
    products = multiply(rows, b, None, **options)
    if not number_format.is_integer:
        exact = widen(rows) @ widen(b)
        assert (products - exact).abs().max() < 0.01 * exact.abs().max()

    def draw(*size):
        """Rows in new places, and what they gave before."""
        picks = torch.randint(ROWS, size, device="cuda")
        return rows[picks], products[picks]

    with Checker(None) as checker:
        for m, orders in zip((1, 2, 4, 5, 16, 33, 129, 700, 4500), itertools.cycle(ORDERS)):
            a, expected = draw(m)
            select = list if m in (1, 33) else each_variant_and_kind if m < 1000 else chosen
            checker.check(*arrange(a, b, orders), expected, select=select, **options)

        options = {"select": each_variant_and_kind, **options}
        for m in (3, 40):
            a, expected = draw(m)
            for orders in ORDERS:
                checker.check(*arrange(a, b, orders, "dense"), expected, **options)
            checker.check(*arrange(a, b, "nt", "odd"), expected, **options)
            checker.check(lay_out(a, offset=1), lay_out(b, offset=3), expected, **options)

        many = 5000 if n * k < 1000 else 5
        for batch, m in ((1, 7), (3, 1), (many, 4), (many, 20)):
            a, expected = draw(batch, m)
            shared = b.expand(batch, k, n)
            checker.check(a, shared, expected, **options)
            checker.check(a, shared.contiguous(), expected, **options)


@pytest.mark.parametrize(("n", "k"), WEIGHTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64], ids=str)
def test_a_row_keeps_its_bits_through_the_epilogue(dtype, n, k):
    """Each kernel must fuse alpha, beta and C in the same way."""
    rows, b = pair((ROWS, n, k), dtype, "cuda", random_values)
    options = {"alpha": 0.3, "beta": 1.7, "out_dtype": torch.promote_types(dtype, torch.float32)}
    c = random_values((ROWS, n), dtype, "cuda")
    products = multiply(rows, b, None, c, **options)
    with Checker(None) as checker:
        for m in (1, 4, 20, ROWS):
            picks = torch.randint(ROWS, (m,), device="cuda")
            checker.check(rows[picks], b, products[picks], c=c[picks], **options)


@pytest.mark.parametrize(("n", "k"), [(1, 70_001), (4, 16_384), (40, 33_000)])
@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float32, torch.float64, torch.complex64], ids=str
)
def test_a_row_keeps_its_bits_when_k_is_cut_into_many_slices(dtype, n, k):
    rows, b = pair((70, n, k), dtype, "cuda", random_values)
    products = multiply(rows, b, None)
    exact = widen(rows) @ widen(b)
    assert (products - exact).abs().max() < 0.01 * exact.abs().max()
    with Checker(None) as checker:
        for m, orders, pitch in ((1, "nt", "aligned"), (3, "tn", "odd"), (70, "tt", "aligned")):
            a, weight = arrange(rows[-m:], b, orders, pitch)
            checker.check(a, weight, products[-m:], select=each_variant_and_kind)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64], ids=str)
@pytest.mark.parametrize(("n", "k"), [(264, 8), (264, 1032), (3, 1032)])
def test_a_row_keeps_its_bits_in_a_column_major_result(dtype, n, k):
    a, b = pair((136, n, k), dtype, "cuda", random_values)
    out = torch.empty(n, 136, dtype=dtype, device="cuda").T
    assert torch.equal(torch_gemm.matmul(a, b, out=out), multiply(a, b, None))


def test_without_the_mode_plans_do_differ():
    """Otherwise the tests above could pass without the mode doing anything."""
    a, b = pair((4, *WEIGHTS[0]), torch.float32, "cuda", random_values)
    with torch_gemm.batch_invariant(False):
        results = [multiply(a, b, plan.name) for plan in every_plan(a, b, None)]
    assert any(not torch.equal(result, results[0]) for result in results)
