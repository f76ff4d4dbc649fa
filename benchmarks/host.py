"""The wall time of an eager call on 16 x 16 operands, where the host is the bottleneck."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

import torch_gemm
from benchmarks.formats import FORMATS

Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

# Too few to fill the launch queue, so the host never waits for the GPU.
_CALLS = 100
_MODES = ("no autograd", "with autograd", "and backward")


def _turn_us(product: Product, mode: str, dtype: torch.dtype, device: str) -> float:
    a, b, gradient = torch.randn(3, 16, 16, dtype=dtype, device=device)
    a, b = (operand.clone().requires_grad_(mode != "no autograd") for operand in (a, b))
    if device == "cuda":
        torch.cuda.synchronize()
    start = time.perf_counter()
    if mode == "and backward":
        for _ in range(_CALLS):
            torch.autograd.grad(product(a, b), (a, b), gradient)
    else:
        for _ in range(_CALLS):
            product(a, b)
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / _CALLS


def _new_shape_us(dtype: torch.dtype, device: str) -> float:
    """What a call takes longer the first time that it meets a shape, by the median."""
    x, weight = torch.randn(2, 1024, 1024, dtype=dtype, device=device)

    def call_us(rows: int) -> float:
        a, b = x[:rows], weight.T
        if device == "cuda":
            torch.cuda.synchronize()
        start = time.perf_counter()
        torch.ops.mygemm.mm(a, b)
        return (time.perf_counter() - start) * 1e6

    return statistics.median(call_us(rows) - call_us(rows) for rows in range(1, 1024, 5))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("--dtype", choices=("bf16", "fp16", "fp32", "fp64"), default="bf16")
    parser.add_argument("--rounds", type=int, default=15, help=f"each of {_CALLS} calls a side")
    parser.add_argument("--output", type=Path, help="a folder for host.json")
    arguments = parser.parse_args(argv)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        print("No CUDA GPU was found: these are CPU tensors, which go to PyTorch's own product.")
    device_name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    products: dict[str, Product] = {
        "torch.matmul": torch.matmul,
        "torch.ops.mygemm.mm": torch.ops.mygemm.mm,
        "torch_gemm.mm": torch_gemm.mm,
    }
    print(f"Microseconds an eager call, 16x16x16 {arguments.dtype}, on {device_name}")
    print(f"{'':<14}", *(f"{name:>20}" for name in products))
    table = {}
    for mode in _MODES:
        samples: dict[str, list[float]] = {name: [] for name in products}
        order = list(products)
        for _ in range(1 + max(1, arguments.rounds)):
            for name in order:
                dtype = FORMATS[arguments.dtype].dtype
                samples[name].append(_turn_us(products[name], mode, dtype, device))
            order.reverse()
        table[mode] = {name: statistics.median(times[1:]) for name, times in samples.items()}
        print(f"{mode:<14}", *(f"{median:20.2f}" for median in table[mode].values()), flush=True)

    new_shape = _new_shape_us(FORMATS[arguments.dtype].dtype, device)
    print(f"A shape that has not been met before takes {new_shape:.1f} more, for its plan.")

    if arguments.output:
        arguments.output.mkdir(parents=True, exist_ok=True)
        content = {"device": device_name, "dtype": arguments.dtype, "microseconds": table}
        content["new_shape_microseconds"] = new_shape
        (arguments.output / "host.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    main()
