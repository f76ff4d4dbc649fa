"""enable(precision=...), and the switches of PyTorch and cuBLAS that bear on a product."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import torch_gemm

from .operator_cases import arguments, assert_equal, routed_calls

PRECISIONS = ["fp32", "ieee", "fp16x3", "tf32"]


@pytest.fixture
def tf32(switch):
    switch("fp32_precision", "tf32")


def is_obliged(device, dtype=torch.float32):
    """Whether a product that is not worth taking, since it has no terms, is routed all the same."""
    torch.mm(*arguments("mm", device, dtype, k=0))
    return routed_calls() == 1


@pytest.mark.parametrize("precision", PRECISIONS)
def test_pytorchs_float32_meets_every_precision(routed, precision):
    torch_gemm.enable(precision=precision)
    assert not is_obliged(routed)


@pytest.mark.parametrize("precision", [None, *PRECISIONS])
def test_what_tf32_would_not_meet_is_routed(routed, tf32, precision):
    torch_gemm.enable(precision=precision)
    for dtype in (torch.float32, torch.complex64):
        assert is_obliged(routed, dtype) == (precision not in (None, "tf32"))
    for dtype in (torch.bfloat16, torch.float64):
        assert not is_obliged(routed, dtype)
    a, b = arguments("mm", routed, k=0)
    torch.mv(a, b[:, 0]), torch.dot(a[0], a[1])
    assert routed_calls() == 0


def test_each_block_has_its_own_precision(routed, tf32):
    torch_gemm.enable(precision="ieee")
    with torch_gemm.enabled():
        assert not is_obliged(routed)
        with torch_gemm.enabled(precision="fp32"):
            assert is_obliged(routed)
        assert not is_obliged(routed)
    assert is_obliged(routed)
    torch_gemm.enable()
    assert not is_obliged(routed)


@pytest.mark.parametrize(
    ("precision", "error", "message"),
    [
        ("high", ValueError, "unknown precision 'high'; the choices are None, 'fp32', 'ieee'"),
        ("", ValueError, "unknown precision ''"),
        (torch.float32, TypeError, "precision must be None or a name"),
    ],
)
@pytest.mark.parametrize("was_on", [False, True])
def test_a_bad_precision_changes_nothing(routed, tf32, was_on, precision, error, message):
    with torch_gemm.enabled(was_on, precision="ieee"):
        with pytest.raises(error, match=message):
            torch_gemm.enable(precision=precision)
        with pytest.raises(error, match=message), torch_gemm.enabled(False, precision=precision):
            pass
        assert torch_gemm.is_enabled() == is_obliged(routed) == was_on
        with torch_gemm.enabled():
            pass
        assert torch_gemm.is_enabled() == is_obliged(routed) == was_on
    assert not torch_gemm.is_enabled()


@pytest.mark.gpu
@pytest.mark.parametrize("setting", ["ieee", "tf32"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_forward_and_backward_run_at_the_precision(switch, setting, precision):
    switch("fp32_precision", setting)
    a, b, grad = torch.randn(3, 1024, 1024, device="cuda")
    expected = torch_gemm.mm(a, b, precision=precision)
    expected_grad = torch_gemm.mm(grad, b.T, precision=precision)
    direct = torch_gemm.mm(a, b)
    with torch_gemm.enabled(force=True, precision=precision):
        assert_equal(torch_gemm.mm(a, b), direct)
        result = a.requires_grad_() @ b
        assert_equal(result.detach(), expected)
        assert_equal(torch.autograd.grad(result, a, grad)[0], expected_grad)


@pytest.mark.gpu
def test_products_with_a_vector_never_run_in_tf32():
    identity = torch.eye(1024, device="cuda")
    vector = torch.arange(4097.0, 5121.0, device="cuda")  # Thirteen bits, of which tf32 keeps 11.
    with torch_gemm.enabled(force=True, precision="tf32"), torch_gemm.batch_invariant():
        assert_equal(identity @ vector, vector)
        assert_equal(identity[0] @ vector, vector[0])


@pytest.mark.gpu
def test_tf32_is_weighed_against_the_product_that_pytorch_would_run():
    a, b = torch.randn(2, 2048, 2048, device="cuda")
    records = []
    for precision in ("fp32", "tf32"):
        torch_gemm.routing_report(reset=True)
        with torch_gemm.enabled(precision=precision):
            a @ b
        records.append([record.kernel for record in torch_gemm.routing_report().routed])
    assert records[1] == [torch_gemm.explain(a, b, precision="tf32").kernel] * len(records[0])


def run_with(environment, script, device):
    """The variables are read once in a process."""
    start = f"import torch, torch_gemm as g; g._routing._cpu_too = True; device = {device!r}\n"
    run = subprocess.run(
        [sys.executable, "-c", start + script],
        cwd=Path(torch_gemm.__file__).parent.parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


OBLIGED = """
a = torch.ones(3, 3, device=device)
for precision in ("ieee", "fp32"):
    with g.enabled(precision=precision):
        a @ a
    print(len(g.routing_report(reset=True).routed))
