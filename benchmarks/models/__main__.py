"""Times whole steps of unmodified models with torch_gemm.enable() and without, taking turns.

First the two sides must agree on the loss and on every gradient, or on the output. A mixture of
experts is held to that with the same routing on both, since rounding flips a router's near ties.

Worker processes build and compile the models side by side, and then time them one at a time. All of
them at once need a GPU of 80 GB; on a smaller one, name one model a run.
"""

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from pathlib import Path

import torch

from benchmarks.models import worker
from benchmarks.models.worker import Row
from benchmarks.models.workloads import WORKLOADS
from benchmarks.results import describe_timing
from benchmarks.timing import add_timing_arguments

_MODES = ("eager", "compiled")
_NO_GPU = (
    "No CUDA GPU was found. The models are shrunk and run on CPU tensors, which are never routed:\n"
    "the times say nothing about the kernels."
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.models",
        description=__doc__,
        epilog="\n".join(f"  {name:<17}{title}" for name, (title, _) in WORKLOADS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="from the list below (default: all)")
    add("--mode", choices=_MODES, help="only this one; compiled is torch.compile's default mode")
    add("--explain", action="store_true", help="print what was routed, and the time by kernel")
    add("--seconds", type=float, default=1.0, help="the least time to spend timing each row")
    add(
        "--turns",
        type=int,
        default=worker.MIN_TURNS,
        help="the fewest turns of each side in a row (default: %(default)s)",
    )
    add_timing_arguments(parser)
    add("--workers", type=int, help="processes (default: one a model, at most one for two cores)")
    add("--output", type=Path, default=Path("results"), help="a folder (default: %(default)s)")
    return parser


def _measure(
    names: list[str], modes: list[str], arguments: argparse.Namespace
) -> Iterator[list[Row] | None]:
    """Each model's rows, or None after printing why it has none."""
    cores = len(os.sched_getaffinity(0))
    count = max(1, min(len(names), arguments.workers or cores // 2))
    # Each worker would otherwise start a compiler process for every core.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(min(cores, 2 * cores // count)))
    context = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context) for _ in range(count)]
    with contextlib.ExitStack() as stack:
        for pool in pools:  # Each takes seconds to end, so none waits for another.
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        homes = {name: pools[index % count] for index, name in enumerate(names)}
        start = time.perf_counter()
        preparing = {name: pool.submit(worker.prepare, name, modes) for name, pool in homes.items()}
        names_of = {future: name for name, future in preparing.items()}
        for future in as_completed(names_of):
            print(f"{time.perf_counter() - start:4.0f} s: prepared {names_of[future]}", flush=True)
        print(f"{'':<26}{'ms without':>11}{'ms with':>11}{'ratio':>7}{'turns':>7}  results")
        sys.stdout.flush()
        options = (arguments.seconds, arguments.explain, arguments.turns, arguments.separate)
        for name, pool in homes.items():
            try:
                preparing[name].result()
                yield pool.submit(worker.measure, name, *options).result()
            except Exception:  # The other models' rows are still worth having.
                print(f"{name} FAILED\n{traceback.format_exc()}", flush=True)
                yield None
            with contextlib.suppress(BrokenExecutor):  # A worker that died holds no memory.
                pool.submit(worker.release_memory).result()


def _format_row(row: Row) -> str:
    ratio = "-" if row.ratio is None else f"{row.ratio:.3f}"
    return (
        f"{row.name:<17}{row.mode:<9}{row.milliseconds_without:11.3f}{row.milliseconds_with:11.3f}"
        f"{ratio:>7}{row.turns:7}  {row.difference}\n{row.breakdown}"
    ).rstrip()


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_intermixed_args(argv)
    names = list(dict.fromkeys(arguments.models or WORKLOADS))
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"unknown model {unknown[0]!r}; the choices are {', '.join(WORKLOADS)}")
    if arguments.turns < 1:
        parser.error("--turns must be at least 1")
    modes = [arguments.mode] if arguments.mode else list(_MODES)
    arguments.output.mkdir(parents=True, exist_ok=True)
    path = arguments.output / "models.json"

    has_gpu = torch.cuda.is_available()
    device = torch.cuda.get_device_name() if has_gpu else "CPU"
    if not has_gpu:
        print(_NO_GPU)
    timing = describe_timing(arguments.separate)
    print(f"{device}, PyTorch {torch.__version__}, each step {timing}", flush=True)
    run = {"device": device, "torch_version": torch.__version__, "separated": arguments.separate}
    saved = []
    failures = 0
    for rows in _measure(names, modes, arguments):
        failures += rows is None or any(row.ratio is None for row in rows)
        for row in rows or ():
            print(_format_row(row), flush=True)
            saved.append(dataclasses.asdict(row) | {"ratio": row.ratio})
        path.write_text(json.dumps({**run, "rows": saved}, indent=1) + "\n")
    print(f"Wrote {path}")
    if failures:
        print(f"{failures} of the models were wrong or failed; the table says which.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
