"""Routes PyTorch's own CUDA products to our kernels, and reports on them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from torch_gemm._operators import Precision
from torch_gemm._settings import call_untraced, check_bool


@dataclass(eq=False)
class _Setting:
    enabled: bool = False
    force: bool = False
    precision: Precision | None = None


# The process's own setting, then one for each open block. The last counts. A block removes its own
# entry, so blocks on several threads may end in any order.
_settings = [_Setting()]
_lock = threading.Lock()

# Tests set this, to send CPU products through the same overrides.
_cpu_too = False


def _apply(setting: _Setting) -> None:
    """Raises for an unknown precision, with nothing changed. So it comes before the bookkeeping."""
    torch.ops.mygemm._set_routing(setting.enabled, setting.force, _cpu_too, setting.precision)


def _change(enabled: bool, force: bool, precision: Precision | None) -> None:
    with _lock:
        _apply(_Setting(enabled, force, precision))
        current = _settings[-1]
        current.enabled, current.force, current.precision = enabled, force, precision


def _open(enabled: bool, force: bool, precision: Precision | None) -> _Setting:
    setting = _Setting(enabled, force, precision)
    with _lock:
        _apply(setting)
        _settings.append(setting)
    return setting


def _close(setting: _Setting) -> None:
    with _lock:
        _settings.remove(setting)
        _apply(_settings[-1])


def _check_options(force: object, precision: object) -> None:
    check_bool("force", force)
    if precision is not None and not isinstance(precision, str):
        raise TypeError(f"precision must be None or a name such as 'ieee', not {precision!r}")


def enable(*, force: bool = False, precision: Precision | None = None) -> None:
    """Routes PyTorch's CUDA products to our kernels, on every thread, forward and backward.

    A few classes of product stay with PyTorch, which is faster on them; :func:`routing_report`
    says which and why. Integer products, and all products under :func:`batch_invariant`, are
    always routed.

    Args:
        force: Route every product, whatever its speed.
        precision: The least accuracy of PyTorch's float32 and complex64 products, in place of its
            TF32 setting. One that PyTorch would make less exact is always routed. Calls of this
            package's own operators keep their own ``precision``.
    """
    _check_options(force, precision)
    call_untraced(_change, True, force, precision)


def disable() -> None:
    """Gives PyTorch its own kernels back."""
    call_untraced(_change, False, False, None)


def is_enabled() -> bool:
    """Whether routing is on."""
    return _settings[-1].enabled


@contextmanager
def enabled(
    enabled: bool = True, *, force: bool = False, precision: Precision | None = None
) -> Iterator[None]:
    """As :func:`enable`, or with False as :func:`disable`, until the block ends.

    Blocks nest, each with its own options, and the earlier setting comes back on exit, after an
    exception too. A CUDA graph keeps the kernels that were chosen when it was captured.
    """
    check_bool("enabled", enabled)
    _check_options(force, precision)
    setting = call_untraced(_open, enabled, force, precision)
    try:
        yield
    finally:
        call_untraced(_close, setting)


@dataclass(frozen=True)
class RoutingRecord:
    """The calls of one operator on one shape that met the same fate."""

    operator: str
    dtype: torch.dtype
    layout: str
    """A letter for each operand: ``n`` is row-major, ``t`` column-major and ``s`` neither."""
    batch: int
    m: int
    n: int
    k: int
    calls: int
    kernel: str | None
    """The plan that ran the latest call, or None if the calls were declined."""
    reason: str | None
    """Why the calls were left to PyTorch, or None if they were routed."""

    def __str__(self) -> str:
        batch = f"{self.batch} of " if self.batch != 1 else ""
        dtype = str(self.dtype).removeprefix("torch.")
        shape = f"{batch}{self.m}x{self.n}x{self.k} {self.layout} {dtype}"
        return f"{self.calls:8}  {self.operator:<8} {shape:<36} {self.reason or self.kernel}"


@dataclass(frozen=True)
class RoutingReport:
    """What routing has done, the most calls first. ``str()`` gives a table."""

    routed: tuple[RoutingRecord, ...]
    declined: tuple[RoutingRecord, ...]
    unlisted_calls: int
    """Calls of new shapes after the report had grown to 4096 records."""

    def __str__(self) -> str:
        lines = []
        for title, records in (("Routed", self.routed), ("Left to PyTorch", self.declined)):
            calls = sum(record.calls for record in records)
            lines += [f"{title}: {calls} call{'s' * (calls != 1)}", *map(str, records)]
        if self.unlisted_calls:
            lines.append(f"Not listed: {self.unlisted_calls} more")
        return "\n".join(lines)


def routing_report(*, reset: bool = False) -> RoutingReport:
    """Lists the shapes that have been routed and declined, with counts and reasons.

    Args:
        reset: Start counting afresh after this report.
    """
    words, numbers, unlisted_calls = call_untraced(torch.ops.mygemm._routing_report, reset)
    records = sorted(map(_record, words, numbers), key=lambda record: -record.calls)
    return RoutingReport(
        routed=tuple(record for record in records if not record.reason),
        declined=tuple(record for record in records if record.reason),
        unlisted_calls=unlisted_calls,
    )


def _record(words: list[str], numbers: list[int]) -> RoutingRecord:
    operator, dtype, layout, kernel, reason = words
    batch, m, n, k, calls = numbers
    fate = (None, reason) if reason else (kernel, None)
    return RoutingRecord(operator, getattr(torch, dtype), layout, batch, m, n, k, calls, *fate)
