"""A call runs on the caller's stream and its tensors' GPU, from any thread and inside a capture."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import torch_gemm


def ones(*shape, device="cuda"):
    return torch.ones(shape, dtype=torch.bfloat16, device=device)


def test_from_a_fresh_thread(device):
    a = ones(512, 512, device=device)
    torch_gemm.mm(a, a)  # Leaves a cached block, so that not even the allocator calls CUDA below.
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch_gemm.mm, a, a).result().eq(512).all()


@pytest.mark.gpu
def test_on_a_side_stream():
    a, b = ones(128, 128), ones(128, 128)
    torch_gemm.mm(a, b)  # Loading a kernel can synchronise, which would hide a wrong stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # On another stream the product would overtake the fill.
        a.fill_(2)
        assert torch_gemm.mm(a, b).eq(256).all()


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n", "k"), [(128, 128, 128), (16, 128, 16384), (520, 1031, 513)])
def test_a_graph_replays_on_new_values(m, n, k):
    a, b = ones(m, k), ones(k, n)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = torch_gemm.mm(a, b, out_dtype=torch.float32)
    for value in (2, 3):
        a.fill_(value)
        graph.replay()
        assert result.eq(value * k).all()


COLD_CAPTURE = """
import torch, torch_gemm
a = torch.ones(48, 320, dtype=torch.bfloat16, device="cuda")
b = torch.ones(320, 80, dtype=torch.bfloat16, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = torch_gemm.mm(a, b)
graph.replay()
assert result.eq(320).all()
"""


@pytest.mark.gpu
def test_the_first_call_of_a_process_can_be_captured():
    root = Path(torch_gemm.__file__).parents[1]
    command = [sys.executable, "-c", COLD_CAPTURE]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_on_a_gpu_that_is_not_current():
    a = ones(256, 256, device="cuda:1")
    with torch.cuda.device(0):
        result = torch_gemm.mm(a, a)
        assert torch.cuda.current_device() == 0
    assert result.device == a.device
    assert result.eq(256).all()
