"""Recording a step, the contest, and the whole loop."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import torch_gemm
from torch_gemm import _tuning_contest
from torch_gemm._tuning_contest import decide
from torch_gemm._tuning_file import Entry

from .files import entries_of, fate, linear


def model_on(device, dtype=torch.float32):
    layers = torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 24, bias=False)
    return torch.nn.Sequential(*layers).to(device, dtype)


def step(model, rows=40):
    like = next(model.parameters())
    model(like.new_ones(rows, 32)).square().sum().backward()


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_step_is_tuned_and_then_routed(path, clock, capsys, routing, compiled):
    model = model_on("cpu")
    if compiled:
        torch.compiler.reset()
        model = torch.compile(model, fullgraph=True, dynamic=True)
        step(model)
    with torch_gemm.enabled(routing):
        with torch_gemm.tuning(path):
            step(model), step(model)
            assert torch_gemm.is_enabled() == routing
        report = torch_gemm.routing_report(reset=True)
    assert not report.routed and sum(each.calls for each in report.declined) == 10 * routing
    printed = capsys.readouterr()
    assert "Tuned 5 products" in printed.out and "saves 100.0 us" in printed.out
    assert printed.err.endswith(f"[{'#' * 30}] 5/5\n")

    with torch_gemm.enabled(tuning=path):
        step(model, rows=52)
    report = torch_gemm.routing_report()
    assert (len(report.routed), report.tuning_hits, report.tuning_misses) == (5, 5, 0)


def forms(device):
    """Each of PyTorch's calls, by the name that the file has for it."""

    def ones(*sizes, dtype=torch.float32):
        return torch.ones(sizes, dtype=dtype, device=device)

    a, b, half = ones(24, 16), ones(16, 8), ones(24, 16, dtype=torch.float16)
    gelu = "gelu" if device == "cpu" else "gelu_tanh"
    on_any = {
        "mm float32 nn": lambda: torch.addmm(ones(8), a, b, beta=0),
        "mm float32 nn c=row": lambda: torch.addmm(ones(8), a, b),
        "mm float32 nn c=column": lambda: torch.addmm(ones(24, 1), a, b),
        "mm float32 nn c=out": lambda: ones(24, 8).addmm_(a, b, alpha=2),
        "mm float32 nn d=t": lambda: torch.mm(a, b, out=ones(8, 24).T),
        "mm float32 sn a_align=4": lambda: ones(24, 32)[:, ::2] @ b,
        "mm float32 nn a_align=4": lambda: ones(24, 20)[:, 1:17] @ b,
        "mm float32 nn c=matrix shared=b": lambda: torch.baddbmm(
            ones(3, 24, 8), ones(3, 24, 16), b.expand(3, -1, -1)
        ),
        "mm float16 nt structure=gram": lambda: half @ half.T,
        "mm float32 nn c=row activation=relu": lambda: torch._addmm_activation(ones(8), a, b),
        f"mm float32 nn c=row activation={gelu}": lambda: torch._addmm_activation(
            ones(8), a, b, use_gelu=True
        ),
        "mm float64 nn": lambda: a.double() @ b.double(),
        "mm complex64 nn": lambda: a.cfloat() @ b.cfloat(),
        "mm int8 nt out=wide": lambda: torch._int_mm(ones(32, 64).char(), ones(32, 64).char().T),
        "mm int16 nn": lambda: a.short() @ b.short(),
        "mm uint8 nn b_align=8 d_align=8": lambda: a.byte() @ b.byte(),
        "mv float32 nt": lambda: a @ ones(16),
        "mv float32 nt c=row": lambda: torch.addmv(ones(24), a, ones(16)),
        "mv float32 nt c=out": lambda: ones(24).addmv_(a, ones(16)),
        "dot float32 nt": lambda: ones(16) @ ones(16),
    }
    on_gpu = {"mm float16 nn out=wide": lambda: torch.mm(half, b.half(), out_dtype=torch.float32)}
    return on_any if device == "cpu" else on_any | on_gpu


def tune_each_form(path, device):
    calls = forms(device)
    with torch_gemm.enabled(), torch_gemm.tuning(path):
        for call in calls.values():
            call()
    assert {each["product"] for each in entries_of(path)} == set(calls)
    with torch_gemm.enabled(tuning=path):
        assert [name for name, call in calls.items() if not fate(call)[1]] == []


