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


@pytest.mark.parametrize(
    ("a_size", "b_size", "folded"),
    [
        ((4, 8, 64), (64, 48), ((32, 64), (64, 48))),
        ((2, 3, 8, 64), (2, 3, 64, 48), ((6, 8, 64), (6, 64, 48))),
        ((2, 3, 8, 64), (3, 64, 48), ((3, 16, 64), (3, 64, 48))),
        ((64,), (64, 48), ((1, 64), (64, 48))),
        ((8, 64), (64,), ((8, 64), (64, 1))),
    ],
)
def test_it_takes_the_ranks_of_matmul(device, a_size, b_size, folded):
    def explain(*sizes):
        return torch_gemm.explain(*(torch.ones(size, device=device) for size in sizes))

    assert explain(a_size, b_size) == explain(*folded)
    with pytest.raises(RuntimeError, match="as many columns"):
        explain(a_size, (*b_size[:-2], 63, 48))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex128])
@pytest.mark.parametrize("force", [False, True])
def test_it_says_what_routing_does(routed, dtype, force):
    a, b = arguments("mm", routed, dtype)
    with torch_gemm.enabled(force=force):
        explanation = torch_gemm.explain(a, b)
        torch_gemm.routing_report(reset=True)
        torch.mm(a, b)
    report = torch_gemm.routing_report()
    (record,) = (*report.routed, *report.declined)
    assert (explanation.routed, explanation.declined_for) == (bool(report.routed), record.reason)
    assert explanation.summary.endswith(f"{record.reason or 'takes it'}.")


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
