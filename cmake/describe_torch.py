"""Prints, as JSON, what the build must know about the installed PyTorch and the visible GPUs."""

import json
from pathlib import Path

import torch

root = Path(torch.__file__).parent
# conda keeps the libraries and the headers under its prefix, and links to the libraries alone.
prefix = (root / "lib" / "libtorch_cpu.so").resolve().parents[1]
headers = root / "include" if (root / "include" / "ATen").is_dir() else prefix / "include"

gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
capabilities = {torch.cuda.get_device_capability(gpu) for gpu in gpus}
description = {
    "root": str(root),
    "headers": str(headers),
    "version": str(torch.__version__),
    "cuda_version": torch.version.cuda or "",
    "cxx11_abi": int(torch.compiled_with_cxx11_abi()),
    "visible_gpus": " ".join(f"{major}.{minor}" for major, minor in sorted(capabilities)),
}
print(json.dumps(description))
