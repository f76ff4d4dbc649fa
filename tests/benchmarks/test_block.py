"""python -m benchmarks block times scaled fp8 products, and fails on a wrong scale."""

import sys
import types

import pytest

import torch_gemm
from benchmarks import __main__ as benchmark
from benchmarks.results import Run


def run_block(folder, *arguments):
    status = benchmark.main(["block", *arguments, "--seconds=0.002", "--output", str(folder)])
    return status, Run.load(folder / "block.json").rows


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
@pytest.mark.parametrize("flags", [[], ["--lines", "--row-major", "--plans"]], ids=str)
def test_the_block_suite(flags, tmp_path):
    status, rows = run_block(tmp_path, *flags)
    assert status == 0
    assert {row.suite.partition(",")[0] for row in rows} == {"dense", "routed", "grouped"}
    assert sum(row.peer == "bf16" and row.ratio is not None for row in rows) == 8


@pytest.mark.usefixtures("on_the_cpu")
def test_a_wrong_block_scale_fails_the_run(tmp_path, monkeypatch):
    right = torch_gemm.scaled_mm

    def operator(a, b, scale_a, scale_b, kernel):
        return right(a, b, scale_a, scale_b.roll(1, 0))

    monkeypatch.setattr(torch_gemm, "scaled_mm", operator)
    status, (row,) = run_block(tmp_path, "dense")
    assert status == 1 and "WRONG" in row.problems[0]


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
def test_deepgemm_gets_padded_groups_and_its_own_scales(tmp_path, monkeypatch):
    def multiply(a, b, result, layout=None, *, compiled_dims):
        assert a[1].mT.is_contiguous() and b[0].is_contiguous() and b[1].is_contiguous()
        tensors = a[0], b[0].mT, a[1], b[1].mT
        if layout is None:
            result.copy_(torch_gemm.scaled_mm(*tensors))
        else:
            ends = layout.cummax(0).values.bincount(minlength=len(b[0])).cumsum(0).int()
            result.copy_(torch_gemm.scaled_grouped_mm(*tensors, ends))

    stand_in = types.SimpleNamespace(
        fp8_gemm_nt=multiply,
        m_grouped_fp8_gemm_nt_contiguous=multiply,
        get_mk_alignment_for_contiguous_layout=lambda: 8,
    )
    monkeypatch.setitem(sys.modules, "deep_gemm", stand_in)
    _, rows = run_block(tmp_path, "dense", "grouped", "--deepgemm")
    assert [row.ratio is not None for row in rows if row.peer == "DeepGEMM"] == [True] * 5
