"""python -m benchmarks.sweep finds what the planner's choice loses."""

import json

import pytest
import torch

import torch_gemm
from benchmarks import contenders, sweep, timing
from benchmarks.plans import Outcome, PlanTime
from benchmarks.shapes import parse_shape

CPU = torch.device("cpu")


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


def test_the_sweeps_summary_counts_the_losers_among_all_and_among_the_routed():
    def timed(size, ratio, routed):
        plan = PlanTime("x_1", 1.0, 0, measured_us=10.0)
        outcome = Outcome(plans=[plan], loss=0.0, peer_us=10 * ratio, routed=routed)
        return parse_shape(f"{size}x8x8"), outcome

    *_, every, routed = sweep._summary([timed(1, 0.5, False), timed(2, 4, True), timed(3, 1, True)])
    assert "mean 1.260x, and 1 of 3 under 0.97x. The worst: 0.50x 1x8x8:nn:bf16" in every
    assert "mean 2.000x, and 0 of 2 under 0.97x. The worst: 1.00x 3x8x8:nn:bf16" in routed
