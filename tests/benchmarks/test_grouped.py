"""python -m benchmarks grouped: its shapes, its cold operands and its checks."""

import sys
import types

import pytest
import torch

import torch_gemm
from benchmarks import __main__ as benchmark
from benchmarks import grouped
from benchmarks.results import Run

CPU = torch.device("cpu")


def run_grouped(folder, *arguments):
    status = benchmark.main(["grouped", *arguments, "--seconds=0.002", "--output", str(folder)])
    return status, Run.load(folder / "grouped.json").rows


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
def test_the_grouped_suites(tmp_path, capsys):
    status, rows = run_grouped(tmp_path)
    assert status == 0 and all(row.ratio for row in rows)
    assert [row.suite for row in rows] == ["training"] * 12 + ["inference"] * 3
    assert capsys.readouterr().out.count("geometric mean") == 2
    _, rows = run_grouped(tmp_path, "training/^8x.*dw", "9x3x16x8:dx:dw:fp32")
    assert [row.shape for row in rows] == ["24x16x40:tn:bf16", "3x8x16:nn:fp32", "16x8x3:tn:fp32"]


@pytest.mark.parametrize(
    "words", ["grouped 4x4x4", "grouped 4x4x4x4:dy", "grouped training/none", "large grouped"]
)
def test_a_bad_grouped_shape_is_a_usage_error(words, capsys):
    with pytest.raises(SystemExit):
        benchmark.main(words.split())
    assert "error:" in capsys.readouterr().err


@pytest.mark.usefixtures("small_cache")
def test_calls_with_few_rows_meet_no_expert_twice():
    sets = grouped.make_operands(*grouped._parse("16x3x16x8:fwd"), CPU)
    experts = [
        b[group].data_ptr()
        for _, b, offs in sets
        for group in offs.diff(prepend=offs.new_zeros(1)).nonzero()[:, 0].tolist()
    ]
    assert len(set(experts)) == len(experts) >= grouped.COLD_BYTES / (16 * 8 * 2)
    assert all(offs[-1] == 3 for *_, offs in sets)


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
@pytest.mark.parametrize("which", ["fwd", "dx", "dw"])
def test_a_wrong_grouped_plan_fails_the_run(which, tmp_path, monkeypatch):
    right = torch_gemm.grouped_mm

    def operator(a, b, offs, kernel):
        return right(a, b, offs - 1 if kernel == "y_grouped" else offs)

    candidates = tuple(torch_gemm.Candidate(name, 1.0, 0) for name in ("x", "y_grouped"))
    explanation = torch_gemm.Explanation("x", "x", "", candidates, ())
    monkeypatch.setattr(torch_gemm, "grouped_mm", operator)
    monkeypatch.setattr(torch_gemm, "explain", lambda *tensors, **options: explanation)
    status, rows = run_grouped(tmp_path, f"4x40x24x16:{which}", "--plans")
    assert status == 1
    assert [row.forced for row in rows if row.ratio] == [None, "x"]
    assert "WRONG" in rows[2].problems[0]


@pytest.mark.usefixtures("on_the_cpu", "small_cache")
@pytest.mark.parametrize("state", ["right", "wrong", "absent"])
def test_deepgemm_is_checked_and_cannot_stop_the_run(state, tmp_path, monkeypatch):
    def multiply(a, b, result, layout):
        tiles = layout.view(-1, 8)
        assert ((tiles == tiles[:, :1]) | (tiles == -1)).all()
        result.copy_((a[:, None] @ b[layout])[:, 0] + (state == "wrong"))

    library = types.SimpleNamespace(
        get_mk_alignment_for_contiguous_layout=lambda: 8,
        m_grouped_bf16_gemm_nn_contiguous=multiply,
        m_grouped_bf16_gemm_nt_contiguous=lambda a, b, *rest: multiply(a, b.mT, *rest),
    )
    monkeypatch.setitem(sys.modules, "deep_gemm", None if state == "absent" else library)
    status, rows = run_grouped(tmp_path, "4x40x24x16", "--deepgemm")
    assert status == 0 and all(row.ratio for row in rows[::2])
    assert [bool(row.ratio) for row in rows[1::2]] == [state == "right"] * 2 + [False]
    assert all(row.ratio or row.peer_problems for row in rows)


@pytest.mark.gpu
def test_real_grouped_plans_are_timed(tmp_path):
    status, rows = run_grouped(tmp_path, "8x2048x2048x4096:fwd", "--plans")
    assert status == 0 and len(rows) > 1 and all(row.ratio for row in rows)
