"""PyTorch's own samples, which are small and so check semantics only."""

import subprocess
import sys
from pathlib import Path


def test_pytorchs_samples(device):
    command = [sys.executable, "-m", f"{__package__}.opinfo_samples", device]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
