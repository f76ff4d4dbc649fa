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
from benchmarks.models.agreement import Difference, worst_difference
from benchmarks.models.breakdown import breakdown
from benchmarks.models.workloads import WORKLOADS, Workload
from benchmarks.timing import Timer, make_timer

_SIDES = (False, True)  # Without routing, and with.
_MIN_ROUNDS = 4
# A turn has several steps, so that the host can run ahead of the GPU as it does in a real loop.
_STEPS_A_TURN = 2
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

    @property
    def ratio(self) -> float | None:
        """The speed with routing over that without. A wrong result has none."""
        if not self.difference.acceptable:
            return None
        return self.milliseconds_without / self.milliseconds_with


def prepare(name: str, modes: list[str]) -> None:
    """Builds a workload, and compiles it without routing.

    Both sides then run the same compiled code, which calls aten for its products. So they differ
    by routing alone, and what Inductor tunes on a busy GPU cannot favour either.
    """
    has_gpu = torch.cuda.is_available()
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # The fp32 rows mean fp32.
    torch.manual_seed(0)
    with torch.device("cuda" if has_gpu else "cpu"):
        eager = WORKLOADS[name][1](not has_gpu)
    _prepared[name] = {mode: eager.compiled() if mode == "compiled" else eager for mode in modes}
    if compiled := _prepared[name].get("compiled"):
        # If the other workers hold too much memory now, the rest is compiled in this one's turn.
        with contextlib.suppress(torch.OutOfMemoryError):
            for ours in _SIDES if compiled.rewritten else (False,):
                compiled.run(ours)
    if eager.trained:
        eager.trained.zero_grad()
    release_memory()


def measure(name: str, seconds: float, explain: bool) -> list[Row]:
    """A row for each mode. Nothing else may run on the GPU meanwhile."""
    workloads = _prepared.pop(name)
    timer = make_timer()
    rows = []
    for mode, workload in workloads.items():
        difference = compare_sides(workload)
        without, ours = _take_turns(workload, timer, seconds)
        rows.append(Row(name, mode, without, ours, difference))
    if explain:  # Last, because launches stay slower once the profiler has run.
        rows = [dataclasses.replace(row, breakdown=breakdown(workloads[row.mode])) for row in rows]
    return rows


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def compare_sides(workload: Workload) -> Difference:
    with torch_gemm.enabled(False):
        reference = workload.results(False)
    with torch_gemm.enabled():
        return worst_difference(workload.results(True), reference, workload.dtype)


def _take_turns(workload: Workload, timer: Timer, seconds: float) -> list[float]:
    """Each side's median milliseconds a step."""
    steps = _STEPS_A_GRAPH if workload.in_graph else _STEPS_A_TURN
    recordings = {}
    for ours in _SIDES:
        step = functools.partial(workload.step, ours)
        with torch_gemm.enabled(ours):
            step()
            recordings[ours] = timer.record([step] * steps, capturable=workload.in_graph)

    samples: dict[bool, list[float]] = {ours: [] for ours in _SIDES}
    order = list(_SIDES)
    deadline = time.perf_counter() + seconds
    while len(samples[True]) < _MIN_ROUNDS or time.perf_counter() < deadline:
        for ours in order:
            with torch_gemm.enabled(ours):  # Outside the timed span.
                samples[ours] += timer.medians([recordings[ours]], 1)
        order.reverse()
    return [statistics.median(samples[ours]) / 1e3 for ours in _SIDES]
