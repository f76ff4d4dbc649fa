"""DTensor, DDP, FSDP2 and tensor parallelism, on two CPU processes. rank.py holds the scenarios."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_gemm

ENVIRONMENT = os.environ | {
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONPATH": str(Path(torch_gemm.__file__).parents[1]),
}

pytestmark = pytest.mark.skipif(
    not torch.distributed.is_available(), reason="this PyTorch has no torch.distributed"
)


def start(*arguments):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *arguments], env=ENVIRONMENT, **output)


def test_two_ranks_agree_with_one_process(tmp_path):
    script = Path(__file__).with_name("rank.py")
    ranks = [start(script, str(rank), tmp_path / "rendezvous") for rank in range(2)]
    try:
        outputs = [rank.communicate(timeout=600)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert all("Every scenario passed" in output for output in outputs), "\n".join(outputs)


@pytest.mark.parametrize(
    "imports",
    [
        "import torch.distributed.tensor, torch.utils.flop_counter, torch_gemm",
        "import sys, importlib.util, torch_gemm\n"
        "assert not {'torch.distributed.tensor', 'torch.utils.flop_counter'} & set(sys.modules)\n"
        "assert importlib.util.find_spec('torch.distributed.tensor')\n"
        "import torch._dynamo, torch.distributed.tensor, torch.utils.flop_counter",
    ],
    ids=["torch_gemm last", "torch_gemm first"],
)
def test_rules_load_in_either_order_and_no_sooner(imports):
    checks = """
import torch
propagator = torch.distributed.tensor.DTensor._op_dispatcher.sharding_propagator
assert torch.ops.mygemm.mm.default in propagator.op_strategy_funcs
assert torch.ops.mygemm.mm in torch.utils.flop_counter.flop_registry
"""
    process = start("-c", imports + checks)
    output = process.communicate()[0]
    assert process.returncode == 0, output