@pytest.mark.filterwarnings("error")
def test_each_form_is_tuned(path, clock):
    tune_each_form(path, "cpu")
    lacking = {each["product"] for each in entries_of(path) if not each["pytorch_microseconds"]}
    assert lacking == {"mm int16 nn", "mm uint8 nn b_align=8 d_align=8"}


@pytest.mark.filterwarnings("error:The plan")
def test_a_trial_is_the_product_that_was_recorded(path, clock):
    with torch_gemm.tuning(path):
        for call in forms("cpu").values():
            call()
        for recorded in _tuning_contest.take_recorded():
            _tuning_contest._Scratch(recorded, torch.device("cpu"), 2).calls[1]()
            (again,) = _tuning_contest.take_recorded()
            assert again.product == recorded.product


def test_the_fastest_plan_is_kept(path, clock):
    clock.cost = lambda side, recorded: 5.0 if side == recorded.plans[-1] else 10.0
    with torch_gemm.tuning(path):
        torch.mm(*linear())
    (recorded,), (kept,) = clock.timed, entries_of(path)
    assert len(recorded.plans) > 3 and kept["choice"] == recorded.plans[-1]
    assert (kept["microseconds"], kept["pytorch_microseconds"]) == (5, 10)


@pytest.mark.parametrize(
    ("ours", "by_rule", "expected"),
    [
        ([9.7] * 7, None, Entry("plan", 9.7, 10)),
        ([9.0] * 6 + [30], None, Entry("plan", 9, 10)),
        ([9.9] * 7, None, Entry("pytorch", 10, 10)),
        ([9.0] * 4 + [11] * 3, None, Entry("pytorch", 10, 10)),
        ([10.1] * 7, "plan", Entry("default", 10.1, 10)),
        ([10.3] * 7, "plan", Entry("pytorch", 10, 10)),
    ],
)
def test_a_plan_must_win_by_more_than_the_noise(ours, by_rule, expected):
    assert decide({"pytorch": [10.0] * 7, "plan": ours}, by_rule) == expected


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32])
@pytest.mark.parametrize("fault", ["one_element", "writes_nothing"])
def test_a_wrong_plan_is_not_kept(path, clock, monkeypatch, dtype, fault):
    real_mm = torch.mm

    def mm(a, b, **out):
        side, recorded = clock.trial if out else (None, None)
        if not out or side != recorded.plans[0]:
            return real_mm(a, b, **out)
        if fault == "one_element":
            real_mm(a, b, **out)[-1, -1] += 1
        return out["out"]

    monkeypatch.setattr(torch, "mm", mm)
    clock.cost = lambda side, recorded: 1.0 if side == recorded.plans[0] else 10.0
    with pytest.warns(UserWarning, match="wrong result") as warned, torch_gemm.tuning(path):
        real_mm(*linear(dtype=dtype))
    assert len(warned) == 1 and entries_of(path)[0]["microseconds"] == 10


def test_precisions_are_tuned_apart(path, clock):
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    with torch_gemm.tuning(path):
        with torch_gemm.enabled(precision="ieee"):
            torch.mm(*linear())
        with _tuning_contest._pytorch_tf32(True):
            torch.mm(*linear())
    names = {each["product"].removeprefix("mm float32 nt ") for each in entries_of(path)}
    assert names == {"precision=ieee", "precision=tf32 pytorch=tf32"}
    assert matmul.fp32_precision == before


def test_the_limit_is_spent_on_what_matters_and_the_next_run_goes_on(
    path, clock, capsys, monkeypatch
):
    def tune(**limit):
        with torch_gemm.tuning(path, **limit):
            for m, n, calls in ((64, 32, 50), (65, 32, 40), (8, 8, 1)):
                for _ in range(calls):
                    torch.mm(*linear(m, n))

    monkeypatch.setattr(time, "monotonic", lambda: float(len(clock.timed)))
    tune(time_limit=1.5)
    assert [each.product.m for each in clock.timed] == [64, 8]
    assert "Left out 1 product after the time limit" in capsys.readouterr().out
    tune()
    assert [each.product.m for each in clock.timed] == [64, 8, 65]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, KeyboardInterrupt])
