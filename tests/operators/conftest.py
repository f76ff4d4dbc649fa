"""Routing on either device."""

import pytest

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
