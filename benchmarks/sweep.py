"""Times the plans that the planner weighs, and reports what its choice loses against the best.

Runs on seeded random shapes unless SHAPES are given. Writes a line of JSON for each shape, with
every plan's estimated and measured time: the data that the cost model is fitted to.
"""

import argparse
import dataclasses
import itertools
import json
import math
import re
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

import torch_gemm
from benchmarks.faults import Watchdog
from benchmarks.plans import Outcome, Settings, time_plans
from benchmarks.results import describe_timing
from benchmarks.shapes import (
    POPULATIONS,
    Shape,
    add_selection_arguments,
    random_shapes,
    select_shapes,
)
from benchmarks.timing import add_timing_arguments, make_timer

#: A speed over the peer's that still counts as level with it.
_LEVEL = 0.97


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.sweep",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add_selection_arguments(parser)
    add_timing_arguments(parser)
    add = parser.add_argument_group("random shapes, 16-bit unless --dtype is given").add_argument
    add("--count", type=int, help="how many; 200 if there are no SHAPES, else 0")
    add("--seed", type=int, default=0, help="another seed gives other shapes")
    add("--min-size", type=int, default=1, help="the least M, N or K")
    add("--max-size", type=int, default=16384, help="the greatest M, N or K")
    add("--max-gflop", type=float, default=140, help="the most work in one product")
    add("--unrounded", action="store_true", help="no batches, and no size rounded to a multiple")
    add("--like", choices=POPULATIONS, help="such shapes of models, in place of the last four")
    add = parser.add_argument_group("plans; the planner's choice is always timed").add_argument
    add("--best", type=int, default=24, help="time this many, and also each variant's best")
    add("--within", type=float, default=3, help="skip those estimated at over this times the best")
    add("--match", default="", metavar="REGEX", help="consider only plans with such a name")
    add("--batch-invariant", action="store_true", help="run in batch-invariant mode")
    add = parser.add_argument_group("timing").add_argument
    add("--rounds", type=int, default=3, help="replays of each plan's graph")
    add("--turn", type=float, default=250, help="a graph's intended length, in microseconds")
    add("--max-calls", type=int, default=24, help="the most calls in a graph")
    add("--no-peer", action="store_true", help="do not time PyTorch")
    add("--time-limit", type=float, default=math.inf, help="start no shape after so many seconds")
    add = parser.add_argument_group("output").add_argument
    add("--show", type=int, default=0, help="list this many of each shape's fastest plans")
    add("--quiet", action="store_true", help="print only the faults and the summary")
    add("--output", type=Path, default=Path("results"), help="a folder")
    add("--name", default="sweep", help="of the .jsonl file")
    return parser


def _shapes(arguments: argparse.Namespace) -> list[Shape]:
    shrink = not torch.cuda.is_available()
    shapes = select_shapes(arguments.shapes, arguments.dtype, shrink)
    count = arguments.count if arguments.count is not None else 0 if shapes else 200
    seed, dtype = arguments.seed, arguments.dtype
    if arguments.like:
        endless = POPULATIONS[arguments.like].shapes(seed, dtype)
    else:
        sizes, max_flops = (arguments.min_size, arguments.max_size), arguments.max_gflop * 1e9
        if not 1 <= sizes[0] <= sizes[1] or 8 * sizes[0] ** 3 > max_flops:
            raise ValueError("--min-size must be at least 1 and fit --max-size and --max-gflop")
        endless = random_shapes(seed, dtype, sizes, max_flops, arguments.unrounded)
    stream = itertools.islice(endless, count)
    return shapes + [shape.shrunk() if shrink else shape for shape in stream]


def _describe(shape: Shape, outcome: Outcome, show: int) -> list[str]:
    if not outcome.plans:
        return [f"{shape!s:<30} no plans"]
    choice = outcome.plans[0]
    line = f"{shape!s:<30} {choice.name} {choice.measured_us or math.nan:.2f} us"
    if outcome.peer_us:
        line += f", peer {outcome.peer_us:.2f}"
    if outcome.loss:
        line += f"; loses {outcome.loss:.1%} to {outcome.best}"
    timed = sorted((p.measured_us, p.estimated_us, p.name) for p in outcome.plans if p.measured_us)
    listed = (f"  {us:9.2f} (estimated {guess:9.2f})  {name}" for us, guess, name in timed[:show])
    return [line, *listed]


