"""Measures each float32 precision's error against K, beside torch.matmul's, and draws the chart.

The error is the root mean square of the difference from the float64 product, over that of the
product itself.
"""

import argparse
import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

import torch_gemm

#: By kind of data, then by product, the error at each K.
Errors = dict[str, dict[str, list[float]]]

_PEER = "torch.matmul"
_PRODUCTS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    _PEER: torch.matmul,
    "fp32": functools.partial(torch_gemm.mm, precision="fp32"),
    "fp16x3": functools.partial(torch_gemm.mm, precision="fp16x3"),
    "ieee": functools.partial(torch_gemm.mm, precision="ieee"),
    "tf32": functools.partial(torch_gemm.mm, precision="tf32"),
}
_COLORS = {
    _PEER: "#222222",
    "fp32": "#1b7f5c",
    "fp16x3": "#3d7cc8",
    "ieee": "#c8a23d",
    "tf32": "#c8553d",
}
_DATA = {"normal": torch.randn, "uniform from 0 to 1": torch.rand}
_DEPTHS = (256, 1024, 4096, 16384, 65536, 262144, 1000000)
_CHUNK = 2**16  # Of K, widened to float64 at a time.


def measure(size: int, depths: Sequence[int], device: str) -> Errors:
    errors: Errors = {data: {name: [] for name in _PRODUCTS} for data in _DATA}
    for data, values in _DATA.items():
        for k in depths:
            a, b = values(size, k, device=device), values(k, size, device=device)
            exact = a.new_zeros((size, size), dtype=torch.float64)
            for first in range(0, k, _CHUNK):
                part = slice(first, first + _CHUNK)
                exact.addmm_(a[:, part].double(), b[part].double())
            for name, product in _PRODUCTS.items():
                errors[data][name].append(float(torch.dist(product(a, b), exact) / exact.norm()))
    return errors


def draw(errors: Errors, depths: Sequence[int], title: str, path: Path) -> None:
    # Imported here because it takes seconds, which a run without a chart should not pay.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, len(errors), sharey=True, squeeze=False)[0]
    for axes, (data, curves) in zip(panels, errors.items(), strict=True):
        for name, curve in curves.items():
            style, label = ("--", name) if name == _PEER else ("o-", f'"{name}"')
            layer = 3 if name == _PEER else 2
            axes.loglog(depths, curve, style, color=_COLORS[name], label=label, ms=4, zorder=layer)
        axes.set_title(f"Operands {data}", loc="left", fontsize=10, fontweight="bold")
        axes.set_xlabel("K")
        axes.grid(color="#e4e4e4")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Relative error against float64 (lower is better)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(title, fontsize=11)
    figure.savefig(path, dpi=110)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.error", description=__doc__)
    add = parser.add_argument
    add("--size", type=int, help="M and N (default: 1024 on a GPU)")
    add("--output", type=Path, default=Path("results"), help="a folder (default: %(default)s)")
    add("--no-chart", action="store_true", help="write only the JSON file")
    arguments = parser.parse_args(argv)
    has_gpu = torch.cuda.is_available()
    size = arguments.size if arguments.size is not None else 1024 if has_gpu else 32
    if size < 1:
        parser.error("--size must be at least 1")
    depths = _DEPTHS if has_gpu else _DEPTHS[:3]
    where = torch.cuda.get_device_name() if has_gpu else "the CPU, where every curve is PyTorch's"
    title = f"Error of a {size} \N{MULTIPLICATION SIGN} {size} float32 result on {where}"

    torch.manual_seed(0)
    errors = measure(size, depths, "cuda" if has_gpu else "cpu")
    print(title)
    for data, curves in errors.items():
        print(f"\n{data + ', K =':<26}", *(f"{k:>8}" for k in depths))
        for name, curve in curves.items():
            print(f"  {name:<24}", *(f"{error:8.1e}" for error in curve))

    arguments.output.mkdir(parents=True, exist_ok=True)
    path = arguments.output / "error.json"
    path.write_text(json.dumps({"title": title, "k": depths, "errors": errors}, indent=1))
    print(f"\nWrote {path}")
    if not arguments.no_chart:
        draw(errors, depths, title, path.with_suffix(".png"))
        print(f"Wrote {path.with_suffix('.png')}")


if __name__ == "__main__":
    main()
