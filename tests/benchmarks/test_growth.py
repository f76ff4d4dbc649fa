"""How error and time grow with a size: python -m benchmarks.error and benchmarks.scaling."""

import json

import pytest

from benchmarks import error, scaling
from benchmarks.results import Row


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
