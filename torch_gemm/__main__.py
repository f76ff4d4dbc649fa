"""Describes this build and its GPU, and checks each kernel family. Quote it in a bug report."""

import argparse
import itertools
import platform
import sys
from collections.abc import Sequence

import torch

import torch_gemm
from torch_gemm import _library, _routing
from torch_gemm._tuning_general import DTYPES, tune_common_layers

# M, N and K: aligned, ragged, and one for each family that takes only thin or tiny products.
_SHAPES = ((256, 192, 320), (131, 77, 203), (2, 520, 264), (200, 136, 8), (12, 20, 24))
_CHECKED_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m torch_gemm", description=__doc__)
    add = parser.add_argument
    add("--tune", metavar="FILE", help="then tune the layers of common models into this file")
    add("--time-limit", type=float, default=120, metavar="SECONDS", help="default: %(default)s")
    add(
        "--dtype",
        nargs="+",
        choices=DTYPES,
        help="tune these, in this order (default: all that the GPU has)",
    )
    return parser


def _describe_build() -> list[str]:
    architectures = ", ".join(_library.architectures()) or "CPU tensors only"
    cuda = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    return [
        f"torch_gemm {torch_gemm.__version__}, built for {architectures}",
        f"PyTorch {torch.__version__} with {cuda}",
        f"Python {platform.python_version()} on {platform.platform()}",
    ]


def _describe_hardware(index: int) -> str:
    gpu = torch.cuda.get_device_properties(index)
    return f", capability {gpu.major}.{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"


def _describe_routing(device: torch.device) -> list[str]:
    lines = ["Without a tuning file, enable() does this with x @ weight.T, at N = K = 4096:"]
    explanations = []
    for dtype, rows in itertools.product(_CHECKED_DTYPES, (1, 4096)):
        x, weight = (torch.empty(m, 4096, dtype=dtype, device=device) for m in (rows, 4096))
        explanations.append(explanation := torch_gemm.explain(x, weight.T))
        reason = explanation.declined_for
        fate = f"leaves it: {reason}" if reason else f"runs {explanation.kernel}"
        lines.append(f"  {_name_of(dtype):<8} M = {rows:<4}  {fate}")
    if not any(explanation.routed for explanation in explanations):
        lines.append(
            "To gain here, measure: --tune FILE, or torch_gemm.tuning(FILE) around a step."
        )
    return lines


def _check_family(family: str, device: torch.device) -> tuple[bool, str]:
    """On small integers, whose sums are exact in any order."""
    generator = torch.Generator().manual_seed(0)
    passed, refusal = 0, ""
    for dtype, (m, n, k) in itertools.product(_CHECKED_DTYPES, _SHAPES):
        x, weight = (torch.randint(-2, 3, (rows, k), generator=generator) for rows in (m, n))
        expected = (x.double() @ weight.double().T).to(dtype)
        case = f"{m}x{n}x{k} {_name_of(dtype)}"
        try:
            a, b = x.to(device, dtype), weight.to(device, dtype).T
            result = torch_gemm.mm(a, b, kernel=family).cpu()
        except ValueError as error:
            refusal = refusal or str(error).rpartition(": ")[2]
            continue
        except RuntimeError as error:
            return False, f"FAILED on {case}: {str(error).splitlines()[0]}"
        if not torch.equal(result, expected):
            return False, f"WRONG on {case}"
        passed += 1
    return True, f"right on {passed} products" if passed else f"does not run here: {refusal}"


def _check_kernels(device: torch.device) -> bool:
    print("Each kernel family against PyTorch's CPU product:")
    all_right = True
    for family in (name for name in torch_gemm.kernels() if "_" not in name):
        print(f"  {family:<6} ", end="", flush=True)  # So that a hang has a name.
        is_right, verdict = _check_family(family, device)
        print(verdict)
        all_right &= is_right
    return all_right


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _current_device() -> torch.device | None:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else None


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    if not arguments.time_limit > 0:
        parser.error("--time-limit must be more than 0")
    print(*_describe_build(), sep="\n")
    gpus = _routing.visible_gpus()
    for index, gpu in gpus.items():
        print(f"GPU {index}: {gpu}{_describe_hardware(index) if index >= 0 else ''}")

    device = _current_device()
    if device is None or gpus[-1 if device.index is None else device.index].code == "no":
        cause = "No GPU is visible" if device is None else "This build has no code for the GPU"
        print(f"{cause}, so enable() speeds nothing up, and no kernel can be checked or tuned.")
        return 1 if device or arguments.tune else 0
    print(*_describe_routing(device), sep="\n")
    if not _check_kernels(device):
        return 1
    if arguments.tune:
        try:
            tune_common_layers(arguments.tune, device, arguments.dtype, arguments.time_limit)
        except (OSError, ValueError) as error:
            print(error, file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
