"""Which calls an entry decides, and what overrides it."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_gemm
from tests.operators.operator_cases import assert_equal, exact
from torch_gemm import _routing

from .files import PLAN, entry, fate, linear, write


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({}, (PLAN, True)),
        ({"m": 43}, (PLAN, True)),
        ({"m": 42}, (None, False)),
        ({"m": 90}, (PLAN, True)),
        ({"m": 91}, (None, True)),
        ({"k": 52}, (None, False)),
        ({"dtype": torch.float16}, (None, False)),
    ],
)
def test_a_near_row_count_uses_the_entry(path, sizes, expected):
    torch_gemm.enable(tuning=write(path, entry(), entry("pytorch", m=128)))
    a, b = linear(**sizes)
    assert fate(torch.mm, a, b) == expected
    explanation = torch_gemm.explain(a, b)
    assert (explanation.tuned_kernel, explanation.routed) == (expected[0], bool(expected[0]))
    assert_equal(a @ b, exact("mm", a, b))


def test_a_plan_that_cannot_run_gives_way(path):
    gemv = "gemv_dot_32+plain"
    torch_gemm.enable(tuning=write(path, entry(gemv, m=4)))
    assert fate(torch.mm, *linear(m=4)) == (gemv, True)
    assert fate(torch.mm, *linear(m=5)) == (None, False)


def test_a_plan_is_never_less_precise_than_asked(path):
    a, b = linear()
    products = "mm float32 nt", "mm float32 nt precision=tf32"
    plan = "mma_64x64+plain"
    write(path, *(entry(plan, product) for product in products))
    torch_gemm.enable(tuning=path, precision="tf32")
    assert fate(torch.mm, a, b) == (plan, True)
    torch_gemm.enable(tuning=path)
    assert fate(torch.mm, a, b) == (None, False)


def test_what_must_be_ours_is_routed_whatever_the_file_says(path):
    write(path, entry("pytorch"), entry("pytorch", "mm int32 nt"), entry(m=8))
    with torch_gemm.enabled(tuning=path):
        assert fate(torch.mm, *linear()) == (None, True)
        assert fate(torch.mm, *linear(dtype=torch.int32)) == ("cpu", False)
        with torch_gemm.batch_invariant():
            assert fate(torch.mm, *linear()) == fate(torch.mm, *linear(m=8)) == ("cpu", False)
    with torch_gemm.enabled(tuning=path, force=True):
        assert fate(torch.mm, *linear()) == ("cpu", False)
        assert fate(torch.mm, *linear(m=8)) == (PLAN, True)


def test_a_conjugate_view_keeps_the_default_rule(path):
    torch_gemm.enable(tuning=write(path, entry("naive_256+plain", "mm complex64 nt")))
    a, b = linear(dtype=torch.complex64)
    assert fate(torch.mm, a, b) == ("naive_256+plain", True)
    assert fate(torch.mm, a.conj(), b) == (None, False)
    assert not torch_gemm.explain(a.conj(), b).routed


def test_each_block_has_its_own_file(path, tmp_path):
    torch_gemm.enable(tuning=write(path, entry()))
    with torch_gemm.enabled(tuning=write(tmp_path / "other.json", entry("pytorch"))):
        assert fate(torch.mm, *linear()) == (None, True)
    with torch_gemm.enabled():
        assert fate(torch.mm, *linear()) == (None, False)
    with pytest.raises(ValueError, match="unknown precision"):
        torch_gemm.enable(tuning=tmp_path / "other.json", precision="high")
    path.unlink()
    assert fate(torch.mm, *linear()) == (PLAN, True)
    assert torch_gemm.explain(*linear()).summary.endswith(f"the tuning file's {PLAN}.")


def test_the_report_counts_hits_and_takes_the_measured_time(path):
    torch_gemm.enable(tuning=write(path, entry()))
    for m in (64, 64, 70, 8):
        torch.mm(*linear(m))
    report = torch_gemm.routing_report()
    assert (report.tuning_hits, report.tuning_misses) == (3, 1)
    assert [(each.tuning_hits, each.microseconds) for each in report.routed] == [(2, 7), (1, 3.5)]
    assert "Tuning file: 3 hit, 1 missed" in str(report)


def test_files_change_while_threads_multiply(path, tmp_path):
    paths = write(path, entry()), write(tmp_path / "other.json", entry("naive_256+plain"))
    a, b = linear()
    expected = exact("mm", a, b)
    torch_gemm.enable(tuning=path)
    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(torch.mm, a, b) for _ in range(600)]
        for turn in range(100):
            torch_gemm.enable(tuning=paths[turn % 2])
    assert all(torch.equal(result.result(), expected) for result in results)
    assert torch_gemm.routing_report().tuning_hits == 600


def write_for_this_gpu(path, *entries):
    return write(path, *entries, gpu=_routing.visible_gpus()[torch.cuda.current_device()]._asdict())


@pytest.mark.gpu
def test_a_gpu_runs_the_entrys_plan_or_gives_way(path):
    gemv = "gemv_dot_32+plain"
    torch_gemm.enable(tuning=write_for_this_gpu(path, entry(), entry(gemv, m=4)), force=True)
    for m, plan in ((64, PLAN), (3, gemv), (5, None), (5, None)):
        a, b = linear(m, device="cuda")
        kernel, is_hit = fate(torch.mm, a, b)
        assert (kernel, is_hit) == (plan or torch_gemm.explain(a, b).kernel, plan is not None)
        assert_equal(a @ b, exact("mm", a, b))


@pytest.mark.gpu
def test_a_plan_without_scratch_memory_gives_way(path):
    sizes = {"m": 2048, "n": 2048, "k": 4096}
    plan = "tiled_64x64+split16"
    torch_gemm.enable(tuning=write_for_this_gpu(path, entry(plan, **sizes)), force=True)
    a, b = linear(**sizes, device="cuda")
    expected = torch_gemm.mm(a, b, kernel=plan)
    out = torch.zeros_like(expected)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        for _ in range(2):
            torch.mm(a, b, out=out)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        time.sleep(1)  # For which the shortage is remembered.
    assert torch_gemm.routing_report().tuning_misses >= 1
    assert_equal(out, expected)
