"""Runs PyTorch's own samples against our operators and under routing, on the device named.

Importing the samples freezes PyTorch's backend flags, so this needs a process of its own.
"""

import importlib.util
import sys
import types

import torch

import torch_gemm

from .operator_cases import routed_calls

NAMES = ["mm", "bmm", "addmm", "baddbmm", "matmul", "nn.functional.linear"]
ROUTED_NAMES = [*NAMES, "mv", "addmv", "dot", "vdot", "addbmm", "einsum", "tensordot"]
RESTATED_NAMES = ["matmul", "nn.functional.linear", "addmv", "einsum", "tensordot"]
DTYPES = [torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.int32]


def load_op_db():
    # The samples use nothing of expecttest but its name.
    if importlib.util.find_spec("expecttest") is None:
        sys.modules["expecttest"] = types.ModuleType("expecttest")
        sys.modules["expecttest"].TestCase = type("TestCase", (), {})
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def evaluate(function, sample):
    """The result and the gradients."""
    result = function(sample.input, *sample.args, **sample.kwargs)
    inputs = torch.utils._pytree.tree_leaves((sample.input, sample.args))
    inputs = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
    if not inputs:
        return [result]
    grad = (torch.arange(result.numel()) % 3 - 1).view(result.shape).to(result)
    return [result, *torch.autograd.grad(result, inputs, grad, materialize_grads=True)]


def widened(value):
    if not isinstance(value, torch.Tensor):
        return value
    wide = torch.promote_types(value.dtype, torch.float64) if value.requires_grad else value.dtype
    return value.detach().to("cpu", wide).requires_grad_(value.requires_grad)


def compare(function, info, sample, dtype):
    actual = evaluate(function, sample)
    with torch_gemm.enabled(False):
        expected = evaluate(info.op, sample.transform(widened))
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == dtype, f"{info.name} gave {ours.dtype} for {sample.summary()}"
        # The samples' values lie within 9 of 0, so a sum may cancel terms of about 100.
        scale = max(theirs.abs().max().item() if theirs.numel() else 0, 100)
        torch.testing.assert_close(
            ours.to(theirs),
            theirs,
            rtol=0,
            atol=0 if dtype == torch.int32 else 4 * torch.finfo(dtype).eps * scale,
            equal_nan=True,
            msg=lambda text: f"{info.name}, {dtype}, {sample.summary()}: {text}",
        )


def check(info, function, device):
    count = 0
    for dtype in DTYPES:
        if info.name == "einsum" and dtype == torch.int32:
            continue  # Some of its samples are plain sums, which widen integers.
        if not info.supports_dtype(dtype, "cpu"):
            continue  # An entry for one of PyTorch's Triton kernels has samples for floats alone.
        for sample in info.sample_inputs(device, dtype, requires_grad=dtype != torch.int32):
            compare(function, info, sample, dtype)
            compare(function, info, sample.noncontiguous(), dtype)
            count += 2
    assert count > 0
    return count


def main(device):
    torch_gemm._routing._cpu_too = device == "cpu"
    infos = [info for info in load_op_db() if info.name in ROUTED_NAMES]
    assert {info.name for info in infos} == set(ROUTED_NAMES)
    for info in infos:
        if info.name in NAMES:
            ours = getattr(torch_gemm, info.name.rpartition(".")[2])
            print(f"{info.full_name}: {check(info, ours, device)} samples on our operator")
        routed_calls()
        with torch_gemm.enabled(force=True):
            print(f"{info.full_name}: {check(info, info.op, device)} samples under routing")
        assert routed_calls() > 0
        if info.name in RESTATED_NAMES:
            with torch_gemm.enabled(), torch_gemm.batch_invariant():
                print(f"{info.full_name}: {check(info, info.op, device)} batch-invariant samples")


if __name__ == "__main__":
    main(sys.argv[1])
