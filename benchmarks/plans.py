"""Checks and times the plans that the planner weighed for one shape."""

import argparse
import dataclasses
import re
import statistics
from collections.abc import Sequence

import torch_gemm
from benchmarks import contenders
from benchmarks.accuracy import Baseline, Reference
from benchmarks.faults import Watchdog
from benchmarks.operands import make_operands
from benchmarks.shapes import Shape
from benchmarks.timing import Recording, Timer

_RIVALS = 3
_FINAL_ROUNDS = 4
_FINAL_SECONDS = 0.005


@dataclasses.dataclass(frozen=True)
class Settings:
    best: int  # How many plans are timed beside each variant's best.
    within: float  # Plans estimated at over this multiple of the best are left out.
    match: re.Pattern[str]
    rounds: int
    turn_us: float
    max_calls: int
    with_peer: bool


@dataclasses.dataclass
class PlanTime:
    name: str
    estimated_us: float
    scratch_bytes: int
    measured_us: float | None = None
    problems: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Outcome:
    a_strides: Sequence[int] = ()
    b_strides: Sequence[int] = ()
    calls: int = 0  # In each graph.
    plans: list[PlanTime] = dataclasses.field(default_factory=list)  # The planner's choice first.
    best: str | None = None
    loss: float | None = None  # The choice's time over the best plan's, less 1.
    peer_us: float | None = None
    routed: bool = False  # Whether torch_gemm.enable() would take the peer's call.
    problems: list[str] = dataclasses.field(default_factory=list)
    peer_problems: list[str] = dataclasses.field(default_factory=list)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def add_plans_argument(parser: argparse.ArgumentParser) -> None:
    """Gives the arguments a `plans`, for `matching_plans`."""
    parser.add_argument(
        "--plans",
        nargs="?",
        type=_pattern,
        const=re.compile(""),
        metavar="REGEX",
        help="also time every plan that explain lists, or those that match, beside its estimate",
    )


def matching_plans(
    explanation: torch_gemm.Explanation, pattern: re.Pattern[str] | None
) -> list[torch_gemm.Candidate]:
    """The candidates that --plans asks for: none if it was not given."""
    return [plan for plan in explanation.candidates if pattern and pattern.search(plan.name)]


def shortlist(
    candidates: Sequence[torch_gemm.Candidate], settings: Settings
) -> list[torch_gemm.Candidate]:
    """The planner's choice, then those of the other candidates that are worth timing."""
    matching = [candidate for candidate in candidates if settings.match.search(candidate.name)]
    selected = list(candidates[:1])
    variants = set()
    for rank, candidate in enumerate(matching):
        variant = candidate.name.partition("+")[0]
        wanted = rank < settings.best or variant not in variants
        close = candidate.microseconds <= settings.within * matching[0].microseconds
        variants.add(variant)
        if wanted and close and candidate is not candidates[0]:
            selected.append(candidate)
    return selected


def time_plans(shape: Shape, settings: Settings, timer: Timer, watchdog: Watchdog) -> Outcome:
    outcome = Outcome()
    with watchdog.attempt(f"Preparing {shape}", outcome.problems):
        contenders.require_operator(shape)
        sets = make_operands(shape, timer.device, settings.max_calls)
        reference = Reference(shape, *sets[0])
        outcome.a_strides, outcome.b_strides = (operand.stride() for operand in sets[0])
        outcome.plans = [
            PlanTime(candidate.name, candidate.microseconds, candidate.scratch_bytes)
            for candidate in shortlist(contenders.explain(shape, sets[0]).candidates, settings)
        ]
    if not outcome.plans:
        return outcome
    # One length for every graph, so that a first call's cold start weighs on all plans alike.
    calls = round(settings.turn_us / outcome.plans[0].estimated_us)
    outcome.calls = max(1, min(settings.max_calls, calls))

    recordings: dict[str, Recording] = {}
    baseline = None
    for plan in outcome.plans:
        with watchdog.attempt(f"{plan.name} on {shape}", plan.problems):
            contender = contenders.ours(shape, plan.name)
            result = contender(*sets[0])
            if fault := (baseline or reference).fault(result):
                plan.problems.append(f"WRONG: {fault}")
            elif baseline is None:
                baseline = Baseline(shape, plan.name, result)
            del result  # Lets the next plan reuse the memory.
            recordings[plan.name] = contender.record(timer, sets, outcome.calls)
    if settings.with_peer:
        with watchdog.attempt(f"The peer on {shape}", outcome.peer_problems, seconds=60):
            peer = contenders.peer(shape, timer.device)
            with contenders.peer_precision(shape):
                outcome.routed = contenders.explain(shape, sets[0]).routed
                peer(*sets[0])
                recordings["peer"] = peer.record(timer, sets, outcome.calls)

    with watchdog.attempt(f"Timing {shape}", outcome.problems, seconds=60):
        samples = timer.take_turns(list(recordings.values()), settings.rounds, rests=True)
        # The low median, because a graph's first replay also uploads it.
        medians = dict(zip(recordings, map(statistics.median_low, samples), strict=True))
        outcome.peer_us = medians.get("peer")
        for plan in outcome.plans:
            plan.measured_us = medians.get(plan.name)
        if not outcome.plans[0].problems:
            outcome.best, outcome.loss = _final(outcome.plans, recordings, timer)
    return outcome


def _final(
    plans: Sequence[PlanTime], recordings: dict[str, Recording], timer: Timer
) -> tuple[str, float]:
    """The best plan, and what the planner's choice loses against it.

    The least of many noisy times is too low. So one set of samples picks the strongest rival, and
    fresh ones measure it against the choice.
    """

    def retime(names: Sequence[str]) -> list[float]:
        return timer.medians([recordings[name] for name in names], _FINAL_ROUNDS, _FINAL_SECONDS)

    choice, *others = (plan for plan in plans if not plan.problems)
    others.sort(key=lambda plan: plan.measured_us or 0.0)
    rivals = [plan.name for plan in others[:_RIVALS]]
    if not rivals:
        return choice.name, 0.0
    _, rival = min(zip(retime(rivals), rivals, strict=True))
    choice_us, rival_us = retime([choice.name, rival])
    return (rival, choice_us / rival_us - 1) if rival_us < choice_us else (choice.name, 0.0)
