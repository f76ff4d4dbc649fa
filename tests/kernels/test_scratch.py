"""Scratch memory: how much a call takes, and what happens when there is not that much."""

import math
import os
import subprocess
import sys
import time

import pytest
import torch

import torch_gemm

from . import progress
from .checker import same_values
from .memory import SHORTAGE_SECONDS, memory_capped_at, no_room_for
from .operands import exact_product, pair, random_values
from .plans import every_plan, multiply

# Only with wgmma do these products take scratch memory.
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("needs_wgmma")]

MIB = 2**20


def failed_requests():
    return torch.cuda.memory_stats()["num_ooms"]


@pytest.mark.parametrize(
    "shape", [(130, 200_000, 1000), (200, 136, 700_001), (4096, 4100, 9000)], ids=str
)
def test_float32_takes_at_most_256_mib(shape):
    a, b = pair(shape, torch.float32, "cuda")
    c = pair((shape[0], 1, shape[1]), torch.float32, "cuda")[0]
    assert 1.5 * (a.nbytes + b.nbytes) > 256 * MIB
    expected = multiply(a, b, None, c, alpha=2, beta=3, precision="ieee")
    a[1, -1], expected[1] = math.nan, math.nan
    assert max(plan.scratch_bytes for plan in every_plan(a, b, None)) <= 256 * MIB

    torch.cuda.reset_peak_memory_stats()
    result = multiply(a, b, "wgmma", c, alpha=2, beta=3)
    statistics = torch.cuda.memory_stats()
    peak, now = (statistics[f"requested_bytes.all.{key}"] for key in ("peak", "current"))
    assert 0 < peak - now <= 256 * MIB
    assert same_values(result, expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "precision"),
    [
        ((4096, 4096, 4096), torch.float32, None),
        ((1024, 768, 40_000), torch.float32, None),
        ((3, 2048, 2048, 2048), torch.float32, "fp16x3"),
        ((2048, 2048, 2048), torch.complex64, None),
        ((4095, 4093, 8191), torch.bfloat16, None),
    ],
    ids=str,
)
def test_less_memory_gives_the_same_bits(shape, dtype, precision):
    a, b = pair(shape, dtype, "cuda", random_values)
    expected = torch_gemm.matmul(a, b, precision=precision)
    out = torch.zeros_like(expected)
    with no_room_for(33 * MIB):
        torch_gemm.matmul(a, b, out=out, precision=precision)
    assert torch.equal(out, expected)


def test_a_shortage_is_not_met_anew_by_each_call():
    a, b = pair((2048, 2048, 2048), torch.float32, "cuda")
    out = torch_gemm.mm(a, b)
    with no_room_for(33 * MIB):
        before, start = failed_requests(), time.monotonic()
        for _ in range(20):
            torch_gemm.matmul(a, b, out=out)
        periods = math.ceil((time.monotonic() - start) / SHORTAGE_SECONDS)
        assert 0 < failed_requests() - before <= 3 * periods


def test_with_no_room_at_all_only_deterministic_mode_raises():
    a, b = pair((2048, 2048, 4096), torch.float32, "cuda")
    expected = exact_product(a, b)
    out = torch.zeros_like(expected)
    with no_room_for(2 * MIB, spare_bytes=0):
        torch.use_deterministic_algorithms(True)
        try:
            with pytest.raises(torch.OutOfMemoryError, match="bits would differ"):
                torch_gemm.matmul(a, b, out=out)
        finally:
            torch.use_deterministic_algorithms(False)
        torch_gemm.matmul(a, b, out=out)
    assert torch.equal(out, expected)


def test_no_tensor_is_cut_from_a_large_block_of_scratch():
    a, b = pair((2048, 2048, 4096), torch.float32, "cuda")
    out = torch_gemm.mm(a, b)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    torch_gemm.matmul(a, b, out=out)
    tensor = torch.empty(24 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= before + tensor.nbytes


def test_a_training_step_that_fitted_still_fits():
    def block():
        return [torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1024)]

    model = torch.nn.Sequential(*(layer for _ in range(6) for layer in block())).cuda()
    x = torch.randn(8192, 1024, device="cuda")

    def gradient_after_two_steps():
        torch.cuda.empty_cache()
        for _ in range(2):
            model.zero_grad()
            model(x).square().mean().backward()
        gradient = model[0].weight.grad.cpu()
        model.zero_grad()
        return gradient

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    expected = gradient_after_two_steps()
    with memory_capped_at(torch.cuda.max_memory_reserved() + 128 * MIB), torch_gemm.enabled():
        gradient = gradient_after_two_steps()
    time.sleep(SHORTAGE_SECONDS)
    assert (gradient - expected).norm() <= 1e-5 * expected.norm()


OTHER_ALLOCATOR = """
import torch, torch_gemm

a, b = torch.ones(2, 2048, 2048, device="cuda")
assert torch_gemm.explain(a, b).candidates[0].scratch_bytes > 2**24
assert (torch_gemm.mm(a, b) == 2048).all()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = torch_gemm.mm(a, b)
for value in (2, 3):
    a.fill_(value)
    graph.replay()
    assert (result == 2048 * value).all()
del result
"""


@pytest.mark.parametrize("setting", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_other_allocators_lend_scratch_too_and_in_a_graph(setting):
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": setting}
    with subprocess.Popen([sys.executable, "-c", OTHER_ALLOCATOR], env=environment) as child:
        for _ in range(1200):
            progress.announce("a new process")  # Importing PyTorch on a busy machine is no hang.
            if child.poll() is not None:
                break
            time.sleep(0.1)
        child.kill()
    assert child.returncode == 0
