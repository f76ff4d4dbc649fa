"""The model benchmark, on shrunken models."""

import dataclasses
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest
import torch

import torch_gemm
from benchmarks.models import worker
from benchmarks.models.agreement import worst_difference
from benchmarks.models.breakdown import BusyTimer, kernel_times
from benchmarks.models.worker import compare_sides
from benchmarks.models.workloads import WORKLOADS
from benchmarks.timing import CpuTimer

ROOT = Path(__file__).resolve().parents[2]

pytest.importorskip("transformers")


def run_benchmark(folder, *arguments):
    command = [sys.executable, "-m", "benchmarks.models", "--seconds=0", "--output", folder]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [*command, "--workers=1", "--turns=2", *arguments],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    content = json.loads((folder / "models.json").read_text())
    assert content["separated"] == ("--back-to-back" not in arguments)
    assert ("behind another kernel" if content["separated"] else "back to back") in result.stdout
    return content["rows"]


def test_every_model_runs(tmp_path):
    pytest.importorskip("timm")
    rows = run_benchmark(tmp_path, "--mode=eager", "--explain")
    assert [row["name"] for row in rows] == list(WORKLOADS)
    for row in rows:
        assert row["ratio"] == row["milliseconds_without"] / row["milliseconds_with"] > 0
        assert "mm " in row["breakdown"]
        assert row["turns"] == 2


def test_both_modes(tmp_path):
    rows = run_benchmark(tmp_path, "linear-gelu", "--back-to-back")
    assert [row["mode"] for row in rows] == ["eager", "compiled"]


def test_the_padded_vocabulary():
    with torch.device("meta"):
        model = WORKLOADS["gpt2-bf16-padded"][1](False).trained
    assert model.lm_head.weight.shape == (50304, 768)


@pytest.mark.parametrize(("step_us", "steps_a_turn"), [(150_000, 1), (10_000, 2)])
def test_the_same_code_reads_level_on_a_chip_that_warms_up(step_us, steps_a_turn, monkeypatch):
    sides = []

    def step(ours):
        assert torch_gemm.is_enabled() == ours
        sides.append(ours)

    def replay_us(timer, recordings):
        (recording,) = recordings
        recording.replay()
        return [recording.calls * step_us * (1 + len(sides) / 100)]

    monkeypatch.setattr(CpuTimer, "_replay_us", replay_us)
    workload = Mock(step=step, in_graph=False)
    without, ours = worker._take_turns(workload, CpuTimer(), 0, worker.MIN_TURNS)
    assert len(without) == len(ours) >= 16
    assert sides[4::steps_a_turn] == [False, True, True, False] * (len(ours) // 2)
    assert statistics.median(without) == pytest.approx(statistics.median(ours))


@pytest.mark.parametrize(
    "name",
    ["gpt2-bf16", "gpt2-fp32", "llama-train", "llama-decode-16", "moe-train", "moe-generate"],
)
def test_routed_model_agrees(device, name, monkeypatch):
    monkeypatch.setattr(torch_gemm._routing, "_cpu_too", True)
    with torch.device(device):
        workload = WORKLOADS[name][1](True)
    torch_gemm.routing_report(reset=True)
    with torch_gemm.batch_invariant():  # Routes every product, however small.
        assert compare_sides(workload).acceptable
    assert torch_gemm.routing_report().routed


def test_one_wrong_gradient_is_found():
    workload = WORKLOADS["gpt2-fp32"][1](True)
    workload.trained.transformer.h[0].mlp.c_fc.weight.register_hook(
        lambda gradient: gradient * 1.001 if torch_gemm.is_enabled() else gradient
    )
    difference = compare_sides(workload)
    assert not difference.acceptable
    assert difference.tensor == "transformer.h.0.mlp.c_fc.weight"


@pytest.mark.parametrize("name", ["experts-narrow", "moe-train"])
def test_a_small_error_in_the_experts_is_found(name):
    workload = WORKLOADS[name][1](True)
    weights = dict(workload.trained.named_parameters())
    spoiled = next(name for name in weights if name.endswith("down_proj"))
    weights[spoiled].register_hook(lambda x: x * 1.1 if torch_gemm.is_enabled() else x)
    difference = compare_sides(workload)
    assert (difference.acceptable, difference.tensor) == (False, spoiled)


@pytest.mark.parametrize("name", ["llama-1b-train", "moe-train", "moe-generate"])
def test_only_our_side_is_optimised(name):
    workload = WORKLOADS[name][1](True)
    for ours in (False, True):
        with torch.autograd.profiler.profile() as profile:
            workload.run(ours)
        assert any("mygemm::" in event.name for event in profile.function_events) == ours


def test_gpu_time_leaves_out_the_waits(monkeypatch):
    events = [kernel("gemm", 1, 0, 3000), kernel("gemm", 2, 90_000, 92_000)]
    profile = MagicMock(**{"profiler.kineto_results.events.return_value": events})
    monkeypatch.setattr(torch.profiler, "profile", lambda activities: profile)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    timer = BusyTimer()
    assert timer.medians([timer.record([Mock(), Mock()])], 1) == [2.5]


def test_wrong_activation_is_found():
    workload = WORKLOADS["linear-gelu"][1](True)
    spoiled = dataclasses.replace(workload, rewritten=lambda: workload.forward().relu())
    assert "WRONG" in str(compare_sides(spoiled))


@pytest.mark.parametrize(
    ("ours", "reference"), [({"x": math.nan}, 1.0), ({"x": 0.0}, 0.0), ({}, 1.0)]
)
def test_nothing_passes_by_default(ours, reference):
    tensors = {name: torch.tensor(value) for name, value in ours.items()}
    assert not worst_difference(tensors, {"x": torch.tensor(reference)}, torch.float32).acceptable


def kernel(name, operator, start, end):
    fields = {"name": name, "linked_correlation_id": operator, "start_ns": start, "end_ns": end}
    fields |= {"device_type": torch.autograd.DeviceType.CUDA, "is_user_annotation": False}
    return Mock(**{f"{field}.return_value": value for field, value in fields.items()})


def test_a_kernel_is_not_charged_for_waiting_on_the_one_before():
    events = [kernel("repair", 1, 20, 105), kernel("gemm", 1, 0, 100), kernel("gemm", 2, 200, 250)]
    assert kernel_times(events) == ({1: 105, 2: 50}, {"gemm": 150, "repair": 5})
