"""The benchmark commands run to their end, and their checks and statistics can be trusted."""

import contextlib
import itertools
import json
import math
import sys
import types

import pytest
import torch

import torch_gemm
from benchmarks import __main__ as benchmark
from benchmarks import (
    chart,
    contenders,
    error,
    grouped,
    host,
    operators,
    scaling,
    sweep,
    timing,
    training,
)
from benchmarks.accuracy import Baseline, Reference
from benchmarks.formats import FORMATS
from benchmarks.operands import make_operands
from benchmarks.plans import Outcome, PlanTime
from benchmarks.results import Row, Run
from benchmarks.shapes import LAYOUTS, load_suites, parse_shape, random_shapes

CPU = torch.device("cpu")


def run_benchmark(folder, *arguments):
    status = benchmark.main([*arguments, "--seconds", "0.002", "--output", str(folder)])
    return status, Run.load(folder / "benchmark.json").rows


def test_shapes_read_back_from_their_text():
    for shape in itertools.chain(*load_suites().values()):
        assert str(parse_shape(str(shape))) == str(shape)


@pytest.mark.parametrize("word", ["4x4", "4x0x4", "4x4x4:fp7", "huge", "large/nothing", "large/("])
def test_a_bad_shape_is_a_usage_error(word, capsys):
    with pytest.raises(SystemExit):
        benchmark.main([word])
    assert "error:" in capsys.readouterr().err


def test_random_shapes_are_repeatable_bounded_and_varied():
    first, again = (
        list(itertools.islice(random_shapes(1, None, (1, 16384), 1e11), 200)) for _ in range(2)
    )
    assert first == again
    assert max(shape.flops for shape in first) <= 1e11
    assert {shape.layout for shape in first} == set(LAYOUTS)
    assert sum(shape.k % 8 == 0 for shape in first) > 60
    assert sum(shape.k % 2 for shape in first) > 20
    assert sum(shape.batch > 1 for shape in first) > 10

    unrounded = list(itertools.islice(random_shapes(1, None, (1, 16384), 1e11, True), 200))
    assert {shape.batch for shape in unrounded} == {1}
    assert sum(shape.k % 8 == 0 for shape in unrounded) < 40


def test_the_sweeps_summary_counts_the_losers_among_all_and_among_the_routed():
    def timed(size, ratio, routed):
        plan = PlanTime("x_1", 1.0, 0, measured_us=10.0)
        outcome = Outcome(plans=[plan], loss=0.0, peer_us=10 * ratio, routed=routed)
        return parse_shape(f"{size}x8x8"), outcome

    *_, every, routed = sweep._summary([timed(1, 0.5, False), timed(2, 4, True), timed(3, 1, True)])
    assert "mean 1.260x, and 1 of 3 under 0.97x. The worst: 0.50x 1x8x8:nn:bf16" in every
    assert "mean 2.000x, and 0 of 2 under 0.97x. The worst: 1.00x 3x8x8:nn:bf16" in routed


@pytest.mark.parametrize("dtype", [name for name in FORMATS if name != "fp8"])
def test_checks_pass_the_truth_and_catch_one_wrong_corner(dtype):
    shape = parse_shape(f"2x300x70x90:tn:{dtype}")
    ((a, b),) = make_operands(shape, CPU, max_sets=1)
    assert a.stride() == (300 * 90, 1, 300)
    right = contenders.ours(shape, None)(a, b)
    for check in (Reference(shape, a, b), Baseline(shape, "first", right)):
        assert check.fault(right.clone()) is None
        for offset in (2,) if FORMATS[dtype].is_integer else (2, math.nan):
            wrong = right.clone()
            wrong[-1, -1, -1] += offset
            assert check.fault(wrong)


def test_every_format_runs_or_is_reported(device, tmp_path):
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("the benchmark uses the GPU when there is one")
    shapes = [f"64x80x96:nt:{dtype}" for dtype in FORMATS]
    status, rows = run_benchmark(tmp_path, *shapes, "--separate", "--batch-invariant", "--no-chart")
    assert status == 0
    assert not torch_gemm.is_batch_invariant()
    assert [row.shape for row in rows] == shapes
    for row in rows:
        assert row.microseconds > 0
        assert row.ratio or row.peer_problems[0].startswith("not supported")


def test_a_wrong_result_fails_the_run_and_has_no_ratio(tmp_path, monkeypatch, capsys):
    wrong = contenders.Contender("wrong", lambda a, b: a @ b + 1)
    monkeypatch.setattr(contenders, "ours", lambda shape, kernel: wrong)
    status, (row,) = run_benchmark(tmp_path, "32x32x32", "--no-chart")
    assert (status, row.ratio) == (1, None)
    assert "WRONG" in capsys.readouterr().out


