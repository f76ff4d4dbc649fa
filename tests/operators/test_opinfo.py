"""PyTorch's own samples, which are small and so check semantics only."""

import os
import subprocess
import sys
from pathlib import Path

import torch_gemm


def test_pytorchs_samples(device):
    script = Path(__file__).with_name("opinfo_samples.py")
    environment = {**os.environ, "PYTHONPATH": str(Path(torch_gemm.__file__).parent.parent)}
    run = subprocess.run(
        [sys.executable, script, device], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
