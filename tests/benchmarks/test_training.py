"""python -m benchmarks.training times the fused steps, and fails on a wrong gradient."""

import pytest

import torch_gemm
from benchmarks import training

pytestmark = pytest.mark.usefixtures("on_the_cpu")


def test_the_steps_of_training_are_timed(capsys):
    assert training.main([]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[3:]]
    fused = ["torch_gemm", "eager", "compiled"]
    expected = ["mlp", *fused] * 2 + ["loss", *fused] + ["muon", *fused[:2]] * 2
    assert [words[0] for words in rows] == expected
    for words in (words for words in rows if words[0] in fused):
        assert float(words[2]) > 0
        assert all(float(error.rstrip(",")) < 0.1 for error in words[5::2])


@pytest.mark.parametrize(
    ("contest", "name", "spoiled"),
    [("mlp", "gated_mlp", "dgate"), ("loss", "linear_cross_entropy", "dweight")],
)
def test_one_wrong_gradient_fails_a_step_of_training(contest, name, spoiled, monkeypatch, capsys):
    right = getattr(torch_gemm, name)

    def operator(x, weight, *others):
        weight.register_hook(lambda gradient: gradient * 1.02)
        return right(x, weight, *others)

    monkeypatch.setattr(torch_gemm, name, operator)
    assert training.main([f"--{contest}", "64x96x32"]) == 1
    assert f"WRONG: {spoiled}\n" in capsys.readouterr().out


@pytest.mark.parametrize("words", ["--mlp 4x4", "--loss 4x0x4", "--muon bert", "--liger"])
def test_a_step_of_training_that_cannot_run_is_a_usage_error(words, capsys):
    with pytest.raises(SystemExit):
        training.main(words.split())
    assert "error:" in capsys.readouterr().err