def test_a_sustained_turn_outlasts_a_graph(tmp_path, monkeypatch):
    turns = []
    monkeypatch.setattr(
        timing.Timer, "medians", lambda _, sides, *rest: turns.extend(sides) or [1.0] * len(sides)
    )
    assert (
        benchmark.main(
            ["4x4x4", "--seconds", "10", "--sustained", "--no-chart", "--output", str(tmp_path)]
        )
        == 0
    )
    assert len(turns) == 2 and all(turn.calls > 1000 for turn in turns)


def test_the_chart_can_be_redrawn(tmp_path):
    run_benchmark(tmp_path, "32x32x32", "--kernel", "auto,naive")
    chart.main([str(tmp_path / "benchmark.json"), str(tmp_path / "again.png")])
    assert (tmp_path / "again.png").read_bytes() == (tmp_path / "benchmark.png").read_bytes()


@pytest.mark.parametrize("command", [benchmark, scaling, sweep], ids=lambda module: module.__name__)
@pytest.mark.parametrize("flags", [[], ["--separate"], ["--back-to-back"]], ids=str)
def test_each_command_says_how_it_timed(command, flags, tmp_path, monkeypatch, capsys):
    asked = []
    monkeypatch.setattr(
        command, "make_timer", lambda separate: asked.append(separate) or timing.CpuTimer()
    )
    monkeypatch.chdir(tmp_path)
    brief = {benchmark: ["--seconds=0.002", "--no-chart"], scaling: ["--seconds=0.002"], sweep: []}
    command.main(["8x8x8", *brief[command], *flags])
    separate = flags != ["--back-to-back"]
    assert asked == [separate]
    assert ("behind another kernel" if separate else "back to back") in capsys.readouterr().out
    if command is benchmark:
        assert Run.load(tmp_path / "results" / "benchmark.json").separated == separate


def test_the_two_ways_of_timing_exclude_each_other(capsys):
    with pytest.raises(SystemExit):
        benchmark.main(["--separate", "--back-to-back"])
    assert "not allowed with" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("separated", "words"), [(False, "back to back"), (True, "another kernel")]
)
def test_the_chart_of_a_saved_run_says_how_it_was_timed(separated, words, tmp_path):
    # The fields of release 0.1.0, whose files must go on loading.
    row = {"suite": "s", "name": "n", "shape": "8x8x8", "flops": 1024, "forced": None}
    row |= {"kernel": "x", "microseconds": 1.0, "peer": "p", "peer_microseconds": 2.0}
    row |= {"problems": [], "peer_problems": [], "ratio": 2.0}
    run = {"device": "GPU", "torch_version": "2", "batch_invariant": False, "separated": separated}
    (tmp_path / "run.json").write_text(json.dumps({**run, "rows": [row]}))
    chart.main([str(tmp_path / "run.json"), str(tmp_path / "run.svg")])
    assert words in (tmp_path / "run.svg").read_text()


def test_the_summary_counts_what_it_leaves_out():
    rows = [
        Row("suite", "fast", "", 1, microseconds=1, peer_microseconds=8),
        Row("suite", "slow", "", 1, microseconds=2, peer_microseconds=1),
        Row("suite", "absent", "", 1, problems=["not supported"]),
    ]
    assert Run("", "", False, False, rows).summary() == [
        "suite  geometric mean 2.000x, worst 0.500x (slow); 1 of 3 shapes have no ratio"
    ]


def test_errors_against_k(tmp_path):
    error.main(["--output", str(tmp_path), "--size", "8"])
    curves = json.loads((tmp_path / "error.json").read_text())["errors"]["normal"]
    assert all(1e-8 < value < 1e-4 for value in curves["fp32"] + curves["torch.matmul"])
    assert (tmp_path / "error.png").stat().st_size > 0


@pytest.mark.parametrize(("power", "status"), [(1, 0), (1.2, 1)])
def test_scaling_notices_time_that_outgrows_the_job(power, status, monkeypatch, capsys):
    def compare(shape, kernels, **options):
        microseconds = shape.batch * shape.m * shape.n * shape.k**power
        return [Row("", "", str(shape), shape.flops, microseconds=microseconds)]

    monkeypatch.setattr(scaling, "compare", compare)
    assert scaling.main(["8x16x24"]) == status
    outgrown = [line for line in capsys.readouterr().out.splitlines() if "GROWS FASTER" in line]
    assert [line.split()[0] for line in outgrown] == ["8x16x240:nn:bf16"] * status


