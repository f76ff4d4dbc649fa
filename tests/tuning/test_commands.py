"""python -m torch_gemm, and the benchmark of tuning."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_gemm
from benchmarks import tuning as benchmark
from benchmarks.shapes import parse_shape
from torch_gemm import __main__ as command
from torch_gemm import _library, _tuning_general

from .files import CPU, entries_of, entry, fate, linear, write

FAMILIES = {"naive", "tiled", "tiny", "gemv", "wmma", "mma", "wgmma", "outer"}


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setattr(command, "_current_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(_tuning_general, "_LAYERS", [_tuning_general._Layer(16, 8)])


def test_it_runs_without_a_gpu():
    root = Path(torch_gemm.__file__).parents[1]
    words = ["env", "CUDA_VISIBLE_DEVICES=", sys.executable, "-m", "torch_gemm"]
    printed = subprocess.check_output(words, cwd=root, text=True)
    assert printed.startswith(f"torch_gemm {torch_gemm.__version__}, built for ")
    assert "No GPU is visible" in printed


def test_it_knows_a_build_without_cuda(tmp_path, monkeypatch, capsys):
    (record := tmp_path / "record.json").write_text('{"architectures": ""}')
    monkeypatch.setattr(_library, "_BUILD_RECORD", record)
    assert command.main(["--tune", str(tmp_path / "plans.json")]) == 1
    assert "built for CPU tensors only" in capsys.readouterr().out


def test_it_names_the_family_that_is_wrong(on_cpu, monkeypatch, capsys):
    def mm(a, b, kernel):
        if kernel == "wgmma":
            raise ValueError("mygemm::mm: it needs a later GPU")
        return a @ b + (kernel == "gemv")

    monkeypatch.setattr(torch_gemm, "mm", mm)
    assert command.main([]) == 1
    printed = capsys.readouterr().out
    verdicts = dict(line.split(maxsplit=1) for line in printed.splitlines()[-len(FAMILIES) :])
    assert set(verdicts) == FAMILIES and "leaves it: only CUDA tensors" in printed
    assert verdicts["gemv"].startswith("WRONG") and verdicts["mma"].startswith("right")
    assert verdicts["wgmma"] == "does not run here: it needs a later GPU"


def test_the_general_file_serves_every_row_count(on_cpu, clock, path):
    assert command.main(["--tune", str(path), "--dtype", "float32"]) == 0
    assert len(entries_of(path)) == 14 + 2 * 4
    torch_gemm.enable(tuning=path)
    assert all(fate(torch.mm, *linear(m, 8, 16))[1] for m in (1, 3, 100, 3000, 12000))


def test_the_general_file_does_not_replace_another_gpus(on_cpu, path, capsys):
    write(path, entry(), gpu=CPU | {"name": "T4"})
    assert command.main(["--tune", str(path)]) == 1
    assert "is for T4" in capsys.readouterr().err and entries_of(path) == [entry()]


@pytest.mark.gpu
def test_it_checks_and_tunes_a_gpu(path, capsys):
    assert command.main(["--tune", str(path), "--time-limit", "2"]) == 0
    assert capsys.readouterr().out.count("right on") >= len(FAMILIES) - 1
    assert entries_of(path)


def test_the_benchmarks_figures():
    shape = parse_shape("8x8x8")
    results = [benchmark.Times(shape, 16, routed, best, "") for routed, best in [(2, 1), (32, 16)]]
    assert benchmark.summarize(results) == (
        "2 shapes: 1 (50.0%) under 0.95x of PyTorch. "
        "Routed 2.000x, the best choice 4.000x: 50.0% of the gain is kept."
    )


@pytest.mark.parametrize("words", [["--count", "3"], ["--gpt2"]])
def test_the_benchmark_runs(path, words, capsys):
    if torch.cuda.is_available() and "--gpt2" in words:
        pytest.skip("on a GPU this is the whole measurement")
    assert benchmark.main([*words, "--keep", str(path)]) == 0
    assert len(entries_of(path)) >= 3
    assert ("Tuning file: " if "--gpt2" in words else "3 shapes: ") in capsys.readouterr().out
