"""Checks symmetric and gated products, then times them against what a user has without them.

  symmetric  symmetric_mm(x, x.T) against PyTorch's x @ x.T
  routed     x @ x.T under torch_gemm.enable() against the same without it
  gated      gated_linear against torch.compile of two products and the gate, or of one product
             with the weights concatenated, whichever is faster

A gated shape is tokens x width x hidden. TFLOP/s count the dense product's work. A ratio above 1
means that torch_gemm is faster.
"""

import argparse
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_gemm
from benchmarks.accuracy import GatedReference, Reference
from benchmarks.compare import MAX_CALLS, MIN_ROUNDS, TURN_US, record_turn
from benchmarks.contenders import Contender, compile_quickly, peer_precision
from benchmarks.faults import COMPILE_SECONDS, Watchdog
from benchmarks.formats import FORMATS
from benchmarks.operands import Pair, make_operands
from benchmarks.results import HEADER, Row, describe_timing, format_row
from benchmarks.shapes import Shape, parse_shape
from benchmarks.timing import Recording, Timer, add_timing_arguments, make_timer

_USUAL = {
    "symmetric": (
        "4096x4096x4096",
        "4096x4096x14336",
        "8192x8192x1024",
        "2048x2048x8192",
        "1024x1024x4096",
        "256x256x1024",
        "4095x4095x4095",
        "32x1024x1024x1024",
        "256x128x128x512",
    ),
    "routed": ("4096x4096x4096:fp32", "1024x1024x4096:fp32", "4096x4096x4096"),
    "gated": (
        "8192x14336x4096",
        "16384x3072x1024",
        "512x5632x2048",
        "32x14336x4096",
        "1x14336x4096",
    ),
}


@dataclasses.dataclass(frozen=True)
class _Contest:
    sets: list[Pair]
    flops: int
    #: Takes a set of operands and `kernel`.
    ours: Callable[..., Tensor]
    peers: list[Contender]
    explanation: torch_gemm.Explanation
    #: What is wrong with the first set's result, or None.
    fault: Callable[[Tensor], str | None]


def _gram(x: Tensor, unused: Tensor) -> Tensor:
    return x @ x.mT


def _symmetric(shape: Shape, device: torch.device) -> _Contest:
    sets = make_operands(dataclasses.replace(shape, n=1), device, MAX_CALLS)
    x, options = sets[0][0], FORMATS[shape.dtype].options
    reference = Reference(shape, x, x.mT)

    def ours(x: Tensor, unused: Tensor, kernel: str | None) -> Tensor:
        return torch_gemm.symmetric_mm(x, x.mT, kernel=kernel, **options)

    def fault(result: Tensor) -> str | None:
        return reference.fault(result) if torch.equal(result, result.mT) else "it is not symmetric"

    explanation = torch_gemm.explain(x, x.mT, symmetric=True, **options)
    return _Contest(sets, shape.flops, ours, [Contender("x @ x.T", _gram)], explanation, fault)


def _two_products(x: Tensor, weights: Tensor) -> Tensor:
    gate, up = weights.T.chunk(2)
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def _one_product(x: Tensor, weights: Tensor) -> Tensor:
    gate, up = F.linear(x, weights.T).chunk(2, -1)
    return F.silu(gate) * up


def _gated(shape: Shape, device: torch.device) -> _Contest:
    both = dataclasses.replace(shape, n=2 * shape.n)
    sets = make_operands(both, device, MAX_CALLS)
    x, (gate, up), options = sets[0][0], sets[0][1].chunk(2, 1), FORMATS[shape.dtype].options

    def ours(x: Tensor, weights: Tensor, kernel: str | None) -> Tensor:
        return torch_gemm.gated_linear(x, *weights.T.chunk(2), kernel=kernel, **options)

    torch.compiler.reset()  # Without it, Dynamo falls back to eager after a few shapes.
    peers = [
        Contender(name, compile_quickly(form, device))
        for name, form in (("two products", _two_products), ("one product", _one_product))
    ]
    explanation = torch_gemm.explain(x, gate, up=up, **options)
    fault = GatedReference(shape, x, gate, up).fault
    return _Contest(sets, both.flops, ours, peers, explanation, fault)


def _shortlist(explanation: torch_gemm.Explanation, count: int) -> list[torch_gemm.Candidate]:
    """The best plans, and the best of each triangle or gated variant and of all the others."""
    firsts: dict[str, torch_gemm.Candidate] = {}
    for candidate in explanation.candidates if count else ():
        variant = candidate.name.partition("+")[0]
        firsts.setdefault(variant if variant.endswith(("_triangle", "_gated")) else "", candidate)
    return list(dict.fromkeys([*explanation.candidates[:count], *firsts.values()]))


