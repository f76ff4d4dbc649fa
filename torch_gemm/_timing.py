"""Times sequences of calls: on a GPU as graph replays between events, else by the wall clock."""

import abc
import dataclasses
import functools
import statistics
import time
from collections.abc import Callable, Sequence

import torch

Call = Callable[[], object]

#: Data that was last touched this many bytes ago has left the cache of any GPU.
COLD_BYTES = 200 * 10**6
_LONG_ROUND_US = 4000
_ALLOCATOR_ALIGNMENT = 512


@dataclasses.dataclass(frozen=True)
class Recording:
    replay: Call
    calls: int
    #: The part of a replay that is not the calls' own doing.
    overhead_us: float = 0.0

    def repeated(self, times: int) -> "Recording":
        replay = functools.partial(_run, [self.replay] * times)
        return Recording(replay, self.calls * times, self.overhead_us * times)


class Timer(abc.ABC):
    device: torch.device
    device_name: str

    @abc.abstractmethod
    def record(self, calls: Sequence[Call], *, capturable: bool = True) -> Recording:
        """Prepares `calls` for timing. Their code must have run once before."""

    @abc.abstractmethod
    def _replay_us(self, recordings: Sequence[Recording]) -> list[float]:
        """Replays each recording once, in order, and returns how long each took."""

    def take_turns(
        self,
        recordings: Sequence[Recording],
        min_rounds: int,
        seconds: float = 0.0,
        *,
        rests: bool = False,
    ) -> list[list[float]]:
        """Samples of each recording's microseconds a call, taken for at least `seconds`.

        With `rests`, a long round is followed by as long a pause. At the power limit the clock
        swings by a tenth within a round, which only many rounds would average out.
        """
        samples: list[list[float]] = [[] for _ in recordings]
        order = list(range(len(recordings)))
        deadline = time.perf_counter() + seconds
        while order and (len(samples[0]) < min_rounds or time.perf_counter() < deadline):
            times = self._replay_us([recordings[index] for index in order])
            for index, elapsed in zip(order, times, strict=True):
                recording = recordings[index]
                # The overhead is an estimate, so never let it swallow the measurement.
                own = max(elapsed - recording.overhead_us, elapsed / 10)
                samples[index].append(own / recording.calls)
            order.reverse()  # Whoever goes first meets a cooler chip.
            if rests and sum(times) > _LONG_ROUND_US:
                time.sleep(sum(times) / 1e6)
        return samples

    def medians(
        self, recordings: Sequence[Recording], min_rounds: int, seconds: float = 0.0
    ) -> list[float]:
        return [statistics.median(row) for row in self.take_turns(recordings, min_rounds, seconds)]


class CpuTimer(Timer):
    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.device_name = "CPU"

    def record(self, calls: Sequence[Call], *, capturable: bool = True) -> Recording:
        return Recording(functools.partial(_run, calls), len(calls))

    def _replay_us(self, recordings: Sequence[Recording]) -> list[float]:
        times = []
        for recording in recordings:
            start = time.perf_counter()
            recording.replay()
            times.append((time.perf_counter() - start) * 1e6)
        return times


class GraphTimer(Timer):
    """With `separate`, a small kernel comes before each call, and its own time is subtracted.

    A product then cannot start while the one before it ends, which in a model it seldom can.
    """

    def __init__(self, device: torch.device, separate: bool) -> None:
        self.device = device
        self.device_name = torch.cuda.get_device_name(device)
        self._separate = separate
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._cold = torch.zeros(COLD_BYTES // 4, dtype=torch.float32, device=device)
        self._small_kernel = torch.zeros(256, device=device).neg_
        self._small_kernel()

        # A replay costs a fixed time for the launch and the events, and then a time for each node.
        # These two graphs also keep the pool alive, which PyTorch retires with its last graph.
        nodes = (2, 34)
        self._rulers = [Recording(self._capture([self._small_kernel] * n), 1) for n in nodes]
        self.take_turns(self._rulers, 2)
        self.take_turns(self._rulers, 1, seconds=0.05)  # Lets an idle GPU raise its clock.
        short, long = self.medians(self._rulers, 30)
        self.small_kernel_us = (long - short) / (nodes[1] - nodes[0])
        self.launch_us = max(0.0, short - nodes[0] * self.small_kernel_us)

    def record(self, calls: Sequence[Call], *, capturable: bool = True) -> Recording:
        steps, overhead_us = calls, self.launch_us
        if self._separate:
            steps = [step for call in calls for step in (self._small_kernel, call)]
            overhead_us += len(calls) * self.small_kernel_us
        replay = self._capture(steps) if capturable else functools.partial(_run, steps)
        return Recording(replay, len(calls), overhead_us)

    def _capture(self, calls: Sequence[Call]) -> Call:
        # torch.cuda.graph would synchronise and empty the allocator's cache, which takes far longer
        # than a capture. Graphs can share a pool because they never overlap and keep no result.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._pool, capture_error_mode="relaxed")
            try:
                _run(calls)
            finally:
                graph.capture_end()
        return graph.replay

    def _replay_us(self, recordings: Sequence[Recording]) -> list[float]:
        # The host takes a microsecond or two over each node of a graph. Without a head start, the
        # first graph would be timed at the pace of its launch.
        for _ in range(min(recordings[0].calls, 512) // 16):
            self._cold.sum()
        spans = []
        for recording in recordings:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # This read empties the cache, so even a short graph finds its operands cold, and leaves
            # nothing to write back. It also keeps the GPU busy while the host launches the graph.
            self._cold.sum()
            start.record()
            recording.replay()
            end.record()
            spans.append((start, end))
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1e3 for start, end in spans]


def copy_spacing(elements: int, dtype: torch.dtype) -> int:
    """Between copies of an operand, so that each starts where a tensor of its own could."""
    return elements + -elements % (_ALLOCATOR_ALIGNMENT // dtype.itemsize)


def spelled_time(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size:
            return f"{microseconds / size:.2f} {unit}"
    return f"{microseconds:.1f} us"


def _run(calls: Sequence[Call]) -> None:
    for call in calls:
        call()