"""


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}, ["1", "1"]),
        ({"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1", "NVIDIA_TF32_OVERRIDE": "0"}, ["0", "0"]),
        ({"NVIDIA_TF32_OVERRIDE": "1"}, ["1", "1"]),
        ({"CUBLAS_EMULATE_SINGLE_PRECISION": "1"}, ["1", "0"]),
    ],
)
def test_the_environment_decides_what_pytorch_meets(environment, expected):
    assert run_with(environment, OBLIGED, "cpu") == expected


@pytest.mark.gpu
def test_nvidia_tf32_override_forbids_tf32():
    script = """
torch.backends.cuda.matmul.allow_tf32 = True
identity = torch.eye(2048, device=device)
b = torch.randint(4097, 8192, (2048, 2048), device=device).float()  # tf32 would round these.
products = [g.mm(identity.T, b), g.mm(identity.T, b, precision="tf32")]
for options in ({}, {"force": True}, {"precision": "tf32"}):
    with g.enabled(**options):
        products.append(identity.T @ b)
print(*(torch.equal(product, b) for product in products))
"""
    assert run_with({"NVIDIA_TF32_OVERRIDE": "0"}, script, "cuda") == ["True"] * 5


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
@pytest.mark.parametrize("invariant", [False, True])
def test_fp16_accumulation_refuses_a_float32_result(switch, name, invariant):
    switch("allow_fp16_accumulation", True)
    product, halves = getattr(torch, name), arguments(name, "cuda", torch.float16, m=8, n=8, k=8)
    routed_calls()
    with torch_gemm.enabled(force=True), torch_gemm.batch_invariant(invariant):
        with pytest.raises(RuntimeError, match="allowFP16Accumulation"):
            product(*halves, out_dtype=torch.float32)
        product(*halves)
        product(*(half.bfloat16() for half in halves), out_dtype=torch.float32)
    assert routed_calls() == 2


@pytest.mark.parametrize(("dtype", "short"), [(torch.float16, "fp16"), (torch.bfloat16, "bf16")])
def test_without_split_k_the_product_is_pytorchs(routed, switch, dtype, short):
    switch(f"allow_{short}_reduced_precision_reduction", (False, False))
    a, b = arguments("mm", routed, dtype)
    error = pytest.raises(RuntimeError, match="requires the cuBLASLt backend")
    with torch_gemm.enabled(force=True):
        with error if routed == "cuda" else nullcontext():
            a @ b
        (declined,) = torch_gemm.routing_report().declined
        assert "allow_splitk" in declined.reason
        with torch_gemm.batch_invariant():
            a @ b
    assert routed_calls() == 1


@pytest.mark.gpu
def test_tunable_op_refuses_a_float32_result_with_a_bias():
    tensors = arguments("addmm", "cuda", torch.float16, m=8, n=8, k=8)
    torch.cuda.tunable.enable(True)
    try:
        with torch_gemm.enabled(force=True), pytest.raises(RuntimeError, match="Tunable GEMM"):
            torch.addmm(*tensors, out_dtype=torch.float32)
    finally:
        torch.cuda.tunable.enable(False)
