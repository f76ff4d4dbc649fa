"""A matrix times its own transpose is exactly symmetric, or Hermitian, as PyTorch's is."""

import pytest
import torch
import torch.nn.functional as F

import torch_gemm

from .checker import Checker
from .operands import FLOAT_FORMATS, lay_out, random_values, small_integers, widen
from .plans import each_variant_and_kind, every_plan, multiply

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("number_format", FLOAT_FORMATS, ids=str)
def test_every_plan(number_format):
    dtype, options = number_format.dtype, number_format.options
    with Checker(None) as checker:
        for size, order in (((264, 1032), "n"), ((2, 135, 77), "t"), ((3, 4100), "n")):
            a = lay_out(random_values(size, dtype, "cuda"), order)
            # A real product does not even need B to be a view of A.
            for b in (a.mT, a.mH) if dtype.is_complex else (a.mT, lay_out(a.mT, order)):
                exact = widen(a) @ widen(b)
                for plan in checker.plans(a, b, each_variant_and_kind, **options):
                    result = multiply(a, b, plan.name, **options)
                    image = result.mH if b.is_conj() else result.mT
                    fault = None if torch.equal(result, image) else "is not symmetric"
                    if not (result - exact).abs().max() < 0.01 * exact.abs().max():
                        fault = "is wrong"
                    checker.note(f"{size} {order} {b.stride()}", plan.name, fault)


def in_place(a, c):
    return c.clone().addmm_(a, a.mH, beta=0.5, alpha=3)


def by_heads(a, c):
    """matmul has to copy both operands."""
    heads = a.view(2, -1, 4, 256).transpose(1, 2)
    return heads @ heads.mT


FORMS = {
    "matmul": lambda a, c: a @ a.mH,
    "columns": lambda a, c: a.mH @ a,
    "slices": lambda a, c: a[::2, 1:] @ a[::2, 1:].mH,
    "linear": lambda a, c: F.linear(a, a.conj()),
    "einsum": lambda a, c: torch.einsum("ik,jk->ij", a, a.conj()),
    "addmm": lambda a, c: torch.addmm(c, a, a.mH, beta=0.5, alpha=3),
    "in place": in_place,
    "batched": lambda a, c: a.view(4, -1, 1024) @ a.view(4, -1, 1024).mH,
    "cov": lambda a, c: torch.cov(30 * a),
    "by heads": by_heads,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_writing_it(form, dtype):
    if form == "by heads" and dtype.is_complex:
        pytest.skip("a complex product of two copies is symmetric only to within rounding")
    for rows in (512, 2048):
        a = random_values((rows, 1024), dtype, "cuda")
        c = random_values((rows, rows), dtype, "cuda")
        c = c + c.mH
        expected = FORMS[form](a, c)
        with torch_gemm.enabled(force=True):
            result = FORMS[form](a, c)
        assert torch.equal(result, result.mH)
        assert (result - expected).abs().max() < 1e-5 * expected.abs().max()


def test_a_covariance_passes_pytorchs_own_check():
    a = torch.randn(512, 1024, device="cuda")
    torch_gemm.routing_report(reset=True)
    with torch_gemm.enabled():
        covariances = [a @ a.T, torch.cov(30 * a)]
    for covariance in covariances:
        torch.distributions.MultivariateNormal(torch.zeros(512, device="cuda"), covariance)
    if every_plan(a, a.T, "wgmma"):
        assert torch_gemm.routing_report().routed


def test_c_need_not_be_symmetric_and_panels_meet():
    """The sums of this complex product pass the limit on scratch memory."""
    a = small_integers((6001, 24), torch.complex64, "cuda")
    c = small_integers((6001, 6001), torch.complex64, "cuda")
    expected = multiply(a, a.mH.clone(), "tiled", c, alpha=2j, beta=3)
    assert torch.equal(multiply(a, a.mH, None, c, alpha=2j, beta=3), expected)
    with torch_gemm.enabled(force=True):
        assert torch.equal(c.addmm_(a, a.mH, alpha=2j, beta=3), expected)


def test_in_batch_invariant_mode_a_row_keeps_its_bits():
    with torch_gemm.batch_invariant():
        for dtype in (torch.complex64, torch.float32):
            a = random_values((300, 1032), dtype, "cuda")
            result = torch_gemm.mm(a, a.mH)
            assert torch.equal(result[:7], torch_gemm.mm(a[:7], a.mH))
        assert torch.equal(result, result.T)
