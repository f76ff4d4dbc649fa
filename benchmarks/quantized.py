"""Checks products with quantised weights, then times them on cold weights.

  int4, int8, fp8, mxfp4  quantized_linear against F.linear in bfloat16. int4 has groups of 128,
                          and int8 and fp8 a scale for each row
  humming                 Humming's int4 in the same contest, where that package is installed
  aten-int4, aten-int8    _weight_int4pack_mm and _weight_int8pack_mm under torch_gemm.enable()
                          against the same without it

A ratio above 1 means that the first of the two is faster.
"""

import argparse
import copy
import dataclasses
import functools
import importlib
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_gemm
from benchmarks.compare import MAX_CALLS, MIN_ROUNDS, TURN_US, record_turn
from benchmarks.contenders import Contender, NotSupportedError
from benchmarks.faults import COMPILE_SECONDS, USUAL_SECONDS, Watchdog
from benchmarks.results import HEADER, Row, Run, add_output_arguments, format_row
from benchmarks.timing import COLD_BYTES, Timer, add_timing_arguments, make_timer
from torch_gemm import QuantizedLinear, QuantizedWeight

_WEIGHTS = ("4096x4096", "14336x4096", "4096x14336")
_ROWS = (1, 16, 64, 256, 4096)
_GROUP = 128


@dataclasses.dataclass(frozen=True)
class _Contest:
    #: (N, K): what the weights stand for.
    values: Tensor
    #: Copies of the weight, too many for the cache. Each is what `product` takes after x.
    weights: list[tuple[Any, ...]]
    product: Callable[..., Tensor]
    #: Of the results' mean size. Other libraries round in other places.
    tolerance: float = 0.03


def _cold(make: Callable[[], Any], weight: Tensor, bits: int) -> list[Any]:
    count = math.ceil(COLD_BYTES / (weight.numel() * bits / 8)) if weight.is_cuda else 1
    return [make() for _ in range(min(count, MAX_CALLS))]


def _ours(format: Any, group_size: int, weight: Tensor) -> _Contest:
    quantized = QuantizedWeight.from_float(weight, format, group_size)
    weights = _cold(lambda: (copy.deepcopy(quantized),), weight, int(format[-1]))
    return _Contest(quantized.dequantize(), weights, torch_gemm.quantized_linear, tolerance=0.001)


