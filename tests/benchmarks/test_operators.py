"""python -m benchmarks.operators times symmetric and gated products, and fails on a wrong one."""

import pytest

import torch_gemm
from benchmarks import operators

pytestmark = pytest.mark.usefixtures("on_the_cpu")


def test_symmetric_and_gated_products_are_timed(capsys):
    assert operators.main(["--plans", "2"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[3:]]
    assert {words[0] for words in rows} == {"symmetric", "routed", "gated"}
    assert not any("-" in words for words in rows)
    assert not torch_gemm.is_enabled()


@pytest.mark.parametrize(
    ("contest", "name"), [("symmetric", "symmetric_mm"), ("gated", "gated_linear")]
)
def test_a_wrong_plan_of_those_fails_the_run(contest, name, monkeypatch, capsys):
    right = getattr(torch_gemm, name)

    def operator(*tensors, kernel):
        return right(*tensors) * (1.02 if kernel == "y_gated+plain" else 1)

    names = ("x+plain", "x+split2", "y_gated+plain", "y_gated+split2")
    candidates = tuple(torch_gemm.Candidate(name, 1.0, 0) for name in names)
    explanation = torch_gemm.Explanation(names[0], "x", "", candidates, ())
    monkeypatch.setattr(torch_gemm, name, operator)
    monkeypatch.setattr(torch_gemm, "explain", lambda *tensors, **options: explanation)
    assert operators.main([f"--{contest}", "24x24x40", "--plans", "1"]) == 1
    rows = capsys.readouterr().out.splitlines()[3:]
    assert ["WRONG" in row for row in rows] == [False, False, True]


@pytest.mark.parametrize("words", [["--symmetric", "4x5x6"], ["--gated", "2x4x4x4"]], ids=str)
def test_a_shape_that_such_a_product_cannot_have_is_a_usage_error(words, capsys):
    with pytest.raises(SystemExit):
        operators.main(words)
    assert "error:" in capsys.readouterr().err
