"""The ways in which float32 results leave wgmma."""

import math

import pytest
import torch

import torch_gemm

from .checker import Checker, same_values
from .operands import ORDERS, arrange, lay_out, pair, small_integers, widen
from .plans import each_kind, each_variant_and_kind, every_plan, multiply

pytestmark = pytest.mark.gpu

each_precision = pytest.mark.parametrize("precision", ["fp32", "fp16x3", "tf32"])


@pytest.fixture(autouse=True)
def splits_float32():
    if not every_plan(*pair((8, 8, 8), torch.float32, "cuda"), "wgmma"):
        pytest.skip("split float32 needs wgmma, which this GPU or build lacks")


def with_outliers(shape):
    """Small integers, but for two rows and two columns that the repair step computes."""
    a, b = pair(shape, torch.float32, "cuda")
    a[3], a[70, 5], b[:, 9], b[-1, -1] = a[3] * 2.0**50, math.inf, b[:, 9] * 2.0**45, math.nan
    return a, b


def test_rows_start_at_every_place_in_a_sector():
    with Checker("wgmma") as checker:
        for n in (*range(1, 10), 63, 65, 66, 127, 196, 257, 391):
            checker.check(*pair((41, n, 40), torch.float32, "cuda"), select=each_variant_and_kind)


@pytest.mark.parametrize("orders", ORDERS)
def test_tf32_adds_c_whichever_operand_is_fed_from_registers(orders):
    with Checker("wgmma") as checker:
        for *batch, m, n, k in ((392, 522, 200), (2, 150, 22, 72), (2570, 2824, 136)):
            a, b = arrange(*pair((*batch, m, n, k), torch.float32, "cuda"), orders)
            full = small_integers((*batch, m, n), torch.float32, "cuda")
            for c in (full, lay_out(full, "t"), full[..., :1, :], full[..., :1]):
                expected = (0.5 * (widen(a) @ widen(b)) - 3 * c).float()
                options = {"c": c, "alpha": 0.5, "beta": -3, "precision": "tf32"}
                select = each_kind if c is full and m < 1000 else each_variant_and_kind
                checker.check(a, b, expected, select=select, **options)
        if orders[1] == "n":
            assert "wgmma_128x256_tf32+transpose" in checker.ran


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
@each_precision
def test_activations_give_what_cuda_cores_give(activation, precision):
    for orders, n in (("nt", 264), ("nn", 136), ("tn", 77)):
        a, b = with_outliers((136, n, 520))
        a, b = arrange(a / 32, b, orders)
        operands = (a, b.mT, small_integers((n,), torch.float32, "cuda"))
        expected = torch_gemm.linear(*operands, activation=activation, kernel="naive")
        assert not same_values(expected, torch_gemm.linear(*operands, kernel="naive"))
        options = {"activation": activation, "precision": precision}
        for plan in each_variant_and_kind(every_plan(a, b, "wgmma", precision=precision)):
            result = torch_gemm.linear(*operands, kernel=plan.name, **options)
            assert same_values(result, expected), (orders, plan)


def test_only_the_last_panel_of_k_applies_the_activation():
    a, b = pair((200, 136, 700_001), torch.float32, "cuda")
    assert 1.5 * (a.nbytes + b.nbytes) > 2**30
    result = torch_gemm.linear(a, b.mT, activation="relu", kernel="wgmma")
    assert torch.equal(result, multiply(a, b, None, precision="ieee").relu())


@pytest.mark.parametrize("n", [1024, 1027])
def test_c_may_be_the_result_itself(n):
    """The repair step could not read C after the Tensor Cores had written D."""
    a, b = with_outliers((1024, n, 1024))
    c = small_integers((1024, n), torch.float32, "cuda")
    assert torch_gemm.explain(a, b).family == "wgmma"
    expected = multiply(a, b, "naive", c, alpha=2, beta=3)
    with torch_gemm.enabled(force=True):
        c.addmm_(a, b, alpha=2, beta=3)
    assert same_values(c, expected)
