"""The benchmarks of quantised weights run to their end, and fail on a wrong result."""

import pytest
import torch

from benchmarks import __main__ as benchmark
from benchmarks import faults, perplexity, quantized, quantized_decode, training
from benchmarks.results import Run

from ..quantize.checkpoints import make_model, transformers

pytestmark = pytest.mark.usefixtures("on_the_cpu")


def run_suite(folder, *words):
    status = benchmark.main(["quantized", *words, "--rows", "1", "16", "--output", str(folder)])
    return status, Run.load(folder / "quantized.json").rows


def test_the_suite(tmp_path, capsys):
    status, rows = run_suite(tmp_path, "int4", "int8", "fp8", "mxfp4", "aten-int4", "aten-int8")
    assert status == 0
    assert [row.name for row in rows if not row.ratio] == ["aten-int4"]  # It needs CUDA.
    assert capsys.readouterr().out.splitlines()[-6].split() == ["rows", "1", "16"]


def test_a_wrong_kernel_fails_the_suite(tmp_path, monkeypatch):
    right = quantized.torch_gemm.quantized_linear

    def operator(x, weight, kernel):
        return right(x, weight) * (1.05 if kernel == "mma" else 1)

    monkeypatch.setattr(quantized.torch_gemm, "quantized_linear", operator)
    status, rows = run_suite(tmp_path, "int4", "--kernel", "auto", "mma")
    assert status == 1 and [row.problems for row in rows] == [[], ["WRONG"]] * 2


def test_the_decode_step(capsys):
    torch.compiler.reset()
    assert quantized_decode.main(["--seconds", "0", "--joined"]) == 0
    assert "x; the logits differ by" in capsys.readouterr().out


def test_only_what_compiles_gets_long_before_the_watchdog_fires(tmp_path, monkeypatch):
    limits, limit = {}, faults.Watchdog.limit

    def noting(watchdog, step, seconds=faults.USUAL_SECONDS):
        limits[step] = seconds
        return limit(watchdog, step, seconds)

    monkeypatch.setattr(faults.Watchdog, "limit", noting)
    run_suite(tmp_path, "int4")
    training.main(["--mlp", "8x16x8"])
    quantized_decode.main(["--seconds", "0"])
    long = {step for step, seconds in limits.items() if seconds == faults.COMPILE_SECONDS}
    assert long == {"compiled", "Compiling"}
    assert {"Preparing int4", "torch_gemm", "A quantised layer"} < set(limits)


def test_perplexity(tmp_path, capsys):
    make_model(vocab_size=384).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    (tmp_path / "text").write_text("One fish, two fish. " * 4)
    perplexity.main([str(tmp_path / "text"), "--model", str(tmp_path), "--window", "16"])
    original, *others = (float(x.split()[-1]) for x in capsys.readouterr().out.splitlines()[1:])
    assert len(others) == 6 and all(0.7 < each / original < 1.4 for each in others)
