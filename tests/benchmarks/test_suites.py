"""python -m benchmarks: its runs, their summary and their chart."""

import json

import pytest
import torch

import torch_gemm
from benchmarks import __main__ as benchmark
from benchmarks import chart, contenders, timing
from benchmarks.formats import FORMATS
from benchmarks.results import Row, Run


def run_benchmark(folder, *arguments):
    status = benchmark.main([*arguments, "--seconds", "0.002", "--output", str(folder)])
    return status, Run.load(folder / "benchmark.json").rows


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
