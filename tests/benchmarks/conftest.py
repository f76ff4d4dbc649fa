"""What the tests of several benchmarks share."""

import contextlib
import types

import pytest
import torch

import torch_gemm
from benchmarks import grouped


@pytest.fixture
def on_the_cpu(monkeypatch):
    """The real sizes, and Inductor, would take a GPU most of a minute."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(grouped, "COLD_BYTES", 10**4)


@pytest.fixture
def simulated_gpu(monkeypatch):
    """Stands in for torch.cuda under a GraphTimer. Calls add their cost to `now_us`."""
    gpu = types.SimpleNamespace(now_us=0.0, launch_us=5.0)

    class Graph:
        def capture_begin(self, pool, capture_error_mode):
            self.start_us = gpu.now_us

        def capture_end(self):
            self.cost_us = gpu.now_us - self.start_us

        def replay(self):
            gpu.now_us += gpu.launch_us + self.cost_us

    class Event:
        def __init__(self, enable_timing):
            self.us = None

        def record(self):
            self.us = gpu.now_us

        def elapsed_time(self, end):
            return (end.us - self.us) / 1e3

    def small_kernel(tensor):
        gpu.now_us += 1

    stand_ins = {
        "CUDAGraph": Graph,
        "Event": Event,
        "Stream": object,
        "stream": contextlib.nullcontext,
        "graph_pool_handle": object,
        "synchronize": lambda: None,
        "get_device_name": str,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.Tensor, "neg_", small_kernel)
    monkeypatch.setattr(torch_gemm._timing, "COLD_BYTES", 4)
    return gpu
