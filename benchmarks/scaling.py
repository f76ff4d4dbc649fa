"""How time and scratch memory grow when M, N, K or the batch is ten times the usual.

The job is then ten times as large, so neither should grow by much more than that.
"""

import argparse
import dataclasses
import re
import sys
from collections.abc import Sequence

import torch

from benchmarks import contenders
from benchmarks.compare import compare
from benchmarks.faults import Watchdog
from benchmarks.formats import FORMATS
from benchmarks.operands import make_operands
from benchmarks.results import describe_timing
from benchmarks.shapes import Shape, add_selection_arguments, select_shapes
from benchmarks.timing import Timer, add_timing_arguments, make_timer

_FACTOR = 10
#: A longer product runs at a lower clock, and finds less of its operands in L2.
_TOLERANCE = 1.3
_USUAL = (
    "2048x4096x4096:nt:bf16",
    "16x4096x4096:nt:bf16",
    "2047x2047x2047:nn:bf16",
    "2048x2048x2048:nn:fp32",
    "100000x4x4x4:nn:fp32",
    "2048x4096x4096:nt:int8",
    "1024x1024x1024:nn:int32",
    "2048x4096x4096:nt:fp8",
)


def _grown(shape: Shape) -> list[Shape]:
    grown = [
        dataclasses.replace(shape, m=_FACTOR * shape.m),
        dataclasses.replace(shape, n=_FACTOR * shape.n),
        dataclasses.replace(shape, k=_FACTOR * shape.k),
        dataclasses.replace(shape, batch=_FACTOR * shape.batch),
    ]
    return grown[:3] if FORMATS[shape.dtype].is_scaled else grown


def _measure(
    shape: Shape, seconds: float, timer: Timer, watchdog: Watchdog
) -> tuple[float | None, str]:
    """The time of the planner's choice, or None if it failed, and a line for the table."""
    (row,) = compare(
        shape, [None], compiled_peer=False, seconds=seconds, timer=timer, watchdog=watchdog
    )
    if row.problems or row.microseconds is None:
        return None, f"{shape!s:<28} {'; '.join(row.problems)}"
    (pair,) = make_operands(shape, timer.device, max_sets=1)
    candidates = contenders.explain(shape, pair).candidates
    scratch = candidates[0].scratch_bytes if candidates else 0
    line = f"{shape!s:<28} {row.microseconds:10.1f} {scratch / 2**20:12.1f}  {row.kernel!s:<48}"
    return row.microseconds, line


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    add_selection_arguments(parser)
    add_timing_arguments(parser)
    parser.add_argument("--seconds", type=float, default=0.1, help="how long to time each shape")
    arguments = parser.parse_intermixed_args(argv)
    has_gpu = torch.cuda.is_available()
    try:
        shapes = select_shapes(arguments.shapes or _USUAL, arguments.dtype, not has_gpu)
    except (ValueError, re.error) as error:
        parser.error(str(error))
    if not has_gpu:
        print("No CUDA GPU was found: these are CPU tensors, which go to PyTorch's own product.")
        shapes = shapes if arguments.shapes else [shape.shrunk() for shape in shapes]

    timer, watchdog = make_timer(arguments.separate), Watchdog()
    print(f"On {timer.device_name}, {describe_timing(arguments.separate)}")
    print(f"{'Shape':<28} {'us':>10} {'Scratch MiB':>12}  {'Plan':<48} Growth")
    faults = 0
    for shape in shapes:
        usual_us, line = _measure(shape, arguments.seconds, timer, watchdog)
        print(line, flush=True)
        for larger in _grown(shape):
            larger_us, line = _measure(larger, arguments.seconds, timer, watchdog)
            if usual_us is None or larger_us is None:
                faults += 1
            else:
                outgrows = larger_us > _TOLERANCE * _FACTOR * usual_us
                faults += outgrows
                line += f" {larger_us / usual_us:5.1f}x{'  GROWS FASTER THAN THE JOB' * outgrows}"
            print(line, flush=True)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
