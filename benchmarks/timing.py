"""How the benchmarks choose among the timers that tuning uses too."""

import argparse

import torch

from torch_gemm._timing import COLD_BYTES, CpuTimer, GraphTimer, Recording, Timer

__all__ = [
    "COLD_BYTES",
    "CpuTimer",
    "GraphTimer",
    "Recording",
    "Timer",
    "add_timing_arguments",
    "make_timer",
]


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    """Gives the arguments a `separate`, for `make_timer`."""
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--separate",
        action="store_true",
        default=True,
        help="time each call behind a small kernel, as in a model, and subtract that kernel's own "
        "time (default: %(default)s)",
    )
    add(
        "--back-to-back",
        dest="separate",
        action="store_false",
        default=argparse.SUPPRESS,
        help="put nothing between calls, so that one product can overlap the next",
    )


def make_timer(separate: bool = True) -> Timer:
    if torch.cuda.is_available():
        return GraphTimer(torch.device("cuda"), separate)
    return CpuTimer()
