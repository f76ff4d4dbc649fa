"""The switch, the choice of what to route, the report, and whole models under routing."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import torch_gemm

from .operator_cases import arguments, assert_equal, exact, routed_calls, small_integers


def is_routed(device):
    torch.mm(*arguments("mm", device))
    return routed_calls() == 1


def test_enable_and_disable(routed):
    assert not torch_gemm.is_enabled() and not is_routed(routed)
    for _ in range(2):
        torch_gemm.enable(force=True)
    assert torch_gemm.is_enabled() and is_routed(routed)
    torch_gemm.disable()
    assert not torch_gemm.is_enabled() and not is_routed(routed)


def test_disabling_leaves_the_dispatcher_as_it_was(routed):
    before = torch._C._dispatch_dump("aten::mm")
    with torch_gemm.enabled():
        assert torch._C._dispatch_dump("aten::mm") != before
    assert torch._C._dispatch_dump("aten::mm") == before


def test_blocks_nest_and_restore(routed):
    with torch_gemm.enabled(force=True):
        with pytest.raises(KeyError), torch_gemm.enabled(False):
            assert not is_routed(routed)
            raise KeyError
        assert is_routed(routed)
        with torch_gemm.enabled():
            torch_gemm.disable()
        assert is_routed(routed)
    assert not is_routed(routed)


def test_blocks_may_end_in_any_order(routed):
    first, second = torch_gemm.enabled(force=True), torch_gemm.enabled(force=True)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert is_routed(routed)
    second.__exit__(None, None, None)
    assert not torch_gemm.is_enabled()


def test_the_switches_take_only_a_bool():
    with pytest.raises(TypeError, match="force must be True or False"):
        torch_gemm.enable(force="yes")
    with pytest.raises(TypeError, match="enabled must be"), torch_gemm.enabled("off"):
        pass


def test_a_process_starts_and_ends_routing_in_silence():
    # PyTorch warns of a replaced kernel once in a process, so this needs a new one.
    script = "import torch_gemm as g; g._routing._cpu_too = True; g.enable()"
    root = Path(torch_gemm.__file__).parent.parent
    run = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert run.returncode == 0
    assert "verrid" not in run.stdout + run.stderr


def test_switching_while_other_threads_multiply(routed):
    tensors = arguments("addmm", routed, m=32, n=32, k=32)
    expected = exact("addmm", *tensors)
    done = threading.Event()
    met, deadline = 0, time.monotonic() + 30

    def multiply():
        while not done.is_set():
            assert torch.equal(torch.addmm(*tensors), expected)

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(multiply) for _ in range(3)]
        try:
            # A thread's first product can take long, so count only the blocks that one has met.
            while met < 100 and time.monotonic() < deadline:
                with torch_gemm.enabled(force=True):
                    time.sleep(1e-4)
                met += routed_calls() > 0
        finally:
            done.set()
    for worker in workers:
        worker.result()
    assert met == 100


def test_float64_is_declined_unless_forced_or_batch_invariant(routed):
    a, b = arguments("mm", routed, torch.float64)
    with torch_gemm.enabled():
        a @ b
        (declined,) = torch_gemm.routing_report(reset=True).declined
        assert declined.kernel is None and declined.reason
        with torch_gemm.batch_invariant():
            a @ b
    with torch_gemm.enabled(force=True):
        a @ b
    assert routed_calls() == 2


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64])
def test_integers_simply_work(routed, dtype):
    shapes = [((9,), (9,)), ((4, 9), (9,)), ((9,), (9, 5)), ((4, 9), (9, 5)), ((3, 4, 9), (9, 5))]
    for left, right in [*shapes, ((2, 1, 4, 9), (3, 9, 5))]:
        a, b = (torch.randint(0, 100, shape, dtype=dtype) for shape in (left, right))
        expected = a @ b
        with torch_gemm.enabled():
            assert_equal((a.to(routed) @ b.to(routed)).cpu(), expected)
        assert routed_calls() == 1


def test_integers_work_under_inductor(routed):
    a, b = arguments("mm", routed, torch.int32, m=40, n=24, k=33)
    expected = exact("mm", a, b)
    with torch_gemm.enabled():
        assert_equal(torch.compile(lambda a, b: a @ b, fullgraph=True)(a, b), expected)
    assert routed_calls() > 0


@pytest.mark.parametrize("m", [1, 17])
def test_int_mm_has_no_rules_on_sizes(routed, m):
    a, b = (torch.randint(-128, 128, s, dtype=torch.int8, device=routed) for s in [(m, 9), (9, 5)])
    expected = exact("mm", a, b, out_dtype=torch.int32)
    with torch_gemm.enabled():
        assert_equal(torch._int_mm(a, b), expected)
    assert routed_calls() == 1


@pytest.mark.gpu
def test_a_models_product_is_routed_on_a_measured_gpu_only():
    a, b = arguments("mm", "cuda", torch.bfloat16, m=8192, n=3072, k=768)
    torch_gemm.routing_report(reset=True)
    with torch_gemm.enabled():
        a @ b
    explanation = torch_gemm.explain(a, b)
    kernels = [record.kernel for record in torch_gemm.routing_report().routed]
    assert kernels == ([explanation.kernel] if explanation.family == "wgmma" else [])


def test_the_report(routed):
    x, w = (small_integers(shape, torch.int32, routed) for shape in [(4, 9), (5, 9)])
    with torch_gemm.enabled():
        for _ in range(3):
            x @ w.T
        torch.bmm(*arguments("bmm", routed, torch.float64))
    report = torch_gemm.routing_report()
    assert report == torch_gemm.routing_report(reset=True)
    assert torch_gemm.routing_report() == torch_gemm.RoutingReport((), (), 0)

    (taken,), (left,) = report.routed, report.declined
    assert " ".join(str(taken).split()) == f"3 mm 4x5x9 nt int32 {taken.kernel}"
    assert " ".join(str(left).split()) == f"1 bmm 2 of 5x7x3 nn float64 {left.reason}"
    assert taken == torch_gemm.RoutingRecord(
        "mm", torch.int32, "nt", 1, 4, 5, 9, 3, taken.kernel, None
    )
    lines = str(report).splitlines()
    assert lines[0].startswith("Routed: 3 calls, about ")
    assert lines[1].startswith("Left to PyTorch: 1 call, about ")


def test_the_report_ranks_by_time_and_folds_rows(routed):
    def ones(*sizes):
        return torch.ones(sizes, device=routed)

    with torch_gemm.enabled(force=True):
        for rows in (8, 8, 12):
            ones(rows, 16) @ ones(24, 16).T
        for rows in (30, 20):
            ones(rows, 24).T @ ones(rows, 16)
        ones(2048, 1024) @ ones(1024, 2048)
    report = torch_gemm.routing_report()
    assert [record.calls for record in report.routed] == [2, 1, 1, 1, 1]
    assert sorted(map(len, report.ranked)) == [1, 2, 2]
    times = [sum(record.microseconds for record in group) for group in report.ranked]
    assert times == sorted(times, reverse=True) and times[-1] > 0
    first, *others = (" ".join(line.split()[2:7]) for line in str(report).splitlines()[3:])
    assert first == "1 0 mm 2048x2048x1024 nn"
    assert sorted(others) == ["2 0 mm 24x16x(20..30) tn", "3 0 mm (8..12)x24x16 nt"]


def test_the_report_prints_a_screenful(routed):
    with torch_gemm.enabled():
        for k in range(1, 31):
            torch.mm(*arguments("mm", routed, torch.float64, k=k))
    report = torch_gemm.routing_report()
    lines = str(report).splitlines()
    assert (len(report.ranked), len(lines)) == (30, 24)
    assert lines[-1].startswith("and 10 more in .ranked")


def test_the_report_is_bounded(routed):
    a, b = arguments("mm", routed, torch.float64, m=4100, n=1, k=0)
    with torch_gemm.enabled():
        for m in range(4100):
            a[:m] @ b
        a[:0] @ b
    report = torch_gemm.routing_report()
    assert (len(report.declined), report.unlisted_calls, report.declined[0].calls) == (4096, 4, 2)


def training_step(model, x):
    loss = model(x).square().mean()
    return loss, torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_model_is_routed_forward_and_backward(routed, compiled):
    layers = torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 24, bias=False)
    model = torch.nn.Sequential(*layers).to(routed)
    x = torch.randn(4, 16, 32, device=routed)
    expected = training_step(model, x)
    if compiled:
        torch.compiler.reset()
        model = torch.compile(model, fullgraph=True)
    with torch_gemm.enabled(force=True):
        training_step(model, x)  # The compiler may time products of its own.
        routed_calls()
        torch.testing.assert_close(training_step(model, x), expected)
    assert routed_calls() == 5


def test_a_block_inside_a_compiled_function_counts_on_every_run(routed):
    @torch.compile(backend="eager")
    def function(a, b):
        with torch_gemm.enabled(force=True):
            inside = a @ b
        return inside + a @ b

    for _ in range(2):
        function(*arguments("mm", routed))
        assert routed_calls() == 1 and not torch_gemm.is_enabled()


@pytest.mark.gpu
def test_a_routed_product_is_captured_cold():
    a, b = (torch.ones(shape, dtype=torch.float16, device="cuda") for shape in [(56, 96), (96, 88)])
    graph = torch.cuda.CUDAGraph()
    with torch_gemm.enabled(force=True), torch.cuda.graph(graph):
        result = a @ b
    a.fill_(2)
    graph.replay()
    assert_equal(result, torch.full_like(result, 192))