def _faults(shape: Shape, outcome: Outcome) -> list[str]:
    """The problem of the first plan that has one, and the names of the other such plans."""
    lines = [f"{shape}: {problem}" for problem in outcome.problems]
    faulty = [plan for plan in outcome.plans if plan.problems]
    if faulty:
        lines.append(f"{shape}: {faulty[0].name} {faulty[0].problems[0]}")
    if len(faulty) > 1:
        names = " ".join(plan.name for plan in faulty[1:5])
        lines.append(f"  and {len(faulty) - 1} more of {len(outcome.plans)} plans, such as {names}")
    return lines


def _summary(outcomes: Sequence[tuple[Shape, Outcome]]) -> list[str]:
    judged = [pair for pair in outcomes if pair[1].loss is not None]
    if not judged:
        return ["No choice could be judged."]
    judged.sort(key=lambda pair: pair[1].loss or 0.0, reverse=True)
    losses = [outcome.loss or 0.0 for _, outcome in judged]
    lines = [
        f"On {len(judged)} shapes the planner's choice loses {statistics.mean(losses):.2%} on "
        f"average, {statistics.median(losses):.2%} at the median and {losses[0]:.1%} at worst."
    ]
    lines += [f"  {_describe(*pair, show=0)[0]}" for pair in judged[:5] if pair[1].loss]
    routed = [pair for pair in judged if pair[1].routed]
    return [*lines, *_over_the_peer("All", judged), *_over_the_peer("Routed", routed)]


def _over_the_peer(title: str, outcomes: Sequence[tuple[Shape, Outcome]]) -> list[str]:
    ratios = sorted(
        (outcome.peer_us / outcome.plans[0].measured_us, str(shape))
        for shape, outcome in outcomes
        if outcome.peer_us and outcome.plans[0].measured_us
    )
    if not ratios:
        return []
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    losers = sum(ratio < _LEVEL for ratio, _ in ratios)
    worst = ", ".join(f"{ratio:.2f}x {name}" for ratio, name in ratios[:3])
    return [
        f"{title}, over the peer: geometric mean {mean:.3f}x, and {losers} of {len(ratios)} under "
        f"{_LEVEL}x. The worst: {worst}"
    ]


def main(argv: Sequence[str] | None = None) -> int:
    start = time.perf_counter()
    parser = _parser()
    arguments = parser.parse_intermixed_args(argv)
    try:
        shapes, match = _shapes(arguments), re.compile(arguments.match)
    except (ValueError, re.error) as error:
        parser.error(str(error))
    if min(arguments.rounds, arguments.max_calls) < 1:
        parser.error("--rounds and --max-calls must be at least 1")
    settings = Settings(
        best=arguments.best,
        within=arguments.within,
        match=match,
        rounds=arguments.rounds,
        turn_us=arguments.turn,
        max_calls=arguments.max_calls,
        with_peer=not arguments.no_peer,
    )
    arguments.output.mkdir(parents=True, exist_ok=True)
    path = arguments.output / f"{arguments.name}.jsonl"

    if not torch.cuda.is_available():
        print("No CUDA GPU was found. CPU tensors have no plans, so there is nothing to compare.")
    torch.manual_seed(arguments.seed)
    timer, watchdog = make_timer(arguments.separate), Watchdog()
    print(f"On {timer.device_name}, {describe_timing(arguments.separate)}", flush=True)
    context = {
        "device": timer.device_name,
        "batch_invariant": arguments.batch_invariant,
        "separated": arguments.separate,
    }
    outcomes: list[tuple[Shape, Outcome]] = []
    with path.open("w") as file, torch_gemm.batch_invariant(arguments.batch_invariant):
        for shape in shapes:
            if time.perf_counter() - start > arguments.time_limit:
                print(f"The time limit left out {len(shapes) - len(outcomes)} shapes.")
                break
            outcome = time_plans(shape, settings, timer, watchdog)
            outcomes.append((shape, outcome))
            record = {**dataclasses.asdict(shape), **context, **dataclasses.asdict(outcome)}
            print(json.dumps(record), file=file, flush=True)
            lines = [] if arguments.quiet else _describe(shape, outcome, arguments.show)
            for line in lines + _faults(shape, outcome):
                print(line, flush=True)

    plans = [plan for _, outcome in outcomes for plan in outcome.plans]
    faulty = sum(bool(plan.problems) for plan in plans)
    print(*_summary(outcomes), sep="\n")
    print(
        f"Ran {len(plans)} plans on {timer.device_name} in {time.perf_counter() - start:.1f} s; "
        f"{faulty} were wrong or failed. Wrote {path}"
    )
    failed = any(p.startswith("failed") for _, outcome in outcomes for p in outcome.problems)
    return 1 if faulty or failed else 0


if __name__ == "__main__":
    sys.exit(main())