def _humming(weight: Tensor) -> _Contest:
    try:
        library = importlib.import_module("humming.layer")
    except ImportError:
        raise NotSupportedError("humming-kernels is not installed") from None
    quantized = QuantizedWeight.from_float(weight, "int4", _GROUP, symmetric=True)
    state = QuantizedLinear(quantized).state_dict()
    n, k = weight.shape
    as_gptq = {
        "qweight": state["weight_packed"].T,
        "scales": state["weight_scale"].T,
        "qzeros": torch.full((k // _GROUP, n // 8), 0x77777777, dtype=torch.int32),
        "g_idx": torch.arange(k, dtype=torch.int32) // _GROUP,
    }

    def make() -> tuple[Any]:
        config = {"quant_method": "gptq", "bits": 4, "group_size": _GROUP, "sym": True}
        layer = library.HummingLayer(n, k, config, torch_dtype=weight.dtype).to(weight.device)
        layer.load_from_tensors(as_gptq)
        layer.transform()
        return (layer,)

    return _Contest(quantized.dequantize(), _cold(make, weight, 4), lambda x, layer: layer(x))


def _aten_int4(weight: Tensor) -> _Contest:
    if not weight.is_cuda:
        raise NotSupportedError("PyTorch has this operator on CUDA only")
    groups = weight.float().unflatten(1, (-1, _GROUP))
    scales = (groups.abs().amax(2, keepdim=True) / 7).to(weight.dtype)
    offsets = groups.mean(2, keepdim=True).to(weight.dtype)
    steps = ((groups - offsets) / scales).round().clamp(-8, 7)
    codes = (steps.flatten(1) + 8).to(torch.uint8)
    packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    both = torch.cat((scales, offsets), 2).transpose(0, 1).contiguous()
    weights = _cold(lambda: (packed.clone(), _GROUP, both.clone()), weight, 4)
    return _Contest((steps * scales + offsets).flatten(1), weights, torch._weight_int4pack_mm)


def _aten_int8(weight: Tensor) -> _Contest:
    scales = weight.abs().amax(1) / 127
    codes = (weight.float() / scales[:, None]).round().clamp(-127, 127).to(torch.int8)
    weights = _cold(lambda: (codes.clone(), scales.clone()), weight, 8)
    return _Contest(codes.float() * scales[:, None], weights, torch._weight_int8pack_mm)


_CONTESTS: dict[str, Callable[[Tensor], _Contest]] = {
    "int4": functools.partial(_ours, "int4", _GROUP),
    "int8": functools.partial(_ours, "int8", -1),
    "fp8": functools.partial(_ours, "fp8", -1),
    "mxfp4": functools.partial(_ours, "mxfp4", 32),
    "humming": _humming,
    "aten-int4": _aten_int4,
    "aten-int8": _aten_int8,
}


def _limit(contest: str) -> float:
    return COMPILE_SECONDS if contest == "humming" else USUAL_SECONDS


def _is_right(result: Tensor, x: Tensor, contest: _Contest) -> bool:
    """Element by element, in at most about 128 of the rows."""
    step = len(x) // 128 | 1
    expected = x[::step].float() @ contest.values.float().T
    bound = expected.abs() * 2**-7 + expected.square().mean().sqrt() * contest.tolerance
    return bool(((result[::step] - expected).abs() <= bound).all())


@dataclasses.dataclass(frozen=True)
class _Bench:
    timer: Timer
    watchdog: Watchdog
    seconds: float
    kernels: Sequence[str | None]

    def rows(self, name: str, contest: _Contest, dense: list[Tensor], m: int) -> list[Row]:
        """A row for each kernel that is forced."""
        n, k = contest.values.shape
        x = torch.randn(m, k, dtype=dense[0].dtype, device=self.timer.device)
        sets = [(x, *weight) for weight in contest.weights]
        is_routed, is_ours = name.startswith("aten"), contest.product is torch_gemm.quantized_linear
        turn_us = min(TURN_US, self.seconds * 1e6 / (2 * MIN_ROUNDS))
        rows = [
            Row(name, f"{name} {m}", f"{m}x{n}x{k}", 2 * m * n * k, kernel)
            for kernel in (self.kernels if is_ours else [None])
        ]
        timed = []
        for row in rows:
            options = {"kernel": row.forced} if is_ours else {}
            side = Contender(name, functools.partial(contest.product, **options))
            step = f"{row.forced or name} on {row.shape}"
            with (
                self.watchdog.attempt(step, row.problems, _limit(name)),
                torch_gemm.enabled(is_routed),
            ):
                torch_gemm.routing_report(reset=True)
                result = side(*sets[0])
                if is_routed:
                    routed = torch_gemm.routing_report().routed
                    row.kernel = routed[0].kernel if routed else "left to PyTorch"
                if not _is_right(result, x, contest):
                    row.problems.append("WRONG")
                result.zero_()  # The next kernel may get this memory, and must not pass on it.
                timed.append((row, record_turn(side, sets, self.timer, turn_us)))
        if not timed:
            return rows

        peer = Contender("unrouted", contest.product) if is_routed else Contender("bf16", F.linear)
        sets = sets if is_routed else [(x, weight) for weight in dense]
        with self.watchdog.attempt(f"Timing {rows[0].shape}", rows[0].problems, 120):
            peer(*sets[0])
            recordings = [each for _, each in timed] + [
                record_turn(peer, sets, self.timer, turn_us)
            ]
            *ours, theirs = self.timer.medians(recordings, MIN_ROUNDS, self.seconds)
            for (row, _), median in zip(timed, ours, strict=True):
                row.microseconds, row.peer, row.peer_microseconds = median, peer.name, theirs
        return rows


def _summary(rows: Sequence[Row]) -> list[str]:
    ratios: dict[str, dict[int, list[float | None]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.flops:
            ratios[f"{row.suite} {row.forced or ''}"][int(row.shape.split("x")[0])].append(
                row.ratio
            )
    counts = sorted({m for by_rows in ratios.values() for m in by_rows})
    width = max(map(len, ["rows", *ratios]))

    def mean(values: list[Any]) -> str:
        return (
            f"{statistics.geometric_mean(values):8.2f}" if values and all(values) else f"{'-':>8}"
        )

    return [
        f"{'rows':<{width}}{''.join(f'{m:>8}' for m in counts)}",
        *(
            f"{name:<{width}}{''.join(mean(each[m]) for m in counts)}"
            for name, each in ratios.items()
        ),
    ]


def _size(text: str) -> tuple[int, int]:
    n, k = map(int, text.split("x"))
    return n, k


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks quantized",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("contests", nargs="*", metavar="CONTEST", help="(default: all)")
    rows = ", ".join(map(str, _ROWS))
    add(
        "--rows", nargs="+", type=int, help=f"(default: {rows}; aten-int8 is too slow for the last)"
    )
    add("--weights", nargs="+", type=_size, metavar="NxK", help=f"(default: {' '.join(_WEIGHTS)})")
    add("--kernel", nargs="+", default=["auto"], help="force each of these; auto is the planner's")
    add("--seconds", type=float, help="how long to time each shape (default: 0.1 on a GPU)")
    add_timing_arguments(parser)
    add_output_arguments(parser, "quantized")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.contests) - set(_CONTESTS):
        parser.error(f"{min(unknown)!r} is none of {', '.join(_CONTESTS)}")
    has_gpu = torch.cuda.is_available()
    if not has_gpu:
        print("No CUDA GPU was found: these are CPU tensors, which no kernel of ours multiplies.")
    sizes = arguments.weights or ([_size(text) for text in _WEIGHTS] if has_gpu else [(32, 256)])
    seconds = arguments.seconds if arguments.seconds is not None else 0.1 if has_gpu else 0.002
    kernels = [None if name == "auto" else name for name in arguments.kernel]
    arguments.output.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    bench = _Bench(make_timer(arguments.separate), Watchdog(), seconds, kernels)
    run = Run(bench.timer.device_name, str(torch.__version__), False, arguments.separate)
    print(f"{run.title()}\n{HEADER}", flush=True)

    def report(rows: list[Row]) -> None:
        print("\n".join(map(format_row, rows)), flush=True)
        run.rows += rows
        run.save(arguments.output / f"{arguments.name}.json")

    for name in arguments.contests or _CONTESTS:
        for n, k in sizes:
            weight = torch.randn(n, k, dtype=torch.bfloat16, device=bench.timer.device) / k**0.5
            unmade = Row(name, name, f"{n}x{k}", 0)
            with bench.watchdog.attempt(f"Preparing {name}", unmade.problems, _limit(name)):
                contest, dense = _CONTESTS[name](weight), _cold(weight.clone, weight, 16)
            if unmade.problems:
                report([unmade])
                continue
            for m in arguments.rows or (_ROWS[:-1] if name == "aten-int8" else _ROWS):
                report(bench.rows(name, contest, dense, m))
    print("\nGeometric means of the ratios:", *_summary(run.rows), sep="\n")
    return 1 if any(row.failed for row in run.rows) else 0
