"""The model benchmark, on shrunken models."""

import dataclasses
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

import torch_gemm
from benchmarks.models.agreement import worst_difference
from benchmarks.models.breakdown import kernel_times
from benchmarks.models.worker import compare_sides
from benchmarks.models.workloads import WORKLOADS

ROOT = Path(__file__).resolve().parents[1]

pytest.importorskip("transformers")


def run_benchmark(folder, *arguments):
    command = [sys.executable, "-m", "benchmarks.models", "--seconds=0", "--output", folder]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [*command, "--workers=1", *arguments],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads((folder / "models.json").read_text())["rows"]


def test_every_model_runs(tmp_path):
    pytest.importorskip("timm")
    rows = run_benchmark(tmp_path, "--mode=eager", "--explain")
    assert [row["name"] for row in rows] == list(WORKLOADS)
    for row in rows:
        assert row["ratio"] == row["milliseconds_without"] / row["milliseconds_with"] > 0
        assert "mm " in row["breakdown"]


def test_both_modes(tmp_path):
    rows = run_benchmark(tmp_path, "linear-gelu")
    assert [row["mode"] for row in rows] == ["eager", "compiled"]


@pytest.mark.parametrize("name", ["gpt2-bf16", "gpt2-fp32", "llama-train", "llama-decode-16"])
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


def test_a_kernel_is_not_charged_for_waiting_on_the_one_before():
    def kernel(name, operator, start, end):
        fields = {"name": name, "linked_correlation_id": operator, "start_ns": start, "end_ns": end}
        fields |= {"device_type": torch.autograd.DeviceType.CUDA, "is_user_annotation": False}
        return Mock(**{f"{field}.return_value": value for field, value in fields.items()})

    events = [kernel("repair", 1, 20, 105), kernel("gemm", 1, 0, 100), kernel("gemm", 2, 200, 250)]
    assert kernel_times(events) == ({1: 105, 2: 50}, {"gemm": 150, "repair": 5})