def _measure(
    shape: Shape, plans: int, seconds: float, timer: Timer, watchdog: Watchdog
) -> list[Row]:
    """A row for the planner's choice, then one for each plan that is forced."""
    first = Row(shape.suite, shape.suite, str(shape), shape.flops)
    with watchdog.attempt(f"Preparing {shape}", first.problems, COMPILE_SECONDS):
        contest = (_gated if shape.suite == "gated" else _symmetric)(shape, timer.device)
    if first.problems:
        return [first]
    first.flops, first.kernel = contest.flops, contest.explanation.kernel
    rows = [first] + [
        Row(shape.suite, f"  estimate {plan.microseconds:.2f}", "", contest.flops, plan.name)
        for plan in _shortlist(contest.explanation, plans)
    ]

    turn_us = min(TURN_US, seconds * 1e6 / (2 * MIN_ROUNDS))
    timed: list[tuple[Row, Recording]] = []
    for row in rows:
        is_routed = shape.suite == "routed" and row is first
        product: Any = _gram if is_routed else functools.partial(contest.ours, kernel=row.forced)
        with (
            watchdog.attempt(f"{row.forced or row.kernel} on {shape}", row.problems),
            torch_gemm.enabled() if is_routed else contextlib.nullcontext(),
        ):
            torch_gemm.routing_report(reset=True)
            result = product(*contest.sets[0])
            if is_routed:
                routed = torch_gemm.routing_report().routed
                row.kernel = routed[0].kernel if routed else "left to PyTorch"
            if fault := contest.fault(result):
                row.problems.append(f"WRONG: {fault}")
            result.zero_()  # The next plan may be handed this memory, and must not pass on it.
            timed.append((row, record_turn(Contender("", product), contest.sets, timer, turn_us)))

    peers: dict[str, Recording] = {}
    for peer in contest.peers:
        with watchdog.attempt(f"{peer.name} on {shape}", first.peer_problems, COMPILE_SECONDS):
            peer(*contest.sets[0])
            peers[peer.name] = record_turn(peer, contest.sets, timer, turn_us)

    recordings = [recording for _, recording in timed] + list(peers.values())
    with watchdog.attempt(f"Timing {shape}", first.problems, 60 + seconds * len(recordings)):
        medians = timer.medians(recordings, MIN_ROUNDS, seconds)
        fastest = min(zip(medians[len(timed) :], peers, strict=True), default=(None, None))
        for (row, _), median in zip(timed, medians, strict=False):
            row.microseconds, (row.peer_microseconds, row.peer) = median, fastest
    return rows


def _shape(contest: str, text: str) -> Shape:
    sizes, *words = text.split(":")
    shape = dataclasses.replace(parse_shape(":".join([sizes, "nt", *words])), suite=contest)
    if contest == "gated" and shape.batch > 1:
        raise ValueError(f"{text!r} has a batch, which a gated product does not take")
    if contest != "gated" and shape.m != shape.n:
        raise ValueError(f"{text!r} is not square")
    return shape


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.operators",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="With none of the three contests named, all run.",
    )
    add = parser.add_argument
    for contest in _USUAL:
        what = "on these shapes, each [BATCHx]MxNxK[:LAYOUT][:DTYPE], or else on the usual ones"
        add(f"--{contest}", nargs="*", metavar="SHAPE", help=f"run this contest {what}")
    add(
        "--plans",
        type=int,
        default=0,
        metavar="COUNT",
        help="also time this many of the best plans, and each triangle or gated variant's best, "
        "beside their estimates",
    )
    add("--seconds", type=float, help="how long to time each shape (default: 0.3 on a GPU)")
    add_timing_arguments(parser)
    arguments = parser.parse_args(argv)
    has_gpu = torch.cuda.is_available()
    named = {name: vars(arguments)[name] for name in _USUAL if vars(arguments)[name] is not None}
    shapes = []
    try:
        for contest, texts in (named or dict.fromkeys(_USUAL, ())).items():
            found = [_shape(contest, text) for text in texts or _USUAL[contest]]
            shapes += found if texts or has_gpu else [shape.shrunk() for shape in found]
    except ValueError as error:
        parser.error(str(error))
    seconds = arguments.seconds if arguments.seconds is not None else 0.3 if has_gpu else 0.002
    if not has_gpu:
        print("No CUDA GPU was found: these are CPU tensors, which go to PyTorch's own product.")

    torch.manual_seed(0)
    timer, watchdog = make_timer(arguments.separate), Watchdog()
    print(f"On {timer.device_name}, {describe_timing(arguments.separate)}\n{HEADER}", flush=True)
    failures = 0
    for shape in shapes:
        with peer_precision(shape):
            rows = _measure(shape, arguments.plans, seconds, timer, watchdog)
        if shape.suite == "gated" and rows[0].peer:
            rows[0].name += f" / {rows[0].peer}"
        print("\n".join(map(format_row, rows)), flush=True)
        failures += sum(row.failed for row in rows)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
