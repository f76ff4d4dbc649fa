"""The checker itself notices a wrong plan, and says which and where."""

import math

import pytest
import torch

import torch_gemm

from . import checker
from .operands import pair


@pytest.mark.parametrize("pending_bytes", [1, 2**24])
@pytest.mark.parametrize("bound", [None, 0.5])
@pytest.mark.parametrize("error", [1, math.nan])
def test_a_wrong_plan_is_named_and_located(monkeypatch, error, bound, pending_bytes):
    def multiply(a, b, name, c):
        result = a @ b
        if "split" in name:
            result[1, 8:16, 3] += error
        return result

    names = ("x_1+plain", "x_1+split2", "x_2+split2")
    plans = [torch_gemm.Candidate(name, 1.0, 0) for name in names]
    monkeypatch.setattr(checker, "every_plan", lambda *operands, **options: plans)
    monkeypatch.setattr(checker, "multiply", multiply)
    monkeypatch.setattr(checker, "PENDING_BYTES", pending_bytes)
    with pytest.raises(pytest.fail.Exception) as failure, checker.Checker("x") as check:
        check.check(*pair((2, 20, 10, 5), torch.float32, "cpu"), bound=bound)
    report = str(failure.value)
    assert "8 of 400 wrong, entries 1, rows 8-15, columns 3; [1, 8, 3] is" in report
    assert "\nfailing: x_1,x_2 {+split2}\nnever failing: x_1 {+plain}" in report
