"""What a worker process does: prepare workloads beside the other workers, then time each alone."""

import contextlib
import dataclasses
import functools
import gc
import statistics
import time
import warnings

import torch

import torch_gemm
from benchmarks.models.agreement import FLIPPED_ROUTING_LIMIT, Difference, worst_difference
from benchmarks.models.breakdown import BusyTimer, breakdown
from benchmarks.models.workload import Workload
from benchmarks.models.workloads import WORKLOADS
from benchmarks.timing import Recording, Timer, make_timer

_SIDES = (False, True)  # Without routing, and with.
#: Single turns of the same code range over 3%, and a second holds few turns of a long step.
MIN_TURNS = 16
# A turn has several steps, so that the host can run ahead of the GPU as it does in a real loop.
_STEPS_A_TURN = 2
# Within a step this long the host soon is ahead, so the time is better spent on more turns.
_LONG_STEP_US = 50_000
_STEPS_A_GRAPH = 10

#: By name, then by mode.
_prepared: dict[str, dict[str, Workload]] = {}


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    mode: str
    milliseconds_without: float
    milliseconds_with: float
    difference: Difference
    breakdown: str = ""
    turns: int = 0  # Of each side.

    @property
    def ratio(self) -> float | None:
        """The speed with routing over that without. A wrong result has none."""
        if not self.difference.acceptable:
            return None
        return self.milliseconds_without / self.milliseconds_with


def prepare(name: str, modes: list[str]) -> None:
    """Builds a workload, and compiles it without routing.

    Unless ours is rewritten, both sides then run the same compiled code, which calls aten for its
    products. So they differ by routing alone, and what Inductor tunes on a busy GPU cannot favour
    either.
    """
    has_gpu = torch.cuda.is_available()
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # The fp32 rows mean fp32.
    torch.manual_seed(0)
    with torch.device("cuda" if has_gpu else "cpu"):
        eager = WORKLOADS[name][1](not has_gpu)
    modes = [mode for mode in modes if mode == "eager" or not eager.eager_only]
    _prepared[name] = {mode: eager.compiled() if mode == "compiled" else eager for mode in modes}
    if compiled := _prepared[name].get("compiled"):
        # If the other workers hold too much memory now, the rest is compiled in this one's turn.
        with contextlib.suppress(torch.OutOfMemoryError):
            for ours in _SIDES if compiled.rewritten else (False,):
                compiled.run(ours)
    if eager.trained:
        eager.trained.zero_grad()
    release_memory()


def measure(
    name: str, seconds: float, explain: bool, min_turns: int = MIN_TURNS, separate: bool = True
) -> list[Row]:
    """A row for each mode. Nothing else may run on the GPU meanwhile."""
    workloads = _prepared.pop(name)
    timer = make_timer(separate)
    rows = []
    for mode, workload in workloads.items():
        difference = compare_sides(workload)
        is_profiled = workload.in_gpu_time and torch.cuda.is_available()
        samples = _take_turns(workload, BusyTimer() if is_profiled else timer, seconds, min_turns)
        without, ours = (statistics.median(times) / 1e3 for times in samples)
        rows.append(Row(name, mode, without, ours, difference, turns=len(samples[0])))
    if explain:  # Last, because launches stay slower once the profiler has run.
        rows = [dataclasses.replace(row, breakdown=breakdown(workloads[row.mode])) for row in rows]
    return rows


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def compare_sides(workload: Workload) -> Difference:
    """A mixture of experts must agree roughly as it is timed, and closely with the same routing."""
    if workload.pinned is None:
        return _difference(workload)
    rough = _difference(workload, FLIPPED_ROUTING_LIMIT)
    return _difference(workload.pinned) if rough.acceptable else rough


def _difference(workload: Workload, limit: float | None = None) -> Difference:
    with torch_gemm.enabled(False):
        reference = workload.results(False)
    with torch_gemm.enabled():
        return worst_difference(workload.results(True), reference, workload.dtype, limit)


def _take_turns(
    workload: Workload, timer: Timer, seconds: float, min_turns: int
) -> list[list[float]]:
    """Each side's microseconds a step, in each of its turns."""

    def record(ours: bool, steps: int) -> Recording:
        step = functools.partial(workload.step, ours)
        with torch_gemm.enabled(ours):
            return timer.record([step] * steps, capturable=workload.in_graph)

    def take_turn(ours: bool) -> float:
        with torch_gemm.enabled(ours):  # Outside the timed span.
            return timer.medians([recordings[ours]], 1)[0]

    for ours in _SIDES:
        with torch_gemm.enabled(ours):
            workload.step(ours)
    recordings = [record(ours, _STEPS_A_GRAPH if workload.in_graph else 1) for ours in _SIDES]
    # These turns do not count: the first side would have a cool chip to itself.
    step_us = max(take_turn(ours) for ours in _SIDES)
    if not workload.in_graph and step_us < _LONG_STEP_US:
        recordings = [record(ours, _STEPS_A_TURN) for ours in _SIDES]

    samples: list[list[float]] = [[] for _ in _SIDES]
    deadline = time.perf_counter() + seconds
    while len(samples[0]) < min_turns or time.perf_counter() < deadline:
        for ours in (*_SIDES, *reversed(_SIDES)):  # A steady drift then falls on both alike.
            samples[ours].append(take_turn(ours))
    return samples
