"""python -m benchmarks.fp8, at the toy sizes that it has without a GPU."""

import json

import pytest
import torch

from benchmarks.fp8 import curves, layers, step
from benchmarks.fp8.__main__ import main

pytest.importorskip("transformers")

pytestmark = pytest.mark.usefixtures("on_the_cpu")


def test_passes_and_layers(capsys):
    assert main(["--quantize", "--layers"]) == 0
    assert "the gate's backward" in capsys.readouterr().out


def test_a_wrong_layer_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(layers.torch_gemm, "linear", lambda x, weight: 2 * x @ weight.T)
    assert main(["--layers"]) == 1
    assert capsys.readouterr().out.count("WRONG") == 1


def test_a_step(monkeypatch, capsys):
    monkeypatch.setattr(step, "_inductor", lambda graph, inputs: graph)
    assert main(["--llama", "--warm", "--sides", "fp8"]) == 0
    torch.compiler.reset()
    assert main(["--llama", "--sides", "bf16", "fp8", "--seconds", "0"]) == 0
    *_, error = capsys.readouterr().out.split()
    assert float(error) > 0.01


def test_curves(tmp_path):
    text = tmp_path / "text"
    text.write_text("A line that is soon learned. " * 200)
    assert main(["--curves", str(text), "--steps", "10", "--output", str(tmp_path)]) == 0
    files = [tmp_path / f"loss_{side}.json" for side in curves.SIDES]
    runs = [json.loads(file.read_text()) for file in files]
    assert [run["layers_in_fp8"] for run in runs] == [0, 7]
    assert all(run["held_out_loss"][-1][1] < run["held_out_loss"][0][1] for run in runs)
    assert 0 < abs(curves.draw(files, tmp_path / "loss.png")) < 0.01
    assert (tmp_path / "loss.png").exists()


@pytest.mark.parametrize("words", [[], ["--curves", "missing"], ["--curves", __file__]])
def test_usage_errors(words):
    with pytest.raises(SystemExit, match="2"):
        main(words)