def test_what_was_measured_survives(path, clock, capsys, monkeypatch, error):
    real_random = _tuning_contest._Scratch._random

    def random(scratch, *arguments):
        if clock.timed:
            raise error
        return real_random(scratch, *arguments)

    monkeypatch.setattr(_tuning_contest._Scratch, "_random", random)
    with contextlib.suppress(KeyboardInterrupt), torch_gemm.tuning(path):
        torch.mm(*linear()), torch.mm(*linear(m=8))
    assert len(entries_of(path)) == 1
    assert ("out of memory" in capsys.readouterr().out) == (error is torch.OutOfMemoryError)


def test_an_exception_leaves_everything_as_it_was(path, clock):
    before = torch._C._dispatch_dump("aten::mm")
    with pytest.raises(KeyError), torch_gemm.tuning(path):
        torch.mm(*linear())
        with pytest.raises(RuntimeError, match="only one"), torch_gemm.tuning(path):
            pass
        raise KeyError
    assert torch._C._dispatch_dump("aten::mm") == before and not path.exists()
    with torch_gemm.tuning(path):
        pass
    assert entries_of(path) == []
    torch_gemm.enable(tuning=path)


def test_other_threads_are_recorded_but_not_what_cannot_be_tuned(path, clock):
    with torch_gemm.tuning(path), ThreadPoolExecutor(1) as pool:
        pool.submit(torch.mm, *linear()).result()
        torch.mm(*linear(m=0)), torch.mm(*linear(k=0)), torch_gemm.mm(*linear(m=7))
        with torch_gemm.enabled(), torch_gemm.batch_invariant():
            torch.mm(*linear(m=9))
        with torch_gemm.enabled(force=True):
            torch._grouped_mm(torch.ones(8, 16), torch.ones(1, 16, 16), torch.tensor([8]).int())
    assert len(entries_of(path)) == 1


def check_nothing_is_disturbed(path, device):
    random_state = torch.cuda.get_rng_state if device == "cuda" else torch.get_rng_state
    model = model_on(device)
    with torch.autocast(device), FlopCounterMode(display=False) as counter:
        with torch_gemm.tuning(path):
            step(model)
            state, flops = random_state(), counter.get_total_flops()
            gradients = [weight.grad.clone() for weight in model.parameters()]
        assert torch.is_grad_enabled() and torch.is_autocast_enabled(device)
    assert torch.equal(random_state(), state) and counter.get_total_flops() == flops
    assert all(map(torch.equal, gradients, (weight.grad for weight in model.parameters())))
    assert len(entries_of(path)) == 5


def test_the_callers_state_is_not_disturbed(path):
    check_nothing_is_disturbed(path, "cpu")


@pytest.mark.parametrize(("limit", "error"), [(0, ValueError), ("60", TypeError)])
def test_the_limit_is_checked(path, limit, error):
    with pytest.raises(error, match="time_limit"), torch_gemm.tuning(path, time_limit=limit):
        pass


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:The plan")
def test_each_form_is_tuned_on_a_gpu(path):
    tune_each_form(path, "cuda")


@pytest.mark.gpu
def test_a_gpus_state_is_not_disturbed(path):
    check_nothing_is_disturbed(path, "cuda")
    # A graph that draws random numbers needs the generator as tuning's graphs have left it.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        noise = torch.rand(8, device="cuda")
    graph.replay()
    assert noise.any()


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:The plan")
def test_a_gpu_keeps_its_winners_and_routes_by_them(path):
    shapes = [(1024, 4099, 1023), (16, 4096, 4096), (512, 512, 512)]
    operands = [linear(*sizes, dtype=torch.float16, device="cuda") for sizes in shapes]
    with torch_gemm.tuning(path):
        expected = [torch.mm(a.float(), b.float()).half() for a, b in operands]
        for a, b in operands:
            torch.mm(a, b)
    entries = {each["m"]: each for each in entries_of(path) if "float16" in each["product"]}
    torch_gemm.enable(tuning=path)
    for (a, b), result in zip(operands, expected, strict=True):
        kept = entries[len(a)]
        assert 0.5 < kept["microseconds"] <= 1.02 * kept["pytorch_microseconds"]
        kernels = {"pytorch": None, "default": torch_gemm.explain(a, b).kernel}
        assert fate(torch.mm, a, b) == (kernels.get(kept["choice"], kept["choice"]), True)
        torch.testing.assert_close(a @ b, result)
