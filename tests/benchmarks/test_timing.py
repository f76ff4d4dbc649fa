"""The two ways of timing a call, and python -m benchmarks.host."""

import json

import pytest
import torch

from benchmarks import __main__ as benchmark
from benchmarks import host, scaling, sweep, timing
from benchmarks.results import Run

CPU = torch.device("cpu")


@pytest.mark.parametrize(("separate", "starts_us"), [(True, [1, 12]), (False, [0, 10])])
def test_the_small_kernel_comes_first_and_is_not_counted(simulated_gpu, separate, starts_us):
    timer, starts = timing.GraphTimer(CPU, separate), []
    simulated_gpu.now_us = 0.0

    def call():
        starts.append(simulated_gpu.now_us)
        simulated_gpu.now_us += 10

    assert timer.medians([timer.record([call, call])], 1) == [pytest.approx(10)]
    assert starts == starts_us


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


def test_host_times(tmp_path):
    host.main(["--rounds", "1", "--output", str(tmp_path)])
    table = json.loads((tmp_path / "host.json").read_text())["microseconds"]
    assert table["and backward"]["torch_gemm.mm"] > 0
