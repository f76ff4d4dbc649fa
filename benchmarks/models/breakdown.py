"""Where a step's time goes on each side: by product, by kernel, and what routing decided."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd import DeviceType

import torch_gemm
from benchmarks.models.workload import Workload
from benchmarks.timing import CpuTimer, Recording

_PRODUCTS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "mygemm::_mm_activation"}
_PRODUCTS |= {"aten::_grouped_mm"}
_PRINTED_KERNELS = 32


class BusyTimer(CpuTimer):
    """Adds up the kernels' own times, for steps in which the GPU mostly waits for the host."""

    def _replay_us(self, recordings: Sequence[Recording]) -> list[float]:
        times = []
        for recording in recordings:
            torch.cuda.synchronize()
            profile: Any = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
            with profile:
                recording.replay()
                torch.cuda.synchronize()
            _, kernels = kernel_times(profile.profiler.kineto_results.events())
            if not kernels:
                raise RuntimeError("the profiler saw no kernel, so there is no GPU time to report")
            times.append(kernels.total() / 1e3)
        return times


def breakdown(workload: Workload) -> str:
    """Profiles one step a side, outside any CUDA graph."""
    torch_gemm.routing_report(reset=True)
    their_products, their_kernels = _profile(workload, ours=False)
    our_products, our_kernels = _profile(workload, ours=True)
    return "\n".join(
        [
            str(torch_gemm.routing_report()),
            *_table("product, with its operands' shapes", their_products, our_products),
            *_table("kernel", their_kernels, our_kernels, rows=_PRINTED_KERNELS),
        ]
    )


def _profile(workload: Workload, ours: bool) -> tuple[Counter[str], Counter[str]]:
    """Nanoseconds by product and by kernel."""
    has_gpu = torch.cuda.is_available()
    profile: Any = torch.profiler.profile(record_shapes=True, acc_events=True)
    with torch_gemm.enabled(ours), profile:
        workload.step(ours)
        if has_gpu:
            torch.cuda.synchronize()

    by_operator, kernels = kernel_times(profile.profiler.kineto_results.events())
    products: Counter[str] = Counter()
    for event in profile.events():
        if event.name in _PRODUCTS:
            shapes = " ".join("x".join(map(str, shape)) for shape in event.input_shapes if shape)
            on_gpu = sum(by_operator[inner.id] for inner in _operators_within(event))
            on_cpu = round(1e3 * event.cpu_time_total)
            products[f"{event.name} {shapes}"] += on_gpu if has_gpu else on_cpu
    return products, kernels


def kernel_times(events: Iterable[Any]) -> tuple[Counter[int], Counter[str]]:
    """The GPU's nanoseconds by the id of the operator that launched, and by kernel.

    With dependent launch a kernel starts early and waits for the one before it, which the profiler
    counts as its own time. Here each is charged from the end of the one before.
    """
    by_operator: Counter[int] = Counter()
    by_name: Counter[str] = Counter()
    kernels = [
        event
        for event in events
        if event.device_type() == DeviceType.CUDA and not event.is_user_annotation()
    ]
    previous_end = 0
    for kernel in sorted(kernels, key=lambda kernel: kernel.end_ns()):
        nanoseconds = kernel.end_ns() - max(kernel.start_ns(), previous_end)
        previous_end = kernel.end_ns()
        by_operator[kernel.linked_correlation_id()] += nanoseconds
        by_name[kernel.name()] += nanoseconds
    return by_operator, by_name


def _operators_within(event: Any) -> Iterator[Any]:
    yield event
    for child in event.cpu_children:
        if "::" in child.name:  # The CUDA runtime's calls are numbered apart.
            yield from _operators_within(child)


def _table(title: str, without: Counter[str], ours: Counter[str], rows: int = 0) -> list[str]:
    def line(name: str, without_ns: int, ours_ns: int) -> str:
        ratio = f"{without_ns / ours_ns:.3f}" if without_ns and ours_ns else "-"
        return f"  {without_ns / 1e3:10.1f} {ours_ns / 1e3:10.1f} {ratio:>7}  {name[:120]}"

    names = [name for name, _ in (without | ours).most_common(rows or None)]
    return [
        f"  {'us without':>10} {'us with':>10} {'ratio':>7}  {title}",
        line("all", without.total(), ours.total()),
        *(line(name, without[name], ours[name]) for name in names),
    ]