def test_scaling_runs(capsys):
    scaling.main(["8x16x24", "--seconds", "0.002"])
    assert "10x8x16x24:nn:bf16" in capsys.readouterr().out


@pytest.fixture
def on_the_cpu(monkeypatch):
    """The real sizes, and Inductor, would take a GPU most of a minute."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.mark.usefixtures("on_the_cpu")
def test_symmetric_and_gated_products_are_timed(capsys):
    assert operators.main(["--plans", "2"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[3:]]
    assert {words[0] for words in rows} == {"symmetric", "routed", "gated"}
    assert not any("-" in words for words in rows)
    assert not torch_gemm.is_enabled()


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize(
    ("contest", "name"), [("symmetric", "symmetric_mm"), ("gated", "gated_linear")]
)
def test_a_wrong_plan_of_those_fails_the_run(contest, name, monkeypatch, capsys):
    right = getattr(torch_gemm, name)

    def operator(*tensors, kernel):
        return right(*tensors) * (1.02 if kernel == "y_gated+plain" else 1)

    names = ("x+plain", "x+split2", "y_gated+plain", "y_gated+split2")
    candidates = tuple(torch_gemm.Candidate(name, 1.0, 0) for name in names)
    explanation = torch_gemm.Explanation(names[0], "x", "", candidates, ())
    monkeypatch.setattr(torch_gemm, name, operator)
    monkeypatch.setattr(torch_gemm, "explain", lambda *tensors, **options: explanation)
    assert operators.main([f"--{contest}", "24x24x40", "--plans", "1"]) == 1
    rows = capsys.readouterr().out.splitlines()[3:]
    assert ["WRONG" in row for row in rows] == [False, False, True]


@pytest.mark.parametrize("words", [["--symmetric", "4x5x6"], ["--gated", "2x4x4x4"]], ids=str)
def test_a_shape_that_such_a_product_cannot_have_is_a_usage_error(words, capsys):
    with pytest.raises(SystemExit):
        operators.main(words)
    assert "error:" in capsys.readouterr().err


@pytest.mark.usefixtures("on_the_cpu")
def test_the_steps_of_training_are_timed(capsys):
    assert training.main([]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[3:]]
    fused = ["torch_gemm", "eager", "compiled"]
    expected = ["mlp", *fused] * 2 + ["loss", *fused] + ["muon", *fused[:2]] * 2
    assert [words[0] for words in rows] == expected
    for words in (words for words in rows if words[0] in fused):
        assert float(words[2]) > 0
        assert all(float(error.rstrip(",")) < 0.1 for error in words[5::2])


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize(
    ("contest", "name", "spoiled"),
    [("mlp", "gated_mlp", "dgate"), ("loss", "linear_cross_entropy", "dweight")],
)
def test_one_wrong_gradient_fails_a_step_of_training(contest, name, spoiled, monkeypatch, capsys):
    right = getattr(torch_gemm, name)

    def operator(x, weight, *others):
        weight.register_hook(lambda gradient: gradient * 1.02)
        return right(x, weight, *others)

    monkeypatch.setattr(torch_gemm, name, operator)
    assert training.main([f"--{contest}", "64x96x32"]) == 1
    assert f"WRONG: {spoiled}\n" in capsys.readouterr().out


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize("words", ["--mlp 4x4", "--loss 4x0x4", "--muon bert", "--liger"])
def test_a_step_of_training_that_cannot_run_is_a_usage_error(words, capsys):
    with pytest.raises(SystemExit):
        training.main(words.split())
    assert "error:" in capsys.readouterr().err


def run_grouped(folder, *arguments):
    status = benchmark.main(["grouped", *arguments, "--seconds=0.002", "--output", str(folder)])
    return status, Run.load(folder / "grouped.json").rows


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(grouped, "COLD_BYTES", 10**4)


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
def test_the_grouped_suites(tmp_path, capsys):
    status, rows = run_grouped(tmp_path)
    assert status == 0 and all(row.ratio for row in rows)
    assert [row.suite for row in rows] == ["training"] * 12 + ["inference"] * 3
    assert capsys.readouterr().out.count("geometric mean") == 2
    _, rows = run_grouped(tmp_path, "training/^8x.*dw", "9x3x16x8:dx:dw:fp32")
    assert [row.shape for row in rows] == ["24x16x40:tn:bf16", "3x8x16:nn:fp32", "16x8x3:tn:fp32"]


@pytest.mark.parametrize(
    "words", ["grouped 4x4x4", "grouped 4x4x4x4:dy", "grouped training/none", "large grouped"]
)
def test_a_bad_grouped_shape_is_a_usage_error(words, capsys):
    with pytest.raises(SystemExit):
        benchmark.main(words.split())
    assert "error:" in capsys.readouterr().err


@pytest.mark.usefixtures("small_cache")
def test_calls_with_few_rows_meet_no_expert_twice():
    sets = grouped.make_operands(*grouped._parse("16x3x16x8:fwd"), CPU)
    experts = [
        b[group].data_ptr()
        for _, b, offs in sets
        for group in offs.diff(prepend=offs.new_zeros(1)).nonzero()[:, 0].tolist()
    ]
    assert len(set(experts)) == len(experts) >= grouped.COLD_BYTES / (16 * 8 * 2)
    assert all(offs[-1] == 3 for *_, offs in sets)


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
@pytest.mark.parametrize("which", ["fwd", "dx", "dw"])
def test_a_wrong_grouped_plan_fails_the_run(which, tmp_path, monkeypatch):
    right = torch_gemm.grouped_mm

    def operator(a, b, offs, kernel):
        return right(a, b, offs - 1 if kernel == "y_grouped" else offs)

    candidates = tuple(torch_gemm.Candidate(name, 1.0, 0) for name in ("x", "y_grouped"))
    explanation = torch_gemm.Explanation("x", "x", "", candidates, ())
    monkeypatch.setattr(torch_gemm, "grouped_mm", operator)
    monkeypatch.setattr(torch_gemm, "explain", lambda *tensors, **options: explanation)
    status, rows = run_grouped(tmp_path, f"4x40x24x16:{which}", "--plans")
    assert status == 1
    assert [row.forced for row in rows if row.ratio] == [None, "x"]
    assert "WRONG" in rows[2].problems[0]


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
@pytest.mark.parametrize("state", ["right", "wrong", "absent"])
def test_deepgemm_is_checked_and_cannot_stop_the_run(state, tmp_path, monkeypatch):
    def multiply(a, b, result, layout):
        tiles = layout.view(-1, 8)
        assert ((tiles == tiles[:, :1]) | (tiles == -1)).all()
        result.copy_((a[:, None] @ b[layout])[:, 0] + (state == "wrong"))

    library = types.SimpleNamespace(
        get_mk_alignment_for_contiguous_layout=lambda: 8,
        m_grouped_bf16_gemm_nn_contiguous=multiply,
        m_grouped_bf16_gemm_nt_contiguous=lambda a, b, *rest: multiply(a, b.mT, *rest),
    )
    monkeypatch.setitem(sys.modules, "deep_gemm", None if state == "absent" else library)
    status, rows = run_grouped(tmp_path, "4x40x24x16", "--deepgemm")
    assert status == 0 and all(row.ratio for row in rows[::2])
    assert [bool(row.ratio) for row in rows[1::2]] == [state == "right"] * 2 + [False]
    assert all(row.ratio or row.peer_problems for row in rows)


@pytest.mark.gpu
def test_real_grouped_plans_are_timed(tmp_path):
    status, rows = run_grouped(tmp_path, "8x2048x2048x4096:fwd", "--plans")
    assert status == 0 and len(rows) > 1 and all(row.ratio for row in rows)


def test_host_times(tmp_path):
    host.main(["--rounds", "1", "--output", str(tmp_path)])
    table = json.loads((tmp_path / "host.json").read_text())["microseconds"]
    assert table["and backward"]["torch_gemm.mm"] > 0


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


@pytest.mark.parametrize(("separate", "starts_us"), [(True, [1, 12]), (False, [0, 10])])
def test_the_small_kernel_comes_first_and_is_not_counted(simulated_gpu, separate, starts_us):
    timer, starts = timing.GraphTimer(CPU, separate), []
    simulated_gpu.now_us = 0.0

    def call():
        starts.append(simulated_gpu.now_us)
        simulated_gpu.now_us += 10

    assert timer.medians([timer.record([call, call])], 1) == [pytest.approx(10)]
    assert starts == starts_us


@pytest.mark.parametrize("separate", [[], ["--back-to-back"]])
@pytest.mark.parametrize("routed", [False, True])
def test_the_sweep_finds_the_loss(simulated_gpu, separate, routed, monkeypatch, tmp_path):
    # Estimated and true microseconds.
    plans = {
        "x_1": (10, 12),
        "x_1+split2": (11, 10),
        "x_1+split4": (12, 1),  # Neither among the best two nor its variant's best.
        "x_wrong": (13, 2),
        "x_raises": (14, 2),
        "x_2": (15, 20),
        "x_far": (99, 1),
    }

    def ours(shape, name):
        def product(a, b):
            simulated_gpu.now_us += plans[name][1]
            if name == "x_raises":
                raise RuntimeError("no launch")
            return a @ b + (name == "x_wrong")

        return contenders.Contender(name, product)

    candidates = [torch_gemm.Candidate(name, times[0], 0) for name, times in plans.items()]
    declined_for = None if routed else "a reason"
    explanation = torch_gemm.Explanation("x_1", "x", "", tuple(candidates), (), declined_for)
    monkeypatch.setattr(contenders, "ours", ours)
    monkeypatch.setattr(contenders, "explain", lambda shape, pair: explanation)
    monkeypatch.setattr(sweep, "make_timer", lambda separate: timing.GraphTimer(CPU, separate))
    arguments = ["8x16x24:nt", "--best", "2", "--show", "3", "--output", str(tmp_path), *separate]
    assert sweep.main(arguments) == 1

    record = json.loads((tmp_path / "sweep.jsonl").read_text())
    assert {plan["name"]: plan["measured_us"] for plan in record["plans"]} == pytest.approx(
        {"x_1": 12, "x_1+split2": 10, "x_wrong": 2, "x_raises": None, "x_2": 20}
    )
    assert [plan["name"] for plan in record["plans"] if plan["problems"]] == ["x_wrong", "x_raises"]
    assert (record["best"], record["loss"]) == ("x_1+split2", pytest.approx(0.2))
    assert (record["b_strides"], record["routed"]) == ([1, 24], routed)
    assert record["separated"] == ("--back-to-back" not in separate)


@pytest.mark.gpu
def test_the_sweep_times_real_plans(tmp_path):
    assert sweep.main(["64x256x1024", "--output", str(tmp_path)]) == 0
    record = json.loads((tmp_path / "sweep.jsonl").read_text())
    assert all(plan["measured_us"] > 0 for plan in record["plans"])
    assert record["loss"] >= 0


def run_block(folder, *arguments):
    status = benchmark.main(["block", *arguments, "--seconds=0.002", "--output", str(folder)])
    return status, Run.load(folder / "block.json").rows


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
@pytest.mark.parametrize("flags", [[], ["--lines", "--row-major", "--plans"]], ids=str)
def test_the_block_suite(flags, tmp_path):
    status, rows = run_block(tmp_path, *flags)
    assert status == 0
    assert {row.suite.partition(",")[0] for row in rows} == {"dense", "routed", "grouped"}
    assert sum(row.peer == "bf16" and row.ratio is not None for row in rows) == 8


@pytest.mark.usefixtures("on_the_cpu")
def test_a_wrong_block_scale_fails_the_run(tmp_path, monkeypatch):
    right = torch_gemm.scaled_mm

    def operator(a, b, scale_a, scale_b, kernel):
        return right(a, b, scale_a, scale_b.roll(1, 0))

    monkeypatch.setattr(torch_gemm, "scaled_mm", operator)
    status, (row,) = run_block(tmp_path, "dense")
    assert status == 1 and "WRONG" in row.problems[0]


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
def test_deepgemm_gets_padded_groups_and_its_own_scales(tmp_path, monkeypatch):
    def multiply(a, b, result, layout=None, *, compiled_dims):
        assert a[1].mT.is_contiguous() and b[0].is_contiguous() and b[1].is_contiguous()
        tensors = a[0], b[0].mT, a[1], b[1].mT
        if layout is None:
            result.copy_(torch_gemm.scaled_mm(*tensors))
        else:
            ends = layout.cummax(0).values.bincount(minlength=len(b[0])).cumsum(0).int()
            result.copy_(torch_gemm.scaled_grouped_mm(*tensors, ends))

    stand_in = types.SimpleNamespace(
        fp8_gemm_nt=multiply,
        m_grouped_fp8_gemm_nt_contiguous=multiply,
        get_mk_alignment_for_contiguous_layout=lambda: 8,
    )
    monkeypatch.setitem(sys.modules, "deep_gemm", stand_in)
    _, rows = run_block(tmp_path, "dense", "grouped", "--deepgemm")
    assert [row.ratio is not None for row in rows if row.peer == "DeepGEMM"] == [True] * 5
