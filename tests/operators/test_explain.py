"""explain, kernels and the batch-invariant switch."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_gemm
from torch_gemm import Candidate, Explanation, Refusal

from .operator_cases import arguments, assert_equal, exact


def test_every_listed_kernel_is_a_valid_name():
    names = torch_gemm.kernels()
    assert {"naive", "tiled", "wgmma"} <= set(names)
    a, b = arguments("mm", "cpu")
    for name in names:
        assert_equal(torch_gemm.mm(a, b, kernel=name), a @ b)


@pytest.mark.parametrize("name", ["mm", "bmm"])
def test_on_the_cpu(name):
    explanation = torch_gemm.explain(*arguments(name, "cpu"))
    assert (explanation.kernel, explanation.family, explanation.candidates) == ("cpu", "cpu", ())


def test_it_refuses_what_the_product_refuses(device):
    a, b = arguments("mm", device)
    with pytest.raises(RuntimeError, match="same dtype"):
        torch_gemm.explain(a, b.bfloat16())
    with pytest.raises(ValueError, match="unknown precision"):
        torch_gemm.explain(a, b, precision="low")


def test_it_follows_autocast(device):
    a, b = arguments("mm", device, m=256, n=256, k=256)
    expected = torch_gemm.explain(a.half(), b.half())
    with torch.autocast(device, torch.float16):
        assert torch_gemm.explain(a, b.half()) == expected


@pytest.mark.gpu
def test_the_chosen_plan_leads_and_can_be_forced():
    a, b = arguments("mm", "cuda", torch.bfloat16, m=256, n=256, k=256)
    explanation = torch_gemm.explain(a, b)
    times = [candidate.microseconds for candidate in explanation.candidates]
    assert times == sorted(times)
    assert explanation.kernel.startswith(explanation.family)
    assert torch_gemm.explain(a, b, kernel=explanation.kernel).kernel == explanation.kernel
    assert torch_gemm.explain(a, b, kernel="naive").family == "naive"
    assert_equal(torch_gemm.mm(a, b, kernel=explanation.kernel), exact("mm", a, b))


def test_the_report():
    candidates = tuple(Candidate(f"plan{i}", i + 0.5, 2048 * i) for i in range(10))
    report = str(Explanation("plan0", "plan", "Why.", candidates, (Refusal("other", "too wide"),)))
    lines = [" ".join(line.split()) for line in report.splitlines()]
    assert lines[0] == "plan0: Why."
    assert lines[2:4] == ["plan0 0.5 us", "plan1 1.5 us 2,048 bytes of scratch"]
    assert lines[-3:] == ["and 2 more in .candidates", "Cannot run:", "other: too wide"]


def test_batch_invariant_nests_and_restores():
    assert not torch_gemm.is_batch_invariant()
    with torch_gemm.batch_invariant():
        with pytest.raises(KeyError), torch_gemm.batch_invariant(False):
            assert not torch_gemm.is_batch_invariant()
            raise KeyError
        assert torch_gemm.is_batch_invariant()
    assert not torch_gemm.is_batch_invariant()


def test_batch_invariant_holds_for_every_thread():
    with torch_gemm.batch_invariant(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch_gemm.is_batch_invariant).result()


def test_batch_invariant_takes_only_a_bool():
    with pytest.raises(TypeError, match="True or False"):
        torch_gemm.set_batch_invariant("off")
