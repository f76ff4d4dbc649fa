"""The programs in examples/ run, on a GPU if there is one, and print what they promise."""

import re
import runpy
from pathlib import Path

import pytest

import torch_gemm

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    yield run_example
    torch_gemm.disable()


def losses(text):
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", text)]


def test_a_model_keeps_its_loss_as_it_is_sped_up(run):
    pytest.importorskip("transformers")
    text = run("speed_up_a_model.py")
    plain, routed, optimized = losses(text)
    assert [routed, optimized] == pytest.approx([plain, plain], rel=2e-3)
    assert "torch_gemm.gated_mlp" in text


def test_the_experts_learn(run):
    first, *_, last = losses(run("train_experts.py"))
    assert last < 0.6 * first


def test_the_quantised_model_knows_the_answer(run, pretrained):
    assert "Paris" in run("quantize_and_generate.py", "--model", pretrained, "--tokens", "8")
