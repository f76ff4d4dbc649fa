"""Checks and times one shape: our kernels against the peer."""

from collections.abc import Sequence

from torch import Tensor

from benchmarks import contenders
from benchmarks.accuracy import Reference
from benchmarks.contenders import Contender
from benchmarks.faults import COMPILE_SECONDS, Watchdog
from benchmarks.operands import make_operands
from benchmarks.results import Row
from benchmarks.shapes import Shape
from benchmarks.timing import Recording, Timer

#: Long enough to hide a graph's launch, short enough that all sides meet the same clock.
TURN_US = 5000.0
MAX_CALLS = 512
MIN_ROUNDS = 5


def compare(
    shape: Shape,
    kernels: Sequence[str | None],
    *,
    compiled_peer: bool,
    seconds: float,
    timer: Timer,
    watchdog: Watchdog,
    longest_turn_us: float = TURN_US,
) -> list[Row]:
    """A row for each of `kernels`, where None is the planner's choice."""
    turn_us = min(longest_turn_us, seconds * 1e6 / (2 * MIN_ROUNDS))
    problems: list[str] = []
    with watchdog.attempt(f"Preparing {shape}", problems):
        contenders.require_operator(shape)
        sets = make_operands(shape, timer.device, MAX_CALLS)
        reference = Reference(shape, *sets[0])
    rows = [
        Row(shape.suite, shape.name, str(shape), shape.flops, kernel, problems=list(problems))
        for kernel in kernels
    ]
    if problems:
        return rows

    timed: list[tuple[Row, Recording]] = []
    for row in rows:
        with watchdog.attempt(f"Planning {shape}", row.problems):
            row.kernel = contenders.explain(shape, sets[0], row.forced).kernel
        if row.problems:
            continue
        with watchdog.attempt(f"{row.kernel} on {shape}", row.problems):
            contender = contenders.ours(shape, row.forced)
            result = contender(*sets[0])
            if fault := reference.fault(result):
                row.problems.append(f"WRONG: {fault}")
            result.zero_()  # The next kernel may be handed this memory, and must not pass on it.
            timed.append((row, record_turn(contender, sets, timer, turn_us)))

    recordings = [recording for _, recording in timed]
    peer_problems: list[str] = []
    with watchdog.attempt(f"The peer on {shape}", peer_problems, COMPILE_SECONDS):
        peer = contenders.peer(shape, timer.device, compiled_peer)
        with contenders.peer_precision(shape):
            peer(*sets[0])
            recordings.append(record_turn(peer, sets, timer, turn_us))

    with watchdog.attempt(f"Timing {shape}", problems, 60 + seconds * len(recordings)):
        medians = timer.medians(recordings, MIN_ROUNDS, seconds)
        for (row, _), median in zip(timed, medians, strict=False):
            row.microseconds = median
        if not peer_problems:
            for row in rows:
                row.peer, row.peer_microseconds = peer.name, medians[-1]
    for row in rows:
        row.problems += problems
        row.peer_problems += peer_problems
    return rows


def record_turn(
    contender: Contender, sets: Sequence[Sequence[Tensor]], timer: Timer, turn_us: float
) -> Recording:
    """As many calls as fill a turn."""
    estimate_us = min(timer.take_turns([contender.record(timer, sets, 1)], 2)[0])
    calls = max(1, round(turn_us / estimate_us))
    recording = contender.record(timer, sets, min(MAX_CALLS, calls))
    return recording.repeated(calls // recording.calls) if turn_us > TURN_US else recording
