"""Tunes random shapes, and then measures afresh what routing by the file gains and what it misses.

The best choice for a shape is the fastest of PyTorch and a wider list of plans than tuning tries.
A gain is the logarithm of the speed over PyTorch's, so that every shape counts alike.
"""

import argparse
import dataclasses
import itertools
import math
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch

import torch_gemm
from benchmarks import contenders
from benchmarks.models.workloads import WORKLOADS
from benchmarks.operands import make_operands
from benchmarks.plans import Settings, shortlist
from benchmarks.shapes import Shape, random_shapes
from benchmarks.timing import Recording, Timer, make_timer

_SLOW = 0.95
_BATCH = 50  # Shapes that are tuned and judged together, so that a run cut short has figures.
_PLANS = Settings(
    best=8, within=2.5, match=re.compile(""), rounds=7, turn_us=250, max_calls=24, with_peer=True
)


@dataclasses.dataclass(frozen=True)
class Times:
    shape: Shape
    pytorch_us: float
    routed_us: float
    best_us: float
    best: str


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.tuning",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--count", type=int, default=300, help="how many shapes, drawn as the sweep draws them")
    add("--seed", type=int, default=0, help="another seed gives other shapes")
    add("--dtype", choices=("bf16", "fp16", "fp32"), help="in place of both 16-bit ones")
    add("--gpt2", action="store_true", help="instead, time the tuning of a GPT-2 training step")
    add("--keep", type=Path, metavar="FILE", help="a new file, to keep the entries in")
    return parser


def time_afresh(shape: Shape, timer: Timer) -> Times:
    """Routing is on, with the file."""
    sets = make_operands(shape, timer.device, _PLANS.max_calls)
    plans = shortlist(contenders.explain(shape, sets[0]).candidates, _PLANS)
    calls = round(_PLANS.turn_us / plans[0].microseconds) if plans else 1
    calls = max(1, min(_PLANS.max_calls, calls))

    def record(contender: contenders.Contender) -> Recording:
        contender(*sets[0])
        return contender.record(timer, sets, calls)

    peer = contenders.peer(shape, timer.device)
    routed = record(peer)
    with torch_gemm.enabled(False):
        choices = {"pytorch": record(peer)}
    choices |= {plan.name: record(contenders.ours(shape, plan.name)) for plan in plans}

    # The least of many noisy times is too low, so the best is chosen first and measured after.
    names = list(choices)
    for rounds, kept, summary in ((2, 3, min), (3, 1, statistics.median)):
        times = map(summary, timer.take_turns([choices[name] for name in names], rounds))
        names = [name for _, name in sorted(zip(times, names, strict=True))[:kept]]
    (best,) = names
    sides = [choices["pytorch"], routed, choices[best]]
    pytorch_us, routed_us, best_us = timer.medians(sides, _PLANS.rounds)
    return Times(shape, pytorch_us, routed_us, pytorch_us if best == "pytorch" else best_us, best)


def summarize(results: Sequence[Times]) -> str:
    slow = sum(each.pytorch_us / each.routed_us < _SLOW for each in results)
    gain = statistics.fmean(math.log(each.pytorch_us / each.routed_us) for each in results)
    best = statistics.fmean(math.log(each.pytorch_us / each.best_us) for each in results)
    kept = f"{gain / best:.1%} of the gain is kept" if best > 0 else "there is no gain to keep"
    return (
        f"{len(results)} shapes: {slow} ({slow / len(results):.1%}) under {_SLOW}x of PyTorch. "
        f"Routed {math.exp(gain):.3f}x, the best choice {math.exp(best):.3f}x: {kept}."
    )


def _describe(times: Times) -> str:
    return (
        f"  {times.shape!s:<32} PyTorch {times.pytorch_us:.2f} us, routed {times.routed_us:.2f}, "
        f"best {times.best_us:.2f} ({times.best})"
    )


def _judge_shapes(shapes: Sequence[Shape], path: Path) -> None:
    timer, start = make_timer(), time.perf_counter()
    print(f"On {timer.device_name}", flush=True)
    results: list[Times] = []
    for first in range(0, len(shapes), _BATCH):
        batch = shapes[first : first + _BATCH]
        with torch_gemm.tuning(path, time_limit=math.inf):
            for shape in batch:
                contenders.peer(shape, timer.device)(*make_operands(shape, timer.device, 1)[0])
        with torch_gemm.enabled(tuning=path):
            results += [time_afresh(shape, timer) for shape in batch]
        print(f"After {time.perf_counter() - start:.0f} s, {summarize(results)}", flush=True)
    for title, loss in (
        ("The worst against PyTorch:", lambda each: each.routed_us / each.pytorch_us),
        ("The worst against the best choice:", lambda each: each.routed_us / each.best_us),
    ):
        print(title, *map(_describe, sorted(results, key=loss, reverse=True)[:5]), sep="\n")


def _tune_gpt2(path: Path) -> None:
    has_gpu = torch.cuda.is_available()
    with torch.device("cuda" if has_gpu else "cpu"):
        workload = WORKLOADS["gpt2-bf16"][1](not has_gpu)
    workload.step(ours=False)
    start = time.perf_counter()
    with torch_gemm.tuning(path):
        workload.step(ours=False)
    print(f"The step and its tuning took {time.perf_counter() - start:.1f} s.", flush=True)
    torch_gemm.routing_report(reset=True)
    with torch_gemm.enabled(tuning=path):
        workload.step(ours=True)
    print(torch_gemm.routing_report())


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.count < 1:
        parser.error("--count must be at least 1")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists, and its products would not be tuned again")
    has_gpu = torch.cuda.is_available()
    if not has_gpu:
        print("No CUDA GPU was found. CPU tensors are not routed, so the figures mean nothing.")
    torch.manual_seed(arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.keep or Path(folder, "plans.json")
        if arguments.gpt2:
            _tune_gpt2(path)
        else:
            endless = random_shapes(arguments.seed, arguments.dtype, (1, 16384), 140e9)
            shapes = itertools.islice(endless, arguments.count)
            _judge_shapes([shape if has_gpu else shape.shrunk() for shape in shapes], path)
    return 0


if __name__ == "__main__":
    sys.exit(main())
