"""A few of the fuzzer's cases, and proof that it notices each kind of fault."""

import pytest
import torch

import torch_gemm

from . import fuzz, random_calls


def test_a_few_hundred_cases(device, monkeypatch):
    monkeypatch.setattr(torch_gemm._routing, "_cpu_too", device == "cpu")
    failures, forced = fuzz.try_cases(1, device, range(300))
    assert not failures, "\n".join(failures)
    assert forced.total() == 300


def test_the_command(capsys):
    assert fuzz.main(["--cases", "7", "--first", "95", "--workers", "1"]) == 0
    assert "0 of 7 cases fail" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "operator"),
    [
        ("grouped", "grouped_mm"),
        ("block", "scaled_mm"),
        ("scaled_grouped", "scaled_grouped_mm"),
        ("experts", "experts"),
        ("quantized", "quantized_linear"),
        ("quantized_experts", "experts"),
    ],
)
def test_one_kind_alone_and_a_fault_in_it(kind, operator, monkeypatch):
    right = getattr(torch_gemm, operator)
    assert fuzz.try_cases(0, "cpu", range(4), [kind])[0] == []
    monkeypatch.setattr(torch_gemm, operator, lambda *args, **kwargs: 1 - right(*args, **kwargs))
    failures, _ = fuzz.try_cases(0, "cpu", range(4), [kind])
    assert len(failures) == 4 and all(f" {operator}: " in failure for failure in failures)


def add_one(out):
    out[-1, -1] += 1


def write_just_before(out):
    out.as_strided((), (), out.storage_offset() - 1).zero_()


def refuse(out):
    raise ValueError("no plan")


@pytest.mark.parametrize(
    ("fault", "report"),
    [(add_one, ": 1 of "), (write_just_before, "writes outside"), (refuse, "raises no plan")],
)
def test_a_fault_is_reported(monkeypatch, fault, report):
    matmul = torch_gemm.matmul

    def faulty(a, b, out, **options):
        fault(matmul(a, b, out=out, **options))

    monkeypatch.setattr(torch_gemm, "matmul", faulty)
    monkeypatch.setattr(random_calls, "KINDS", {random_calls.into_out: 1})
    monkeypatch.setattr(random_calls, "random_shape", lambda random, batched: ((), 5, 6, 7))
    failures, _ = fuzz.try_cases(0, "cpu", range(20))
    assert len(failures) == 20
    assert all(report in failure for failure in failures), failures


@pytest.mark.filterwarnings("ignore:No product of torch_gemm")  # CPU tensors are not routed.
def test_a_case_depends_on_its_seed_and_number_alone():
    def describe(seed, numbers):
        return [fuzz.try_case(seed, number, "cpu").description for number in numbers]

    first = describe(0, range(6))
    torch.rand(1)
    assert describe(0, reversed(range(6))) == first[::-1]
    assert describe(1, range(6)) != first
