"""Routing beside a kernel that another library registers, as PyTorch does for bmm from 2.14 on."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

import torch_gemm

from .operator_cases import arguments, assert_equal, exact, routed_calls

pytestmark = pytest.mark.filterwarnings("ignore:Warning only once for all operators")


@contextmanager
def other_kernel(name, key):
    """A Python kernel that passes each call on to the kernel that it found. Yields a count."""
    found, calls = torch.library.get_kernel(f"aten::{name}", key), [0]

    def kernel(keys, *args, **kwargs):
        calls[0] += 1
        return found.call_boxed(keys, *args, **kwargs)

    library = torch.library.Library("aten", "IMPL")
    library.impl(name, kernel, key, with_keyset=True)
    try:
        yield calls
    finally:
        library._destroy()


def multiply(name, device):
    """Checks a product, and returns whether it was routed."""
    *c, a, b = arguments(name, device)
    assert_equal(getattr(torch, name)(*c, a, b), (a.unsqueeze(-1) * b.unsqueeze(1)).sum(2) + sum(c))
    return routed_calls() == 1


def test_it_is_hidden_only_while_routing_is_on(routed):
    with other_kernel("bmm", routed.upper()) as calls:
        for count in (1, 2):
            with torch_gemm.enabled(force=True):
                assert multiply("bmm", routed)
            assert not multiply("bmm", routed) and calls == [count]


def test_it_is_registered_again_while_routing_is_on(routed):
    with other_kernel("bmm", routed.upper()):
        torch_gemm.enable(force=True)
    assert multiply("bmm", routed)
    with other_kernel("bmm", routed.upper()) as calls:
        assert multiply("bmm", routed)
        torch_gemm.disable()
        assert not multiply("bmm", routed) and calls == [1]
    assert not multiply("bmm", routed)


def test_it_keeps_the_kernel_of_ours_that_it_found(routed):
    torch_gemm.enable(force=True)
    with other_kernel("baddbmm", routed.upper()) as calls:
        assert multiply("baddbmm", routed)
        torch_gemm.disable()
        calls[0] = 0
        assert not multiply("baddbmm", routed) and calls == [1]
        with torch_gemm.enabled(force=True):
            assert multiply("baddbmm", routed) and calls == [1]
    assert not multiply("baddbmm", routed)


def test_a_composite_keeps_the_kernel_of_ours_that_it_found(routed):
    x, weight = arguments("mm", routed, n=3)
    expected = exact("mm", x, weight.T)
    torch_gemm.enable()
    with other_kernel("linear", f"Autograd{routed.upper()}") as calls:
        torch_gemm.disable()
        assert_equal(torch.nn.functional.linear(x, weight), expected)
    assert calls == [1]


def test_switching_while_other_threads_run_it(routed):
    tensors = arguments("bmm", routed)
    expected = exact("bmm", *tensors)
    done = threading.Event()
    met, deadline = 0, time.monotonic() + 30

    def repeat():
        while not done.is_set():
            assert torch.equal(torch.bmm(*tensors), expected)

    def top_kernel():
        return torch._C._dispatch_dump("aten::bmm").split(f"\n{routed.upper()}:")[1].split("\n")[0]

    with other_kernel("bmm", routed.upper()) as calls, ThreadPoolExecutor(3) as pool:
        theirs = top_kernel()
        workers = [pool.submit(repeat) for _ in range(3)]
        try:
            while met < 100 and time.monotonic() < deadline:
                with torch_gemm.enabled(force=True):
                    # A thread meets a swap too rarely for a test, so see that there is none.
                    assert top_kernel() == theirs
                    time.sleep(1e-4)
                met += routed_calls() > 0
        finally:
            done.set()
    for worker in workers:
        worker.result()
    assert met == 100 and calls[0] > 0


def test_other_kinds_of_tensor_pass_by(routed):
    a, b = arguments("bmm", routed)
    expected = exact("bmm", a, b)
    with other_kernel("bmm", routed.upper()), torch_gemm.enabled(force=True):
        assert torch.bmm(a.to("meta"), b.to("meta")).shape == expected.shape
        assert_equal(torch.bmm(a.to_sparse(), b), expected)
        compiled = torch.compile(torch.bmm, backend="aot_eager", fullgraph=True, dynamic=True)
        routed_calls()
        assert_equal(compiled(a, b), expected)
    assert routed_calls() == 1
