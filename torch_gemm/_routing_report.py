"""What routing has taken and declined, and where the time goes."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch

from torch_gemm._settings import call_untraced
from torch_gemm._timing import spelled_time

_PRINTED_GROUPS = 20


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
    microseconds: float = field(default=0.0, compare=False)
    """An estimate of the GPU's time for all the calls."""
    tuning_hits: int = field(default=0, compare=False)
    """How many of the calls a tuning file decided."""

    def __str__(self) -> str:
        shape = _shape_of((self,))
        return f"{self.calls:8}  {self.operator:<8} {shape:<36} {self.reason or self.kernel}"


_Group = tuple[RoutingRecord, ...]


@dataclass(frozen=True)
class RoutingReport:
    """What routing has done. ``str()`` gives a screenful of `ranked`."""

    routed: tuple[RoutingRecord, ...]
    """A record for each shape, the most calls first; `declined` likewise."""
    declined: tuple[RoutingRecord, ...]
    unlisted_calls: int
    """Calls of new shapes after the report had grown to 4096 records."""
    tuning_hits: int = field(default=0, compare=False)
    """Calls that a tuning file decided."""
    tuning_misses: int = field(default=0, compare=False)
    """Calls that it could have decided, but had no usable entry for."""

    @property
    def ranked(self) -> tuple[_Group, ...]:
        """All records, in groups that differ only in rows. The most estimated time comes first."""
        groups = defaultdict(list)
        for record in sorted(self.routed + self.declined, key=lambda each: -each.microseconds):
            # A weight's gradient sums over the rows.
            fixed = record.m if record.layout == "tn" else record.k
            kind = (record.operator, record.dtype, record.layout, record.batch, record.reason)
            groups[kind, record.n, fixed].append(record)
        return tuple(sorted(map(tuple, groups.values()), key=lambda group: -_time_of(group)))

    def __str__(self) -> str:
        sides = (("Routed", self.routed), ("Left to PyTorch", self.declined))
        lines = [
            f"{title}: {_calls_of(records)} call{'s' * (_calls_of(records) != 1)}, "
            f"about {spelled_time(_time_of(records))}"
            for title, records in sides
        ]
        if self.tuning_hits or self.tuning_misses:
            lines.append(f"Tuning file: {self.tuning_hits} hit, {self.tuning_misses} missed")
        if self.unlisted_calls:
            lines.append(f"Not listed: {self.unlisted_calls} more")
        groups = self.ranked
        if groups:
            lines += _table(groups[:_PRINTED_GROUPS])
        if rest := groups[_PRINTED_GROUPS:]:
            time = spelled_time(sum(map(_time_of, rest)))
            lines.append(f"and {len(rest)} more in .ranked, about {time}")
        return "\n".join(lines)


def _calls_of(records: _Group) -> int:
    return sum(record.calls for record in records)


def _time_of(records: _Group) -> float:
    return sum(record.microseconds for record in records)


def _shape_of(group: _Group) -> str:
    def span(axis: str) -> str:
        sizes = [getattr(record, axis) for record in group]
        return f"({min(sizes)}..{max(sizes)})" if len(set(sizes)) > 1 else str(sizes[0])

    first = group[0]
    batch = f"{first.batch} of " if first.batch != 1 else ""
    dtype = str(first.dtype).removeprefix("torch.")
    return f"{batch}{'x'.join(map(span, 'mnk'))} {first.layout} {dtype}"


def _table(groups: tuple[_Group, ...]) -> list[str]:
    rows = [("time", "calls", "tuned", "product", "plan, or why it is left")]
    for group in groups:
        first, others = group[0], len({record.kernel for record in group}) - 1
        fate = first.reason or f"{first.kernel}{f' and {others} more' if others else ''}"
        hits = sum(record.tuning_hits for record in group)
        product = f"{first.operator} {_shape_of(group)}"
        rows.append(
            (spelled_time(_time_of(group)), str(_calls_of(group)), str(hits), product, fate)
        )
    width = max(len(row[3]) for row in rows)
    return [
        f"{time:>9} {calls:>8} {hits:>8}  {product:<{width}}  {fate}"
        for time, calls, hits, product, fate in rows
    ]


def routing_report(*, reset: bool = False) -> RoutingReport:
    """Lists the shapes that have been routed and declined, with counts, times and reasons.

    Args:
        reset: Start counting afresh after this report.
    """
    words, numbers, times, totals = call_untraced(torch.ops.mygemm._routing_report, reset)
    records = sorted(map(_record, words, numbers, times), key=lambda record: -record.calls)
    return RoutingReport(
        tuple(record for record in records if not record.reason),
        tuple(record for record in records if record.reason),
        *totals,
    )


def _record(words: list[str], numbers: list[int], microseconds: float) -> RoutingRecord:
    operator, dtype, layout, kernel, reason = words
    batch, m, n, k, calls, hits = numbers
    shape, fate = (batch, m, n, k), (None if reason else kernel, reason or None)
    return RoutingRecord(
        operator, getattr(torch, dtype), layout, *shape, calls, *fate, microseconds, hits
    )
