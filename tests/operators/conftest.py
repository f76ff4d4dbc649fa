"""Routing on either device, and PyTorch's switches."""

import pytest
import torch

import torch_gemm


@pytest.fixture
def routed(device, monkeypatch):
    """The device, with CPU products going through the same overrides as CUDA's once routing is on.

    The CPU then counts as a GPU that has not been measured.
    """
    monkeypatch.setattr(torch_gemm._routing, "_cpu_too", device == "cpu")
    torch_gemm.routing_report(reset=True)
    yield device
    torch_gemm.disable()


@pytest.fixture
def switch():
    """Sets an option of torch.backends.cuda.matmul for one test, which monkeypatch cannot undo."""
    before = {}

    def set_option(name, value):
        before.setdefault(name, getattr(torch.backends.cuda.matmul, name))
        setattr(torch.backends.cuda.matmul, name, value)

    yield set_option
    for name, value in before.items():
        setattr(torch.backends.cuda.matmul, name, value)
