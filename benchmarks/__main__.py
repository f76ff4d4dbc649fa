"""Checks torch_gemm's results, then times it against PyTorch on the same operands.

Operands are normal random data and always cold in the cache. The sides take turns replaying CUDA
graphs, in which each call runs behind another kernel, and each time is a median. A ratio above 1
means that torch_gemm is faster.
"""

import argparse
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm import tqdm

import torch_gemm
from benchmarks import block, grouped, quantized
from benchmarks.chart import draw
from benchmarks.compare import TURN_US, compare
from benchmarks.faults import Watchdog
from benchmarks.results import HEADER, Run, format_row
from benchmarks.shapes import add_selection_arguments, select_shapes
from benchmarks.timing import add_timing_arguments, make_timer

_DEFAULT_SUITES = ("large", "medium", "decode", "skinny", "unaligned", "batched")
_OWN_COMMANDS = {"block": block.main, "grouped": grouped.main, "quantized": quantized.main}
_NO_GPU = (
    "No CUDA GPU was found, so none of torch_gemm's kernels can run. The suites are shrunk and\n"
    "run on CPU tensors, where both sides are PyTorch's own product: the times say nothing about\n"
    "the kernels."
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"With no SHAPES, these suites run: {', '.join(_DEFAULT_SUITES)}. The suites "
        "block, grouped and quantized have options of their own, as in: block --help.",
    )
    add_selection_arguments(parser)
    add = parser.add_argument
    add(
        "--kernel",
        action="extend",
        type=lambda names: names.split(","),
        metavar="NAME[,NAME]",
        help="force each of these families, variants or plans; auto is the planner's choice",
    )
    add("--batch-invariant", action="store_true", help="run ours in batch-invariant mode")
    add_timing_arguments(parser)
    add(
        "--peer",
        choices=("eager", "compile"),
        default="eager",
        help="compile is torch.compile with max-autotune, which takes many seconds a shape",
    )
    add("--seconds", type=float, help="how long to time each shape (default: 1 on a GPU)")
    add(
        "--sustained",
        action="store_true",
        help="make each turn a tenth of --seconds, so that each side runs at the clock that its "
        "own power draw allows",
    )
    add("--output", type=Path, default=Path("results"), help="a folder (default: %(default)s)")
    add("--name", default="benchmark", help="of the JSON file and the chart (default: %(default)s)")
    add("--no-chart", action="store_true", help="benchmarks.chart can draw it later")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in _OWN_COMMANDS:
        return _OWN_COMMANDS[argv[0]](argv[1:])
    parser = _parser()
    arguments = parser.parse_intermixed_args(argv)
    for word in _OWN_COMMANDS.keys() & arguments.shapes:
        parser.error(f"{word} must be the first word, and runs without the other suites")
    has_gpu = torch.cuda.is_available()
    try:
        shapes = select_shapes(arguments.shapes or _DEFAULT_SUITES, arguments.dtype, not has_gpu)
    except (ValueError, re.error) as error:
        parser.error(str(error))
    kernels = [None if name == "auto" else name for name in arguments.kernel or ["auto"]]
    seconds = arguments.seconds if arguments.seconds is not None else 1.0 if has_gpu else 0.02
    arguments.output.mkdir(parents=True, exist_ok=True)
    json_path = arguments.output / f"{arguments.name}.json"

    if not has_gpu:
        print(_NO_GPU)
    torch.manual_seed(0)
    timer, watchdog = make_timer(arguments.separate), Watchdog()
    run = Run(
        timer.device_name, str(torch.__version__), arguments.batch_invariant, arguments.separate
    )
    print(f"{run.title()}\n{HEADER}", flush=True)
    with torch_gemm.batch_invariant(arguments.batch_invariant):
        for shape in tqdm(shapes, unit="shape", leave=False, disable=None):
            rows = compare(
                shape,
                kernels,
                compiled_peer=arguments.peer == "compile",
                seconds=seconds,
                timer=timer,
                watchdog=watchdog,
                longest_turn_us=math.inf if arguments.sustained else TURN_US,
            )
            if not run.rows or run.rows[-1].suite != shape.suite:
                tqdm.write(shape.suite)
            tqdm.write("\n".join(map(format_row, rows)))
            sys.stdout.flush()
            run.rows += rows
            run.save(json_path)

    peers = " or ".join(sorted({row.peer for row in run.rows if row.peer})) or "the peer"
    print(f"\nSpeed over that of {peers} on {run.title()}:", *run.summary(), sep="\n")
    print(f"Wrote {json_path}", flush=True)
    if not arguments.no_chart:
        chart_path = json_path.with_suffix(".png")
        draw(run, chart_path)
        print(f"Wrote {chart_path}")
    failures = sum(row.failed for row in run.rows)
    if failures:
        print(f"{failures} results were wrong or failed; the table says which.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
